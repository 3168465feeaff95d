"""Bounds the bytes that sandboxes make a worker hold, so that no neighbour can use up a sandbox's own reserve.

A worker has a `Budget` for each purpose, a sandbox has a `ByteAllowance` of it, and a request has a `Claim` on that.
"""

from dataclasses import dataclass, field
from typing import Self

from brink.api.failures import Busy
from brink.recording.episode import MAX_EPISODE_BYTES

OVERHEAD_BYTES = 16 << 10
"""What a command is charged besides its input and output."""
STREAM_BYTES = 1 << 20
"""What a stream is charged: a window for each of its three directions, and one in hand."""
MAX_STEPS_BYTES = MAX_EPISODE_BYTES - 1024
"""The most that the steps of a recorded episode may take. The rest is for the image's name."""


@dataclass(slots=True)
class Budget:
    """The bytes that the sandboxes of one worker may hold for one purpose."""

    reserve_bytes: int
    """What each sandbox may always hold."""
    sandbox_bytes: int
    """The most that one may hold."""
    shared_bytes: int
    """What is left for all that they hold beyond their reserves."""


@dataclass(frozen=True)
class Budgets:
    """All the budgets of one worker."""

    buffers: Budget = field(default_factory=lambda: Budget(4 << 20, 256 << 20, 1 << 30))
    """For the memory of all that is under way."""
    spools: Budget = field(default_factory=lambda: Budget(128 << 20, 2 << 30, 4 << 30))
    """For the output that is on disk until its command has ended and its caller has read it."""
    results: Budget = field(default_factory=lambda: Budget(1 << 20, 128 << 20, 256 << 20))
    """For the output that is kept for retries."""
    episodes: Budget = field(default_factory=lambda: Budget(0, MAX_STEPS_BYTES, 128 << 20))
    """For the episodes that are being recorded. It is apart from the others, so that no holder is refused for it."""


class ByteAllowance:
    """One sandbox's part of a budget."""

    __slots__ = ("_budget", "_held_bytes")

    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self._held_bytes = 0

    def claim(self, count: int = 0) -> "Claim":
        """Holds so many bytes until the `with` block of the claim ends. Raises Busy if there is no room."""
        claim = Claim(self)
        if count:
            claim.need(count)
        return claim

    def has_room(self, count: int) -> bool:
        budget, wanted = self._budget, self._held_bytes + count
        if wanted <= budget.reserve_bytes:
            return True
        return wanted <= budget.sandbox_bytes and self._share_of(count) <= budget.shared_bytes

    def check_room(self, count: int) -> None:
        """Raises Busy unless there is room for so many more bytes."""
        if not self.has_room(count):
            raise Busy(
                "The node buffers as much input and output for this sandbox as it can. "
                "Wait for a command or a transfer to end, and move large data as files."
            )

    def add(self, count: int) -> None:
        """Counts bytes as held, room or not. A negative count gives bytes back."""
        reserve_bytes = self._budget.reserve_bytes
        if self._held_bytes > reserve_bytes or self._held_bytes + count > reserve_bytes:
            self._budget.shared_bytes -= self._share_of(count)
        self._held_bytes += count

    def _share_of(self, count: int) -> int:
        beyond = self._held_bytes - self._budget.reserve_bytes
        return max(beyond + count, 0) - max(beyond, 0)


class Claim:
    """What one request or command holds of an allowance, until its `with` block ends."""

    __slots__ = ("_allowance", "_bytes")

    def __init__(self, allowance: ByteAllowance) -> None:
        self._allowance = allowance
        self._bytes = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.release()

    def release(self) -> None:
        if self._bytes:
            self._allowance.add(-self._bytes)
            self._bytes = 0

    def add(self, count: int) -> None:
        """Adds bytes that are held already, so that refusing would not help."""
        self._allowance.add(count)
        self._bytes += count

    def ask(self, count: int) -> bool:
        """Adds bytes if there is room, and returns whether there was."""
        if granted := self._allowance.has_room(count):
            self.add(count)
        return granted

    def need(self, count: int) -> None:
        """Adds bytes, or raises Busy."""
        self._allowance.check_room(count)
        self.add(count)
