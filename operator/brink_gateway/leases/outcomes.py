"""Remembers what became of recent requests, so that a repeated one gets the same answer."""

from collections import OrderedDict
from collections.abc import Set
from dataclasses import dataclass
from typing import NamedTuple

from brink.resources.overrides import SandboxOverrides

MAX_BYTES = 128 << 20
_OVERHEAD_BYTES = 1024


class LeaseName(NamedTuple):
    """Identifies a lease. Each owner has names of their own, so nobody reaches another's lease by its name."""

    pool_uid: str
    owner: str
    name: str


@dataclass(frozen=True, slots=True)
class Outcome:
    grant: bytes = b""
    """As it was sent. Empty once its holder has ended the lease."""
    count: int = 0
    nodes: tuple[str, ...] = ()
    image: str | None = None
    overrides: SandboxOverrides | None = None
    """Both as they were asked for."""


class OutcomeCache:
    """Keeps outcomes up to a total size, and drops the oldest first."""

    def __init__(self, max_bytes: int = MAX_BYTES) -> None:
        self._max_bytes = max_bytes
        self._bytes = 0
        self._outcomes: OrderedDict[LeaseName, Outcome] = OrderedDict()

    def get(self, name: LeaseName) -> Outcome | None:
        return self._outcomes.get(name)

    def put(self, name: LeaseName, outcome: Outcome) -> None:
        if replaced := self._outcomes.pop(name, None):
            self._bytes -= _size(replaced)
        self._outcomes[name] = outcome
        self._bytes += _size(outcome)
        while self._bytes > self._max_bytes:
            self._bytes -= _size(self._outcomes.popitem(last=False)[1])

    def forget(self, pool_uids: Set[str]) -> None:
        for name in [name for name in self._outcomes if name.pool_uid in pool_uids]:
            self._bytes -= _size(self._outcomes.pop(name))


def _size(outcome: Outcome) -> int:
    return len(outcome.grant) + _OVERHEAD_BYTES
