"""Network namespaces, their options and their netfilter.

All of it acts on the namespace of the calling thread, which a child inherits.
"""

import contextlib
import ctypes
import errno
import os
import socket
import struct
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from brink.errors import BrinkError
from brink.tools.lookup import on_path
from brink_agent.network import netlink

_DEADLINE_S = 120
_PACKAGES = {"ip": "iproute2", "nft": "nftables", "sh": "dash"}
_CLONE_NEWNET = 0x4000_0000
_libc = ctypes.CDLL(None, use_errno=True)

# From nfnetlink.h, nfnetlink_conntrack.h and nf_tables.h in linux/netfilter.
_NETLINK_NETFILTER, _NFTABLES, _INET = 12, 10, 1
_BATCH_BEGIN, _BATCH_END, _DELETE_TABLE = 16, 17, _NFTABLES << 8 | 2
_DELETE_CONNECTIONS = 1 << 8 | 2
_GET_GENERATION = _NFTABLES << 8 | 16
_TABLE_NAME = _GENERATION = 1


def run(program: str, *arguments: str | Path, script: str = "") -> str:
    if not (path := on_path(program)):
        raise BrinkError(f"{program} is missing; install {_PACKAGES[program]}")
    try:
        done = subprocess.run(
            [path, *arguments], input=script, capture_output=True, errors="replace", timeout=_DEADLINE_S
        )
    except subprocess.TimeoutExpired:
        raise BrinkError(f"{program} did not finish in {_DEADLINE_S} s") from None
    if done.returncode:
        raise BrinkError(f"{program} said: {' '.join(done.stderr.replace('^', '').split())[:500]}")
    return done.stdout


def nft(script: str) -> None:
    run("nft", "--file", "-", script=script)


def set_option(name: str, value: int) -> None:
    """Sets a sysctl below /proc/sys/net. A kernel without IPv6 has none of its options, and needs none."""
    path = Path("/proc/sys/net", name)
    if not name.startswith("ipv6/") or path.exists():
        path.write_text(str(value))


@contextlib.contextmanager
def new_namespace() -> Iterator[int]:
    """Yields a descriptor of a new namespace. Having no name, it ends after the block with its last process."""
    with _returning():
        _check(_libc.unshare(_CLONE_NEWNET))
        namespace = _current()
    try:
        yield namespace
    finally:
        os.close(namespace)


@contextlib.contextmanager
def inside(namespace: int) -> Iterator[None]:
    """Moves the calling thread there. The block must not await, or other tasks would run there too."""
    with _returning():
        _check(_libc.setns(namespace, _CLONE_NEWNET))
        yield


@contextlib.contextmanager
def inside_that_of(pid: int) -> Iterator[None]:
    with namespace_of(pid) as namespace, inside(namespace.fileno()):
        yield


def namespace_of(pid: int) -> BinaryIO:
    return Path(f"/proc/{pid}/ns/net").open("rb")


def delete_table(name: str) -> None:
    """Deletes an inet table if it is there. It uses netlink, since the janitor outlives the files of `nft`."""
    attribute = netlink.attribute(_TABLE_NAME, name.encode() + b"\0")
    try:
        netlink.ask(
            _NETLINK_NETFILTER,
            _message(_BATCH_BEGIN, 0, 0, _NFTABLES)
            + _message(_DELETE_TABLE, netlink.ACKNOWLEDGE, _INET, 0, attribute)
            + _message(_BATCH_END, 0, 0, _NFTABLES),
        )
    except OSError as error:
        if error.errno not in (errno.ENOENT, errno.EOPNOTSUPP):
            raise


def rules_generation() -> int:
    """Returns a number that rises by one with each change of any nftables rule."""
    (answer,) = netlink.ask(_NETLINK_NETFILTER, _message(_GET_GENERATION, netlink.ACKNOWLEDGE, 0, 0))
    return int.from_bytes(netlink.attributes_in(answer[4:])[_GENERATION])


def forget_connections() -> None:
    """Empties the table of connections, so that the next packet of each counts as a new one."""
    netlink.ask(_NETLINK_NETFILTER, _message(_DELETE_CONNECTIONS, netlink.ACKNOWLEDGE, socket.AF_INET, 0))


def _message(kind: int, flags: int, family: int, resource: int, attributes: bytes = b"") -> bytes:
    return netlink.message(kind, flags, struct.pack("!BxH", family, resource) + attributes)


@contextlib.contextmanager
def _returning() -> Iterator[None]:
    original = _current()
    try:
        yield
    finally:
        try:
            _check(_libc.setns(original, _CLONE_NEWNET))
        finally:
            os.close(original)


def _current() -> int:
    return os.open("/proc/thread-self/ns/net", os.O_RDONLY)


def _check(result: int) -> None:
    if result:
        raise OSError(number := ctypes.get_errno(), os.strerror(number))
