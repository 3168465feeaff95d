"""An amount of the things that guests take from a node."""

import sys
from dataclasses import dataclass
from typing import Self

from brink.resources.host import MAX_GUESTS, Host
from brink.resources.node import PoolOrder
from brink.resources.sandbox import Sandbox


@dataclass(frozen=True, slots=True)
class Resources:
    """One guest's size, the sum of several, or a node's budget."""

    slots: int = 0
    """A slot is the place of one guest of the pool's own size. A guest of another size takes none."""
    vcpus: int = 0
    memory_bytes: int = 0
    disk_bytes: int = 0

    @classmethod
    def of_guest(cls, sandbox: Sandbox, working_set_bytes: int | None = None) -> Self:
        """What one guest counts for. With overcommit, that is less memory than it may take."""
        return cls(1, sandbox.vcpus, sandbox.charge_bytes(working_set_bytes), sandbox.disk_bytes)

    @classmethod
    def of_node(cls, host: Host, order: PoolOrder) -> Self:
        """The budget of a node that serves this order."""
        vcpus = max(order.guests * order.sandbox.vcpus, min(order.vcpus or 0, host.vcpus_at(MAX_GUESTS)))
        disk_bytes = sys.maxsize if host.allowance.disk_bytes is None else host.allowance.disk_bytes
        return cls(order.guests, vcpus, host.sandbox_memory_bytes, disk_bytes)

    def plus(self, size: "Resources", times: int = 1) -> "Resources":
        return Resources(
            self.slots + times * size.slots,
            self.vcpus + times * size.vcpus,
            self.memory_bytes + times * size.memory_bytes,
            self.disk_bytes + times * size.disk_bytes,
        )

    def minus(self, size: "Resources", times: int = 1) -> "Resources":
        return self.plus(size, -times)

    @property
    def is_overdrawn(self) -> bool:
        return self.slots < 0 or self.vcpus < 0 or self.memory_bytes < 0 or self.disk_bytes < 0

    def room_for(self, size: "Resources") -> int:
        """How many guests of that size fit in this amount."""
        if self.slots < 0:
            return 0
        fits = min(
            self.slots // size.slots if size.slots else sys.maxsize,
            self.vcpus // size.vcpus,
            self.memory_bytes // size.memory_bytes,
            self.disk_bytes // size.disk_bytes if size.disk_bytes else sys.maxsize,
        )
        return max(0, fits)
