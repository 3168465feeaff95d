"""Keeps one scheduler for each pool that has been asked for something."""

import time
from collections.abc import Set

from brink.errors import PoolNotFound
from brink_gateway.cluster.nodes import NodeCache
from brink_gateway.cluster.pools import Pool, PoolCache, PoolView
from brink_gateway.common.tasks import BackgroundTasks
from brink_gateway.scheduling.scheduler import PoolScheduler


class Schedulers:
    """Makes a pool's scheduler at its first request, and closes it when the pool is deleted."""

    def __init__(self, pools: PoolCache, nodes: NodeCache, tasks: BackgroundTasks) -> None:
        self._pools = pools
        self._nodes = nodes
        self._tasks = tasks
        self._by_uid: dict[str, PoolScheduler] = {}

    def of(self, pool: Pool) -> PoolScheduler:
        if pool.uid not in self._by_uid:
            current = self._pools.by_key.get(pool.key)
            if not current or current.uid != pool.uid:
                raise PoolNotFound(f"the pool {pool.key} has just been deleted")
            self._by_uid[pool.uid] = PoolScheduler(PoolView(pool, self._pools, self._nodes), self._tasks)
        return self._by_uid[pool.uid]

    def dispatch(self, pool_uid: str) -> None:
        if scheduler := self._by_uid.get(pool_uid):
            scheduler.dispatch()

    def demand(self) -> dict[str, int]:
        """Returns how many nodes each pool needs that has too few."""
        now = time.monotonic()
        return {uid: nodes for uid, each in self._by_uid.items() if (nodes := each.demand.nodes(now))}

    def close(self, pool: Pool) -> None:
        if scheduler := self._by_uid.pop(pool.uid, None):
            scheduler.close()

    def forget_digests(self, pool_uids: Set[str]) -> None:
        for uid in self._by_uid.keys() & pool_uids:
            self._by_uid[uid].images.forget_digests()
