"""What a whole lease and a command cost, beside bare containers and beside the last release. They take turns."""

import contextlib
import os
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from pathlib import Path

from benchmarks.service.stage import CPUS, cpu_seconds, ms, workers_of
from brink.tools import programs
from brink_agent.images.base import base_image
from brink_agent.images.store import Store
from e2e.support.cluster import Cluster
from tests.support.release import RELEASE, unpack_release

GUESTS, AT_ONCE, SECONDS, ROUNDS, BARE = 48, 16, 3, 4, 500
NEEDED_COMMANDS, WORKERS = 20_000, 7


def _busy_seconds():
    """Of the whole machine, since the kernel takes a container apart in its own threads."""
    user, nice, system, _, _, irq, softirq = map(int, Path("/proc/stat").read_text().split()[1:8])
    return (user + nice + system + irq + softirq) / os.sysconf("SC_CLK_TCK")


def _bare(root):
    """Starts containers with a sandbox's namespaces and mounts, each to run `true`."""
    container = [programs.BUBBLEWRAP.path(), "--unshare-all", "--overlay-src", root, "--tmp-overlay", "/"]
    container += ["--dev", "/dev", "--proc", "/proc", "/bin/true"]
    began, busy = time.monotonic(), _busy_seconds()
    subprocess.run(["xargs", "-n1", f"-P{2 * CPUS}", *container], input=b"x\n" * BARE, check=True)
    return {"rate": BARE / (time.monotonic() - began), "machine": (_busy_seconds() - busy) / BARE}


@contextlib.contextmanager
def _version(folder, python_path):
    """Yields a function that has a cluster and a trainer of one version work, and returns what one piece cost."""
    os.environ["PYTHONPATH"] = python_path
    with contextlib.ExitStack() as stack:
        stack.enter_context(contextlib.redirect_stdout(None))  # It prints its logs at the end.
        cluster = stack.enter_context(Cluster.running(folder))
        del os.environ["PYTHONPATH"]
        density = {"fixed": GUESTS / cluster.status("sbn/local")["host"]["sandboxCpus"]}
        cluster.apply("SandboxPool", "bench", {"memory": "16Mi"}, density=density)
        cluster.wait("sbp/bench", "Ready")
        argv, pipe = [sys.executable, "-P", Path(__file__).with_name("lease_caller.py")], subprocess.PIPE
        trainer = stack.enter_context(
            subprocess.Popen(argv, env=cluster.env, stdin=pipe, stdout=pipe, bufsize=0)
        )
        agent = cluster.pid("agent")
        parts = {"gateway": [cluster.pid("gateway")], "supervisor": [agent], "worker": workers_of(agent)}
        parts["client"] = [trainer.pid]

        def used():
            return {part: cpu_seconds(pids) for part, pids in parts.items()} | {"machine": _busy_seconds()}

        def work(kind, at_once):
            trainer.stdin.write(f"{kind} {at_once} 0.5\n".encode())  # To warm up.
            trainer.stdout.readline()
            before, began = used(), time.monotonic()
            trainer.stdin.write(f"{kind} {at_once} {SECONDS}\n".encode())
            count = int(trainer.stdout.readline())
            rate, after = count / (time.monotonic() - began), used()
            time.sleep(0.5)  # For the pool to fill again.
            return {part: (after[part] - before[part]) / count for part in after} | {"rate": rate}

        yield work


async def measure(stage):
    root, rounds = base_image(Store(stage.folder / "store")).root, defaultdict(list)
    with (
        _version(stage.folder / "now", "") as now,
        _version(stage.folder / "then", unpack_release(stage.folder / "release")) as then,
    ):
        versions = [("now", now), (RELEASE, then)]
        for _ in range(ROUNDS):
            rounds["bare"].append(_bare(root))
            versions.reverse()  # The first pays for what the kernel has left of the bare containers.
            for name, work in versions:
                rounds[name].append(work("leases", AT_ONCE))
                rounds[name, "commands"].append(work("commands", GUESTS))
    found = {
        name: {key: statistics.median(each[key] for each in all_) for key in all_[0]}
        for name, all_ in rounds.items()
    }
    bare = found["bare"]
    rows = [("bare containers", f"{bare['rate']:.0f} a second, {ms(bare['machine'])} of CPU each", "", "")]
    for name in (RELEASE, "now"):
        it, targets = found[name], ("0.5", "0.1") if name == "now" else ("", "")
        python = ("gateway", "supervisor", "worker", "client")
        it["the guest and the kernel"] = it["machine"] - sum(it[part] for part in python)
        rows.append(
            (
                f"{name}: whole leases",
                f"{it['rate']:.0f} a second",
                f"{it['rate'] / bare['rate']:.2f} of bare",
                targets[0],
            )
        )
        rows += [
            (
                f"  CPU of {part}",
                ms(it[part]),
                f"{it[part] / bare['machine']:.2f} of bare",
                targets[1] * (part == "gateway"),
            )
            for part in (*python, "the guest and the kernel")
        ]
    old, new = (found[name, "commands"]["worker"] for name in (RELEASE, "now"))
    return [
        *rows,
        (f"{RELEASE}: a worker's CPU for a command", f"{1e6 * old:.0f} µs", "", ""),
        ("now", f"{1e6 * new:.0f} µs", f"{new / old:.2f} of that", "0.5"),
        (f"  so {WORKERS} workers carry", f"{WORKERS / new:,.0f} a second", "", f"{NEEDED_COMMANDS:,}"),
    ]
