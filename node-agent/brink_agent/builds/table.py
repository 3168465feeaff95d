"""The builds on this node, and their sandboxes. All who ask for the same content share one build."""

import asyncio
import contextlib
import logging
import time
from collections.abc import AsyncIterable, AsyncIterator
from dataclasses import dataclass
from functools import partial

from brink.api.builds import PATIENCE_SECONDS, POLL_SECONDS, BuildRequest, BuildStatus
from brink.api.failures import Unavailable
from brink.errors import BrinkError, ImageError
from brink.image_names import BUILDER
from brink.resources.node import PoolOrder
from brink.resources.sandbox import Sandbox, SandboxSize
from brink.resources.units import size_bytes
from brink_agent.builds.build import Build
from brink_agent.builds.builder import StepFailed
from brink_agent.guests import GuestManager, OwnerKind
from brink_agent.guests.priority import BUILD_NICE, set_nice
from brink_agent.pools.controller import PoolController
from brink_agent.pools.guests import RETIRED, PoolGuest
from brink_agent.pools.launch_request import RECALLED, LaunchRequest
from brink_agent.tasks import at_most, background, cancel_and_wait
from brink_agent.vsock import GuestConnection
from brink_agent.workers.pool import WorkerPool

log = logging.getLogger(__name__)

_AT_ONCE = 8
_MAX_BUILDS = 4096
_MOST_MEMORY, _MOST_DISK = "8Gi", "32Gi"
_CONNECT_SECONDS = 60
_GATHER_SECONDS = 0.2


@dataclass(eq=False)
class _Entry:
    build: Build
    task: asyncio.Task[None]
    asked_at: float


def builder_sandbox(own: Sandbox) -> Sandbox:
    """Returns the sandbox of a pool's builds. It has the pool's network and vCPUs, and more room if that is allowed."""
    allowed = own.allowed_size or SandboxSize()
    memory = max(own.memory, min(allowed.memory or own.memory, _MOST_MEMORY, key=size_bytes), key=size_bytes)
    disk = max(own.disk, min(allowed.disk or own.disk, _MOST_DISK, key=size_bytes), key=size_bytes)
    return own.but(image=BUILDER, memory=memory, disk=disk, setup=[], snapshot=False, overcommit=None)


class Builds:
    def __init__(
        self, pool: PoolController, manager: GuestManager, workers: WorkerPool, max_image_bytes: int
    ) -> None:
        self._pool = pool
        self._manager = manager
        self._workers = workers
        self._max_image_bytes = max_image_bytes
        self._entries: dict[tuple[str, str], _Entry] = {}
        self._turns = asyncio.Semaphore(_AT_ONCE)

    async def run(self) -> None:
        """Owns the builds, and ends those that nobody asks about."""
        try:
            while True:
                await asyncio.sleep(POLL_SECONDS)
                deserted = time.monotonic() - PATIENCE_SECONDS
                keys = [key for key, entry in self._entries.items() if entry.asked_at < deserted]
                await cancel_and_wait(*(self._entries.pop(key).task for key in keys))
        finally:
            await cancel_and_wait(*(entry.task for entry in self._entries.values()))

    async def ask(self, pool_uid: str, request: BuildRequest) -> BuildStatus:
        """Starts or joins a build, and waits a moment for news. An earlier failure is told only to who took part."""
        entry = self._entries.get((pool_uid, request.key))
        is_new_caller = not entry or entry.build.attempt != request.attempt
        if (
            not entry
            or _was_interrupted(entry.task)
            or (is_new_caller and entry.task.done() and (request.rebuild or not entry.build.image))
        ):
            entry, is_new_caller = self._begin(pool_uid, request), True
        entry.asked_at, build, offset = time.monotonic(), entry.build, 0 if is_new_caller else request.offset
        status = build.status(offset)
        if not (entry.task.done() or status.wants_context):
            async with at_most(_GATHER_SECONDS if status.output or is_new_caller else POLL_SECONDS):
                await build.changed.wait()
            status = build.status(offset)
        if entry.task.done() and not status.image:
            raise _explained(entry, self._pool.order)
        return status

    async def take_context(self, pool_uid: str, key: str, archive: AsyncIterable[bytes]) -> None:
        async def watched(entry: _Entry) -> AsyncIterator[bytes]:
            async for chunk in archive:
                entry.asked_at = time.monotonic()
                yield chunk

        if entry := self._entries.get((pool_uid, key)):
            await entry.build.take_context(watched(entry))

    def _begin(self, pool_uid: str, request: BuildRequest) -> _Entry:
        order = self._pool.order
        if (
            not (order and order.uid == pool_uid and order.sandbox.allow_builds)
            or len(self._entries) >= _MAX_BUILDS
        ):
            raise Unavailable("the node takes no build for this pool now. Try again.")
        allowed = order.sandbox.leasable_images if order.sandbox.allowed_images else ["*"]
        allowed += [order.sandbox.image] if order.sandbox.image else []
        images = self._manager.images.of(order.namespace)
        build = Build(request, images, allowed, order.sandbox.network, self._max_image_bytes)
        task = asyncio.create_task(build.run(self._sandbox(pool_uid, build)))
        task.add_done_callback(lambda _: build.changed.fire())
        entry = self._entries[pool_uid, request.key] = _Entry(build, task, time.monotonic())
        return entry

    @contextlib.asynccontextmanager
    async def _sandbox(self, pool_uid: str, build: Build) -> AsyncIterator[GuestConnection]:
        """Takes room as a fork does, and yields the one connection to a guest that no lease ever gets."""
        build.say("Waiting for a sandbox to build in\n")
        async with self._turns:
            request = await self._submit(pool_uid, build)
            try:
                if (problem := await asyncio.shield(request.outcome)) is RECALLED:
                    raise Unavailable("the node's share of the pool has changed. Try again.")
                if problem:
                    raise ImageError(f"The builder did not start ({problem.reason}). {problem.message}")
                (member,) = self._pool.launches.guests_of(request)
                assert member.guest
                set_nice(member.guest, BUILD_NICE)
                async with (
                    self._workers.suspending(member.guest),
                    await GuestConnection.open(member.guest.address, member.id, _CONNECT_SECONDS) as guest,
                    background(_fail_when_ended(member)),
                ):
                    yield guest
            finally:
                self._pool.launches.recall(request)

    async def _submit(self, pool_uid: str, build: Build) -> LaunchRequest:
        pool, reservation, has_said = self._pool, None, False
        try:
            while (order := pool.order) and order.uid == pool_uid:
                sandbox, budget = builder_sandbox(order.sandbox), pool.budget
                if not budget.room_for(sandbox, budget.whole):
                    raise ImageError(
                        f"The node has no room for a builder with {sandbox.memory} of memory and {sandbox.disk} of"
                        " disk. Lower the pool's sandbox.allowedSize."
                    )
                if budget.room_for(sandbox, budget.admitted):
                    reservation = reservation or pool.allocator.reserve(budget.size_of(sandbox), 1)
                elif reservation:  # At the head of the queue, it would hold up every lease.
                    pool.allocator.cancel(reservation)
                    reservation = None
                elif not has_said and (has_said := pool.capacity > 0):
                    build.say(
                        f"The node cannot spare {sandbox.memory} of memory and {sandbox.disk} of disk now\n"
                    )
                if reservation and reservation in pool.allocator.granted():
                    launch = partial(self._manager.launch, sandbox, namespace=order.namespace)
                    pool.launches.submit(
                        request := LaunchRequest(order, sandbox, 1, launch, OwnerKind.BUILD), reservation
                    )
                    reservation = None
                    return request
                await pool.changed.wait()
        finally:
            if reservation:
                pool.allocator.cancel(reservation)
        raise Unavailable("the node has left the pool. Try again.")


async def _fail_when_ended(member: PoolGuest) -> None:
    await member.dismissed.wait()
    if str(member.ending) == RETIRED:
        raise Unavailable("the node's share of the pool has changed. Try again.")
    raise ImageError(f"The builder ended: {member.ending}")


def _was_interrupted(task: asyncio.Task[None]) -> bool:
    return task.done() and (task.cancelled() or isinstance(task.exception(), Unavailable))


def _explained(entry: _Entry, order: PoolOrder | None) -> BrinkError:
    task = entry.task
    error = Unavailable("the agent is stopping. Try again.") if task.cancelled() else task.exception()
    if isinstance(error, Unavailable):
        return Unavailable(str(error))
    if not isinstance(error, BrinkError):
        log.error("A build failed", exc_info=error)
    message = f"The build failed: {error}" if isinstance(error, StepFailed) else str(error)
    if "no space left" in message.lower():
        message += "\nRaise the pool's sandbox.allowedSize.disk, which builds take."
    elif isinstance(error, StepFailed) and order and not order.sandbox.network.egress:
        message += "\nThe pool gives builds no network."
    elif isinstance(error, StepFailed) and entry.build.has_reused:
        message += "\nIts first steps came from an earlier build. If they are out of date, ask for a rebuild."
    return ImageError(message)
