"""Has a pool's nodes fetch images, and chooses which nodes should."""

import asyncio
import contextlib
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from brink.api.holds import FETCH, PULLS_AT_ONCE, ImageAnswer, LayeredImage, image_key
from brink.resources.meta import Problem
from brink_gateway.cluster.agent import AgentClient, AgentFailed
from brink_gateway.common.tasks import BackgroundTasks

RETRY_SECONDS = 0.25
_FETCH_SECONDS = 3600

Fetch = asyncio.Task[Problem | None]


class ImageFetcher:
    """Runs one pool's fetches, which all requests for the same image share."""

    def __init__(self, pool_uid: str, tasks: BackgroundTasks) -> None:
        self.demand = Counter[str]()
        """By digest: how many sandboxes wait for a fetch."""
        self.fetches_by_node = Counter[str]()
        self._fetches: dict[str, dict[str, Fetch]] = {}
        """By reference, and then by node."""
        self._path = FETCH.format(pool_uid=pool_uid)
        self._tasks = tasks

    def start(self, agent: AgentClient, image: LayeredImage) -> None:
        """Starts a fetch. It goes on when all who asked for it have left, since they are likely to ask again."""
        self.fetches_by_node[agent.name] += 1
        fetches = self._fetches.setdefault(image.reference, {})
        fetches[agent.name] = self._tasks.start(self._fetch(agent, image))

    def running(self, reference: str) -> dict[str, Fetch]:
        """Returns the fetches of one image, by node."""
        return dict(self._fetches.get(reference, {}))

    def is_fetching(self, name: str) -> bool:
        return any(name in (reference, reference.partition("@")[0]) for reference in self._fetches)

    @contextlib.contextmanager
    def demanding(self, image: LayeredImage, count: int) -> Iterator[None]:
        self.demand[image.digest] += count
        try:
            yield
        finally:
            self.demand[image.digest] -= count
            if not self.demand[image.digest]:
                del self.demand[image.digest]

    async def _fetch(self, agent: AgentClient, image: LayeredImage) -> Problem | None:
        try:
            answer = await agent.ask("POST", self._path, image, ImageAnswer, _FETCH_SECONDS)
            if answer.image:
                agent.slots.images.update([image_key(image.digest), *image.layers])
            return answer.problem
        except AgentFailed:
            await asyncio.sleep(RETRY_SECONDS)
            return None
        finally:
            self.fetches_by_node -= Counter([agent.name])
            fetches = self._fetches[image.reference]
            del fetches[agent.name]
            if not fetches:
                del self._fetches[image.reference]


class FetchCandidate(NamedTuple):
    """A node that could run an image."""

    capacity: int
    free: int
    fetches: int
    """How many images it is fetching."""
    layers: int = 0
    """How many of this image's large layers it has."""


def choose_nodes_to_fetch(
    count: int, demand: int, nodes: Mapping[str, FetchCandidate], having: Collection[str]
) -> list[str]:
    """Returns the nodes that should fetch an image, besides those `having` it or about to.

    Together they must be large enough for a group of `count`. Beyond that, a node is added only for its free
    slots, until those cover the `demand` of all who wait for the image. Nodes that have its layers come
    first, unless the fetch would have to queue there.
    """

    def preference(name: str) -> tuple[int, ...]:
        node = nodes[name]
        lacks_room = node.free < max(1, min(count, node.capacity))
        return lacks_room, node.fetches // PULLS_AT_ONCE, -node.layers, node.fetches, -node.free

    capacity = sum(node.capacity for name, node in nodes.items() if name in having)
    free = sum(node.free for name, node in nodes.items() if name in having)
    chosen = []
    for name in sorted((name for name in nodes if name not in having), key=preference):
        if capacity < count or (free < demand and nodes[name].free):
            chosen.append(name)
            capacity, free = capacity + nodes[name].capacity, free + nodes[name].free
    return chosen
