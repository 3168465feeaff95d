"""brink's whole life on a node with a real kubelet, from the built images and by the README's commands."""

import json
from pathlib import Path

import pytest

from brink.downloads.kernels import fetch_guest_kernel
from e2e.support.images import NEXT_TAG, PREFIX, TAG
from e2e.support.node import NAME, KubeletCluster

pytestmark = [pytest.mark.lab, pytest.mark.soak]

SYSTEM = "--namespace=brink-system"
TENANT = Path(__file__).parent / "support/tenant.py"


def pods(cluster, app):
    selector = f"--selector=app.kubernetes.io/name=brink-{app}"
    return json.loads(cluster.kubectl("get", "pods", SYSTEM, selector, "-o", "json"))["items"]


def a_sweep_sizes_a_pool(cluster):
    step = {"run": "true", "thinkTime": "200ms"}
    sweep = {
        "workload": {"steps": [step]},
        "groupSize": 1,
        "tolerancePercent": 500,
        "maxSlowdown": 100,
        "repeats": 1,
    }
    cluster.apply("DensitySweep", "calibrate", densities=[0.5], **sweep)
    measured = cluster.wait("dsw/calibrate", "Ready")
    cluster.apply("SandboxPool", "tasks", density={"sweeps": ["calibrate"]})
    pool = cluster.wait("sbp/tasks", "Tuned", "Ready")
    assert measured["provenance"]["shape"].startswith("Firecracker")
    assert (pool["warm"], pool["classes"][0]["source"]) == (measured["result"]["guests"], "Sweep")


def the_holder_keeps_the_node_from_being_drained(cluster):
    def busy_and_running():
        return [
            holder
            for holder in pods(cluster, "holder")
            if (holder["status"]["phase"], holder["metadata"]["labels"]["brink.dev/busy"])
            == ("Running", "true")
        ]

    (holder,) = cluster.eventually(busy_and_running)
    name = holder["metadata"]["name"]
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
    path = f"/api/v1/namespaces/brink-system/pods/{name}/eviction"
    with pytest.raises(AssertionError, match="disruption budget"):
        cluster.kubectl("create", "--raw", path, "-f", "-", stdin=json.dumps(eviction))


def guests_outlive_an_upgrade_that_pulls_before_it_stops_the_agent(cluster):
    def vmms():
        return cluster.on_node("sh", "-c", "grep -lsx firecracker /proc/[0-9]*/comm || true").split()

    def when(reason, is_about):
        events = json.loads(cluster.kubectl("get", "events", SYSTEM, "-o", "json"))["items"]
        return min(
            it["firstTimestamp"]
            for it in events
            if it["reason"] == reason and is_about(it["involvedObject"]["name"])
        )

    before, (old,) = vmms(), pods(cluster, "agent")
    assert before
    cluster.brink("install", "--image-prefix", PREFIX, "--tag", NEXT_TAG, "--timeout=900", check=True)
    (new,) = pods(cluster, "agent")
    assert (new["spec"]["containers"][0]["image"].rpartition(":")[2], vmms()) == (NEXT_TAG, before)
    assert when("Started", lambda name: "agent-pull" in name) <= when(
        "Killing", old["metadata"]["name"].__eq__
    )
    cluster.eventually(lambda: not pods(cluster, "agent-pull"))


def nothing_has_crashed(cluster):
    statuses = [pod["status"] for app in ("operator", "gateway", "agent") for pod in pods(cluster, app)]
    assert {status["containerStatuses"][0]["restartCount"] for status in statuses} == {0}
    logs = cluster.on_node("sh", "-c", "cat /var/log/pods/*/*/*.log")
    assert "The watches ended" not in logs
    assert "Traceback" not in logs


def leftovers(cluster):
    script = """
        find /var/lib/brink -mindepth 1
        find /sys/fs/cgroup -maxdepth 1 -name 'brink*'
        grep -lsaE 'firecracke[r]|brink_(agent|operator|gateway)|janito[r]' /proc/[0-9]*/cmdline || true
    """
    return cluster.on_node("sh", "-ec", script).split()


@pytest.mark.timeout(3000)
def test_brink_is_installed_used_and_removed_without_a_trace(tmp_path):
    with KubeletCluster.running(tmp_path / "cluster") as cluster:
        cluster.kubectl("label", "node", NAME, "brink.dev/enabled=true")
        cluster.brink("install", "--image-prefix", PREFIX, "--tag", TAG, check=True)
        cluster.resolve("brink-gateway", "brink-system")
        a_sweep_sizes_a_pool(cluster)

        with cluster.python_on_node(TENANT) as tenant:
            try:
                release = f"{fetch_guest_kernel().release}\n"
                assert tenant.stdout.readline() == release
                the_holder_keeps_the_node_from_being_drained(cluster)
                guests_outlive_an_upgrade_that_pulls_before_it_stops_the_agent(cluster)
            finally:
                (cluster.host.share / "resume").touch()
            assert (tenant.stdout.read(), tenant.wait()) == (release, 0)

        cluster.eventually(lambda: not cluster.status(f"sandboxnode/{NAME}")["pool"].get("leased"))
        nothing_has_crashed(cluster)
        assert leftovers(cluster)
        cluster.brink("uninstall", check=True)
        cluster.eventually(lambda: not leftovers(cluster))
