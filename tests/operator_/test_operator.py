"""The real operator, under its own service account, on a real control plane. The tests play the agents."""

import json
import os
import signal
import subprocess
import sys

import pytest

from brink.access import node_token, token_digest
from brink.kube.access import read_access_key
from brink.kube.cluster import Cluster
from brink.kube.connection import Forbidden
from brink.kube.kinds import CONFIG_MAP, DAEMON_SET, EVENT, NODE, POD, SECRET, Kind
from brink.kube.samples import read_samples, samples_config_map, samples_name
from brink.resources.meta import ENABLED_LABEL, RERUN_ANNOTATION
from brink.resources.node import PoolReport, SandboxNode
from brink.resources.pool import SandboxPool
from brink.resources.sweep import DensitySweep
from tests.support.control_plane import CHECKOUT
from tests.support.decisions import message, tuned
from tests.support.operator_cluster import ENCODED, PACKED, SYSTEM

pytestmark = pytest.mark.cluster


def test_a_sweep_sizes_a_pool_and_then_all_is_quiet(cluster):
    cluster.add_node("a")
    cluster.pool(density={"sweeps": ["sweep"]})
    cluster.fill("a", 50)
    assert tuned(cluster.reaches(SandboxPool, "pool", "Ready", "Filled").status) == (False, "SweepNotFound")
    assert cluster.spec("a").token_digest == token_digest(node_token(read_access_key(cluster.admin), "a"))

    cluster.sweep()
    cluster.reaches(DensitySweep, "sweep", "Reconciling", "WaitingForNode")
    cluster.reaches(SandboxPool, "pool", "Reconciling", "NodeLent")
    cluster.offer("a", 0)
    cluster.until(lambda: cluster.admin.get(DensitySweep, "sweep", "default").status.cells)
    assert cluster.spec("a").sweep.stored_visits == 1
    cluster.offer("a", 1, 2)
    sweep = cluster.reaches(DensitySweep, "sweep", "Ready", "Found")
    assert (sweep.status.result.guests, list(read_samples(cluster.admin, sweep))) == (90, PACKED)

    cluster.fill("a", 90)
    for condition in ("Tuned", "Ready"):
        cluster.kubectl("wait", f"--for=condition={condition}", "sbp/pool", "--timeout=60s")
    cluster.reaches(SandboxPool, "pool", "Ready", "Filled")
    table = " ".join(cluster.kubectl("get", "sbp,dsw").split())
    assert "pool True Filled True 1 0.9 90 90 0" in table
    assert "sweep True Found 3/3 Found Thread 0.9 90" in table
    assert any("from 50 to 90" in event["message"] for event in cluster.admin.list_objects(EVENT, "default"))
    for kind in (SandboxPool, DensitySweep):
        (body,) = cluster.admin.list_objects(Kind.of(kind))
        assert not {"annotations", "labels", "finalizers"} & body["metadata"].keys()

    def another_pass():
        passes = cluster.metric("brink_operator_pass_seconds_count")
        cluster.kubectl("label", "node", "a", "--overwrite", f"nudge={passes:.0f}")
        cluster.until(lambda: cluster.metric("brink_operator_pass_seconds_count") > passes)
        return cluster.metric("brink_operator_writes_total")

    cluster.until(lambda: cluster.admin.get_object(POD, "brink-holder-a", SYSTEM))
    assert another_pass() == another_pass() == another_pass()
    assert cluster.metric("brink_pool_capacity") == 90
    assert "managedFields" not in cluster.admin.get_object(Kind.of(SandboxNode), "a")["metadata"]

    cluster.sweep(tolerancePercent=200, maxSlowdown=5, groupSize=1)
    assert cluster.reaches(DensitySweep, "sweep", "Ready", "AtLeast").status.run.id == sweep.status.run.id
    cluster.fill("a", 150)
    cluster.kubectl("delete", "dsw", "sweep")
    cluster.until(
        lambda: tuned(cluster.admin.get(SandboxPool, "pool", "default").status)[1] == "LastGoodSize"
    )
    assert cluster.spec("a").pool.guests == 150


def test_killing_the_operator_loses_no_visit_and_leaks_no_samples(cluster):
    name = "long." + "x" * 194 + "." + "y" * 53
    cluster.add_node("a")
    cluster.sweep(name)
    run = cluster.offer("a", 0)
    cluster.until(lambda: cluster.spec("a").sweep.stored_visits == 1)
    cluster.kill_operator()
    # As if it had died between storing a visit and recording that.
    metadata = cluster.admin.get(DensitySweep, name, "default").metadata
    cluster.admin.create(CONFIG_MAP, samples_config_map(metadata, run, 1, ENCODED[1]))
    cluster.offer("a", 1, 2)
    cluster.start_operator()
    sweep = cluster.reaches(DensitySweep, name, "Ready", "Found")
    assert (sweep.status.run.id, list(read_samples(cluster.admin, sweep))) == (run, PACKED)

    cluster.admin.create(CONFIG_MAP, samples_config_map(metadata, run, 3, ENCODED[0]))
    cluster.kubectl("annotate", "dsw", name, f"{RERUN_ANNOTATION}=1")
    cluster.until(lambda: (order := cluster.spec("a").sweep) and order.run != run)
    assert (
        cluster.admin.get(DensitySweep, name, "default").status.last_result.guests,
        len(cluster.samples()),
    ) == (90, 4)
    again = cluster.offer("a", 0, 1, 2)
    cluster.until(lambda: cluster.samples() == {samples_name(name, again, index) for index in range(3)})


def test_samples_that_are_deleted_in_mid_run_are_asked_for_again(cluster):
    cluster.add_node("a")
    cluster.sweep()
    run = cluster.offer("a", 0, 1)
    cluster.until(lambda: cluster.spec("a").sweep.stored_visits == 2)
    cluster.kubectl("delete", "configmap", samples_name("sweep", run, 1))
    cluster.offer("a", 2)
    cluster.until(lambda: cluster.spec("a").sweep.stored_visits == 1)
    cluster.offer("a", 1, 2)
    sweep = cluster.reaches(DensitySweep, "sweep", "Ready", "Found")
    assert list(read_samples(cluster.admin, sweep)) == PACKED


def test_undoing_an_edit_brings_the_result_back_with_no_new_run(cluster):
    cluster.add_node("a")
    cluster.sweep()
    run = cluster.offer("a", 0, 1, 2)
    result = cluster.reaches(DensitySweep, "sweep", "Ready", "Found").status.result
    cluster.sweep(repeats=1)
    cluster.until(lambda: (order := cluster.spec("a").sweep) and order.run != run)
    cluster.sweep(repeats=3)
    status = cluster.reaches(DensitySweep, "sweep", "Ready", "Found").status
    assert (status.run.id, status.result, status.last_result) == (run, result, None)
    cluster.until(lambda: cluster.spec("a").sweep is None)


def test_sweeps_queue_and_a_deleted_one_gives_its_node_back(cluster):
    cluster.add_node("a")
    cluster.sweep("z")
    cluster.reaches(DensitySweep, "z", "Reconciling", "WaitingForNode")
    cluster.sweep("b")
    assert "default/z" in message(cluster.reaches(DensitySweep, "b", "Reconciling", "Queued").status)
    cluster.kubectl("delete", "dsw", "z")
    cluster.until(lambda: cluster.spec("a").sweep.name == "b")
    cluster.kubectl("delete", "dsw", "b")
    cluster.until(lambda: cluster.spec("a").sweep is None)


def test_a_sweep_whose_node_vanishes_starts_afresh_on_another(cluster):
    cluster.add_node("a")
    cluster.sweep()
    run = cluster.offer("a", 0)
    cluster.until(cluster.samples)
    cluster.add_node("b")
    cluster.kubectl("delete", "node", "a")
    order = cluster.until(lambda: cluster.spec("b").sweep)
    assert (order.run != run, order.stored_visits) == (True, 0)
    cluster.until(lambda: not cluster.samples())


def test_samples_that_are_gone_or_damaged_stall_their_sweep(cluster):
    cluster.add_node("a")
    cluster.sweep()
    run = cluster.offer("a", 0, 1, 2)
    cluster.reaches(DensitySweep, "sweep", "Ready", "Found")
    cluster.kubectl("delete", "configmap", samples_name("sweep", run, 1))
    cluster.sweep(groupSize=8)
    assert f"{run}-1 are gone" in message(
        cluster.reaches(DensitySweep, "sweep", "Stalled", "SamplesLost").status
    )
    cluster.sweep(repeats=1)
    cluster.offer("a", 0, data=[ENCODED[0][:40]])
    assert "damaged" in message(cluster.reaches(DensitySweep, "sweep", "Stalled", "SamplesLost").status)


def test_a_sweep_waits_for_room_for_its_samples(cluster):
    cluster.kubectl("create", "quota", "none", "--hard=configmaps=0")
    full = {"hard": {"configmaps": "0"}, "used": {"configmaps": "0"}}
    cluster.kubectl("patch", "quota", "none", "--subresource=status", "-p", json.dumps({"status": full}))
    cluster.add_node("a")
    cluster.sweep()
    cluster.offer("a", 0, 1, 2)
    assert "quota" in message(cluster.reaches(DensitySweep, "sweep", "Stalled", "SamplesNotStored").status)
    cluster.kubectl("delete", "quota", "none")
    cluster.reaches(DensitySweep, "sweep", "Ready", "Found")


def test_pools_share_nodes_and_a_disabled_node_is_emptied_first(cluster):
    for name in "ab":
        cluster.add_node(name)
    cluster.pool("low")
    cluster.until(lambda: cluster.spec("b").pool)
    cluster.pool("high", priority=1, maxNodes=1)
    cluster.until(lambda: cluster.spec("a").pool.name == "high")
    cluster.kubectl("label", "node", "b", f"{ENABLED_LABEL}-")
    low = cluster.reaches(SandboxPool, "low", "Stalled", "NodeConflict")
    cluster.until(lambda: cluster.spec("b").pool is None)
    cluster.report("b", pool=PoolReport(uid=low.metadata.uid, leased=2))
    cluster.until(lambda: cluster.admin.get(SandboxPool, "low", "default").status.leased == 2)
    cluster.report("b")
    cluster.until(lambda: cluster.admin.get(SandboxNode, "b") is None)


def test_a_spec_that_cannot_be_read_stops_no_other(cluster):
    cluster.add_node("a")
    # CEL does not count this separator as white space, and Python does.
    cluster.pool("odd", sandbox={"setup": ["\x1f"]})
    cluster.pool("plain")
    cluster.fill("a", 50)
    cluster.reaches(SandboxPool, "plain", "Ready", "Filled")
    cluster.kubectl("wait", "--for=condition=Stalled", "sbp/odd", "--timeout=60s")
    assert "spec.sandbox.setup.0: a command cannot be empty" in cluster.kubectl(
        "get", "sbp/odd", "-o", "json"
    )


def test_the_daemon_set_comes_back_as_it_was_rendered(cluster):
    def container():
        found = cluster.admin.get_object(DAEMON_SET, "brink-agent", SYSTEM)
        return found["spec"]["template"]["spec"]["containers"][0] if found else {}

    rendered = container()
    assert (rendered["image"], rendered["command"][-1]) == ("registry.example/agent:1", "--allow-process")
    for node, change in {
        "a": ("set", "image", "ds/brink-agent", "agent=x"),
        "b": ("delete", "ds/brink-agent"),
    }.items():
        cluster.kubectl("-n", SYSTEM, *change)
        cluster.add_node(node)
        cluster.until(lambda: container() == rendered)


def test_the_operator_and_an_agents_watch_outlive_the_api_server(cluster):
    cluster.add_node("a")
    watch = cluster.agent.watch(SandboxNode, "a")
    states = iter(watch)
    assert next(states).spec.pool is None
    record = json.loads(next(cluster.plane.dir.rglob("kube-apiserver.json")).read_text())
    os.kill(record["identity"]["pid"], signal.SIGKILL)
    cluster.until(lambda: not cluster.http("/readyz"))
    assert cluster.http("/healthz")
    cluster.processes.restart("kube-apiserver")
    cluster.until(lambda: cluster.http("/readyz"))
    cluster.pool()
    assert next(node for node in states if node.spec.pool).spec.pool.name == "pool"
    states.close()


def test_the_roles_allow_no_more_than_the_work_needs(cluster):
    cluster.add_node("a")
    cluster.pool()
    operator, relabel = (
        Cluster.connect(cluster.kubeconfig),
        [{"op": "add", "path": "/metadata/labels", "value": {}}],
    )
    for attempt in (
        lambda: operator.patch(NODE, "a", relabel),
        lambda: operator.patch(Kind.of(SandboxPool), "pool", relabel, "default"),
        lambda: operator.list_objects(CONFIG_MAP, "default"),
        lambda: operator.list_objects(SECRET, SYSTEM),
        lambda: operator.list_objects(SECRET, "default"),
        lambda: cluster.agent.patch(Kind.of(SandboxNode), "a", relabel),
        lambda: cluster.agent.list(SandboxPool),
        lambda: read_access_key(cluster.agent),
    ):
        with pytest.raises(Forbidden, match="Ask the cluster's admin"):
            attempt()


def test_an_overlay_sets_both_images(cluster, tmp_path):
    images = [
        {"name": f"brink-{part}", "newName": f"r.example/{part}", "newTag": "7"}
        for part in ("operator", "agent")
    ]
    overlay = {"resources": [os.path.relpath(CHECKOUT / "manifests", tmp_path)], "images": images}
    (tmp_path / "kustomization.yaml").write_text(json.dumps(overlay))
    built = cluster.kubectl("kustomize", tmp_path)
    assert "image: r.example/operator:7" in built
    assert "value: r.example/agent:7" in built


def test_without_a_cluster_the_operator_says_so_in_a_sentence(tmp_path):
    argv = [sys.executable, "-m", "brink_operator", "--agent-image", "agent"]
    done = subprocess.run(argv, env={"KUBECONFIG": str(tmp_path / "none")}, capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert "there is no kubeconfig" in done.stderr
