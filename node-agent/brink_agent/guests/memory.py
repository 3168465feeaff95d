"""How full the sandboxes' memory is, who must go if it is too full, and the kernel's bounds behind that."""

import asyncio
import contextlib
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from brink.resources.sandbox import OVERCOMMIT_SHARE
from brink.topology.sysfs import read_text
from brink_agent.guests.guest import Guest
from brink_agent.host.cgroups import Cgroup

TICK_SECONDS = 0.1
_TIGHT = 0.7
_EASED = 0.75
_EVICT = 0.9
_THROTTLE = 0.95
# The host's other processes may take more than its reserve. Then what is left is the measure.
_HOST_SHORT = 0.1
_HOST_EVICT = 0.03


@dataclass(frozen=True)
class MemoryLevel:
    """The use of the sandboxes' memory at one moment."""

    limit_bytes: int
    used_bytes: int
    """By guests, without what the kernel can reclaim."""
    available_bytes: int
    """On the whole host."""

    @property
    def tight(self) -> bool:
        """Whether idle guests should give memory back."""
        return self._above(_TIGHT)

    @property
    def eased(self) -> bool:
        """Whether a limit on new leases may be lifted."""
        return not self._above(_EASED)

    @property
    def short(self) -> bool:
        """Whether new leases must wait."""
        return self._above(OVERCOMMIT_SHARE)

    @property
    def excess_bytes(self) -> float:
        """How much must be freed by destroying guests, if it is above zero."""
        limit = self.limit_bytes
        return max(self.used_bytes - _EVICT * limit, _HOST_EVICT * limit - self.available_bytes)

    def _above(self, share: float) -> bool:
        limit = self.limit_bytes
        return self.used_bytes > share * limit or self.available_bytes < _HOST_SHORT * limit


def available_in(meminfo: str, default: int) -> int:
    """Returns MemAvailable in bytes. The text may be a guest's."""
    said = re.search(r"^MemAvailable: +([0-9]{1,12}) kB", meminfo, re.MULTILINE)
    return int(said[1]) << 10 if said else default


def used_by(guest: Guest) -> int:
    return guest.cgroup.used_bytes() if guest.cgroup else 0


class MemoryGauge:
    """Measures the memory of the guests' parent cgroup, and sets the kernel's bounds on it."""

    def __init__(self, cgroup: Cgroup, limit_bytes: int) -> None:
        self.cgroup = cgroup
        self._limit_bytes = limit_bytes
        self._bounded_blocks = 0
        self._bounded: bool | None = None

    def level(self) -> MemoryLevel:
        """Reads the current level, which blocks."""
        available_bytes = available_in(read_text(Path("/proc/meminfo")) or "", default=self._limit_bytes)
        return MemoryLevel(self._limit_bytes, self.cgroup.used_bytes(), available_bytes)

    @contextlib.contextmanager
    def bounded(self) -> Iterator[None]:
        """Sets the kernel's bounds. They stay after the block until `settle`, as guests outlive their agent."""
        self._bounded_blocks += 1
        try:
            self.settle()
            yield
        finally:
            self._bounded_blocks -= 1

    def settle(self) -> None:
        """Sets the bounds while a `bounded` block runs, and else lifts them.

        Past memory.high the kernel slows whoever allocates, and kills nobody. That buys the agent its time.
        """
        wanted = self._bounded_blocks > 0
        if not (wanted or self._bounded is False or self.cgroup.path.exists()):
            self._bounded = False  # It has none when it is made.
        if wanted != self._bounded:
            with contextlib.suppress(OSError):  # The cgroup comes with the first guest.
                self.cgroup.write("memory.high", round(_THROTTLE * self._limit_bytes) if wanted else "max")
                self.cgroup.write("memory.max", self._limit_bytes if wanted else "max")
                self._bounded = wanted

    async def surplus(self, ranks: Iterable[Iterable[Guest]], leaving: Iterable[Guest]) -> list[Guest]:
        """Returns the guests to destroy besides those `leaving`: rank after rank, and in each the largest first."""
        return await asyncio.to_thread(self._surplus, list(map(list, ranks)), list(leaving))

    def _surplus(self, ranks: list[list[Guest]], leaving: list[Guest]) -> list[Guest]:
        # In this order, memory that is freed meanwhile makes for fewer, not more.
        freed_bytes, surplus = sum(map(used_by, leaving)), []
        excess_bytes = self.level().excess_bytes - freed_bytes
        for guests in ranks if excess_bytes > 0 else ():
            used_bytes = {guest: used_by(guest) for guest in guests}
            for guest in sorted(guests, key=used_bytes.__getitem__, reverse=True):
                if excess_bytes > 0:
                    excess_bytes -= used_bytes[guest]
                    surplus.append(guest)
        return surplus
