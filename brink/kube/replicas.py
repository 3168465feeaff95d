"""What each gateway replica writes on their common coordination Lease every second, as an annotation of its own.

The other replicas learn from it who lives, and the operator how many nodes the pools' waiting requests need.
"""

import contextlib
import hashlib
from typing import Self

from pydantic import ValidationError

from brink.kube.kinds import Object
from brink.resources.meta import GROUP
from brink.resources.model import Model

_PREFIX = f"replica.{GROUP}/"
_REFRESH_SECONDS = 60
_BELIEVED_SECONDS = 300


class Demand(Model):
    nodes: dict[str, int] = {}
    """By the uid of each pool that has too few: those that serve it now, and as many more as it needs."""
    at: int = 0
    """Unix time, rounded so that steady demand seldom wakes the operator."""

    @classmethod
    def now(cls, nodes: dict[str, int], now: float) -> Self:
        return cls(nodes=nodes, at=int(now // _REFRESH_SECONDS * _REFRESH_SECONDS) if nodes else 0)

    @classmethod
    def of(cls, lease: Object) -> Self:
        """Returns that of all replicas. Two name the same pool when it has moved, and the higher need counts."""
        demands = [replica.demand for replica in Replica.all_on(lease).values()]
        needs = sorted(need for demand in demands for need in demand.nodes.items())
        return cls(nodes=dict(needs), at=max((demand.at for demand in demands), default=0))

    def believed(self, now: float) -> dict[str, int]:
        """The last word of gateways that have all died must not hold nodes for ever."""
        return self.nodes if now - self.at < _BELIEVED_SECONDS else {}


class Replica(Model):
    address: str
    """Where the others reach it."""
    beat: float
    """Changes with each write. No other machine's clock is compared with it."""
    demand: Demand = Demand()

    @classmethod
    def all_on(cls, lease: Object) -> dict[str, Self]:
        """Returns the replicas by address."""
        replicas = []
        for key, text in lease["metadata"].get("annotations", {}).items():
            with contextlib.suppress(ValidationError):
                if key.startswith(_PREFIX):
                    replicas.append(cls.model_validate_json(text))
        return {replica.address: replica for replica in replicas}


def annotation_of(address: str) -> str:
    return _PREFIX + hashlib.sha256(address.encode()).hexdigest()[:16]
