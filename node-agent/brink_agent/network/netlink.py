"""Links, addresses and routes by netlink, since each call of `ip` would cost a launch milliseconds.

All of it acts on the namespace of the calling thread. The numbers are those of linux/netlink.h, rtnetlink.h,
if_link.h, neighbour.h and if_tun.h.
"""

import fcntl
import os
import socket
import struct
from collections.abc import Iterator
from ipaddress import IPv4Address, IPv4Interface, IPv4Network
from pathlib import Path

REQUEST, ACKNOWLEDGE = 0x1, 0x4
_DUMP, _CREATE = 0x300, 0x600
_ERROR, _DONE = 2, 3
_NEW_LINK, _NEW_ADDRESS, _NEW_ROUTE, _GET_ROUTE, _NEW_NEIGHBOUR = 16, 20, 24, 26, 28
_LINK_MAC, _LINK_NAME, _LINK_INFO, _LINK_ALIAS, _LINK_NAMESPACE = 1, 3, 18, 20, 28
_INFO_KIND, _INFO_DATA, _VETH_PEER = 1, 2, 1
_DESTINATION, _LOCAL_ADDRESS, _NEIGHBOUR_MAC, _ROUTE_DEVICE, _ROUTE_GATEWAY = 1, 2, 2, 4, 5
_UP, _PERMANENT, _ON_LINK, _BOOT_PROTOCOL = 0x1, 0x80, 0x4, 3
_MAIN_TABLE, _LOCAL_TABLE, _UNICAST, _LOCAL = 254, 255, 1, 2
_SOL_NETLINK, _FILTER_DUMPS = 270, 12
_TUN_NAME, _TUN_PERSIST, _TUN_OWNER, _TAP_WITHOUT_HEADER = 0x400454CA, 0x400454CB, 0x400454CC, 0x1002
_HEADER, _LINK, _ROUTE = struct.Struct("=IHH8x"), struct.Struct("=4xiII"), struct.Struct("=BBxxBBxBI")
_DEADLINE_S = 120


def message(kind: int, flags: int, body: bytes) -> bytes:
    return _HEADER.pack(_HEADER.size + len(body), kind, REQUEST | flags) + body


def attribute(kind: int, value: bytes) -> bytes:
    return struct.pack("=HH", 4 + len(value), kind) + value + bytes(-len(value) % 4)


def attributes_in(data: bytes) -> dict[int, bytes]:
    found = {}
    while data:
        length, kind = struct.unpack_from("=HH", data)
        found[kind], data = data[4:length], data[length + -length % 4 :]
    return found


def ask(protocol: int, messages: bytes) -> list[bytes]:
    """Returns the bodies of the answers before the acknowledgement, or before the end of a dump. Raises OSError."""
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, protocol) as netlink:
        netlink.settimeout(_DEADLINE_S)
        netlink.setsockopt(_SOL_NETLINK, _FILTER_DUMPS, 1)
        netlink.send(messages)
        return list(_answers(netlink))


def add_veth(name: str, mac: str, peer: str, peer_mac: str, peer_namespace: int) -> None:
    """Makes a pair whose `peer` lies in the namespace of that descriptor.

    Both have their addresses from the start. udev would replace a random one, maybe after it had been set.
    """
    other = _LINK.pack(0, 0, 0) + _name(peer) + attribute(_LINK_MAC, _mac(peer_mac))
    other += attribute(_LINK_NAMESPACE, struct.pack("=i", peer_namespace))
    info = attribute(_INFO_KIND, b"veth") + attribute(_INFO_DATA, attribute(_VETH_PEER, other))
    _change(
        _NEW_LINK,
        _LINK.pack(0, 0, 0) + _name(name) + attribute(_LINK_MAC, _mac(mac)) + attribute(_LINK_INFO, info),
    )


def add_tap(name: str, uid: int) -> None:
    with Path("/dev/net/tun").open("r+b", buffering=0) as tun:
        fcntl.ioctl(tun, _TUN_NAME, struct.pack("=16sH22x", name.encode(), _TAP_WITHOUT_HEADER))
        fcntl.ioctl(tun, _TUN_OWNER, uid)
        fcntl.ioctl(tun, _TUN_PERSIST, 1)


def bring_up(device: str, mac: str = "", alias: str = "") -> None:
    settings = attribute(_LINK_MAC, _mac(mac)) if mac else b""
    settings += attribute(_LINK_ALIAS, alias.encode()) if alias else b""
    _change(_NEW_LINK, _LINK.pack(socket.if_nametoindex(device), _UP, _UP) + settings, flags=0)


def add_address(device: str, address: IPv4Interface) -> None:
    head = struct.pack("=BBxxI", socket.AF_INET, address.network.prefixlen, socket.if_nametoindex(device))
    _change(_NEW_ADDRESS, head + attribute(_LOCAL_ADDRESS, address.ip.packed))


def add_neighbour(device: str, address: IPv4Address, mac: str) -> None:
    """It is permanent: the kernel keeps only 1,024 others, for all namespaces together."""
    head = struct.pack("=B3xiH2x", socket.AF_INET, socket.if_nametoindex(device), _PERMANENT)
    _change(
        _NEW_NEIGHBOUR, head + attribute(_DESTINATION, address.packed) + attribute(_NEIGHBOUR_MAC, _mac(mac))
    )


def add_route(device: str, gateway: IPv4Address, to: str = "0.0.0.0/0") -> None:
    """The gateway counts as a neighbour on the device, whatever its address."""
    network = IPv4Network(to)
    _change(
        _NEW_ROUTE,
        _ROUTE.pack(socket.AF_INET, network.prefixlen, _MAIN_TABLE, _BOOT_PROTOCOL, _UNICAST, _ON_LINK)
        + attribute(_DESTINATION, network.network_address.packed)
        + attribute(_ROUTE_GATEWAY, gateway.packed)
        + attribute(_ROUTE_DEVICE, struct.pack("=i", socket.if_nametoindex(device))),
    )


def local_ranges() -> list[IPv4Network]:
    """Returns the addresses that are this namespace's own, but for a default route of that kind."""
    wanted = _ROUTE.pack(socket.AF_INET, 0, _LOCAL_TABLE, 0, _LOCAL, 0)
    return [
        IPv4Network((attributes_in(route[_ROUTE.size :])[_DESTINATION], prefix_length))
        for route in ask(socket.NETLINK_ROUTE, message(_GET_ROUTE, _DUMP, wanted))
        if (prefix_length := _ROUTE.unpack_from(route)[1])
    ]


def _change(kind: int, body: bytes, flags: int = _CREATE) -> None:
    ask(socket.NETLINK_ROUTE, message(kind, flags | ACKNOWLEDGE, body))


def _answers(netlink: socket.socket) -> Iterator[bytes]:
    data = b""
    while True:
        length, kind, _ = _HEADER.unpack_from(data := data or netlink.recv(1 << 16))
        body, data = data[_HEADER.size : length], data[length + -length % 4 :]
        if kind in (_ERROR, _DONE):
            if number := -struct.unpack_from("=i", body)[0]:
                raise OSError(number, os.strerror(number))
            return
        yield body


def _name(device: str) -> bytes:
    return attribute(_LINK_NAME, device.encode() + b"\0")


def _mac(text: str) -> bytes:
    return bytes.fromhex(text.replace(":", ""))
