"""Makes lease requests idempotent. Only a pool's leader runs this for it."""

import asyncio
from collections.abc import Set
from dataclasses import dataclass

from brink.api.failures import Failure
from brink.api.leases import Grant, Lease, LeaseRequest
from brink.api.serving import encoded
from brink.errors import BadInput, BrinkError, SandboxLost
from brink.image_names import parse, with_digest
from brink.resources.overrides import SandboxOverrides
from brink_gateway.auth.credentials import Credentials
from brink_gateway.cluster.nodes import NodeCache
from brink_gateway.cluster.pools import Pool
from brink_gateway.common.tasks import BackgroundTasks
from brink_gateway.leases.inherited import InheritedLeases
from brink_gateway.leases.node_leases import NodeLeases, merge_parts
from brink_gateway.leases.outcomes import LeaseName, Outcome, OutcomeCache
from brink_gateway.scheduling.scheduler import Allocation, PoolScheduler
from brink_gateway.scheduling.schedulers import Schedulers


@dataclass(slots=True)
class _Pending:
    """A request in progress, which all callers that ask for its name share."""

    task: asyncio.Task[Allocation]
    count: int
    image: str | None
    overrides: SandboxOverrides | None
    callers: int = 0
    outcome: Outcome | None = None
    """Set once a caller has the grant, or the request is withdrawn."""


class LeaseGranter:
    """Grants one lease for each name, however often it is asked for, and none to a caller who has left."""

    def __init__(
        self,
        schedulers: Schedulers,
        nodes: NodeCache,
        node_leases: NodeLeases,
        credentials: Credentials,
        tasks: BackgroundTasks,
    ) -> None:
        self._schedulers = schedulers
        self._nodes = nodes
        self._node_leases = node_leases
        self._credentials = credentials
        self._tasks = tasks
        self._pending: dict[LeaseName, _Pending] = {}
        self._outcomes = OutcomeCache()
        self._inherited: dict[str, InheritedLeases] = {}

    def forget_leases(self, pool_uids: Set[str]) -> None:
        """Starts afresh after a change of leader, since another gateway may grant or end the same names."""
        self._outcomes.forget(pool_uids)
        self._inherited = {uid: each for uid, each in self._inherited.items() if uid not in pool_uids}

    def forget_pool(self, pool: Pool) -> None:
        self._inherited.pop(pool.uid, None)

    async def grant(self, pool: Pool, name: LeaseName, request: LeaseRequest, retry: bool) -> bytes:
        """Returns the lease's Grant as JSON. `retry` says that an earlier attempt may have reached another leader."""
        outcome = self._outcomes.get(name) or await self._wait(pool, name, request, retry)
        if not outcome.grant:
            raise SandboxLost(
                f"the lease {name.name} was ended by its holder. Take another under a new name."
            )
        _require_same(name, outcome, request)
        return outcome.grant

    async def end(self, name: LeaseName) -> None:
        """Ends the lease, and remembers the name as ended in case its PUT is still on its way."""
        known = self._outcomes.get(name)
        self._outcomes.put(name, Outcome())
        if pending := self._pending.pop(name, None):
            _withdraw(pending)
        if known and known.nodes:
            await self._node_leases.end_on(known.nodes, *name)
        else:
            await self._node_leases.end_anywhere(*name)

    async def _wait(self, pool: Pool, name: LeaseName, request: LeaseRequest, retry: bool) -> Outcome:
        if not (pending := self._pending.get(name)):
            task = self._tasks.start(self._allocate(self._schedulers.of(pool), pool, name, request, retry))
            pending = self._pending[name] = _Pending(task, request.count, request.image, request.overrides)
        _require_same(name, pending, request)
        pending.callers += 1
        try:
            await asyncio.wait([pending.task])
            if not pending.outcome:
                pending.outcome = self._outcome(pending.task.result(), request)
                self._outcomes.put(name, pending.outcome)
            return pending.outcome
        finally:
            pending.callers -= 1
            if not pending.callers and self._pending.get(name) is pending:
                _withdraw(self._pending.pop(name))

    async def _allocate(
        self, scheduler: PoolScheduler, pool: Pool, name: LeaseName, request: LeaseRequest, retry: bool
    ) -> Allocation:
        if pool.uid not in self._inherited:
            self._inherited[pool.uid] = InheritedLeases(self._nodes, self._tasks)
        try:
            if parts := await self._inherited[pool.uid].parts_of(name, retry):
                if _satisfies(merge_parts([lease for lease, _ in parts]), request, pool):
                    return Allocation(parts)
                if not retry:
                    raise BadInput(
                        f"the lease {name.name} has another count, image, size or network. Give this one a new name."
                    )
            if retry:  # The earlier leader may have died with a part of the group committed.
                await self._node_leases.end_anywhere(*name)
            return await scheduler.lease(name.name, name.owner, request)
        except (BrinkError, asyncio.CancelledError) as error:
            outcome = Failure.of(error).error if isinstance(error, BrinkError) else "Withdrawn"
            scheduler.metrics.failed(outcome)
            raise

    def _outcome(self, allocation: Allocation, request: LeaseRequest) -> Outcome:
        grant = Grant(
            lease=merge_parts([lease for lease, _ in allocation.parts]),
            access=[access for _, access in allocation.parts],
            certificate_authority=self._credentials.authority,
        )
        nodes = tuple(access.name for access in grant.access)
        return Outcome(encoded(grant), request.count, nodes, request.image, request.overrides)


def _withdraw(pending: _Pending) -> None:
    """Cancels a request, or undoes what it took. It does nothing to a lease that a caller has been given."""
    if pending.outcome:
        return
    pending.outcome, task = Outcome(), pending.task
    if not (task.cancel() or task.cancelled() or task.exception()) and (hold := task.result().hold):
        hold.undo()


def _satisfies(lease: Lease, request: LeaseRequest, pool: Pool) -> bool:
    image = pool.other_image(request.image) or pool.sandbox.get("image")
    if (len(lease.sandboxes), lease.overrides) != (request.count, request.overrides):
        return False
    if not (image and lease.image):
        return not (image or lease.image)
    return lease.image == with_digest(image, parse(lease.image).digest)


def _require_same(name: LeaseName, first: Outcome | _Pending, request: LeaseRequest) -> None:
    if (first.count, first.image, first.overrides) != (request.count, request.image, request.overrides):
        what = (
            f"a count of {first.count}" if first.count != request.count else "another image, size or network"
        )
        raise BadInput(f"the lease {name.name} was asked for with {what}. Give this one a new name.")
