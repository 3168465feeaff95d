"""Agents that start no guest. They have real certificates, the real stream of slots, and answers of the real size."""

import asyncio
import contextlib
import secrets
import ssl
import sys
import tempfile
import time
from pathlib import Path

import uvloop
from aiohttp import web

from benchmarks.scale.nodes import Agent, node_object
from brink.access import node_server_name
from brink.api import holds
from brink.api.holds import HoldAnswer, HoldRequest, NodeBudget, Slots
from brink.api.leases import Lease, LeaseList, NodeAccess, Provisions, SandboxAccess
from brink.api.serving import answer, body_of, serving
from brink.api.tokens import SandboxToken
from brink.dev import credentials
from brink.dev.ports import free_ports
from brink.kube.cluster import Cluster
from brink.kube.kinds import NODE
from brink.resources.capacity import Resources
from brink_agent.http.slots import SlotStream
from brink_agent.tasks import Signal

BRIEF_SECONDS, RECYCLING_SECONDS = 0.05, 0.03
"""How long a lease with the label `brief` lasts, and then how long its slot takes to be warm again."""


def _times(count):
    return Resources(count, count, count << 26, count << 26)


class SimulatedNode:
    fetches = 0

    def __init__(self, cluster, name, port):
        self._name, self._port, self._key = name, port, credentials.new_key()
        self._url = f"https://127.0.0.1:{port}"
        self._agent = Agent(cluster, name, self._url, self._key)
        self._changed, self._leased, self._cold = Signal(), 0, 0

    def ready(self):
        return set()

    async def serve(self, stack):
        while not self._agent.guests:
            await asyncio.sleep(0.1)
        tls, app = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), web.Application()
        with tempfile.NamedTemporaryFile() as pem:
            Path(pem.name).write_bytes(
                self._agent.node.spec.certificate.encode() + credentials.pem(self._key)
            )
            tls.load_cert_chain(pem.name)
        app.router.add_get(holds.SLOTS, SlotStream(self._slots, self, self._changed).serve)
        app.router.add_put(holds.HOLD, self._lease)
        app.router.add_get(holds.NODE_LEASES, self._list)
        await stack.enter_async_context(serving(app, "127.0.0.1", self._port, tls))

    def _slots(self):
        capacity, pool = self._agent.guests, self._agent.node.spec.pool
        free, whole = capacity - self._leased, _times(capacity)
        return Slots(
            epoch="simulated",
            version=self._changed.version,
            pool_uid=pool and pool.uid,
            capacity=capacity,
            free=free,
            warm=free - self._cold,
            budget=NodeBudget(
                whole=whole, admitted=whole, free=_times(free), own_size=_times(1), most_vcpus=1
            ),
        )

    def _change(self, leased, cold):
        self._leased, self._cold = self._leased + leased, self._cold + cold
        self._changed.fire()

    async def _list(self, _):
        return answer(LeaseList(leases=[]))

    async def _lease(self, request):
        terms, sandbox, now = (
            (await body_of(request, HoldRequest)).terms,
            f"g-{secrets.token_hex(6)}",
            time.time(),
        )
        if self._leased + self._cold >= self._agent.guests:
            return answer(HoldAnswer(slots=self._slots(), refusal="the node has too few free slots"))
        self._change(1, 0)
        if "brief" in terms.labels:
            asyncio.get_running_loop().call_later(BRIEF_SECONDS, self._change, -1, 1)
            asyncio.get_running_loop().call_later(BRIEF_SECONDS + RECYCLING_SECONDS, self._change, 0, -1)
        lease = Lease(
            **dict(terms),
            start_seconds=0,
            granted_at=now,
            ends_at=now + 3600,
            sandboxes=[sandbox],
            nodes=[self._name],
            provisions=Provisions(vcpus=1, memory_bytes=1 << 26, disk_bytes=1 << 26, egress=[], dns=False),
        )
        own = SandboxAccess(
            id=sandbox, url=self._url, token=SandboxToken(self._name, 0, sandbox).signed(b"key")
        )
        access = NodeAccess(
            name=self._name, url=self._url, server_name=node_server_name(self._name), sandboxes=[own]
        )
        return answer(HoldAnswer(slots=self._slots(), lease=lease, access=access))


async def main(count):
    cluster, nodes = Cluster.connect(), []
    for number, port in enumerate(free_ports(count)):
        cluster.create(NODE, node_object(f"node-{number:03}", "fleet"))
        nodes.append(SimulatedNode(cluster, f"node-{number:03}", port))
    async with contextlib.AsyncExitStack() as stack:
        for node in nodes:
            await node.serve(stack)
        await asyncio.Future()


if __name__ == "__main__":
    uvloop.run(main(int(sys.argv[1])))
