"""What gets through a guest's namespace and its node, in a real kernel."""

import contextlib
import errno
import json
import socket
from ipaddress import IPv4Address
from pathlib import Path

import pytest

from brink.resources.egress import EgressAllowance
from brink.resources.network import DiskRate, Network
from brink_agent.doctor import network as doctor
from brink_agent.errors import LaunchFailed
from brink_agent.network import kernel, rules
from brink_agent.network.addresses import GATEWAY, GUEST, LOOPBACK_RESOLVERS, NAMESERVERS, Link
from brink_agent.network.egress import Egress, EgressSettings
from brink_agent.network.guest_link import add_tap
from brink_agent.runtimes.jail import API, Jail
from tests.support.guests import FIRECRACKER, PROCESS, TESTS, output, run, slot_on
from tests.support.networks import (
    CLUSTER,
    HTTP_PORT,
    LOOPBACK_RESOLVER,
    NODE,
    OTHER_PRIVATE,
    OTHER_PUBLIC,
    PORT,
    PRIVATE,
    PUBLIC,
    PUBLIC_SERVICE,
    RESOLVER,
    SERVICE,
    SHARED,
    StandIn,
    socket_in,
    world,
)
from tests.support.waiting import eventually, until

pytestmark = pytest.mark.in_lab

SETTINGS = EgressSettings(
    EgressAllowance(allowed=True, open=["10.0.0.0/8", f"{NODE}/32"], closed=["192.0.2.0/24"], domains=True),
    (IPv4Address(RESOLVER), IPv4Address(LOOPBACK_RESOLVER)),
)
EVERYTHING = (
    *(PUBLIC, OTHER_PUBLIC, NODE, CLUSTER, PRIVATE, OTHER_PRIVATE, SHARED, RESOLVER),
    *(SERVICE, PUBLIC_SERVICE, GATEWAY.ip, *NAMESERVERS, *LOOPBACK_RESOLVERS),
)
TABLE = "brink-tests"


def network(**fields):
    return Network(mode="Egress", **fields)


def links():
    return {name for _, name in socket.if_nameindex() if name.startswith("brink-")}


def link_of(name):
    [found] = [each for each in json.loads(kernel.run("ip", "-json", "link")) if each.get("ifalias") == name]
    return Link(int(found["ifname"].removeprefix("brink-")))


@pytest.fixture(scope="module")
def outside():
    with world() as outside:
        yield outside


@pytest.fixture(scope="module")
def egress(outside, tmp_path_factory):
    return Egress(SETTINGS, tmp_path_factory.mktemp("state"), "tests")


@pytest.fixture(scope="class")
def usual(egress):
    with StandIn.behind(egress, network(), "g-usual") as guest:
        yield guest


@pytest.fixture(scope="class")
def trusted(egress):
    allow = ["198.51.100.0/25", "10.1.0.0/16", f"{SERVICE}/32", f"{NODE}/32"]
    with StandIn.behind(egress, network(allow=allow, dns=False), "g-trusted") as guest:
        yield guest


class TestWithStandIns:
    def test_by_default_a_guest_reaches_public_addresses_as_its_node_and_nothing_else(self, usual):
        assert usual.reaches(*EVERYTHING) == {PUBLIC, OTHER_PUBLIC}
        assert usual.seen_as(PUBLIC) == NODE

    def test_allow_both_confines_and_opens(self, trusted):
        assert trusted.reaches(*EVERYTHING) == {PUBLIC, PRIVATE, SERVICE, NODE}

    def test_an_address_that_the_node_gains_later_is_closed_too(self, usual, trusted):
        kernel.run("ip", "address", "add", "198.51.100.7/32", "dev", "lo")
        assert (usual.seen_as("198.51.100.7"), trusted.seen_as("198.51.100.7")) == (None, None)

    @pytest.mark.parametrize("nameserver", NAMESERVERS, ids=["private", "loopback"])
    def test_a_resolver_answers_only_lookups_and_only_with_dns(self, usual, trusted, nameserver):
        assert usual.look_up(nameserver) == PUBLIC
        assert usual.seen_as(nameserver, 53)
        assert [usual.seen_as(each, 53) for each in (RESOLVER, *LOOPBACK_RESOLVERS)] == [None] * 3
        with pytest.raises(OSError, match=f"Errno {errno.EHOSTUNREACH}"):
            trusted.look_up(nameserver)

    def test_link_local_addresses_are_refused_before_anything_is_allowed(self, usual):
        with kernel.inside(usual.namespace):
            listed = json.loads(kernel.run("nft", "--json", "list", "ruleset"))["nftables"]
            judge = kernel.run("nft", "list", "chain", "inet", "brink", "judge")
        sets = {each["set"]["name"]: each["set"].get("elem", []) for each in listed if "set" in each}
        assert {"prefix": {"addr": "169.254.0.0", "len": 16}} in sets["closed"]
        assert sets["opened"] == []
        assert judge.index("ip daddr @closed goto refuse") < judge.index("ip daddr @allowed goto admit")
        assert "169.254.0.0/16" in kernel.run("nft", "list", "chain", "inet", TABLE, "from_guest")

    def test_no_ipv6_passes_either_end_of_the_link(self, usual):
        with kernel.inside(usual.namespace):
            assert Path("/proc/thread-self/net/if_inet6").read_text() == ""
        assert "brink-" not in Path("/proc/thread-self/net/if_inet6").read_text()

    def test_neither_a_forged_source_nor_anything_unasked_for_gets_through(self, outside, usual, trusted):
        link = link_of("g-usual")
        with contextlib.ExitStack() as stack:
            far, guest, forger, neighbour = (
                stack.enter_context(socket_in(namespace, socket.SOCK_DGRAM))
                for namespace in (outside, usual.stack, usual.stack, trusted.stack)
            )
            far.bind((PUBLIC, 9000))
            guest.bind((str(GUEST.ip), 9001))
            forger.setsockopt(socket.SOL_IP, socket.IP_TRANSPARENT, 1)
            forger.bind((str(link.vouched), 0))
            forger.sendto(b"forged", (PUBLIC, 9000))
            for sender in (far, neighbour):
                for address in (link.plain, link.vouched):
                    sender.sendto(b"unasked", (str(address), 9001))
            guest.sendto(b"honest", (PUBLIC, 9000))
            words, caller = far.recvfrom(100)
            far.sendto(b"answer", caller)
            assert (words, guest.recv(100)) == (b"honest", b"answer")

    def test_a_guest_cannot_call_another(self, usual, trusted):
        link = link_of("g-usual")
        with usual.socket() as server:
            server.bind(("", PORT))
            server.listen()
            assert trusted.reaches(link.plain, link.vouched) == set()

    def test_the_doctor_names_a_firewall_that_drops_and_its_cure_opens_nothing_more(self, usual):
        assert doctor.egress(SETTINGS).level == "Ok"
        kernel.nft("table ip filter { chain FORWARD { type filter hook forward priority 0; policy drop; }; }")
        try:
            assert "The chain FORWARD of the table ip filter drops" in doctor.egress(SETTINGS).seen
            kernel.nft(
                "".join(f'add rule ip filter FORWARD {side}ifname "brink-*" accept\n' for side in "io")
            )
            assert doctor.egress(SETTINGS).level == "Ok"
            assert usual.reaches(*EVERYTHING) == {PUBLIC, OTHER_PUBLIC}
        finally:
            kernel.nft("delete table ip filter")

    def test_a_guest_takes_one_program_and_the_nodes_rules_are_written_only_after_a_change(
        self, egress, usual, monkeypatch
    ):
        def programs_for_a_guest():
            ran.clear()
            with egress.joined("g-counted", network(), None, add_tap) as finish:
                finish(1000)
            return len(ran)

        ran, run = [], kernel.run
        programs_for_a_guest()
        monkeypatch.setattr(kernel, "run", lambda *argv, **more: ran.append(argv) or run(*argv, **more))
        assert programs_for_a_guest() == 1
        kernel.nft(f"flush table inet {TABLE}")
        assert [programs_for_a_guest(), programs_for_a_guest()] == [2, 1]
        assert usual.seen_as(PUBLIC) == NODE

    def test_without_the_nodes_table_the_namespace_still_holds_and_the_next_guest_mends_it(
        self, outside, egress, usual, monkeypatch
    ):
        kernel.nft(f"delete table inet {TABLE}")
        assert usual.reaches(NODE, CLUSTER, PRIVATE, SHARED, SERVICE, RESOLVER) == set()

        monkeypatch.setattr(rules, "MAX_CONNECTIONS", 3)
        with StandIn.behind(egress, network()) as greedy, contextlib.ExitStack() as stack:
            # A server that never hangs up: conntrack takes a FIN that is sent twice for a connection's end.
            silent = stack.enter_context(socket_in(outside))
            silent.bind((PUBLIC, 0))
            silent.listen()
            server = silent.getsockname()
            outcomes = [stack.enter_context(greedy.socket()).connect_ex(server) for _ in range(5)]
            assert outcomes == [0, 0, 0, errno.ECONNREFUSED, errno.ECONNREFUSED]
            assert usual.seen_as(PUBLIC) == NODE


def test_a_network_that_is_refused_or_fails_leaves_nothing(egress, monkeypatch):
    def refusal(wanted):
        with pytest.raises(LaunchFailed) as caught, StandIn.behind(egress, wanted):
            pass
        return f"{caught.value.problem.reason}: {caught.value}"

    node = Path("/proc/thread-self/ns/net").readlink()
    assert refusal(network(allow=[f"{SHARED}/32"])).startswith("NotAllowed: ")
    kernel.set_option("ipv4/ip_forward", 0)
    try:
        assert "net.ipv4.ip_forward" in refusal(network())
    finally:
        kernel.set_option("ipv4/ip_forward", 1)
    monkeypatch.setattr(rules, "of_namespace", lambda *_: "a rule that this kernel lacks")
    assert refusal(network()).startswith("NetworkUnavailable: A guest's network cannot be made: nft said")

    assert Path("/proc/thread-self/ns/net").readlink() == node
    eventually(lambda: not links())
    egress.remove_table()
    assert "brink" not in kernel.run("nft", "list", "tables")


def devices_of(guest):
    with socket.socket(socket.AF_UNIX) as api, contextlib.chdir(Jail(guest.paths).root):
        api.connect(API)
        api.sendall(b"GET /vm/config HTTP/1.1\r\n\r\n")
        return json.loads(api.recv(1 << 16).partition(b"\r\n\r\n")[2])


async def test_a_guest_and_its_fork_get_out_and_outlive_their_agent_and_leave_nothing(outside, tmp_path):
    fetch = f"wget -qO- http://task.example:{HTTP_PORT}/"
    sandbox = FIRECRACKER.sandbox(
        network=network(allow=[f"{OTHER_PUBLIC}/32"], allow_domains=["task.example"], bytes_per_second="2Mi"),
        disk_rate=DiskRate(bytes_per_second="8Mi", operations_per_second=500),
        snapshot=False,  # A fork is restored as a guest of a template is.
        setup=[f"{fetch} >/seen"],
    )
    async with FIRECRACKER.manager(tmp_path, egress=SETTINGS) as manager:
        first = await manager.launch(sandbox, slot_on(2), TESTS)
        async with manager.freeze(first) as snapshot:
            copy = await manager.launch_from(snapshot, slot_on(3), TESTS)

    async with FIRECRACKER.tidy_manager(tmp_path, egress=SETTINGS) as manager:
        guests = await manager.recover()
        assert {guest.id for guest in guests} == {first.id, copy.id}
        for guest in guests:
            seen = await output(guest, f"cat /seen; echo; {fetch}; echo; nc {OTHER_PUBLIC} {PORT}")
            assert seen.split() == [PUBLIC, NODE, PUBLIC, NODE, NODE]
            assert b"refused" in (await run(guest, f"nc {NODE} {PORT}")).stderr

            devices = devices_of(guest)
            [interface] = devices["network-interfaces"]
            [disk] = (drive for drive in devices["drives"] if drive["drive_id"] == "scratch")
            buckets = [interface[f"{way}_rate_limiter"]["bandwidth"] for way in ("rx", "tx")]
            buckets += [disk["rate_limiter"][kind] for kind in ("bandwidth", "ops")]
            rates = [1000 * bucket["size"] / bucket["refill_time"] for bucket in buckets]
            assert rates == [2 << 20, 2 << 20, 8 << 20, 500]

    await until(lambda: not links())
    assert "brink" not in kernel.run("nft", "list", "tables")
    assert "198.18." not in kernel.run("ip", "route")


async def test_a_container_gets_out_under_the_same_rules(outside, tmp_path):
    async with PROCESS.tidy_manager(tmp_path, egress=SETTINGS) as manager:
        guest = await manager.launch(PROCESS.sandbox(network=network()), slot_on(2), TESTS)
        assert (await output(guest, f"wget -qO- http://task.example:{HTTP_PORT}/")).split() == [PUBLIC, NODE]
        assert b"refused" in (await run(guest, f"nc {NODE} {PORT}")).stderr
        await manager.set_network(guest, Network())
        assert b"refused" in (await run(guest, f"nc {PUBLIC} {PORT}")).stderr
    await until(lambda: not links())
