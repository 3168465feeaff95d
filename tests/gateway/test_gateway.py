"""The real gateway, under its own service account, before a real control plane and three real agents."""

import asyncio
import json
import os
import random
import signal
import ssl

import aiohttp
import pytest

from brink.api import routes
from brink.dev.cluster import DevCluster
from brink.dev.control_plane import KubectlError
from brink.kube.kinds import SECRET
from tests.support.gateway import SYSTEM, GatewayClient, Installation, new_name, once_reachable
from tests.support.oci import small_image
from tests.support.registry import running_registry
from tests.support.waiting import until

pytestmark = pytest.mark.cluster

NODES, PER_NODE = 3, 4
CAPACITY = NODES * PER_NODE


@pytest.fixture(scope="module")
def registry():
    with running_registry() as registry:
        yield registry


@pytest.fixture(scope="module")
def installation(tmp_path_factory, registry):
    dev = DevCluster(
        tmp_path_factory.mktemp("gateway") / "cluster",
        nodes=NODES,
        image_flags=[f"--insecure-registry={registry.host}"],
    )
    try:
        installation = Installation(dev)
        installation.apply_pool("pool", PER_NODE)
        yield installation
        log = (dev.dir / "logs/gateway.log").read_text()
        assert "Traceback" not in log, log
    finally:
        dev.down()


@pytest.fixture
async def gateway(installation):
    """Each test ends by showing that no slot stays held once the listed leases are ended."""
    installation.kubectl("wait", "sbp/pool", "--for=condition=Ready", "--timeout=90s")
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        gateway = GatewayClient(installation, session)
        await gateway.wait_until_warm(PER_NODE)
        yield gateway
        await gateway.wait_for_queue(0)
        await gateway.select("DELETE")
        await gateway.wait_until_warm(PER_NODE)


async def fill(gateway, who="alice"):
    names = [new_name() for _ in range(CAPACITY)]
    assert {
        reply.status for reply in await asyncio.gather(*(gateway.lease(who, name) for name in names))
    } == {200}
    return names


async def test_a_lease_goes_where_its_image_is_and_blocks_nobody_while_another_node_fetches_it(
    gateway, registry
):
    image = small_image("spread")
    name, reference, word = f"{registry.host}/tasks/a:v1", registry.push("tasks/a:v1", image), image.parts[-1]
    singles = [await gateway.lease(image=name) for _ in range(PER_NODE)]
    assert (len({reply["lease"]["nodes"][0] for reply in singles}), registry.downloads(word)) == (1, 1)

    registry.push("tasks/a:v1", small_image("moved"))
    with registry.stalled():
        assert "where there was room" in (await gateway.lease(image=name, timeoutSeconds=0.5))["message"]
        needs_fetch = asyncio.create_task(gateway.lease(image=name))
        assert (
            len((await gateway.lease("bob", "overtaker", count=CAPACITY - PER_NODE)).sandboxes)
            == 2 * PER_NODE
        )
        await gateway.end(singles[0]["lease"]["id"])
        assert (await needs_fetch)["lease"]["nodes"] == singles[0]["lease"]["nodes"]

    await gateway.select("DELETE")
    everywhere = await gateway.lease(name="everywhere", image=name, count=CAPACITY)
    assert (everywhere["lease"]["image"], registry.downloads(word)) == (reference, NODES)
    assert (await gateway.lease(name="everywhere", count=CAPACITY)).error == "BadInput"


async def test_no_route_answers_without_a_token(gateway):
    names = {
        "namespace": "default",
        "pool": "pool",
        "lease": "a" * 8,
        "sandbox": "g",
        "command": "c",
        "shell": "s",
        "port": "1",
        "key": "0" * 64,
    }
    paths = [path.format(**names) for path in vars(routes).values() if str(path).startswith("/v1")]
    for path in (*paths, "/", "/metrics", "/v1/%0a", "/internal/v1/slots"):
        for method in ("GET", "PUT", "POST", "DELETE", "OPTIONS"):
            for token in (None, "wrong"):
                assert (await gateway.call(method, path, token)).status == 401, (method, path)
    assert (await gateway.call("GET", "/internal/v1/slots", "admin")).status == 404


async def test_rbac_decides_who_may_do_what_and_hides_which_pools_exist(gateway):
    real, unreal = [await gateway.lease("nobody", pool=pool) for pool in ("pool", "none")]
    assert (real.error, real.body.replace(b"default/pool", b"default/none")) == ("Forbidden", unreal.body)
    assert (await gateway.lease("alice", pool="none")).error == "PoolNotFound"
    elsewhere = routes.LEASES.format(namespace="kube-system", pool="pool")
    assert (await gateway.call("GET", elsewhere, "admin")).error == "Forbidden"
    users = ("nobody", "alice", "bob", "admin")
    assert [(await gateway.lease(who)).status for who in users] == [403, 200, 200, 200]
    assert [(await gateway.select("GET", who=who)).status for who in users] == [403, 200, 200, 200]
    assert [(await gateway.select("DELETE", who=who)).status for who in users] == [403, 403, 403, 200]


async def test_a_role_can_name_one_pool(gateway):
    kubectl = gateway.installation.kubectl
    rule = {"apiGroups": ["brink.dev"], "resources": ["sandboxpools/leases"], "resourceNames": ["pool"]}
    role = {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "Role", "metadata": {"name": "one"}}
    kubectl("create", "-f", "-", input=json.dumps(role | {"rules": [rule | {"verbs": ["create"]}]}))
    kubectl("create", "rolebinding", "one", "--role=one", "--serviceaccount=default:default")
    token, name = kubectl("create", "token", "default").strip(), new_name()
    replies = [
        await gateway.lease(token, name),
        await gateway.lease(token, pool="other"),
        await gateway.end(name, token),
    ]
    assert ([reply.status for reply in replies], await gateway.held()) == ([200, 403, 204], {})


def test_anyone_may_find_the_gateway_and_it_cannot_read_the_authoritys_key(installation):
    def may(who, *what):
        command = ("auth", "can-i", f"--as=system:serviceaccount:{who}", "-n", SYSTEM, *what)
        try:
            return installation.kubectl(*command).strip() == "yes"
        except KubectlError:
            return False

    assert may("default:nobody", "get", "configmap/brink-gateway")
    assert installation.discovery()["clusterUrl"] == "https://brink-gateway.brink-system.svc"
    gateway = f"{SYSTEM}:brink-gateway"
    assert may(gateway, "list", "secret/brink-gateway-tls")
    for what in (("get", "secret/brink-ca"), ("list", "secrets"), ("patch", "sandboxnodes")):
        assert not may(gateway, *what)


async def test_bad_requests_are_refused_in_words(gateway):
    leases = routes.LEASES.format(namespace="default", pool="pool")
    await gateway.lease()
    for reply in (
        await gateway.lease(count=0),
        await gateway.lease(name="short"),
        await gateway.lease(cuont=8),
        await gateway.lease(vcpus=9),
        await gateway.lease(network={"mood": "None"}),
        await gateway.lease(pool="Not%20A%20Name"),
        await gateway.lease(labels={"a b": "c"}),
        await gateway.call("PUT", f"{leases}/{new_name()}", "alice", data=b"{"),
        await gateway.select("DELETE", "a in b"),
        await gateway.call("DELETE", f"{leases}?selector=a", "admin"),
        await gateway.call("DELETE", leases, "admin"),
    ):
        assert reply.error == "BadInput"
    assert (await gateway.lease(padding="x" * (2 << 20))).error == "TooLarge"
    assert len(await gateway.held()) == 1


async def test_a_group_lies_on_few_nodes_and_is_listed_and_ended_as_one(gateway):
    small = await gateway.lease(count=PER_NODE, labels={"run": "a"}, timeoutSeconds=0)
    large = await gateway.lease("bob", count=PER_NODE + 2, labels={"run": "b", "step": "1"})
    assert [len(each["lease"]["nodes"]) for each in (small, large)] == [1, 2]
    assert large["lease"]["owner"] == "system:serviceaccount:default:bob"
    assert [each["id"] for each in large.sandboxes] == large["lease"]["sandboxes"]
    a, b = small["lease"]["id"], large["lease"]["id"]
    assert list((await gateway.held()).items()) == [(a, PER_NODE), (b, PER_NODE + 2)]
    assert list(await gateway.held("run in (a, b), !step")) == [a]
    (ended,) = (await gateway.select("DELETE", "run!=a"))["leases"]
    assert (sorted(ended["sandboxes"]), list(await gateway.held())) == (
        sorted(large["lease"]["sandboxes"]),
        [a],
    )


async def test_a_request_that_times_out_is_told_what_the_pool_has_and_who_is_ahead(gateway):
    never = await gateway.lease(count=CAPACITY + 1)
    assert (never.error, "can never" in never["message"]) == ("CapacityTimeout", True)
    name = new_name()
    await gateway.lease(name=name, count=CAPACITY - 1)
    assert (await gateway.lease(count=2, timeoutSeconds=0)).error == "CapacityTimeout"
    group = await gateway.enqueue("bob", count=CAPACITY)
    late = await gateway.lease(timeoutSeconds=0.3)
    assert f"{CAPACITY} slots, of which 1 are free" in late["message"]
    assert f"default:bob, for {CAPACITY} sandboxes" in late["message"]
    await gateway.end(name)
    assert (await group)["lease"]["queueSeconds"] >= 0.3


async def test_a_large_sandbox_is_not_overtaken_by_small_ones_that_would_fit(gateway):
    by_node = {}
    for name in await fill(gateway):
        by_node.setdefault((await gateway.lease(name=name))["lease"]["nodes"][0], []).append(name)
    large = await gateway.enqueue("bob", vcpus=2)
    small = [await gateway.enqueue() for _ in range(NODES)]
    for names in by_node.values():
        await gateway.end(names[0])
    late = await gateway.lease("admin", vcpus=2, timeoutSeconds=0.1)
    assert f"Of this size it holds {CAPACITY // 2}, and has room for 0" in late["message"]
    await gateway.wait_for_queue(1 + NODES)
    await gateway.end(by_node["local-2"][1])
    assert ((await large)["lease"]["nodes"], (await large)["lease"]["provisions"]["vcpus"]) == (
        ["local-2"],
        2,
    )
    await gateway.wait_for_queue(1)
    await gateway.end(by_node["local"][1])
    assert {reply.status for reply in await asyncio.gather(*small)} == {200}


async def test_a_group_of_another_size_and_image_is_whole_or_refused_with_the_cure(gateway, registry):
    registry.push("tasks/sized:v1", small_image("sized"))
    asked = {"vcpus": 2, "memory": "128Mi", "image": f"{registry.host}/tasks/sized:v1"}
    never = await gateway.lease(count=CAPACITY // 2 + 1, timeoutSeconds=3600, **asked)
    assert (never.error, "lower vcpus, or raise the pool's density" in never["message"]) == (
        "CapacityTimeout",
        True,
    )
    await gateway.lease(name=(single := new_name()))
    group = await gateway.enqueue(name=(name := new_name()), count=CAPACITY // 2, **asked)
    assert await gateway.held() == {single: 1}
    await gateway.end(single)
    assert len((await group).sandboxes) == CAPACITY // 2
    assert await gateway.lease(name=name, count=CAPACITY // 2, **asked) == await group
    assert (await gateway.lease(name=name, count=CAPACITY // 2, **asked | {"vcpus": 1})).error == "BadInput"


async def test_owners_take_turns(gateway):
    names = await fill(gateway, "admin")
    waiting = {await gateway.enqueue(who) for who in ["alice"] * 5 + ["bob"] * 2}
    order = []
    for name in names[: len(waiting)]:
        await gateway.end(name, "admin")
        (served,), waiting = await asyncio.wait(waiting, return_when=asyncio.FIRST_COMPLETED)
        order.append(served.result()["lease"]["owner"].rpartition(":")[2])
    assert order == ["alice", "bob", "alice", "bob", "alice", "alice", "alice"]


async def test_a_burst_of_groups_is_served_without_deadlock_for_a_few_reviews(gateway):
    reviews, seen, counts = await gateway.metric("brink_gateway_reviews_total"), [], random.Random(1)

    async def rollout(who, count):
        name = new_name()
        seen.extend(
            each["id"] for each in (await gateway.lease(who, name, count=count, timeoutSeconds=240)).sandboxes
        )
        await gateway.end(name, who)

    sizes = [counts.choice([1, 1, 1, 2, 7, CAPACITY]) for _ in range(60)]
    await asyncio.gather(*(rollout(("alice", "bob")[index % 2], size) for index, size in enumerate(sizes)))
    assert (len(set(seen)), await gateway.held()) == (sum(sizes), {})
    assert await gateway.metric("brink_gateway_reviews_total") - reviews < 20


async def test_a_name_gives_one_lease_and_only_to_its_owner(gateway):
    name = new_name()
    first, second = await asyncio.gather(*(gateway.lease(name=name, count=5) for _ in range(2)))
    assert first == second == await gateway.lease(name=name, count=5, retry=True)
    assert (await gateway.lease(name=name, count=2)).error == "BadInput"
    bobs = await gateway.lease("bob", name, retry=True)
    assert bobs.sandboxes[0] not in first.sandboxes
    await gateway.end(name, "bob")
    await gateway.end(name, "admin")
    assert await gateway.held() == {name: 5}


async def test_a_caller_who_leaves_or_withdraws_gets_nothing_and_blocks_nobody(gateway):
    overtaken, withdrawn, held = new_name(), new_name(), new_name()
    await gateway.end(overtaken)
    assert (await gateway.lease(name=overtaken)).error == "SandboxLost"
    await gateway.lease(name=held, count=CAPACITY - 1)
    leaving, withdrawing = await gateway.enqueue(count=2), await gateway.enqueue(name=withdrawn, count=2)
    behind = await gateway.enqueue()
    leaving.cancel()
    await gateway.end(withdrawn)
    assert (await withdrawing).error == "SandboxLost"
    assert {(await behind)["lease"]["id"]: 1, held: CAPACITY - 1} == await gateway.held()


async def test_withdrawing_at_any_moment_leaks_nothing(gateway):
    chance = random.Random(2)
    for _ in range(40):
        name = new_name()
        request = asyncio.create_task(gateway.lease(name=name, count=chance.choice([1, PER_NODE + 1])))
        await asyncio.sleep(chance.random() * 0.006)
        if chance.random() < 0.5:
            request.cancel()
        assert (await gateway.end(name)).status == 204
        await asyncio.wait([request])
    await gateway.wait_until_warm(PER_NODE)


async def test_commands_and_files_are_relayed_as_streams(gateway):
    mine, other = (await gateway.lease(count=2)).sandboxes
    base, token = routes.SANDBOX.format(sandbox=mine["id"]), mine["token"]
    assert (await gateway.call("GET", base, token)).status == 204
    assert (await gateway.call("GET", base, other["token"])).status == 401
    assert (await gateway.call("GET", base, token.replace("~0~", "~999~"))).error == "SandboxLost"

    script = {"script": "echo first; until [ -e /tmp/go ]; do sleep 0.05; done; exit 3"}
    options = gateway.options(token, {"Accept": routes.STREAM})
    async with gateway.session.put(
        f"{gateway.url}{base}/commands/{new_name()}", json=script, **options
    ) as stream:
        assert json.loads(await stream.content.readline()) == {"stdout": "Zmlyc3QK"}
        await gateway.call("PUT", f"{base}/file?path=/tmp/go", token, data=b"")
        assert json.loads((await stream.read()).splitlines()[-1])["result"]["exitCode"] == 3

    content, path = random.Random(3).randbytes(1 << 20), {"path": "/tmp/a b&c%41"}

    async def chunks():
        for _ in range(5):
            yield content

    for data in (content * 5, chunks()):
        assert (await gateway.call("PUT", f"{base}/file", token, data=data, params=path)).error is None
        assert (await gateway.call("GET", f"{base}/file", token, params=path)).body == content * 5
    assert (await gateway.call("GET", f"{base}/file?path=/none", token))["errno"] == "ENOENT"

    assert (await gateway.call("POST", routes.RELEASES, token, json={"tokens": [token]})).status == 204
    renewal = await gateway.call("POST", routes.RENEWALS, token, json={"tokens": [token, other["token"]]})
    assert list(renewal["lost"]) == [mine["id"]]


async def test_a_terminal_is_relayed(gateway):
    mine, other = (await gateway.lease(count=2)).sandboxes
    url = gateway.url + routes.TERMINAL.format(sandbox=mine["id"])
    async with gateway.session.ws_connect(url, **gateway.options(mine["token"])) as terminal:
        await terminal.send_json({})
        await terminal.send_bytes(b"echo $((6 * 7))x; exit 5\n")
        *output, last = [message.data async for message in terminal]
    assert (b"42x" in b"".join(output), json.loads(last)["result"]["exitCode"]) == (True, 5)
    with pytest.raises(aiohttp.WSServerHandshakeError, match="401"):
        await gateway.session.ws_connect(url, **gateway.options(other["token"]))


async def test_a_silent_agent_takes_no_leases_and_a_group_that_counted_on_it_goes_elsewhere(gateway):
    gateway.installation.signal("agent", signal.SIGSTOP)
    try:
        name = new_name()
        group = await gateway.lease(name=name, count=2 * PER_NODE)
        assert group["lease"]["nodes"] == ["local-2", "local-3"]
        await gateway.wait_for_metric("brink_gateway_nodes", 1, state="silent")
        assert "agent of local is silent" in (await gateway.lease(timeoutSeconds=0.1))["message"]
        assert (await gateway.select())["unreachableNodes"] == ["local"]
        whole = await gateway.enqueue(count=CAPACITY)
        await gateway.end(name)
        name = (await gateway.lease("bob"))["lease"]["id"]
    finally:
        gateway.installation.signal("agent", signal.SIGCONT)
    await gateway.end(name, "bob")
    assert len((await whole).sandboxes) == CAPACITY


async def test_a_restarted_gateway_gives_a_repeated_request_what_it_was_given(gateway):
    name, partial, kept = new_name(), new_name(), new_name()
    first = await gateway.lease(name=name, count=PER_NODE + 1)
    await gateway.lease(name=partial)
    single = await gateway.lease(name=kept, memory="128Mi")
    gateway.installation.signal("gateway", signal.SIGKILL)
    again = await once_reachable(lambda: gateway.lease(name=name, count=PER_NODE + 1, retry=True))
    assert sorted(again.sandboxes, key=str) == sorted(first.sandboxes, key=str)
    for other in ({"count": 2, "memory": "128Mi"}, {}):
        assert (await gateway.lease(name=kept, **other)).error == "BadInput"
    assert (await gateway.lease(name=kept, memory="128Mi")).body == single.body
    assert len((await gateway.lease(name=partial, count=2, retry=True)).sandboxes) == 2
    assert await gateway.held() == {kept: 1, name: PER_NODE + 1, partial: 2}


async def test_a_pool_that_is_deleted_and_applied_again_serves_beside_its_old_leases(gateway):
    old, new = new_name(), new_name()
    await gateway.lease(name=old)
    gateway.installation.kubectl("delete", "sbp/pool")
    await until(lambda: not gateway.installation.kubectl("get", "sbn", "-o", "jsonpath={..spec.pool.name}"))
    gateway.installation.apply_pool("pool", PER_NODE)
    gateway.installation.kubectl("wait", "sbp/pool", "--for=condition=Ready", "--timeout=90s")
    await gateway.lease(name=new, count=CAPACITY - 1)
    assert await gateway.held() == {old: 1, new: CAPACITY - 1}


async def test_a_second_gateway_forwards_and_takes_over_without_its_callers_noticing(gateway, tmp_path):
    with gateway.installation.second_gateway(tmp_path) as (url, metrics_url, _):
        second, name = GatewayClient(gateway.installation, gateway.session, url, metrics_url), new_name()
        grant = await once_reachable(lambda: second.lease(name=name, count=CAPACITY))
        assert grant == await gateway.lease(name=name, count=CAPACITY)
        sandbox = grant.sandboxes[0]
        assert (
            await second.call("GET", routes.SANDBOX.format(sandbox=sandbox["id"]), sandbox["token"])
        ).status == 204
        leaving, staying = (asyncio.create_task(second.lease("bob", count=CAPACITY)) for _ in range(2))
        await gateway.wait_for_queue(2)
        leaving.cancel()
        await gateway.wait_for_queue(1)

        gateway.installation.signal("gateway", signal.SIGSTOP)
        try:
            await second.wait_for_queue(1)
            await second.end(name)
            ended, name = name, (await staying)["lease"]["id"]
        finally:
            gateway.installation.signal("gateway", signal.SIGCONT)
        await second.wait_for_metric("brink_gateway_pools", 0)
        forwarded = asyncio.create_task(second.lease())
        await gateway.wait_for_queue(1)
        # The first has its pool back, and goes by what happened while it was away.
        assert (await gateway.lease("bob", name, count=CAPACITY)).sandboxes
        assert (
            await gateway.lease(name=ended, count=CAPACITY, timeoutSeconds=0.1)
        ).error == "CapacityTimeout"
        assert (await gateway.end(name, "bob")).status == 204
        assert {(await forwarded)["lease"]["id"]: 1} == await gateway.held()


async def test_a_pool_moves_to_a_new_replica_and_back_when_that_dies_and_no_request_is_lost(
    gateway, tmp_path
):
    grant = await gateway.lease(name=(name := new_name()), count=CAPACITY)
    waiting = await gateway.enqueue("bob")
    with gateway.installation.second_gateway(tmp_path, leads=True) as (url, metrics_url, pid):
        second = GatewayClient(gateway.installation, gateway.session, url, metrics_url)
        await second.wait_for_queue(1)
        await gateway.wait_for_queue(0)
        assert [await each.metric("brink_gateway_pools") for each in (gateway, second)] == [0, 1]
        assert sum([await each.metric("brink_gateway_leading") for each in (gateway, second)]) == 1
        again = await gateway.lease(name=name, count=CAPACITY)
        assert sorted(again.sandboxes, key=str) == sorted(grant.sandboxes, key=str)
        assert (await gateway.lease(name=name)).error == "BadInput"
        os.kill(pid, signal.SIGKILL)
        assert (await gateway.end(name)).status == 204
        assert {(await waiting)["lease"]["id"]: 1} == await gateway.held()
    lease = json.loads(gateway.installation.kubectl("get", "lease/brink-gateway", "-n", SYSTEM, "-o=json"))
    assert len(lease["metadata"]["annotations"]) == 1


async def test_any_gateway_takes_e2bs_calls_and_relays_commands_without_the_leader(gateway, tmp_path):
    async def call(path, headers, **more):
        async with second.session.post(
            second.url + path, headers=headers, ssl=second.tls, **more
        ) as response:
            return response.status, await response.read()

    keys = routes.E2B_KEYS.format(namespace="default", pool="pool")
    assert (await gateway.call("POST", keys, "nobody")).status == 403
    key = {"X-API-Key": (await gateway.call("POST", keys, "alice"))["key"]}
    with gateway.installation.second_gateway(tmp_path) as (url, metrics_url, _):
        second = GatewayClient(gateway.installation, gateway.session, url, metrics_url)
        await once_reachable(second.select)
        status, body = await call("/e2b/v2/sandboxes", key, json={"templateID": "base"})
        assert (status, len(await gateway.held("api=e2b"))) == (201, 1)
        assert await second.metric("brink_gateway_pools") == 0
        sandbox, relayed = json.loads(body), await gateway.metric("brink_gateway_relayed_requests_total")

        inside = {"E2b-Sandbox-Id": sandbox["sandboxID"], "X-Access-Token": sandbox["envdAccessToken"]}
        start = json.dumps({"process": {"cmd": "/bin/sh", "args": ["-c", "exit 3"]}}).encode()
        enveloped = len(start).to_bytes(5) + start
        _, events = await call(
            "/process.Process/Start", inside | {"Content-Type": "application/connect+json"}, data=enveloped
        )
        assert b'"exitCode": 3' in events
        assert await gateway.metric("brink_gateway_relayed_requests_total") == relayed


async def test_lost_secrets_heal_and_no_server_restarts(gateway):
    installation, before = gateway.installation, gateway.installation.discovery()
    pid = (installation.dev.dir / "run/gateway.pid").read_text()
    for name in ("brink-gateway-tls", "brink-ca"):
        installation.admin.delete(SECRET, name, SYSTEM)
    installation.kubectl("label", "node", "local", "wake=operator")
    await until(lambda: installation.discovery() != before)
    gateway.tls = ssl.create_default_context(cadata=installation.discovery()["ca.crt"])
    grant = await once_reachable(lambda: gateway.lease(count=CAPACITY))
    assert grant["certificateAuthority"] == installation.discovery()["ca.crt"]
    assert (installation.dev.dir / "run/gateway.pid").read_text() == pid


async def test_leases_on_nodes_that_drain_are_still_listed_and_ended(gateway):
    installation, name = gateway.installation, new_name()
    await gateway.lease(name=name, count=CAPACITY)
    installation.apply_pool("pool", PER_NODE, maxNodes=1)
    await until(lambda: installation.kubectl("get", "sbn", "-o", "jsonpath={..spec.pool.name}") == "pool")
    assert await gateway.held() == {name: CAPACITY}
    assert len((await gateway.select("DELETE"))["leases"][0]["nodes"]) == NODES
    installation.apply_pool("pool", PER_NODE)


async def test_a_new_pool_is_known_at_once_and_its_deletion_ends_the_wait(gateway):
    gateway.installation.apply_pool("brief", nodeSelector={"no": "node"})
    waiting = await gateway.enqueue(pool="brief")
    gateway.installation.kubectl("wait", "sbp/brief", "--for=condition=Stalled")
    assert "No node is labelled" in (await gateway.lease(pool="brief", timeoutSeconds=0.3))["message"]
    gateway.installation.kubectl("delete", "sbp/brief")
    assert (await waiting).error == "PoolNotFound"
    assert await gateway.metric("brink_gateway_lease_requests_total", pool="brief") == 0
