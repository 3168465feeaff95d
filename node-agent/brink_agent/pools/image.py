"""Has the pool's image on the node before any guest needs it, and resolves its tag if this node is asked to."""

import asyncio
import logging
from collections.abc import Callable

from brink.resources.image import ResolvedImage
from brink.resources.meta import Problem
from brink.resources.node import PoolOrder
from brink_agent import metrics
from brink_agent.errors import LaunchFailed
from brink_agent.images.images import Images
from brink_agent.tasks import Signal, background

log = logging.getLogger(__name__)

_FIRST_PAUSE_SECONDS = 1
_LONGEST_PAUSE_SECONDS = 120


def _image_fields(order: PoolOrder | None) -> object:
    return order and (order.uid, order.sandbox.image, order.sandbox.runtime, order.image, order.resolve)


class PoolImage:
    def __init__(self, images: Images, architecture: str, on_change: Callable[[], None]) -> None:
        self.ready = True
        """Whether no launch would wait for a registry."""
        self.problem: Problem | None = None
        self.resolved: ResolvedImage | None = None
        self._images = images
        self._architecture = architecture
        self._on_change = on_change
        self._order: PoolOrder | None = None
        self._ordered = Signal()

    def follow(self, order: PoolOrder | None) -> None:
        if _image_fields(order) == _image_fields(self._order):
            return
        self._order, self.problem, self.resolved = order, None, None
        if order and order.image:
            self.ready = order.image.digest in self._images.of(order.namespace).ready(order.sandbox.runtime)
        else:
            self.ready = not (order and order.sandbox.image)
        self._ordered.fire()

    async def run(self) -> None:
        while True:
            version = self._ordered.version
            async with background(self._prepare(self._order)):
                await self._ordered.wait(since=version)

    async def _prepare(self, order: PoolOrder | None) -> None:
        """Resolving goes on until the operator takes an answer, which it does not if no node can run it."""
        pause_seconds = _FIRST_PAUSE_SECONDS
        while order and (name := order.sandbox.image) and (order.image or order.resolve):
            try:
                await (self._keep(order) if order.image else self._resolve(order, name))
            except LaunchFailed as error:
                log.warning("%s: %s", error.problem.reason, error.problem.message)
                metrics.FAILURES.labels(error.problem.reason).inc()
                self._report(order, problem=error.problem)
            await asyncio.sleep(pause_seconds)
            pause_seconds = min(2 * pause_seconds, _LONGEST_PAUSE_SECONDS)

    async def _keep(self, order: PoolOrder) -> None:
        """Keeps the image in use even while it has no guest, so that the images of leases cannot evict it."""
        images = self._images.of(order.namespace)
        async with images.using(order.pinned_sandbox.image, order.sandbox.runtime, first=True):
            self._report(order, ready=True)
            await asyncio.Future()

    async def _resolve(self, order: PoolOrder, name: str) -> None:
        """Fetches the image too, so that no pool is given a digest that cannot be converted."""
        image = ResolvedImage.model_validate((await self._images.of(order.namespace).resolve(name)).wire())
        if image.runs_on(self._architecture):
            await self._images.of(order.namespace).fetch(image.reference, order.sandbox.runtime, first=True)
        if not (self.resolved and self.resolved.digest == image.digest):
            self._report(order, resolved=image)

    def _report(
        self,
        order: PoolOrder,
        ready: bool = False,
        problem: Problem | None = None,
        resolved: ResolvedImage | None = None,
    ) -> None:
        if order is self._order:
            self.ready, self.problem, self.resolved = ready, problem, resolved
            self._on_change()
