"""Schedules one pool's requests: each waits for its turn and for room, and then takes its slots."""

import asyncio
import time
from collections.abc import Mapping
from dataclasses import dataclass

from brink.api.holds import MAX_WAIT_SECONDS, HoldRequest
from brink.api.leases import Lease, LeaseRequest, NodeAccess, Prefetched, PrefetchRequest, Terms
from brink.errors import BadInput, BrinkError
from brink.resources.sandbox import Sandbox
from brink_gateway.cluster.agent import AgentClient
from brink_gateway.cluster.pools import PoolView
from brink_gateway.cluster.slots import Room
from brink_gateway.common.metrics import PoolMetrics
from brink_gateway.common.tasks import BackgroundTasks
from brink_gateway.images.errors import fetch_timeout
from brink_gateway.images.lease_image import LeaseImage
from brink_gateway.images.pool_images import PoolImages
from brink_gateway.scheduling.demand import PoolDemand
from brink_gateway.scheduling.fair_queue import FairQueue, Ticket
from brink_gateway.scheduling.holds import GroupHold, GuestStartFailed, HoldFailed
from brink_gateway.scheduling.oversized import oversized_rooms
from brink_gateway.scheduling.packing import pack
from brink_gateway.scheduling.rooms import PoolRooms
from brink_gateway.scheduling.shortage import require_large_enough, require_room_for_size, shortage_error

_SETTLE_SECONDS = 0.25
"""While holds are in flight a slot may be counted twice, so even a timeout of 0 waits this long for them."""
_MAX_SKIPPED = 64
_START_ATTEMPTS = 2  # A rare boot hangs.


@dataclass(eq=False, slots=True)
class _Waiter(Ticket):
    warm_only: bool
    image: LeaseImage | None
    sandbox: Sandbox | None
    """Set if it has another size or network than the pool's own."""
    turn: asyncio.Future[GroupHold | None]
    """Gives None when its time is up, or when it `needs_fetch`."""
    needs_fetch: bool = False
    """There is room for it, but not on the nodes that have its image."""
    oversized: bool = False

    def can_run_on(self, agent: AgentClient, pool_uid: str) -> bool:
        large_enough = not self.sandbox or agent.slots.admitted(pool_uid, self.sandbox) > 0
        return large_enough and (not self.image or self.image.can_run_on(agent))

    def fit_into(self, rooms: Mapping[str, Room], tight: bool) -> dict[str, int] | None:
        return pack(
            self.count, self.image.usable_rooms(rooms) if self.image else rooms, self.warm_only, tight
        )

    def wake_without_slots(self) -> None:
        if not self.turn.done():
            self.turn.set_result(None)


@dataclass(frozen=True, slots=True)
class Allocation:
    """The committed parts of a lease, one for each node."""

    parts: list[tuple[Lease, NodeAccess]]
    hold: GroupHold | None = None
    """To undo if every caller has left. What an earlier leader granted has none."""


class PoolScheduler:
    def __init__(self, pool: PoolView, tasks: BackgroundTasks) -> None:
        self.images = PoolImages(pool, tasks)
        self.demand = PoolDemand(pool)
        self._pool = pool
        self._tasks = tasks
        self._queue: FairQueue[_Waiter] = FairQueue()
        self._rooms = PoolRooms(pool)
        self.metrics = PoolMetrics(pool.current.namespace, pool.current.name, self._queue.__len__)

    async def lease(self, name: str, owner: str, request: LeaseRequest) -> Allocation:
        """Queues the request and takes its slots. If a node fails to give them, it tries again until the timeout."""
        pool, agents = self._pool.current, self._pool.agents.values()
        if sandbox := self._pool.other_sandbox(request.overrides):
            _require_timeout(request, "size and network")
            require_room_for_size(pool, agents, request.count, sandbox)
        else:
            require_large_enough(pool, agents, request.count)
        arrival, failed_starts = time.monotonic(), 0
        deadline = arrival + request.timeout_seconds
        last_failure: str | None = None
        image = await self._prepare_image(request, sandbox, arrival)
        waiter = self._waiter(owner, request, image)
        self._queue.add(waiter)
        while hold := await self._wait_for_slots(waiter, request, arrival, deadline):
            now = time.monotonic()
            terms = Terms.of(request, name, owner, queue_seconds=now - arrival)
            try:
                whole = HoldRequest(
                    pool_uid=self._pool.uid,
                    count=request.count,
                    wait_seconds=min(max(deadline - now, 0), MAX_WAIT_SECONDS),
                    sandbox=self._pool.current.sandbox,
                    image=image.resolved if image else None,
                    overrides=request.overrides,
                    oversized=waiter.oversized,
                )
                parts = await hold.take(whole, terms)
            except BaseException as error:
                hold.undo()
                if not isinstance(error, HoldFailed):
                    raise
                if image and isinstance(error, GuestStartFailed):
                    image.start_failed(error.node, error.problem)
                elif (
                    isinstance(error, GuestStartFailed)
                    and (failed_starts := failed_starts + 1) == _START_ATTEMPTS
                ):
                    raise BrinkError(f"with the size and network that were asked for, {error}") from None
                last_failure = str(error)
            else:
                if image:
                    image.start_succeeded()
                self.metrics.granted(terms.queue_seconds, time.monotonic() - arrival)
                return Allocation(parts, hold)
            if time.monotonic() >= max(deadline, arrival + _SETTLE_SECONDS):
                break
            # It is back in line before the undoing can free a slot for anyone else.
            waiter = self._waiter(owner, request, image)
            self._queue.put_back(waiter)
        raise self._timeout_error(request, last_failure)

    async def prefetch(self, request: PrefetchRequest) -> Prefetched:
        if request.count:
            require_large_enough(self._pool.current, self._pool.agents.values(), request.count)
        with self.demand.waiting(request.count or 0, None, time.monotonic()):
            return await self.images.prefetch(request)

    def dispatch(self) -> None:
        """Gives slots to the requests that can have them now. Call it when the queue or a node has changed."""
        if not self._queue:
            return
        skipped: list[_Waiter] = []
        try:
            self._serve_in_order(skipped)
        finally:
            for waiter in reversed(skipped):
                self._queue.put_first(waiter)

    def close(self) -> None:
        """Fails every waiting request, since the pool is deleted."""
        self._pool.deleted = True
        for waiter in self._queue.tickets():
            waiter.wake_without_slots()
        self.metrics.remove()

    def _serve_in_order(self, skipped: list[_Waiter]) -> None:
        """Serves the queue. A request that must wait keeps the nodes that it could use, and leaves the others."""
        agents, uid = self._pool.agents, self._pool.uid
        self._follow_size()
        rooms = self._rooms.by_node.copy()
        while waiter := self._first():
            image, sandbox = waiter.image, waiter.sandbox
            its_rooms = {name: agents[name].slots.room(uid, sandbox) for name in rooms} if sandbox else rooms
            waiter.oversized = self._is_oversized(waiter)
            if waiter.oversized:
                usable = [agents[name] for name in rooms if not image or image.can_run_on(agents[name])]
                its_rooms = oversized_rooms(waiter.count, sandbox, uid, usable)
            if waiter.turn.done():  # It was cancelled, and its task has yet to run.
                self._queue.remove(waiter)
            elif shares := waiter.fit_into(its_rooms, tight=self._pool.current.node_limit is not None):
                self._queue.serve(waiter)
                counts = {agents[name]: count for name, count in shares.items()}
                waiter.turn.set_result(GroupHold(counts, sandbox, self._tasks, self.dispatch))
                rooms.update({name: agents[name].slots.room(uid) for name in shares})
            elif image and image.needs_fetch(its_rooms):
                self._queue.serve(waiter)
                waiter.needs_fetch = True
                waiter.wake_without_slots()
            elif (image or sandbox) and len(skipped) < _MAX_SKIPPED:
                rooms = {
                    name: room for name, room in rooms.items() if not waiter.can_run_on(agents[name], uid)
                }
                if not any(room.free for room in rooms.values()):
                    return
                self._queue.serve(waiter)
                skipped.append(waiter)
            else:
                return

    def _first(self) -> _Waiter | None:
        return self._queue.first(self._fits) if self._rooms.admitted else None

    def _fits(self, waiter: _Waiter) -> bool:
        return waiter.count <= (self._admitted(waiter.sandbox) if waiter.sandbox else self._rooms.admitted)

    def _admitted(self, sandbox: Sandbox | None) -> int:
        return sum(agent.slots.admitted(self._pool.uid, sandbox) for agent in self._pool.agents.values())

    def _is_oversized(self, waiter: _Waiter) -> bool:
        """Says whether only the nodes' tuning keeps the request from ever fitting."""
        if self._rooms.tuned >= self._rooms.admitted:
            return False
        if not (waiter.image or waiter.sandbox):
            return waiter.count > self._rooms.tuned
        agents, image, uid = self._pool.agents.values(), waiter.image, self._pool.uid
        usable = (agent for agent in agents if not image or image.can_run_on(agent))
        return waiter.count > sum(agent.slots.tuned(uid, waiter.sandbox) for agent in usable)

    def _follow_size(self) -> None:
        if self._rooms.refresh():
            self._queue.reconsider(self._fits)

    def _waiter(self, owner: str, request: LeaseRequest, image: LeaseImage | None) -> _Waiter:
        """Goes by the pool's spec as it is now, and so raises BadInput if that no longer allows the request."""
        sandbox, weight = self._pool.other_sandbox(request.overrides), 1.0
        if sandbox:
            weight = max(1, self._admitted(None)) / max(1, self._admitted(sandbox))
        turn = asyncio.get_running_loop().create_future()
        return _Waiter(
            owner, request.count, request.timeout_seconds == 0, image, sandbox, turn, weight=weight
        )

    async def _prepare_image(
        self, request: LeaseRequest, sandbox: Sandbox | None, arrival: float
    ) -> LeaseImage | None:
        if not (name := self._pool.current.other_image(request.image)):
            return None
        _require_timeout(request, "image")
        try:
            with self.demand.waiting(request.count, sandbox, arrival):
                async with asyncio.timeout(request.timeout_seconds):
                    return await self.images.prepare(name, request.count, sandbox)
        except TimeoutError:
            if not self.images.is_preparing(name):
                raise self._timeout_error(request, f"too few nodes could take the image {name}") from None
            raise fetch_timeout(self._pool.current.key, name, request.timeout_seconds) from None

    async def _wait_for_slots(
        self, waiter: _Waiter, request: LeaseRequest, arrival: float, deadline: float
    ) -> GroupHold | None:
        """Waits in the queue. A request that leaves it for a fetch comes back at the front."""
        while True:
            with self.demand.waiting(waiter.count, waiter.sandbox, arrival):
                hold = await self._wait_for_turn(waiter, arrival, deadline)
                if hold or not (waiter.needs_fetch and (image := waiter.image)):
                    return hold
                await image.fetch_on_more_nodes()
            if time.monotonic() >= deadline:
                missing = f"{image.resolved.name} where there was room"
                raise fetch_timeout(self._pool.current.key, missing, request.timeout_seconds)
            waiter = self._waiter(waiter.owner, request, image)
            self._queue.put_back(waiter)

    async def _wait_for_turn(self, waiter: _Waiter, arrival: float, deadline: float) -> GroupHold | None:
        timer = None
        try:
            if self._pool.deleted:
                return None
            self.dispatch()
            if not waiter.turn.done():
                if deadline < arrival + _SETTLE_SECONDS and any(
                    agent.slots.has_holds_in_flight or agent.backing_off
                    for agent in self._pool.agents.values()
                ):
                    deadline = arrival + _SETTLE_SECONDS
                loop = asyncio.get_running_loop()
                timer = loop.call_later(deadline - time.monotonic(), waiter.wake_without_slots)
            return await waiter.turn
        except asyncio.CancelledError:
            if not waiter.turn.cancelled() and (hold := waiter.turn.result()):
                hold.undo()
            raise
        finally:
            if timer:
                timer.cancel()
            if waiter in self._queue:
                self._queue.remove(waiter)
                self.dispatch()

    def _timeout_error(self, request: LeaseRequest, last_failure: str | None) -> BrinkError:
        self._pool.require_present()
        self._follow_size()
        return shortage_error(
            self._pool.current,
            self._pool.agents.values(),
            request.count,
            request.timeout_seconds,
            self._first(),
            self._queue.waiting,
            last_failure,
            self._pool.other_sandbox(request.overrides),
        )


def _require_timeout(request: LeaseRequest, what: str) -> None:
    if not request.timeout_seconds:
        raise BadInput(f"only sandboxes of the pool's own {what} are kept warm: give a timeout above 0")
