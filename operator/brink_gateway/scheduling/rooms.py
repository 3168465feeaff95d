"""Adds up what a pool's nodes can give. A lease changes one node, so only that one is read again."""

from typing import NamedTuple

from brink_gateway.cluster.agent import AgentClient
from brink_gateway.cluster.pools import PoolView
from brink_gateway.cluster.slots import Room


class _Size(NamedTuple):
    admitted: int = 0
    tuned: int = 0
    budget: object = None
    """What decides how many of another size it admits."""


class PoolRooms:
    def __init__(self, pool: PoolView) -> None:
        self.by_node: dict[str, Room] = {}
        """For the pool's own sandbox, of the nodes that are not backing off."""
        self.admitted = 0
        """How many of its own sandboxes the pool admits."""
        self.tuned = 0
        """How many of those its nodes want to give."""
        self._pool = pool
        self._revisions: dict[AgentClient, int] = {}
        self._sizes: dict[AgentClient, _Size] = {}

    def refresh(self) -> bool:
        """Brings all up to date, and says whether the pool's size has changed."""
        uid, known, resized = self._pool.uid, self._revisions, False
        agents = self._pool.agents.values()
        changed = [agent for agent in agents if known.get(agent) != agent.slots.revision]
        if len(known) + sum(agent not in known for agent in changed) > len(agents):
            for gone in known.keys() - agents:
                resized |= self._resize(gone, _Size())
                self.by_node.pop(gone.name, None)
                del known[gone], self._sizes[gone]
        for agent in changed:
            slots, known[agent] = agent.slots, agent.slots.revision
            budget = (each := slots.budget(uid)) and (each.admitted, each.most_vcpus)
            resized |= self._resize(agent, _Size(slots.admitted(uid), slots.tuned(uid), budget))
            if agent.backing_off:
                self.by_node.pop(agent.name, None)
            else:
                self.by_node[agent.name] = slots.room(uid)
        return resized

    def _resize(self, agent: AgentClient, size: _Size) -> bool:
        before, self._sizes[agent] = self._sizes.get(agent, _Size()), size
        self.admitted += size.admitted - before.admitted
        self.tuned += size.tuned - before.tuned
        return size != before
