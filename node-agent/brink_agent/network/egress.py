"""Gives a guest a network namespace with a way out.

Only the processes in the guest's cgroup hold that namespace. When they end the kernel removes the tap, the rules, the
link to the node and the route over that link. So no crash can leave any of them, and no agent's restart can take them
away. All that an agent has to remove is its one table on the node.
"""

import argparse
import contextlib
import itertools
import json
import secrets
import socket
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from ipaddress import IPv4Address
from pathlib import Path
from typing import Self

from brink.errors import BrinkError
from brink.resources.egress import EgressAllowance
from brink.resources.network import Network
from brink_agent.errors import failing_as, failure
from brink_agent.host.cgroups import Cgroup
from brink_agent.host.procfs import ProcessId, identify
from brink_agent.network import addresses, kernel, netlink, proxy, rules
from brink_agent.network.addresses import LINK_PREFIX, NAMESERVERS, PEER, UPLINK, Link
from brink_agent.network.resolvers import node_resolvers

_UNAVAILABLE = "NetworkUnavailable"
_NOT_MADE = "A guest's network cannot be made: {}. It takes root, and a kernel with veth, tun and nftables."
_NO_PROXY = "The proxy for network.allowDomains cannot be started: {}"


@dataclass(frozen=True)
class EgressSettings:
    """What a node's admin decides about the guests' way out."""

    allowance: EgressAllowance = field(default_factory=EgressAllowance)
    resolvers: Sequence[IPv4Address] = ()
    """By default the node's own, as they are when a guest starts."""

    @classmethod
    def from_flags(cls, flags: argparse.Namespace, *, allowed: bool) -> Self:
        allowance = EgressAllowance(
            allowed=allowed, open=flags.egress_open or [], closed=flags.egress_closed or [], domains=True
        )
        return cls(allowance, tuple(map(IPv4Address, flags.egress_dns or ())))

    def resolvers_now(self) -> list[IPv4Address]:
        """Returns one resolver for each of a guest's nameservers, or none."""
        return list(itertools.islice(itertools.cycle(self.resolvers or node_resolvers()), len(NAMESERVERS)))

    def obstacle(self, network: Network) -> tuple[str, str] | None:
        """Returns what on this node is in the way of such a network, and the cure."""
        if Path("/proc/sys/net/ipv4/ip_forward").read_text().strip() == "0":
            return "The node forwards no packets.", "Set the sysctl net.ipv4.ip_forward to 1."
        if network.resolves and not self.resolvers_now():
            return "The node has no IPv4 resolver that guests can ask.", "Name one with brink's --egress-dns."
        return None


class Egress:
    """Connects the guests of one state directory to the network. Its methods block."""

    def __init__(self, settings: EgressSettings, state_dir: Path, name: str) -> None:
        self.settings = settings
        self._marker = state_dir / "egress-table"
        self._table = f"brink-{name}"
        self._writing = threading.Lock()
        self._written: tuple[Sequence[IPv4Address], int] | None = None
        """The table's resolvers, and the generation that the node's rules have if nobody has changed them since."""
        # In turn, so that the node has long forgotten an address's connections when the next guest gets it.
        self._numbers = itertools.count(secrets.randbelow(addresses.LINKS))

    @contextlib.contextmanager
    def joined(
        self, guest_id: str, network: Network, cgroup: Cgroup | None, add_device: Callable[[int], None]
    ) -> Iterator[Callable[[int], None]]:
        """Runs the block in the guest's new namespace, if it is to have one. Raises LaunchFailed.

        The block calls what it is given with the argument of `add_device`, which is one of `guest_link`. With
        allowDomains that also starts the proxy, which runs until `cgroup` is emptied, even after a failure.
        """
        if not network.egress:
            yield lambda _: None
            return
        with contextlib.ExitStack() as stack:
            with failing_as(_UNAVAILABLE, _NOT_MADE):
                self._require(network, cgroup)
                namespace = stack.enter_context(kernel.new_namespace())
                link, resolvers = self._free_link(), self.settings.resolvers_now()
                self._connect(link, namespace, guest_id, resolvers)
                own_rules = self._rules(network, link, resolvers)
                stack.enter_context(kernel.inside(namespace))
                kernel.nft(own_rules)

            def finish(argument: int) -> None:
                with failing_as(_UNAVAILABLE, _NOT_MADE):
                    add_device(argument)
                _start_proxy(network, resolvers, link, cgroup)

            yield finish

    def change(self, guest_id: str, member: ProcessId, network: Network, cgroup: Cgroup | None) -> None:
        """Gives other rules to a guest that has a namespace, which is that of `member`. Raises LaunchFailed.

        The new rules judge its open connections too.
        """
        with failing_as(_UNAVAILABLE, "A guest's network cannot be changed: {}."):
            self._require(network, cgroup)
            link, resolvers = _link_of(guest_id), self.settings.resolvers_now()
            own_rules = self._rules(network, link, resolvers)
            with kernel.inside_that_of(member.pid):
                if identify(member.pid) != member:
                    raise BrinkError("it has ended")
                kernel.nft(f"delete table inet brink\n{own_rules}")
                if cgroup:  # While its connections are known, so that the guest hears of their end.
                    proxy.stop(link, cgroup)
                kernel.forget_connections()
                _start_proxy(network, resolvers, link, cgroup)

    @property
    def has_table(self) -> bool:
        """Whether the node may have this state directory's table."""
        return self._marker.exists()

    def remove_table(self) -> None:
        """Removes the table from the node. Call it only when no guest is left."""
        if not self.has_table:
            return
        try:
            kernel.delete_table(self._table)
            self._marker.unlink()
        except OSError as error:
            raise BrinkError(
                f"The nftables table {self._table} cannot be removed: {error}. Run this as root."
            ) from error

    def _rules(self, network: Network, link: Link, resolvers: Sequence[IPv4Address]) -> str:
        return rules.of_namespace(network, self.settings.allowance, link, resolvers, netlink.local_ranges())

    def _require(self, network: Network, cgroup: Cgroup | None) -> None:
        if network.domains and not cgroup:
            raise failure(
                _UNAVAILABLE,
                "network.allowDomains needs a cgroup for its proxy, and Process guests have none here."
                " Start the agent with --cgroup, or use runtime Firecracker.",
            )
        if objection := self.settings.allowance.objection(network):
            raise failure("NotAllowed", "The node's admin does not allow {}. {}.".format(*objection))
        if obstacle := self.settings.obstacle(network):
            raise failure(_UNAVAILABLE, " ".join(obstacle))

    def _connect(self, link: Link, namespace: int, guest_id: str, resolvers: Sequence[IPv4Address]) -> None:
        """Does the node's part."""
        self._write_table(resolvers)
        _add_veth(link, namespace, guest_id)
        if any(resolver.is_loopback for resolver in resolvers):
            kernel.set_option(f"ipv4/conf/{link.name}/route_localnet", 1)

    def _write_table(self, resolvers: Sequence[IPv4Address]) -> None:
        """Writes it again after any change of the node's rules, since a firewall's reload may have flushed it."""
        with self._writing:
            if self._written != (resolvers, generation := kernel.rules_generation()):
                self._marker.touch()
                kernel.nft(rules.of_node(self._table, resolvers))
                self._written = resolvers, generation + 1

    def _free_link(self) -> Link:
        for number in itertools.islice(self._numbers, addresses.LINKS):
            link = Link(number % addresses.LINKS)
            try:
                socket.if_nametoindex(link.name)
            except OSError:
                return link
        raise BrinkError(f"all {addresses.LINKS} links are taken")


def _start_proxy(
    network: Network, resolvers: Sequence[IPv4Address], link: Link, cgroup: Cgroup | None
) -> None:
    if network.domains and cgroup:
        with failing_as(_UNAVAILABLE, _NO_PROXY):
            proxy.start(network, addresses.from_namespace(resolvers), link, cgroup)


def _link_of(guest_id: str) -> Link:
    """The kernel takes a moment to remove the link of a guest that was paused, so the newest counts."""
    links = json.loads(kernel.run("ip", "-json", "link", "show", "type", "veth"))
    if not (names := {each["ifindex"]: each["ifname"] for each in links if each.get("ifalias") == guest_id}):
        raise BrinkError("it has no link to the node")
    return Link(int(names[max(names)].removeprefix(LINK_PREFIX)))


def _add_veth(link: Link, namespace: int, guest_id: str) -> None:
    netlink.add_veth(link.name, addresses.LINK_MAC, UPLINK, addresses.UPLINK_MAC, namespace)
    kernel.set_option(f"ipv6/conf/{link.name}/disable_ipv6", 1)
    kernel.set_option(f"ipv4/conf/{link.name}/forwarding", 1)
    netlink.bring_up(link.name, alias=guest_id)
    netlink.add_neighbour(link.name, PEER, addresses.UPLINK_MAC)
    netlink.add_route(link.name, PEER, to=f"{link.plain}/31")
