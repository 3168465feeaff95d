"""Agents with no network behind them, for the gateway's scheduling and images."""

import asyncio
import itertools
from types import SimpleNamespace

from brink.api.holds import RESOLVE, DigestList, Slots
from brink.api.serving import encoded
from brink_gateway.auth.credentials import Credentials
from brink_gateway.cluster.agent import AgentClient, NodeInfo
from brink_gateway.cluster.nodes import NodeCache
from brink_gateway.cluster.pools import Pool, PoolView

POOL = Pool("default", "pool", "uid", None, None, sandbox={"allowedImages": ["*"]})
_VERSIONS = itertools.count()


class FakeAgent(AgentClient):
    """A node of POOL with four slots. It tells its `digests` and `resolutions`, and only notes each hold's size."""

    @classmethod
    async def create(cls, name, architecture="x86_64", **slots):
        agent = cls(name, NodeInfo(None, 1, POOL.uid, 4, POOL.uid, architecture), Credentials(), print)
        await agent.session.close()
        agent.digests, agent.holds = DigestList(pins=[]), []
        agent.report(**slots)
        return agent

    def report(self, **slots):
        self.slots.update(Slots(epoch="", version=next(_VERSIONS), pool_uid=POOL.uid, capacity=4, **slots))

    async def call(self, method, path, body=None, wait_seconds=0):
        if method == "PUT":
            self.holds.append(body.count)
            await asyncio.Future()
        if path == RESOLVE.format(pool_uid=POOL.uid):
            return encoded(self.resolutions.pop(0))
        return encoded(self.digests)


def view_of(pool, agents):
    """The view follows changes to the list of agents."""
    nodes = NodeCache(Credentials(), None)
    nodes.agents_of = lambda _: {agent.name: agent for agent in agents}
    return PoolView(pool, SimpleNamespace(by_key={}), nodes)


def pool_of(*agents):
    return view_of(POOL, agents)
