"""A dev cluster, and the means to time things on it."""

import asyncio
import contextlib
import json
import os
import statistics
import time
from pathlib import Path

from brink import AsyncClient
from brink.dev.cluster import DevCluster

NODES = 4
CPUS = len(os.sched_getaffinity(0))


def ms(seconds):
    return f"{1000 * seconds:.2f} ms"


async def medians(calls, rounds=20, each=50):
    """The calls take turns, so that whatever disturbs the machine strikes them alike."""
    times = {name: [] for name in calls}
    for turn in range(1 + rounds):
        for name, call in calls.items():
            for _ in range(each):
                began = time.perf_counter()
                await call()
                if turn:
                    times[name].append(time.perf_counter() - began)
    return {name: statistics.median(taken) for name, taken in times.items()}


def cpu_seconds(pids):
    """Of all their threads, those that have ended too. A process's clock has a number that its pid gives."""
    return sum(time.clock_gettime(~int(pid) << 3 | 2) for pid in pids)


def workers_of(supervisor):
    children = Path(f"/proc/{supervisor}/task/{supervisor}/children").read_text().split()
    return [pid for pid in children if b"brink_agent.worker" in Path(f"/proc/{pid}/cmdline").read_bytes()]


class Stage:
    def __init__(self, folder, nodes=NODES, registry=None):
        self.folder, self.registry = folder, registry
        flags = [f"--insecure-registry={registry.host}"] if registry else []
        self._dev = DevCluster(folder / "cluster", nodes=nodes, image_flags=flags)
        self.kubectl = self._dev.kubectl
        self.state_dir = self._dev.dir / "agent"
        """The first agent's."""

    def __enter__(self):
        self._dev.up()
        os.environ["KUBECONFIG"] = str(self._dev.kubeconfig)
        return self

    def __exit__(self, *_):
        self._dev.down()

    @contextlib.asynccontextmanager
    async def pool(self, guests, nodes=1, memory="4Mi", image=None, allowed_images=(), **spec):
        """Full, with `guests` on each node. A pool of one node is the first agent's."""
        spec |= {"nodeSelector": {"kubernetes.io/hostname": "local"}} if nodes == 1 else {}
        sandbox = {"runtime": "Process", "memory": memory, "allowedImages": [*allowed_images]}
        sandbox |= {"image": image} if image else {}
        density = {"fixed": guests / self.status("sandboxnode/local")["host"]["sandboxCpus"]}
        self.apply("SandboxPool", spec | {"sandbox": sandbox, "density": density, "maxNodes": nodes})
        self.kubectl("wait", "sbp/bench", "--for=condition=Ready", "--timeout=100s")
        async with AsyncClient.from_kubeconfig() as client:
            yield client.pool("bench")
        self.kubectl("delete", "sbp/bench")
        await self.until(lambda: not self.guests())

    def apply(self, kind, spec):
        body = {"apiVersion": "brink.dev/v1alpha1", "kind": kind, "metadata": {"name": "bench"}, "spec": spec}
        self.kubectl("apply", "-f", "-", input=json.dumps(body))

    def status(self, resource):
        return json.loads(self.kubectl("get", resource, "-o", "json"))["status"]

    async def watch(self, resource, field):
        """Yields the field as text, at once and then whenever the resource changes."""
        argv = (
            self._dev.dir / "bin/kubectl",
            "get",
            resource,
            "--watch",
            f'-o=jsonpath={{{field}}}{{"\\n"}}',
        )
        process = await asyncio.create_subprocess_exec(*argv, stdout=asyncio.subprocess.PIPE)
        try:
            async for line in process.stdout:
                yield line.decode().strip()
        finally:
            process.kill()
            await process.wait()

    def guests(self):
        return {path.name for path in self._dev.dir.glob("agent*/guests/*")}

    async def until(self, condition, seconds=300):
        async with asyncio.timeout(seconds):
            while not condition():
                await asyncio.sleep(0.02)

    def pid(self, component):
        return int((self._dev.dir / f"run/{component}.pid").read_text().split()[0])

    def agent_pids(self):
        """The first agent's supervisor, and then its workers."""
        supervisor = self.pid("agent")
        return [supervisor, *workers_of(supervisor)]

    def agent_pss_bytes(self):
        rollups = (Path(f"/proc/{pid}/smaps_rollup").read_text() for pid in self.agent_pids())
        return sum(1024 * int(rollup.split("Pss:")[1].split()[0]) for rollup in rollups)
