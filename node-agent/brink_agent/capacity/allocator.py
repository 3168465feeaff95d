"""The one owner of a node's capacity.

It keeps two counts against one budget:

- What is *occupied*. Each guest has an `Allocation` from before it boots until its teardown is verified, so the
  guests that really run never exceed the budget.
- What is *reserved*. A lease begins as a `Reservation`, and allocations are then assigned to it. Idle and dying
  guests occupy the node but reserve nothing, since they can make way. So a request is answered at once.

The budget and its limits are never exceeded. The *aim*, which a node that tunes its density sets below them, is
exceeded for a request that could never run within it. Or that would wait for ever, since an idle node learns nothing.
"""

from collections import Counter
from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass, replace
from itertools import filterfalse
from operator import attrgetter

from brink.resources.capacity import Resources
from brink.resources.node import AdmissionLimit

NO_SLOT = -1


@dataclass(eq=False, slots=True)
class Reservation:
    """A claim on room for several guests of one size. It is granted whole, or not at all."""

    size: Resources
    pending: int
    """How many of its guests have no allocation yet."""
    warm: bool = False
    """Whether the pool's idle guests are to fill it, and not guests that are launched for it."""
    together: int = 0
    """It is of use only if the node runs so many such guests at once."""
    assigned: int = 0


@dataclass(eq=False, slots=True)
class Allocation:
    """One guest's place on the node."""

    index: int
    """The number of its slot in the plan, or NO_SLOT if its size takes none."""
    size: Resources
    reserved: bool = False


class SlotAllocator:
    """Grants reservations in the order of asking, so that small ones cannot starve a large one.

    The budget may fall below what is taken. No guest is ended for that: nothing more is given out until enough
    has come back. `on_change` is called when the queue or a limit changes.
    """

    def __init__(self, on_change: Callable[[], None]) -> None:
        self.budget = Resources()
        self.aim: tuple[int, int] | None = None
        """In slots and in vCPUs."""
        self._on_change = on_change
        self._limits: dict[str, AdmissionLimit] = {}
        self._queue: dict[Reservation, None] = {}
        self._pending = Resources()
        """What the whole queue lacks."""
        self._reserved = Resources()
        self._occupied = Resources()
        self._indices = Counter[int]()

    @property
    def occupied(self) -> Resources:
        return self._occupied

    @property
    def reserved(self) -> Resources:
        return self._reserved

    @property
    def has_queue(self) -> bool:
        return bool(self._queue)

    @property
    def admitted(self) -> Resources:
        """The budget under the tightest limit. That takes the same share of the vCPUs as of the slots."""
        budget, limit = self.budget, self.limit
        if not (limit and limit.admits < budget.slots):
            return budget
        return replace(budget, slots=limit.admits, vcpus=budget.vcpus * limit.admits // budget.slots)

    @property
    def tuned(self) -> Resources:
        """What is admitted, as far as it is aimed at."""
        if not self.aim:
            return self.admitted
        admitted, (slots, vcpus) = self.admitted, self.aim
        return replace(admitted, slots=min(admitted.slots, slots), vcpus=min(admitted.vcpus, vcpus))

    @property
    def available(self) -> Resources:
        """What a new reservation would be granted at once."""
        return self.tuned.minus(self._pending).minus(self._reserved)

    @property
    def spare(self) -> Resources:
        """What idle guests could keep, were every granted reservation filled."""
        if not (room := self.available).is_overdrawn:
            return room
        room = self.tuned.minus(self._reserved)
        for reservation in self.granted():
            room = room.minus(reservation.size, reservation.pending)
        return room

    @property
    def limit(self) -> AdmissionLimit | None:
        """The tightest admission limit."""
        return min(self._limits.values(), key=attrgetter("admits")) if self._limits else None

    def set_limit(self, source: str, limit: AdmissionLimit | None) -> bool:
        """Bounds how many slots may be reserved, and returns whether that is news. None lifts the source's limit."""
        if limit == self._limits.get(source):
            return False
        if limit:
            self._limits[source] = limit
        else:
            del self._limits[source]
        self._on_change()
        return True

    def reserve(self, size: Resources, count: int, *, warm: bool = False, together: int = 0) -> Reservation:
        """Joins the queue. The caller must `cancel` the reservation, unless it fills it."""
        self._queue[reservation := Reservation(size, count, warm, max(count, together))] = None
        self._pending = self._pending.plus(size, count)
        self._on_change()
        return reservation

    def granted(self) -> Iterator[Reservation]:
        """Yields the head of the queue, as far as it fits. A budget that falls takes grants back."""
        if not (self._queue and self.available.is_overdrawn):
            yield from self._queue
            return
        admitted, tuned, taken = self.admitted, self.tuned, self._reserved
        for reservation in self._queue:
            size, bound = reservation.size, tuned
            if self.aim and tuned.room_for(size) < reservation.together:
                # One such request at a time.
                bound = admitted if taken.vcpus - reservation.assigned * size.vcpus <= tuned.vcpus else tuned
            if bound.minus(taken).room_for(size) < reservation.pending:
                return
            taken = taken.plus(size, reservation.pending)
            yield reservation

    def cancel(self, reservation: Reservation) -> None:
        """Gives up what is still pending. The allocations that were assigned to it stay reserved."""
        if reservation in self._queue:
            del self._queue[reservation]
            self._pending = self._pending.minus(reservation.size, reservation.pending)
            self._on_change()

    def allocate(self, size: Resources, count: int, prefer: Container[int] = ()) -> list[Allocation]:
        """Occupies room for up to `count` guests. The preferred slots go first, then the lowest: the best spread."""
        if count <= 0:
            return []
        room = self.budget.minus(self._occupied)
        # Or smaller guests would take each bit that is vacated, and the first in line would never fit.
        if (first := next(self.granted(), None)) and first.size != size:
            room = room.minus(first.size)
        if (count := min(count, room.room_for(size))) <= 0:
            return []
        if not size.slots:
            return [self.adopt(NO_SLOT, size) for _ in range(count)]
        slots = self.budget.slots
        if self.aim:  # Only the start of the plan is as evenly spread as a plan of that size.
            awaited = sum(each.pending * each.size.slots for each in self.granted())
            slots = min(slots, max(self.aim[0], self._reserved.slots + awaited))
        vacant = list(filterfalse(self._indices.__contains__, range(slots)))
        vacant.sort(key=lambda index: index not in prefer)
        return [self.adopt(index, size) for index in vacant[:count]]

    def adopt(self, index: int, size: Resources, *, reserved: bool = False) -> Allocation:
        """Counts a guest that already runs, whether or not it fits."""
        self._count(allocation := Allocation(index, size, reserved), 1)
        return allocation

    def assign(self, allocation: Allocation, reservation: Reservation) -> None:
        """Fills one place of a granted reservation. It leaves the queue once it is full."""
        assert reservation in self._queue
        assert not allocation.reserved
        self._update(allocation, allocation.size, reserved=True)
        self._pending = self._pending.minus(reservation.size)
        reservation.pending -= 1
        reservation.assigned += 1
        if not reservation.pending:
            del self._queue[reservation]

    def unassign(self, allocation: Allocation) -> None:
        """Lets others reserve the room of a guest that is idle again, or dying. It stays occupied."""
        self._update(allocation, allocation.size, reserved=False)

    def resize(self, allocation: Allocation, size: Resources) -> None:
        self._update(allocation, size, allocation.reserved)

    def resize_queue(self, size: Resources) -> None:
        """Has the reservations that wait for idle guests follow a change of the pool's size."""
        for reservation in self._queue:
            if reservation.warm:
                self._pending = self._pending.plus(size.minus(reservation.size), reservation.pending)
                reservation.size = size

    def free(self, allocation: Allocation) -> None:
        """Vacates the slot of a guest of which nothing is left."""
        self._count(allocation, -1)

    def _update(self, allocation: Allocation, size: Resources, reserved: bool) -> None:
        self._count(allocation, -1)
        allocation.size, allocation.reserved = size, reserved
        self._count(allocation, 1)

    def _count(self, allocation: Allocation, sign: int) -> None:
        self._occupied = self._occupied.plus(allocation.size, sign)
        if allocation.reserved:
            self._reserved = self._reserved.plus(allocation.size, sign)
        self._indices[allocation.index] += sign
        if not self._indices[allocation.index]:
            del self._indices[allocation.index]
