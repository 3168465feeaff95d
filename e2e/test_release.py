"""What users made with the last release is whole after an upgrade, and that release's SDK still works."""

import json
import subprocess
import sys

import pytest

from brink import Client
from brink.recording.file import Recording
from e2e.support.cluster import BRIEF, Cluster
from e2e.test_replay import recorder
from tests.support.release import CHECKOUT, unpack_release

pytestmark = [pytest.mark.dev_cluster, pytest.mark.soak]

TRAINER = """
import sys, brink
assert not hasattr(brink, "SandboxCrashed"), "this is not the release's SDK"
with brink.Client.from_kubeconfig() as client, (pool := client.pool("shared")).sandbox() as held:
    with pool.sandbox() as recorded:
        recorded.exec("echo recorded")
    (shell := held.shell()).run("word=kept")
    with held.stream("echo before; until [ -e /tmp/go ]; do sleep 0.1; done; echo after") as stream:
        print(held.id, flush=True)
        sys.stdin.readline()
        held.write_file("/tmp/go", "")
        print(b"".join(each.data for each in stream), shell.run("echo $word").stdout)
    with pool.sandbox() as new:
        print(new.exec(": " + "x" * 200_000 + "; echo long").stdout)
"""


def upgrade(cluster):
    del cluster.env["PYTHONPATH"]
    cluster.kubectl("apply", "--server-side", "--force-conflicts", "-k", CHECKOUT / "manifests")
    for component in ("operator", "gateway", "agent"):
        file = cluster.folder / f"run/{component}.json"
        record, before = json.loads(file.read_text()), cluster.pid(component)
        record["env"]["PYTHONPATH"] = ""
        record["argv"] = [word for word in record["argv"] if word != "--allow-isolated"]  # See the changelog.
        file.with_suffix(".new").write_text(json.dumps(record))
        file.with_suffix(".new").replace(file)
        cluster.kill(component)
        cluster.eventually(lambda: cluster.pid(component) != before)  # noqa: B023
    cluster.eventually(lambda: "sandboxDiskBytes" in cluster.status("sbn/local")["host"])


def test_a_pool_a_result_a_recording_and_a_lease_outlast_the_upgrade(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", unpack_release(tmp_path / "release"))
    with Cluster.running(tmp_path / "cluster") as cluster:
        cluster.apply("DensitySweep", "measured", workload={"steps": [{"run": "true"}]}, **BRIEF)
        sweep = cluster.wait("dsw/measured", "Ready")
        cluster.apply("SandboxPool", "shared", density={"fixed": 2})
        capacity = cluster.wait("sbp/shared", "Ready")["capacity"]
        pipes = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
        with (
            recorder(cluster, "--out", tmp_path / "run.jsonl", "--episodes", "1") as recording,
            subprocess.Popen(
                [sys.executable, "-Pc", TRAINER], env=cluster.env, text=True, **pipes
            ) as trainer,
        ):
            try:
                held = trainer.stdout.readline().strip()
                assert recording.wait(cluster.patience_seconds) == 0
                upgrade(cluster)
                assert cluster.wait("sbp/shared", "Ready")["capacity"] == capacity
                with Client.from_kubeconfig(cluster.env["KUBECONFIG"]) as client:
                    assert cluster.eventually(lambda: client.pool("shared").leases().leases)[0].sandboxes == [
                        held
                    ]
                said, _ = trainer.communicate("\n", cluster.patience_seconds)
            finally:
                trainer.kill()
        assert said.split() == [r"b'before\nafter\n'", r"b'kept\n'", r"b'long\n'"]

        cluster.eventually(lambda: cluster.condition("dsw/measured", "Stale").get("reason") == "StartChanged")
        after = cluster.wait("dsw/measured", "Ready")
        assert (after["run"]["id"], after["result"]["guests"]) == (
            sweep["run"]["id"],
            sweep["result"]["guests"],
        )
        judged = json.loads(cluster.brink("analyze", "dsw/measured", "-o", "json", check=True).stdout)
        assert [cell["samples"] for cell in judged["cells"]] == [cell["samples"] for cell in sweep["cells"]]

    stored = Recording.read(tmp_path / "run.jsonl")
    assert [step.script for each in stored.entries for step in stored.episode(each).steps] == [
        "echo recorded"
    ]
