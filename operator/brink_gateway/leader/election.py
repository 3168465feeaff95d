"""Gives each pool a leader among the living replicas, which holds its queue.

If two believe that they lead a pool, the agents still refuse what they cannot give. So replicas that lose the API
server go on as they were, and a takeover from a silent one need not wait out any margin of safety.
"""

import asyncio
import contextlib
import functools
import hashlib
import logging
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Set

from brink.kube.access import GATEWAY
from brink.kube.cluster import Cluster
from brink.kube.connection import ClusterError, Conflict, NotFound, Unreachable
from brink.kube.kinds import COORDINATION_LEASE, Object
from brink.kube.replicas import Demand, Replica, annotation_of
from brink_gateway.cluster.pools import Pool, PoolCache
from brink_gateway.common.tasks import TimeoutGroup, in_thread

log = logging.getLogger(__name__)

TERM_SECONDS = 4
_BEAT_SECONDS = 1.0
_BEATS_TO_JOIN = 2


@functools.lru_cache(maxsize=4096)
def leader_among(replicas: frozenset[str], pool_uid: str) -> str | None:
    """A replica that comes takes an even share of the pools, and one that goes gives up only its own."""
    return max(
        replicas, key=lambda each: hashlib.sha256(f"{pool_uid} {each}".encode()).digest(), default=None
    )


class Election:
    """This gateway's view of the replicas. Its identity is the address at which the others reach it."""

    def __init__(self, cluster: Cluster, namespace: str, address: str, pools: PoolCache) -> None:
        self.replicas = frozenset[str]()
        self.terms = defaultdict[str, TimeoutGroup](TimeoutGroup)
        """By a pool's uid. Its timeouts expire when its leader changes."""
        self.on_change: list[Callable[[Set[str]], None]] = []
        """Each is called with the uids of the pools that have another leader."""
        self.demand: Callable[[], dict[str, int]] = dict
        """What this replica tells the operator with each beat. It is called on the event loop."""
        self._demand = Demand()
        self._cluster = cluster
        self._namespace = namespace
        self._address = address
        self._pools = pools
        self._stopped = threading.Event()
        self._written: Replica | None = None
        self._beats_to_wait = 0
        self._heard: dict[str, tuple[float, float]] = {}
        """Each replica's last beat, and when that was first seen here."""

    def leader_of(self, pool_uid: str) -> str | None:
        return leader_among(self.replicas, pool_uid)

    def leads(self, pool_uid: str) -> bool:
        return self.leader_of(pool_uid) == self._address

    def forget_pool(self, pool: Pool) -> None:
        self.terms.pop(pool.uid, None)

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Takes part until the block ends, on a thread, so that a busy event loop does not cost it its pools."""
        loop = asyncio.get_running_loop()

        def run() -> None:
            pause_seconds = 0.0
            while not self._stopped.wait(pause_seconds):
                pause_seconds = _BEAT_SECONDS
                try:
                    for replicas in self._beat():
                        loop.call_soon_threadsafe(self._set_replicas, replicas)
                except ClusterError as error:
                    if self._heard:
                        log.warning("The election rests, and the leaders stay: %s", error)
                    self._heard = {}  # The others could not write either.
                    if self._beats_to_wait:  # They may have seen it, and would forward to it in vain.
                        self._beats_to_wait = 0
                        loop.call_soon_threadsafe(self._set_replicas, self.replicas | {self._address})
            with contextlib.suppress(ClusterError):
                self._annotate({self._address: None})

        with in_thread(run, self._stopped.set):
            yield

    def _set_replicas(self, replicas: frozenset[str]) -> None:
        before, self.replicas = self.replicas, replicas
        if replicas != before:
            log.info("The gateways are %s.", ", ".join(sorted(replicas)) or "none")
            uids = (pool.uid for pool in self._pools.by_key.values())
            moved = {uid for uid in uids if leader_among(before, uid) != self.leader_of(uid)}
            for notify in self.on_change:
                notify(moved)
            for uid in moved:
                self.terms[uid].expire_all()
        self._demand = Demand.now(self.demand(), time.time())

    def _beat(self) -> Iterator[frozenset[str]]:
        """Shows that this replica lives, removes those that have fallen silent, and yields who leads now.

        One that joins, or finds that it was removed, first counts itself out. So it forgets what it knew, and the
        others have stopped granting leases of its pools before it asks the nodes which there are.
        """
        own = Replica(address=self._address, beat=time.time(), demand=self._demand)
        if not (lease := self._renew(own)):
            lease, self._beats_to_wait = self._annotate({self._address: own}), _BEATS_TO_JOIN
        self._written, now, before = own, time.monotonic(), self._heard
        self._heard = {
            address: before[address]
            if address in before and before[address][0] == it.beat
            else (it.beat, now)
            for address, it in Replica.all_on(lease).items()
        }
        if silent := {address for address, (_, at) in self._heard.items() if now - at >= TERM_SECONDS}:
            self._annotate(dict.fromkeys(silent))
        others = frozenset(self._heard.keys() - silent - {self._address})
        if self._beats_to_wait:
            yield others
            self._beats_to_wait = self._beats_to_wait - 1 if others else 0
            if others:
                return
        yield others | {self._address}

    def _renew(self, own: Replica) -> Object | None:
        """Returns the Lease, or None if this replica's last word is no longer on it."""
        if not self._written:
            return None
        path = f"/metadata/annotations/{annotation_of(self._address).replace('/', '~1')}"
        operations: list[Object] = [
            {"op": "test", "path": path, "value": self._written.model_dump_json()},
            {"op": "replace", "path": path, "value": own.model_dump_json()},
        ]
        try:
            return self._cluster.patch(COORDINATION_LEASE, GATEWAY, operations, self._namespace)
        except Unreachable:
            raise
        except ClusterError:
            return None

    def _annotate(self, replicas: Mapping[str, Replica | None]) -> Object:
        notes = {annotation_of(address): it and it.model_dump_json() for address, it in replicas.items()}
        changes = {"metadata": {"annotations": notes}}
        try:
            return self._cluster.merge(COORDINATION_LEASE, GATEWAY, changes, self._namespace)
        except NotFound:
            with contextlib.suppress(Conflict):
                self._cluster.create(
                    COORDINATION_LEASE, {"metadata": {"name": GATEWAY, "namespace": self._namespace}}
                )
            return self._cluster.merge(COORDINATION_LEASE, GATEWAY, changes, self._namespace)
