"""Tracks how many sandboxes one node can give now."""

from typing import NamedTuple

from brink.api.holds import NodeBudget, Slots
from brink.resources.capacity import Resources
from brink.resources.sandbox import Sandbox

MAX_HOLDS_IN_FLIGHT = 32
"""For each node. This paces creation, and keeps the waiting in the queue, where it is fair."""


class Room(NamedTuple):
    free: int
    warm: int
    """How many of the free slots have a guest that is ready."""


class SlotTracker:
    """Keeps an agent's last report of its slots, and subtracts the holds that the report does not count yet.

    Counts are of the pool's own sandbox, unless a lease's other `sandbox` is given.
    """

    def __init__(self) -> None:
        self.report: Slots | None = None
        """None while the agent is silent."""
        self.images: set[str] = set()
        """The `image_key` of each image and large layer that the node has."""
        self.revision = 0
        """Rises whenever a count may have changed."""
        self._in_flight: set[str] = set()
        self._uncounted: dict[str, tuple[int, Sandbox | None]] = {}

    @property
    def has_holds_in_flight(self) -> bool:
        return bool(self._in_flight)

    @property
    def _uncounted_of_own(self) -> int:
        return sum(count for count, other in self._uncounted.values() if not other)

    def capacity(self, pool_uid: str, sandbox: Sandbox | None = None) -> int:
        if not ((report := self.report_for(pool_uid)) and report.capacity):
            return 0
        if sandbox:
            return report.budget.room_for(sandbox, report.budget.whole) if report.budget else 0
        return report.capacity

    def admitted(self, pool_uid: str, sandbox: Sandbox | None = None) -> int:
        """Returns the node's capacity, or what its admission limit leaves of that."""
        if not (report := self.report_for(pool_uid)):
            return 0
        if sandbox:
            return report.budget.room_for(sandbox, report.budget.admitted) if report.budget else 0
        return min(report.capacity, report.restraint.admits) if report.restraint else report.capacity

    def tuned(self, pool_uid: str, sandbox: Sandbox | None = None) -> int:
        """Returns as much of `admitted` as the node wants to give."""
        budget = self.budget(pool_uid)
        return (
            budget.room_for(sandbox, budget.tuned)
            if budget and budget.tuned
            else self.admitted(pool_uid, sandbox)
        )

    def free(self, pool_uid: str, sandbox: Sandbox | None = None) -> int:
        if not (report := self.report_for(pool_uid)):
            return 0
        if not (sandbox or self._uncounted):
            return report.free
        if not (budget := report.budget):
            return 0 if sandbox else max(report.free - self._uncounted_of_own, 0)
        return budget.room_for(sandbox, self.left_of(budget, budget.free))

    def left_of(self, budget: NodeBudget, free: Resources) -> Resources:
        """Takes the holds away that the report does not count yet."""
        for count, other in self._uncounted.values():
            free = free.minus(budget.size_of(other), count)
        return free

    def room(self, pool_uid: str, sandbox: Sandbox | None = None) -> Room:
        """Returns what a new hold could take, which is nothing while too many are in flight."""
        report = self.report_for(pool_uid)
        if not report or len(self._in_flight) >= MAX_HOLDS_IN_FLIGHT:
            return Room(0, 0)
        free = self.free(pool_uid, sandbox)
        return Room(free, 0 if sandbox else min(free, max(report.warm - self._uncounted_of_own, 0)))

    def budget(self, pool_uid: str) -> NodeBudget | None:
        report = self.report_for(pool_uid)
        return report.budget if report else None

    def report_for(self, pool_uid: str) -> Slots | None:
        """Returns the last report, if the node takes leases of this pool."""
        report = self.report
        return report if report and report.pool_uid == pool_uid and not report.problem else None

    def update(self, report: Slots) -> None:
        """Takes a report from the agent's stream, unless the answer to a hold has overtaken it."""
        if report.images is not None:
            self.images = set(report.images)
        if not self.report or report.epoch != self.report.epoch or report.version >= self.report.version:
            self.report = report
            self.revision += 1
            for hold in report.holds:
                self._uncounted.pop(hold, None)

    def clear(self) -> None:
        self.report, self.images = None, set()
        self.revision += 1

    def hold_opened(self, hold: str, count: int, sandbox: Sandbox | None = None) -> None:
        self._in_flight.add(hold)
        self._uncounted[hold] = count, sandbox
        self.revision += 1

    def hold_answered(self, hold: str, report: Slots) -> None:
        self._uncounted.pop(hold, None)
        self.revision += 1
        if self.report and report.epoch == self.report.epoch:  # Only the stream may change the epoch.
            self.update(report)

    def hold_closed(self, hold: str) -> None:
        self._in_flight.discard(hold)
        self._uncounted.pop(hold, None)
        self.revision += 1
