"""Nodes with no hardware: an agent that does at once as it is told, and a kubelet that starts every placeholder pod."""

import base64
import contextlib
import threading
import time

from cryptography.hazmat.primitives import serialization

from brink.density.archive import pack_visit
from brink.dev import credentials
from brink.kube.connection import ClusterError
from brink.kube.kinds import POD
from brink.kube.watch import Changes
from brink.resources.host import RuntimeOffer
from brink.resources.meta import ENABLED_LABEL
from brink.resources.node import (
    Checkup,
    Endpoint,
    Finding,
    PoolReport,
    SampleBatch,
    SandboxNode,
    SandboxNodeStatus,
    SweepReport,
)
from brink.resources.sweep import Ending, Provenance
from brink_operator.decide.placeholder_objects import BUSY_LABEL
from tests.support.hosts import host
from tests.support.visits import steady, straggling

GUESTS = 200
_HOST = host(cpus=188, memory_gib=730)
_VISITS = [steady(47, cpus=188), steady(GUESTS, cpus=188), straggling(280, cpus=188)]
_BATCHES = [
    SampleBatch(index=index, data=base64.b64encode(pack_visit(visit)).decode())
    for index, visit in enumerate(_VISITS)
]
_CHECKUP = Checkup(
    summary="Ok", findings=[Finding(check=f"c{n}", level="Ok", seen="x" * 60) for n in range(16)]
)


def node_object(name, pool):
    """With the list of images that makes up most of a real one."""
    room = {"cpu": "192", "memory": "760Gi", "pods": "110"}
    images = [{"names": [f"registry.example/{n}@sha256:{n:064}"] * 2, "sizeBytes": 10**8} for n in range(30)]
    labels = {ENABLED_LABEL: "true", "pool": pool} | {f"example.com/label-{n}": "value" for n in range(15)}
    status = {"allocatable": room, "images": images, "conditions": [{"type": "Ready", "status": "True"}]}
    return {"metadata": {"name": name, "labels": labels}, "status": status}


class Agent:
    """It has a token, a connection and a watch of its own, as a real one has."""

    def __init__(self, cluster, name, url=None, key=None):
        self.node = None
        self.ended_sweep_at = None
        self.leased = 0
        self._cluster = cluster
        self._watch = cluster.watch(SandboxNode, name)
        self._written = None
        self._lock = threading.Lock()
        public_key = (key or credentials.new_key()).public_key()
        pem = public_key.public_bytes(
            serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo
        )
        self._endpoint = Endpoint(url=url or f"https://{name}.invalid:7443", public_key=pem.decode())
        self.watching = threading.Event()
        threading.Thread(target=self._follow, daemon=True).start()

    @property
    def guests(self):
        spec = self.node and self.node.spec
        return spec.pool.guests if spec and spec.pool and spec.certificate else 0

    def stop(self):
        self._watch.stop()

    def _follow(self):
        for node in self._watch:
            self.node = node
            self.watching.set()
            self.report()

    def report(self):
        with self._lock:
            while self.node and (status := self._status(self.node)) != self._written:
                if status.sweep:
                    self.ended_sweep_at = self.ended_sweep_at or time.monotonic()
                try:
                    self._cluster.write_status(SandboxNode, self.node.metadata, status)
                    self._written = status
                except ClusterError:
                    time.sleep(2)

    def _status(self, node):
        pool, sweep = node.spec.pool, node.spec.sweep
        return SandboxNodeStatus(
            observed_generation=node.metadata.generation,
            host=_HOST,
            runtimes=[RuntimeOffer(name="Firecracker")],
            checkup=_CHECKUP,
            endpoint=self._endpoint,
            pool=pool
            and PoolReport(uid=pool.uid, warm=pool.warm - self.leased, leased=self.leased, filled=True),
            sweep=sweep
            and SweepReport(
                run=sweep.run,
                provenance=Provenance(host=_HOST),
                visits=len(_BATCHES),
                outbox=_BATCHES[sweep.stored_visits :],
                ending=Ending(),
            ),
        )


class Kubelets:
    def __init__(self, cluster, namespace):
        self.running, self.protected = set(), set()
        self._cluster = cluster
        self._changes = Changes(cluster.connection, POD.path(namespace))
        threading.Thread(target=self._follow, daemon=True).start()

    def stop(self):
        self._changes.stop()

    def _follow(self):
        for batch in self._changes:
            for key, pod in batch.items():
                if pod and pod["status"]["phase"] == "Running":
                    self.running.add(key)
                    if pod["metadata"]["labels"][BUSY_LABEL] == "true":
                        self.protected.add(key)
                elif pod:
                    threading.Thread(target=self._start, args=key.split("/"), daemon=True).start()

    def _start(self, namespace, name):
        path, status = POD.path(namespace, name) + "/status", {"status": {"phase": "Running"}}
        for _ in range(10):
            with contextlib.suppress(ClusterError):
                self._cluster.connection.request("PATCH", path, None, status, "application/merge-patch+json")
                return
            time.sleep(2)
