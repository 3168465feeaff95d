"""A node and its surroundings, as namespaces inside the lab. None of them has a route out of these."""

import contextlib
import fcntl
import http.server
import os
import secrets
import select
import socket
import ssl
import struct
import tempfile
import threading
from pathlib import Path

from brink.dev import credentials
from brink_agent.host.cgroups import Cgroup
from brink_agent.network import addresses, kernel
from brink_agent.network.guest_link import add_tap
from tests.support.waiting import PATIENCE_S, eventually

NODE = "203.0.113.1"
"""A public address, as on bare metal."""
PUBLIC, OTHER_PUBLIC, CLUSTER = "198.51.100.1", "198.51.100.129", "192.0.2.1"
PRIVATE, OTHER_PRIVATE, SHARED = "10.1.0.1", "10.2.0.1", "100.64.0.1"
RESOLVER, LOOPBACK_RESOLVER = "192.168.0.53", "127.0.0.5"
SERVICE, PUBLIC_SERVICE = "10.96.0.1", "198.51.100.200"
"""The node turns these into OTHER_PRIVATE and OTHER_PUBLIC, as kube-proxy would."""
PORT, HTTP_PORT, TLS_PORT = 8000, 8080, 8443

_OUTSIDE = (PUBLIC, OTHER_PUBLIC, CLUSTER, PRIVATE, OTHER_PRIVATE, SHARED, RESOLVER)
_TUNSETIFF, _TAP_WITHOUT_HEADER = 0x400454CA, 0x1002


def ip(*commands):
    kernel.run("ip", "-batch", "-", script="".join(f"{command}\n" for command in commands))


@contextlib.contextmanager
def handling(handlers):
    """Calls each descriptor's handler, in a thread, whenever it can be read."""
    stopped, stop = os.pipe()

    def run():
        while stopped not in (ready := select.select([stopped, *handlers], [], [])[0]):
            for each in ready:
                with contextlib.suppress(OSError):
                    handlers[each](each)

    thread = threading.Thread(target=run)
    thread.start()
    try:
        yield
    finally:
        os.close(stop)
        thread.join()
        os.close(stopped)


def _name_the_caller(listener):
    connection, (caller, _) = listener.accept()
    with connection:
        connection.sendall(caller.encode())


class _Site(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        body = f"{self.connection.getsockname()[0]} {self.client_address[0]}".encode()
        self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))


def _serve_site(listener, tls=None):
    def serve(connection, caller):
        with contextlib.suppress(OSError), tls.wrap_socket(connection, True) if tls else connection as stream:
            _Site(stream, caller, None)

    threading.Thread(target=serve, args=listener.accept(), daemon=True).start()


def _tls_context():
    context, key = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), credentials.new_key()
    with tempfile.NamedTemporaryFile(buffering=0) as file:
        file.write(credentials.pem(key) + credentials.self_signed(key, [PUBLIC]))
        context.load_cert_chain(file.name)
    return context


class Zone:
    """What the resolvers know. A name is PUBLIC unless `addresses` has another, or None for no such name."""

    def __init__(self):
        self.addresses, self.asked = {}, set()

    def answer(self, resolver):
        """A resolver on the loopback serves only that, as most do."""
        query, caller = resolver.recvfrom(512)
        if resolver.getsockname()[0] == LOOPBACK_RESOLVER and not caller[0].startswith("127."):
            return
        labels, end = [], 12
        while length := query[end]:
            labels.append(query[end + 1 : (end := end + 1 + length)].decode())
        self.asked.add(name := ".".join(labels))
        question, address, record = query[12 : end + 5], self.addresses.get(name, PUBLIC), b""
        if address and question.endswith(b"\0\1\0\1"):
            record = struct.pack("!HHHIH", 0xC00C, 1, 1, 60, 4) + socket.inet_aton(address)
        header = query[:2] + struct.pack("!5H", 0x8180 if address else 0x8183, 1, bool(record), 0, 0)
        resolver.sendto(header + question + record, caller)


@contextlib.contextmanager
def world(zone=None):
    """Moves this thread, and those that it starts, to the node. Gives the namespace of all else.

    PORT of every address there and on the node tells a caller its address, and so does port 53 of the resolvers.
    HTTP_PORT and TLS_PORT answer a request for any name with the server's address and the caller's.
    """
    zone, tls = zone or Zone(), _tls_context()
    with contextlib.ExitStack() as stack:
        node, outside = (stack.enter_context(kernel.new_namespace()) for _ in range(2))
        handlers = {}

        def serve(resolver):
            for address in (("", PORT), (resolver, 53)):
                handlers[stack.enter_context(socket.create_server(address))] = _name_the_caller
            plain, secure = (
                stack.enter_context(socket.create_server(("", port))) for port in (HTTP_PORT, TLS_PORT)
            )
            handlers[plain], handlers[secure] = _serve_site, lambda listener: _serve_site(listener, tls)
            lookups = stack.enter_context(socket.socket(type=socket.SOCK_DGRAM))
            lookups.bind((resolver, 53))
            handlers[lookups] = zone.answer

        stack.enter_context(kernel.inside(node))
        kernel.set_option("ipv4/ip_forward", 1)
        kernel.set_option("ipv4/conf/all/rp_filter", 1)
        ip(
            "link set lo up",
            f"link add eth0 up type veth peer name eth0 netns /proc/{os.getpid()}/fd/{outside}",
            f"address add {NODE}/24 dev eth0",
            "route add default via 203.0.113.2",
        )
        kernel.nft(
            "table ip services { chain prerouting { type nat hook prerouting priority dstnat;"
            f" ip daddr {SERVICE} dnat to {OTHER_PRIVATE}; ip daddr {PUBLIC_SERVICE} dnat to {OTHER_PUBLIC}; }}; }}"
        )
        serve(LOOPBACK_RESOLVER)
        with kernel.inside(outside):
            ip(
                *("link set lo up", "link set eth0 up", "address add 203.0.113.2/24 dev eth0"),
                *(f"address add {address}/32 dev lo" for address in _OUTSIDE),
                f"route add default via {NODE}",
            )
            serve(RESOLVER)
        stack.enter_context(handling(handlers))
        yield outside


def _open_tap(name):
    tap = open("/dev/net/tun", "r+b", buffering=0)  # noqa: SIM115, PTH123
    fcntl.ioctl(tap, _TUNSETIFF, struct.pack("16sH22x", name.encode(), _TAP_WITHOUT_HEADER))
    return tap


@contextlib.contextmanager
def guest_cgroup():
    cgroup = Cgroup(Path(f"/sys/fs/cgroup/stand-in-{secrets.token_hex(4)}"))
    cgroup.path.mkdir()
    try:
        yield cgroup
    finally:
        cgroup.write("cgroup.kill", 1)
        eventually(lambda: not cgroup.populated)
        cgroup.remove()


class StandIn:
    """In a guest's place: a network stack whose frames go to and from the guest's tap, as a VMM would carry them."""

    def __init__(self, stack, namespace, cgroup):
        self.stack, self.namespace, self.cgroup = stack, namespace, cgroup

    @classmethod
    @contextlib.contextmanager
    def behind(cls, egress, network, name="g-test"):
        with contextlib.ExitStack() as held:
            cgroup = held.enter_context(guest_cgroup())
            with egress.joined(name, network, cgroup, add_tap) as finish:
                finish(os.getuid())
                outer = held.enter_context(_open_tap(addresses.TAP))
                namespace = os.open("/proc/thread-self/ns/net", os.O_RDONLY)
                held.callback(os.close, namespace)
            stack = held.enter_context(kernel.new_namespace())
            with kernel.inside(stack):
                kernel.set_option("ipv6/conf/all/disable_ipv6", 1)
                inner = held.enter_context(_open_tap("eth0"))
                ip(
                    f"link set eth0 address {addresses.GUEST_MAC} up",
                    f"address add {addresses.GUEST} dev eth0",
                    f"route add default via {addresses.GATEWAY.ip}",
                )
            ends = {inner: outer, outer: inner}
            held.enter_context(handling(dict.fromkeys(ends, lambda tap: ends[tap].write(tap.read(1 << 16)))))
            yield cls(stack, namespace, cgroup)

    def socket(self, kind=socket.SOCK_STREAM):
        return socket_in(self.stack, kind)

    def seen_as(self, address, port=PORT):
        """By the server there, or None if it is refused. Silence is an error."""
        with self.socket() as client, contextlib.suppress(ConnectionRefusedError):
            client.connect((str(address), port))
            return client.recv(100).decode()

    def reaches(self, *candidates):
        return {address for address in candidates if self.seen_as(address)}

    def look_up(self, nameserver, name="task.example", ipv6=False):
        """Returns the address, or "" if the name has none of that kind, or None if there is no such name."""
        question = b"".join(bytes([len(label)]) + label for label in name.encode().split(b"."))
        with self.socket(socket.SOCK_DGRAM) as client:
            client.connect((str(nameserver), 53))
            client.send(
                struct.pack("!6H", 7, 0x100, 1, 0, 0, 0)
                + question
                + struct.pack("!xHH", 28 if ipv6 else 1, 1)
            )
            answer = client.recv(512)
        return {0: socket.inet_ntoa(answer[-4:]) if answer[7] else "", 3: None}[answer[3] & 15]


def socket_in(namespace, kind=socket.SOCK_STREAM):
    with kernel.inside(namespace):
        made = socket.socket(type=kind)
    made.settimeout(PATIENCE_S)
    return made
