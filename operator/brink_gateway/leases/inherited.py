"""Finds the leases that an earlier leader granted, so that a repeated request gets what it was given."""

import asyncio

from brink.api.failures import Unavailable
from brink.api.holds import NODE_GRANTS, NODE_LEASES, GrantQuery, Grants
from brink.api.leases import Lease, LeaseList, NodeAccess
from brink_gateway.cluster.agent import AgentClient, AgentFailed
from brink_gateway.cluster.nodes import NodeCache
from brink_gateway.common.tasks import BackgroundTasks
from brink_gateway.leases.outcomes import LeaseName

_LIST_SECONDS = 2


class InheritedLeases:
    """Knows, for one term as a pool's leader, which nodes have leases from before it.

    Each node is asked once, and not for each request.
    """

    def __init__(self, nodes: NodeCache, tasks: BackgroundTasks) -> None:
        self._nodes = nodes
        self._tasks = tasks
        self._asked: set[AgentClient] = set()
        self._listings: set[asyncio.Task[None]] = set()
        self._nodes_by_lease: dict[LeaseName, set[AgentClient]] = {}

    async def parts_of(self, name: LeaseName, retry: bool) -> list[tuple[Lease, NodeAccess]]:
        """Returns the lease's parts as they were granted. With `retry`, one out of reach is left out, to be ended."""
        for agent in set(self._nodes.agents_of(name.pool_uid).values()) - self._asked:
            if agent.live:
                self._asked.add(agent)
                self._listings.add(self._tasks.start(self._list(agent, name.pool_uid)))
        if self._listings:  # A node that hangs holds up requests once, and briefly.
            waited = set(self._listings)
            await asyncio.wait(waited, timeout=_LIST_SECONDS)
            self._listings -= waited
        if name not in self._nodes_by_lease:
            return []
        path, query = NODE_GRANTS.format(pool_uid=name.pool_uid), GrantQuery(owner=name.owner, id=name.name)
        parts = []
        for agent in [each for each in self._nodes_by_lease[name] if each.live]:
            try:
                parts += (await agent.ask("POST", path, query, Grants)).parts
            except AgentFailed as error:
                if not retry:
                    raise Unavailable(f"the lease {name.name} exists, and {error}. Try again.") from None
        return sorted(parts, key=lambda part: part[1].name)

    async def _list(self, agent: AgentClient, pool_uid: str) -> None:
        try:
            found = await agent.ask("GET", NODE_LEASES.format(pool_uid=pool_uid), None, LeaseList)
        except AgentFailed:
            self._asked.discard(agent)
            return
        for lease in found.leases:
            self._nodes_by_lease.setdefault(LeaseName(pool_uid, lease.owner, lease.id), set()).add(agent)
