"""Joins a guest to its namespace: a microVM by a tap, and a container by a veth pair of the same name and addresses.

These act on the namespace of the calling thread.
"""

from brink_agent.network import addresses, kernel, netlink
from brink_agent.network.addresses import GATEWAY, GATEWAY_MAC, GUEST, GUEST_MAC, PEER, TAP, UPLINK


def add_tap(uid: int) -> None:
    """Makes the tap that a VMM with this uid may open."""
    netlink.add_tap(TAP, uid)
    _route_through_tap()


def add_veth(pid: int) -> None:
    """Gives the container of this process an eth0."""
    with kernel.namespace_of(pid) as container:
        netlink.add_veth(TAP, GATEWAY_MAC, "eth0", GUEST_MAC, container.fileno())
        _route_through_tap()
        with kernel.inside(container.fileno()):
            netlink.add_address("eth0", GUEST)
            netlink.bring_up("eth0")
            netlink.add_route("eth0", GATEWAY.ip)


def _route_through_tap() -> None:
    kernel.set_option("ipv6/conf/all/disable_ipv6", 1)
    kernel.set_option("ipv4/ip_forward", 1)
    netlink.bring_up("lo")  # The proxy is refused over it.
    netlink.bring_up(TAP, GATEWAY_MAC)
    netlink.add_address(TAP, GATEWAY)
    netlink.add_neighbour(TAP, GUEST.ip, GUEST_MAC)
    netlink.bring_up(UPLINK)
    netlink.add_neighbour(UPLINK, PEER, addresses.LINK_MAC)
    netlink.add_route(UPLINK, PEER)
