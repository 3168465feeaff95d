"""Claims on a node's slots that are not yet leases. They are filled with warm guests in the order of asking.

A hold for another image, size or network is filled with guests that are launched for it, and delays no other.
"""

import asyncio
import contextlib
import secrets
import sys
import time
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from pydantic import ValidationError

from brink.api.holds import COMMIT_SECONDS, HoldRequest, Slots
from brink.errors import BadInput, BrinkError
from brink.image_names import allowed
from brink.resources.meta import Problem
from brink.resources.node import PoolOrder
from brink.resources.sandbox import Sandbox
from brink_agent.capacity.allocator import Reservation
from brink_agent.guests import GuestManager
from brink_agent.leases.recent import Recent
from brink_agent.pools.controller import PoolController
from brink_agent.pools.guests import PoolGuest, State
from brink_agent.pools.launch_request import RECALLED, LaunchRequest

_NO_ROOM = "the node has too few free slots"


class Refused(BrinkError):
    """The node cannot give what was asked. Nothing is held."""

    def __init__(self, refusal: str, problem: Problem | None = None) -> None:
        super().__init__(refusal)
        self.problem = problem
        """Why a guest that was launched for the request did not start."""


@dataclass(eq=False)
class Hold:
    asked: HoldRequest
    reservation: Reservation
    placed_at: float = field(default_factory=time.monotonic)
    members: list[PoolGuest] = field(default_factory=list)
    request: LaunchRequest | None = None


class Holds:
    def __init__(self, pool: PoolController, manager: GuestManager) -> None:
        self._pool = pool
        self._manager = manager
        self._epoch = secrets.token_hex(4)
        self._holds: dict[str, Hold] = {}
        self._waiting: dict[str, asyncio.Future[str | None]] = {}
        """Holds that wait for warm guests. Each future gets the refusal, or None once its hold is filled."""
        self._ended = Recent[None]()
        self._last_match: object = None

    def slots(self) -> Slots:
        """What the gateway needs to know to choose this node."""
        pool, order = self._pool, self._pool.order
        free = 0 if pool.problem else pool.available
        return Slots(
            epoch=self._epoch,
            version=pool.changed.version,
            pool_uid=order and order.uid,
            capacity=pool.capacity,
            free=free,
            warm=min(free, max(0, pool.guests.count(State.WARM) - pool.awaited)),
            holds=list(self._holds),
            problem=pool.problem,
            restraint=pool.allocator.limit,
            budget=pool.budget,
        )

    async def place(self, hold_id: str, asked: HoldRequest) -> None:
        """Returns once the hold is filled, or raises Refused. Cancelling ends the hold."""
        pool, order = self._pool, self._admit(hold_id, asked)
        sandbox, budget = self._other_sandbox(asked, order), pool.budget
        if asked.count > budget.room_for(sandbox, budget.free_untuned if asked.oversized else budget.free):
            raise Refused(_NO_ROOM)
        size, together = budget.size_of(sandbox), sys.maxsize if asked.oversized else 0
        reservation = pool.allocator.reserve(size, asked.count, warm=not sandbox, together=together)
        hold = self._holds[hold_id] = Hold(asked, reservation)
        try:
            if sandbox:
                await self._launch(hold, order, sandbox)
            elif pool.guests.count(State.WARM) >= pool.awaited:
                hold.members = pool.guests.hold(reservation)
            else:
                filled = self._waiting[hold_id] = asyncio.get_running_loop().create_future()
                await asyncio.wait([filled], timeout=asked.wait_seconds)
                if refusal := filled.result() if filled.done() else "its guests were not warm in time":
                    raise Refused(refusal)
        except BaseException:
            self.end(hold_id)
            raise

    def redeem(self, hold_id: str) -> Hold:
        """Hands over a filled hold, whose guests the caller must lease or `put_back`."""
        hold = self._holds.get(hold_id)
        if hold is None or sum(member.state is not State.DYING for member in hold.members) < hold.asked.count:
            self.end(hold_id)
            raise Refused("the hold has expired, or one of its guests is gone")
        self._ended.note(hold_id, None)
        return self._holds.pop(hold_id)

    def end(self, hold_id: str) -> None:
        """Ends a hold. Its id is remembered, in case the hold is still on its way."""
        self._ended.note(hold_id, None)
        self._stop_waiting(hold_id, "the hold was ended")
        if hold := self._holds.pop(hold_id, None):
            self.put_back(hold)

    def put_back(self, hold: Hold) -> None:
        self._pool.allocator.cancel(hold.reservation)
        if hold.request:
            self._pool.launches.recall(hold.request)
        else:
            self._pool.guests.put_back(hold.members)

    def end_filled(self) -> None:
        """Ends the holds of a gateway that may have died between two phases. One that lives just asks again."""
        for hold_id, hold in list(self._holds.items()):
            if hold.members:
                self.end(hold_id)

    def expire(self, now: float) -> None:
        for hold_id, hold in list(self._holds.items()):
            if now >= hold.placed_at + hold.asked.wait_seconds + COMMIT_SECONDS:
                self.end(hold_id)

    async def fill(self) -> None:
        """Gives warm guests to the waiting holds in turn, and refuses those that have lost their room."""
        pool = self._pool
        while True:
            version, is_first = pool.changed.version, True
            granted = set(pool.allocator.granted())
            served = pool.order.uid if pool.order and not pool.problem else None
            for hold_id in list(self._waiting):
                hold = self._holds[hold_id]
                refusal = None if hold.asked.pool_uid == served else self._obstacle(hold.asked.pool_uid)
                if refusal or hold.reservation not in granted:
                    self._stop_waiting(hold_id, refusal or _NO_ROOM)
                    pool.allocator.cancel(hold.reservation)
                    granted = set(pool.allocator.granted())
                elif is_first and pool.guests.count(State.WARM) >= hold.asked.count:
                    self._stop_waiting(hold_id, None)
                    hold.members = pool.guests.hold(hold.reservation)
                else:
                    is_first = False
            await pool.changed.wait(since=version)

    def _admit(self, hold_id: str, asked: HoldRequest) -> PoolOrder:
        """Returns the order under which the hold can be placed, or raises Refused."""
        if hold_id in self._holds or hold_id in self._ended:
            raise Refused("this hold was placed or ended before")
        if refusal := self._obstacle(asked.pool_uid):
            raise Refused(refusal)
        order, image = self._pool.order, asked.image
        assert order
        if not self._is_same(asked.sandbox, order.sandbox):
            raise Refused("the pool's sandbox has changed, and the node has yet to follow")
        if image and not allowed(image.name, order.sandbox.leasable_images):
            raise Refused(f"the pool's allowedImages do not match {image.name}")
        images = self._manager.images.of(order.namespace)
        if image and image.digest not in images.ready(order.sandbox.runtime):  # No slot waits for a registry.
            raise Refused(f"the node does not have the image {image.name}")
        return order

    def _other_sandbox(self, asked: HoldRequest, order: PoolOrder) -> Sandbox | None:
        """Returns the sandbox to launch for the hold, or None if the pool's warm ones will do."""
        if not (asked.image or asked.overrides):
            return None
        try:
            sandbox = self._pool.sandbox_for(asked.overrides)
        except BadInput as error:
            raise Refused(str(error)) from None
        if asked.image:
            return sandbox.but(image=asked.image.reference)
        return None if sandbox == order.pinned_sandbox else sandbox

    def _obstacle(self, pool_uid: str) -> str | None:
        pool = self._pool
        if pool.order is None or pool.order.uid != pool_uid:
            return "the node does not serve this pool now"
        return f"{pool.problem.reason}: {pool.problem.message}" if pool.problem else None

    async def _launch(self, hold: Hold, order: PoolOrder, sandbox: Sandbox) -> None:
        launch = partial(self._manager.launch, sandbox, namespace=order.namespace)
        uses_templates = self._manager.runtimes[sandbox.runtime].uses_templates(sandbox)
        template = sandbox.model_dump_json() if uses_templates else None
        request = hold.request = LaunchRequest(order, sandbox, hold.asked.count, launch, template=template)
        self._pool.launches.submit(request, hold.reservation)
        await asyncio.wait([request.outcome], timeout=hold.asked.wait_seconds)
        if not request.outcome.done():
            raise Refused("its guests did not start in time")
        if problem := request.outcome.result():
            raise Refused(problem.message, None if problem is RECALLED else problem)
        hold.members = self._pool.launches.guests_of(request)

    def _stop_waiting(self, hold_id: str, refusal: str | None) -> None:
        if filled := self._waiting.pop(hold_id, None):
            filled.set_result(refusal)

    def _is_same(self, asked: dict[str, Any] | None, sandbox: Sandbox) -> bool:
        if asked is None or self._last_match == (asked, sandbox):
            return True
        with contextlib.suppress(ValidationError):
            if Sandbox.model_validate(asked) == sandbox:
                self._last_match = asked, sandbox
                return True
        return False
