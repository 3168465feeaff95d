"""The cluster's nodes, as a watch last showed them, and which pools each belongs to."""

import asyncio
import logging
from collections.abc import Callable, Mapping, Set

from brink.kube.cluster import Unreadable, parse
from brink.kube.kinds import Object
from brink.resources.node import SandboxNode
from brink_gateway.auth.credentials import Credentials
from brink_gateway.cluster.agent import AgentClient, NodeInfo
from brink_gateway.common.tasks import BackgroundTasks

log = logging.getLogger(__name__)


class NodeCache:
    """Keeps a connected AgentClient for each SandboxNode."""

    def __init__(self, credentials: Credentials, tasks: BackgroundTasks) -> None:
        self.agents: dict[str, AgentClient] = {}
        self.on_change: list[Callable[[str], None]] = []
        """Each is called with the uid of a pool whose nodes may have more to give, or less."""
        self.is_led_here: Callable[[str], bool] = lambda _: True
        """Takes a pool's uid."""
        self._credentials = credentials
        self._tasks = tasks
        self._watches: dict[str, asyncio.Task[None]] = {}
        self._agents_by_pool: dict[str, dict[str, AgentClient]] = {}
        self._pools_by_node: dict[str, set[str]] = {}

    def agents_of(self, pool_uid: str) -> Mapping[str, AgentClient]:
        """Returns the nodes that serve the pool, or are about to, or still have leases of it."""
        return self._agents_by_pool.get(pool_uid, {})

    def serving(self, pool_uid: str) -> list[AgentClient]:
        """Returns those that take leases of the pool now."""
        return [agent for agent in self.agents_of(pool_uid).values() if agent.slots.capacity(pool_uid)]

    def update(self, name: str, body: Object | None) -> None:
        """Applies an event of the watch. `body` is None for a deletion."""
        if body is None:
            if self.agents.pop(name, None):
                self._watches.pop(name).cancel()
                self._reindex(name)
            return
        try:
            node = NodeInfo.of(parse(SandboxNode, body))
        except Unreadable as error:
            log.warning("The gateway %s", error)
            return
        if name not in self.agents:
            self.agents[name] = AgentClient(name, node, self._credentials, lambda: self._note_report(name))
            self._watches[name] = self._tasks.start(self.agents[name].watch_slots())
        self.agents[name].node = node
        self._reindex(name)

    def follow_leaders(self, _pool_uids: object) -> None:
        """Looks at every node, since one may name a pool that has yet to be seen."""
        for name in self.agents:
            self._reindex(name)

    def _note_report(self, name: str) -> None:
        if (agent := self.agents.get(name)) and (uids := agent.pool_uids) == self._pools_by_node.get(name):
            self._notify(uids)
        else:
            self._reindex(name)

    def _notify(self, pool_uids: Set[str]) -> None:
        for uid in pool_uids:
            for notify in self.on_change:
                notify(uid)

    def _reindex(self, name: str) -> None:
        # By name, since an agent that is gone may report a change after a new one has taken its name.
        before, now = self._pools_by_node.pop(name, set()), set[str]()
        if current := self.agents.get(name):
            now = self._pools_by_node[name] = current.pool_uids
            current.follow(counts=any(map(self.is_led_here, now)))
            for uid in now:
                self._agents_by_pool.setdefault(uid, {})[name] = current
        for uid in before - now:
            del self._agents_by_pool[uid][name]
            if not self._agents_by_pool[uid]:
                del self._agents_by_pool[uid]
        self._notify(before | now)
