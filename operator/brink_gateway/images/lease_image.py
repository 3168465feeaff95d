"""Follows one request's image from its first fetch to a started guest."""

import asyncio
from collections.abc import Mapping

from brink.api.holds import LayeredImage, image_key
from brink.errors import ImageError
from brink.resources.image import MAX_NODES_TRIED
from brink.resources.meta import Problem
from brink.resources.sandbox import Sandbox
from brink_gateway.cluster.agent import AgentClient
from brink_gateway.cluster.pools import PoolView
from brink_gateway.cluster.slots import Room
from brink_gateway.images.errors import image_error, is_image_fault
from brink_gateway.images.fetcher import RETRY_SECONDS, FetchCandidate, ImageFetcher, choose_nodes_to_fetch
from brink_gateway.images.resolver import TagResolver

_RECHECK_SECONDS = 1
"""How soon a request that waits for a fetch looks again whether the nodes that have its image have room."""


class LeaseImage:
    """An image other than the pool's own, as one request needs it: which nodes have it, and which have failed.

    `count` is the number of sandboxes. None asks for the image on every node, as a prefetch may.
    `sandbox` is theirs, if it is not the pool's own.
    """

    def __init__(
        self,
        resolved: LayeredImage,
        count: int | None,
        sandbox: Sandbox | None,
        pool: PoolView,
        fetcher: ImageFetcher,
        resolver: TagResolver,
    ) -> None:
        self.resolved = resolved
        self._count = count
        self._sandbox = sandbox
        self._pool = pool
        self._fetcher = fetcher
        self._resolver = resolver
        self._reference = resolved.reference
        self._key = image_key(resolved.digest)
        self._failed_fetches: dict[str, Problem] = {}
        self._failed_starts = 0
        self._excluded_nodes: set[str] = set()

    def is_on_enough_nodes(self) -> bool:
        usable = self._usable_nodes()
        having = [agent for agent in usable if self._is_on(agent)]
        if self._count is None:
            return bool(having) and all(self._is_on(a) or a.name in self._failed_fetches for a in usable)
        return sum(map(self._capacity, having)) >= self._count

    def usable_rooms(self, rooms: Mapping[str, Room]) -> dict[str, Room]:
        """Returns the rooms of the nodes that have the image. No guest is ever warm for it."""
        having = (agent.name for agent in self._usable_nodes() if self._is_on(agent))
        return {name: Room(rooms[name].free, 0) for name in having if name in rooms}

    def can_run_on(self, agent: AgentClient) -> bool:
        return agent.name not in self._excluded_nodes and self.resolved.runs_on(agent.node.architecture)

    def needs_fetch(self, rooms: Mapping[str, Room]) -> bool:
        """Says whether a request that does not fit lacks the image rather than slots. If so, it must block nobody."""
        free = sum(rooms[agent.name].free for agent in self._usable_nodes() if agent.name in rooms)
        return free >= (self._count or 0) or not self.is_on_enough_nodes()

    async def fetch_on_more_nodes(self) -> None:
        """Has more nodes fetch the image, and waits a little for them. Raises ImageError if none is left to try."""
        with self._fetcher.demanding(self.resolved, self._count or 0):
            for agent in self._next_nodes():
                self._fetcher.start(agent, self.resolved)
            if not (fetches := self._fetcher.running(self._reference)):
                self._raise_if_hopeless()
                await asyncio.sleep(_RECHECK_SECONDS if self.is_on_enough_nodes() else RETRY_SECONDS)
                return
            await asyncio.wait(
                fetches.values(), timeout=_RECHECK_SECONDS, return_when=asyncio.FIRST_COMPLETED
            )
        for node, fetch in fetches.items():
            if fetch.done() and (problem := fetch.result()):
                self._failed_fetches[node] = problem
        if self._has_tried_enough():
            self._raise_if_hopeless()

    def start_failed(self, node: str, problem: Problem) -> None:
        """Records that a guest did not start. Raises ImageError if another attempt cannot help.

        The fault may be the node's, so others are tried. If they are too few, the node gets a second chance,
        since a rare boot hangs.
        """
        self._failed_starts += 1
        others = sum(self._capacity(a) for a in self._usable_nodes() if a.name != node)
        replaceable = others >= (self._count or 0)
        if is_image_fault(problem) or self._failed_starts >= (MAX_NODES_TRIED if replaceable else 2):
            raise self._give_up(node, problem)
        if replaceable:
            self._excluded_nodes.add(node)

    def start_succeeded(self) -> None:
        self._resolver.mark_proven(self.resolved)

    def _usable_nodes(self) -> list[AgentClient]:
        return [
            agent for agent in self._pool.serving_agents if self.can_run_on(agent) and self._capacity(agent)
        ]

    def _capacity(self, agent: AgentClient) -> int:
        return agent.slots.capacity(self._pool.uid, self._sandbox)

    def _is_on(self, agent: AgentClient) -> bool:
        return self._key in agent.slots.images

    def _has_tried_enough(self) -> bool:
        problems = self._failed_fetches.values()
        return len(problems) >= MAX_NODES_TRIED or any(map(is_image_fault, problems))

    def _next_nodes(self) -> list[AgentClient]:
        fetcher, uid = self._fetcher, self._pool.uid
        agents = {
            a.name: a for a in self._usable_nodes() if self._is_on(a) or a.name not in self._failed_fetches
        }
        having = {name for name, agent in agents.items() if self._is_on(agent)}
        having |= fetcher.running(self._reference).keys()
        if self._count is None:
            return [agent for name, agent in agents.items() if name not in having]
        if self._has_tried_enough():
            return []
        candidates = {
            name: FetchCandidate(
                self._capacity(a),
                a.slots.free(uid, self._sandbox),
                fetcher.fetches_by_node[name],
                len(a.slots.images.intersection(self.resolved.layers)),
            )
            for name, a in agents.items()
        }
        demand = fetcher.demand[self.resolved.digest]
        return [agents[name] for name in choose_nodes_to_fetch(self._count, demand, candidates, having)]

    def _raise_if_hopeless(self) -> None:
        if self.is_on_enough_nodes() or (self._count is None and any(map(self._is_on, self._usable_nodes()))):
            return
        if self._failed_fetches:
            raise self._give_up(*max(self._failed_fetches.items(), key=lambda item: is_image_fault(item[1])))
        nodes = (agent.node for agent in self._pool.agents.values())
        architectures = {node.architecture for node in nodes if node.pool_uid == self._pool.uid}
        if architectures and (problem := self.resolved.platform_problem(architectures)):
            self._resolver.mark_failed(self.resolved, lost=False)
            raise ImageError(f"no node of the pool can run it. {problem.message}")

    def _give_up(self, node: str, problem: Problem) -> ImageError:
        on_a_node = any(map(self._is_on, self._pool.agents.values()))
        self._resolver.mark_failed(self.resolved, lost=is_image_fault(problem) and not on_a_node)
        return image_error(self.resolved.name, node, problem)
