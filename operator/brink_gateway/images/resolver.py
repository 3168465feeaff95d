"""Gives each tag that a pool's leases ask for one digest."""

import asyncio
import contextlib
import random
from collections import OrderedDict

from brink.api.holds import PINS, RESOLVE, DigestList, ImageAnswer, LayeredImage, ResolveRequest
from brink.resources.image import TagResolution
from brink.resources.meta import Problem
from brink_gateway.cluster.agent import AgentClient, AgentFailed
from brink_gateway.cluster.pools import PoolView
from brink_gateway.common.tasks import BackgroundTasks
from brink_gateway.images.errors import image_error, is_image_fault

_MAX_NAMES = 65536
_COPIES = 3
_RESOLVE_SECONDS = 180


class TagResolver:
    """Has a node resolve each name once, and caches the digest. Nodes store copies, for the next leader.

    A digest is *proven* once a lease has run it. Until then a failure drops it, so that a new push can mend the tag.
    """

    def __init__(self, pool: PoolView, tasks: BackgroundTasks) -> None:
        self._pool = pool
        self._tasks = tasks
        self._resolved: OrderedDict[str, LayeredImage] = OrderedDict()
        self._unproven: set[str] = set()
        self._resolving: dict[str, asyncio.Task[LayeredImage | None]] = {}
        self._stored: dict[str, LayeredImage] = {}
        """What nodes had stored, until a lease asks for it."""
        self._stored_proven: set[tuple[str, str]] = set()
        self._loaded_nodes: set[str] = set()
        self._loading = asyncio.Lock()

    async def resolve(self, name: str) -> LayeredImage | None:
        """Returns what the name stands for, or None if no node can answer just now. Raises ImageError."""
        if image := self._resolved.get(name):
            self._resolved.move_to_end(name)
            return image
        if name not in self._resolving:
            self._resolving[name] = task = self._tasks.start(self._find(name))
            task.add_done_callback(lambda _: self._resolving.pop(name))
        return await asyncio.shield(self._resolving[name])

    def is_resolving(self, name: str) -> bool:
        return name in self._resolving

    def mark_proven(self, image: LayeredImage) -> None:
        self._unproven.discard(image.name)

    def mark_failed(self, image: LayeredImage, lost: bool) -> None:
        """Drops the digest if it is unproven or `lost` for good, so that its name is resolved again."""
        if self._resolved.get(image.name) is image and (lost or image.name in self._unproven):
            del self._resolved[image.name]
            self._unproven.discard(image.name)

    async def _find(self, name: str) -> LayeredImage | None:
        async with self._loading:
            unloaded = (agent for agent in self._pool.agents.values() if agent.name not in self._loaded_nodes)
            await asyncio.gather(*(self._load_from(agent) for agent in unloaded if agent.live))
        if not (image := self._stored.pop(name, None) or await self._ask_nodes(name)):
            return None
        if (name, image.digest) in self._stored_proven:
            self._stored_proven.remove((name, image.digest))
        else:
            self._unproven.add(name)
        self._resolved[name] = image
        if len(self._resolved) > _MAX_NAMES:
            self._unproven.discard(self._resolved.popitem(last=False)[0])
        return image

    async def _load_from(self, agent: AgentClient) -> None:
        """Reads the digests that a node has stored.

        The latest wins, since a name is resolved again only when its digest has been dropped or forgotten.
        """
        try:
            stored = await agent.ask("GET", PINS.format(pool_uid=self._pool.uid), None, DigestList)
        except AgentFailed:
            return
        self._loaded_nodes.add(agent.name)
        proven = set(stored.proven)
        for image in stored.pins:
            in_use, other = self._resolved.get(image.name), self._stored.get(image.name)
            if not in_use and not (other and other.resolved_at >= image.resolved_at):
                self._stored[image.name] = image
            if image.name in proven and in_use and in_use.digest == image.digest:
                self.mark_proven(in_use)
            elif image.name in proven:
                self._stored_proven.add((image.name, image.digest))

    async def _ask_nodes(self, name: str) -> LayeredImage | None:
        loaded = [agent for agent in self._pool.serving_agents if agent.name in self._loaded_nodes]
        random.shuffle(loaded)
        agents, resolution = {agent.name: agent for agent in loaded}, TagResolution[LayeredImage]({})
        while node := resolution.next_node(agents):
            answer = resolution.answers[node] = await self._ask(agents[node], name)
            if isinstance(answer, Problem) and is_image_fault(answer):
                raise image_error(name, node, answer)
        if image := resolution.image:
            stored = await asyncio.gather(*(self._store_on(agent, image) for agent in loaded[:_COPIES]))
            return image if any(stored) else None
        if resolution.failure:
            raise image_error(name, *resolution.failure)
        return None

    async def _ask(self, agent: AgentClient, name: str) -> LayeredImage | Problem | None:
        with contextlib.suppress(AgentFailed):
            path = RESOLVE.format(pool_uid=self._pool.uid)
            answer = await agent.ask("POST", path, ResolveRequest(name=name), ImageAnswer, _RESOLVE_SECONDS)
            return answer.image or answer.problem
        return None

    async def _store_on(self, agent: AgentClient, image: LayeredImage) -> bool:
        with contextlib.suppress(AgentFailed):
            await agent.call("POST", PINS.format(pool_uid=self._pool.uid), image)
            return True
        return False
