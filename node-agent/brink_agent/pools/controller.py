"""Keeps the node's share of a pool: idle guests that have answered, each of which serves once."""

import heapq
import logging
import math
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from operator import attrgetter

from brink.api.holds import NodeBudget
from brink.placement.planner import Unplaceable
from brink.resources.capacity import Resources
from brink.resources.meta import Problem
from brink.resources.node import AdmissionLimit, PoolOrder, PoolReport
from brink.resources.overrides import SandboxOverrides
from brink.resources.sandbox import Sandbox
from brink.resources.tuning import LearnedSize, Tuning
from brink.topology.machine import Machine
from brink_agent.capacity.allocator import NO_SLOT, SlotAllocator
from brink_agent.guests import Guest, GuestManager, Owner, OwnerKind, record
from brink_agent.guests.arranger import HostArranger
from brink_agent.pools.arrangement import ArrangementKeeper
from brink_agent.pools.boot_health import BootHealth
from brink_agent.pools.guests import PoolGuest, PoolGuests, State
from brink_agent.pools.image import PoolImage
from brink_agent.pools.launches import LaunchQueue
from brink_agent.pools.lifecycle import GuestLifecycle
from brink_agent.pools.placer import Placer
from brink_agent.tasks import Signal, at_most, task_group
from brink_agent.workers.pool import WorkerPool

log = logging.getLogger(__name__)

_LAUNCH_FIELDS = attrgetter("uid", "sandbox", "image", "placement")


@dataclass(frozen=True)
class Tuned:
    """How much of its order a node has chosen to admit, and what it reports of that."""

    vcpus: int
    report: Tuning
    learned: LearnedSize | None
    restraint: AdmissionLimit | None


class PoolController:
    """Compares the guests that are wanted with those that exist, whenever anything changes.

    It counts nothing itself. The order sets the allocator's budget, and the allocator says what is spare.
    """

    def __init__(
        self,
        machine: Machine,
        manager: GuestManager,
        workers: WorkerPool,
        arranger: HostArranger,
        on_change: Callable[[], None],
    ) -> None:
        self.order: PoolOrder | None = None
        self.on_order: Callable[[], None] = lambda: None
        """Is called with a new order in place, before any guest is started for it."""
        self.tuned: Tuned | None = None
        self.changed = Signal()
        self.shortage: Problem | None = None
        """Why the node has room for no guest at all."""
        self.allocator = SlotAllocator(self._note_change)
        self.guests = PoolGuests(self.allocator, workers, self._note_change)
        self.placer = Placer(machine.sandboxes, self.guests)
        self.launches = LaunchQueue(self.allocator, self.guests, self.placer, self._note_change)
        self.size = Resources(1, 1, 1, 1)
        """What one guest of the order counts for."""
        self._machine = machine
        self._recycling = manager.recycling
        self._on_change = on_change
        self._budget = Resources()
        self._disk_bytes: int | None = None
        self._health = BootHealth()
        self._lifecycle = GuestLifecycle(manager, workers, self.guests, self._health, self._note_change)
        self._arrangement = ArrangementKeeper(arranger, self._health, self._note_change)
        self._image = PoolImage(manager.images, machine.host.architecture, self._note_change)
        self._filled = False
        self._order_digest: str | None = None
        self._idle_since: int | None = None

    def serve(self, order: PoolOrder | None) -> None:
        """Follows a new order. Guests that no longer match it are retired, unless they are leased."""
        host, self._order_digest = self._machine.host, order.digest if order and order.tuning else None
        if order:  # Whoever wrote the order, the host's admin has the last word.
            fit = host.guests_that_fit(order.sandbox, order.working_set_bytes)
            order = order.but(guests=min(order.guests, fit, host.guests_allowed(order.sandbox)))
        if order == self.order:
            return
        if order and self.order and order.uid != self.order.uid:
            self._idle_since = None
        self.order, self._filled = order, False
        self._health.start_over(host.objection(order.sandbox) if order else None)
        self._image.follow(order)
        slots = self._plan(None if self._health.problem else order)
        self._arrangement.needs = (order.sandbox, order.placement) if order and slots else None
        if order:
            self.size = Resources.of_guest(order.sandbox, order.working_set_bytes)
            self._budget = Resources.of_node(host, order) if slots else Resources()
            self.allocator.resize_queue(self.size)
            self.guests.recount_memory(order)
            self.guests.inherit_leases(order)
        self.on_order()
        for request in self.launches.waiting():
            if not (slots and self._launches_alike(request.order)):
                self.launches.recall(request)
        for member in list(self.guests):
            fits = slots and member.index < slots and self._launches_alike(member.order)
            if not fits and member.state is not State.LEASED:
                self.guests.dismiss(member)
        self._note_change()

    def set_limit(self, source: str, limit: AdmissionLimit | None) -> None:
        """Admits fewer leases. That retires idle guests, and never a leased one."""
        if self.allocator.set_limit(source, limit) and limit:
            log.warning("Admitting %d sandboxes. %s", limit.admits, limit.message)

    def tune(self, tuned: Tuned | None) -> None:
        """Aims below the order's size. Like a limit, that retires idle guests and never a leased one."""
        if tuned != self.tuned:
            self.tuned, self.allocator.aim = tuned, (tuned.report.guests, tuned.vcpus) if tuned else None
            self._note_change()

    def limit_disk(self, disk_bytes: int | None) -> None:
        """Bounds what the guests' disks may add up to. None lifts the bound."""
        if disk_bytes != self._disk_bytes:
            self._disk_bytes = disk_bytes
            self._note_change()

    def sandbox_for(self, overrides: SandboxOverrides | None) -> Sandbox:
        """Returns what a lease gets under the order. Raises BadInput if the pool does not allow that."""
        assert self.order
        own = self.order.pinned_sandbox
        return overrides.applied_to(own, self._machine.host.allowance.egress) if overrides else own

    def adopt(
        self, survivors: Iterable[Guest], leased: Mapping[str, tuple[int, str | None]]
    ) -> list[PoolGuest]:
        """Takes over an earlier agent's guests. `leased` has the worker and the pool's key of each that is in use."""
        members = []
        for guest in survivors:
            owner, is_leased = guest.owner, guest.id in leased
            index = NO_SLOT if owner.index is None or guest.paused else owner.index
            size = replace(Resources.of_guest(guest.sandbox), slots=int(index != NO_SLOT))
            allocation = self.allocator.adopt(
                index, Resources() if guest.paused else size, reserved=is_leased
            )
            state = State.LEASED if is_leased else State.STARTING
            member = PoolGuest(
                owner.id, state, allocation, guest.slot, guest.sandbox, self.order, guest=guest
            )
            members.append(self.guests.add(member))
            if is_leased:
                member.worker, member.pool_key = leased[guest.id]
            elif not self._is_as_new(guest, index):
                self.guests.dismiss(member)
        if self.order:
            self.guests.recount_memory(self.order)
            self.guests.inherit_leases(self.order)
        self._note_change()
        return members

    async def run(self, adopted: Iterable[PoolGuest]) -> None:
        """Runs until it is cancelled, which leaves the guests for the next agent."""
        async with task_group() as tasks:
            tasks.create_task(self._image.run())
            for member in adopted:
                tasks.create_task(self._lifecycle.run(member))
            while True:
                version, pause_seconds = self.changed.version, self._health.pause_seconds
                await self._arrangement.step(leased=bool(self.guests[State.LEASED]), draining=self._draining)
                for member in self._reconcile():
                    tasks.create_task(self._lifecycle.run(member))
                async with at_most(pause_seconds or None):
                    await self.changed.wait(since=version)

    @property
    def problem(self) -> Problem | None:
        return self._health.problem or self._image.problem or self.shortage

    @property
    def capacity(self) -> int:
        return self.order.guests if self.order and self._image.ready else 0

    @property
    def available(self) -> int:
        """How many guests of the order's size a new lease could reserve at once."""
        return self.allocator.available.room_for(self.size)

    @property
    def budget(self) -> NodeBudget:
        return NodeBudget(
            whole=self._budget,
            admitted=self.allocator.admitted,
            tuned=self.allocator.tuned if self.tuned else None,
            free=self.allocator.available,
            own_size=self.size,
            most_vcpus=self.placer.most_vcpus,
            working_set_bytes=self.order.working_set_bytes if self.order else None,
        )

    @property
    def in_use(self) -> float:
        """How much of the node its leases take, in the slots that an admission limit counts."""
        reserved, budget = self.allocator.reserved, self._budget
        return max(reserved.slots, budget.slots * reserved.vcpus / max(1, budget.vcpus))

    @property
    def restraint(self) -> AdmissionLimit | None:
        """Why it admits fewer than its size. Under density.auto, its size is what it has tuned itself to."""
        limits = self.allocator.limit, self.tuned.restraint if self.tuned else None
        binding = (each for each in limits if each and (not self.tuned or each.admits < self._own_guests))
        return min(binding, key=attrgetter("admits"), default=None)

    @property
    def withheld(self) -> int:
        """How many slots the restraint keeps from being leased."""
        return max(0, min(self.capacity, self._own_guests) - limit.admits) if (limit := self.restraint) else 0

    @property
    def awaited(self) -> int:
        """How many warm guests the holds wait for. They are started even beyond the order's `warm`."""
        return sum(each.pending for each in self.allocator.granted() if each.warm)

    @property
    def waits_for_leases(self) -> bool:
        """Whether it gives out nothing until those that it has have ended."""
        return bool(not self.order or self._draining or self._arrangement.blocked)

    @property
    def overcommitted(self) -> bool:
        """Whether its guests, or those that its order allows, could take more memory than the node has."""
        ordered_bytes = self.order.guests * self.order.sandbox.footprint_bytes if self.order else 0
        return max(ordered_bytes, self.guests.footprint_bytes) > self._machine.host.sandbox_memory_bytes

    def report(self) -> PoolReport | None:
        leased, held = self.guests[State.LEASED], self.guests.count(State.HELD)
        if (one := next(iter(leased), None)) and (self.order is None or one.pool_uid != self.order.uid):
            return PoolReport(uid=one.pool_uid, key=one.pool_key, leased=len(leased))
        if self.order is None:
            return None
        warm = self.guests.count(State.WARM) + held
        if held or self.awaited:  # What was started for a hold is no excess to be retired.
            warm = min(warm, self._wanted_warm)
        return PoolReport(
            uid=self.order.uid,
            warm=warm,
            leased=len(leased),
            idle_since=self._idle_since,
            filled=self._filled,
            problem=self.problem,
            restraint=self.restraint,
            tuning=self.tuned.report if self.tuned else None,
            learned=self.tuned.learned if self.tuned else None,
            order_digest=self._order_digest,
            image=self._image.resolved,
        )

    async def emptied(self) -> None:
        """Returns when the pool has no guest left, and is done with the host."""
        while self.guests or not self._arrangement.restored:
            await self.changed.wait()

    async def adopted(self, patience_seconds: float) -> None:
        """Returns when the workers serve the leased guests of an earlier agent, or have had time to."""
        async with at_most(patience_seconds):
            while not all(member.attached for member in self.guests[State.LEASED]):
                await self.changed.wait()

    def _note_change(self) -> None:
        budget = self._budget if self._image.ready and not self.waits_for_leases else Resources()
        if self._disk_bytes is not None and self._disk_bytes < budget.disk_bytes:
            budget = replace(budget, disk_bytes=self._disk_bytes)
        self.allocator.budget = budget
        in_use = any(map(self.guests.count, (State.HELD, State.DEDICATED, State.LEASED)))
        self._idle_since = None if in_use or not self.order else self._idle_since or math.ceil(time.time())
        self._recycling.set_urgent(self._is_awaited or not self.guests.count(State.LEASED))
        self.changed.fire()
        self._on_change()

    @property
    def _is_awaited(self) -> bool:
        """Whether anybody waits for a guest to start, or for the room of one that ends."""
        starting = (not each.attached for each in self.guests[State.DEDICATED])
        return self.allocator.has_queue or any(starting)

    @property
    def _own_guests(self) -> int:
        order = self.order
        is_auto = order and order.tuning and not order.tuning.is_guard
        return self.tuned.report.guests if self.tuned and is_auto else order.guests if order else 0

    @property
    def _wanted_warm(self) -> int:
        assert self.order
        percent = self.order.tuning.warm_percent if self.order.tuning else None
        return min(
            self.order.warm,
            self.order.warm if percent is None else math.ceil(self._own_guests * percent / 100),
        )

    @property
    def _draining(self) -> bool:
        """Whether guests are left of a pool that is no longer served."""
        return len(self.guests) > (self.guests.count_in_pool(self.order.uid) if self.order else 0)

    def _plan(self, order: PoolOrder | None) -> int:
        """Returns how many slots the node has now."""
        try:
            self.placer.follow(order)
        except Unplaceable as error:
            self._health.start_over(Problem(reason="PlacementUnavailable", message=f"{error}."))
        return len(self.placer.slots)

    def _launches_alike(self, earlier: PoolOrder | None) -> bool:
        return bool(earlier and self.order and _LAUNCH_FIELDS(earlier) == _LAUNCH_FIELDS(self.order))

    def _is_as_new(self, guest: Guest, index: int) -> bool:
        """Whether an earlier agent's idle guest is just what this one would launch in its slot."""
        return bool(
            self.order
            and guest.record.revision == record.GUEST_REVISION
            and guest.owner == Owner(OwnerKind.POOL, self.order.uid, index)
            and guest.sandbox == self.order.pinned_sandbox
            and index != NO_SLOT
            and guest.slot in self.placer.slots[index : index + 1]
        )

    def _reconcile(self) -> list[PoolGuest]:
        """Retires the idle guests that are too many, and returns the guests to launch."""
        order, guests = self.order, self.guests
        if order is None or self._draining or not (self._arrangement.done and self._image.ready):
            return []
        awaited, spare = self.awaited, self.allocator.spare
        for builder in self.launches.builders():  # They yield to leases, but not to the stock.
            if spare.room_for(builder.allocation.size):
                spare = spare.minus(builder.allocation.size)
            else:
                guests.dismiss(builder)
        room = awaited + spare.room_for(self.size)
        # A node with a problem takes no leases, so it has to find out by itself that the problem is gone.
        stock = max(self._wanted_warm, guests.count(State.WARM) + 1 if self._health.failures else 0)
        wanted = max(awaited, min(stock, room))
        lacking = wanted - guests.count(State.STARTING) - guests.count(State.WARM)
        if lacking < 0:
            idle = guests[State.STARTING] | guests[State.WARM]
            for member in heapq.nlargest(-lacking, idle, key=lambda m: (m.state is State.STARTING, m.index)):
                guests.dismiss(member)
        stocked = guests.count(State.WARM) >= min(room, self._wanted_warm)
        if stocked and self.allocator.occupied.slots <= order.guests and not (self._filled or self.problem):
            self._filled = True
            self._on_change()
        if self._health.failures:  # One at a time, until one boots.
            lacking = min(lacking, int(not (self._health.pause_seconds or guests.count(State.STARTING))))
        started = self.launches.allocate()
        allocations = self.allocator.allocate(self.size, lacking)
        for allocation, slot in zip(allocations, self.placer.place(allocations), strict=True):
            member = PoolGuest(order.uid, State.STARTING, allocation, slot, order.pinned_sandbox, order)
            started.append(guests.add(member))
        return started
