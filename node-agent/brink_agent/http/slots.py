"""Streams a node's slots to a gateway."""

import asyncio
import contextlib
import time
from collections.abc import Callable
from dataclasses import dataclass
from operator import attrgetter
from typing import Protocol

from aiohttp import web

from brink.api import routes
from brink.api.holds import HEARTBEAT_SECONDS, QUIET, Slots
from brink.api.serving import encoded
from brink_agent.tasks import Signal, at_most

_GATHER_SECONDS = 0.002
"""Changes come in bursts, and the answer that a caller waits for should leave before the news does."""
_PAUSE_SECONDS_PER_SLOT, _LONGEST_PAUSE_SECONDS = 0.0005, 0.1
"""After a report. The more slots a node has, the more changes one report carries, and the less any one matters."""
_ALL_BUT_COUNTS = attrgetter("pool_uid", "capacity", "problem")


class ReadyImages(Protocol):
    fetches: int

    def ready(self) -> set[str]: ...


@dataclass(eq=False)
class SlotStream:
    _slots: Callable[[], Slots]
    _images: ReadyImages
    _changed: Signal

    async def serve(self, request: web.Request) -> web.StreamResponse:
        stream, is_quiet = web.StreamResponse(headers={"Content-Type": routes.STREAM}), QUIET in request.query
        await stream.prepare(request)
        told, looked_for, look_at = None, None, 0.0
        with contextlib.suppress(ConnectionError):
            while True:
                slots = self._slots()
                if (self._images.fetches, slots.pool_uid) != looked_for or time.monotonic() >= look_at:
                    looked_for = self._images.fetches, slots.pool_uid
                    look_at = time.monotonic() + HEARTBEAT_SECONDS
                    if (ready := self._images.ready()) != told:
                        slots, told = slots.but(images=list(ready)), ready
                await stream.write(encoded(slots) + b"\n")
                async with at_most(HEARTBEAT_SECONDS):
                    await (self._more_than_counts(slots) if is_quiet else self._next_change(slots))
        return stream

    async def _next_change(self, last: Slots) -> None:
        await asyncio.sleep(min(_PAUSE_SECONDS_PER_SLOT * last.capacity, _LONGEST_PAUSE_SECONDS))
        if self._changed.version == last.version:
            await self._changed.wait()
            await asyncio.sleep(_GATHER_SECONDS)

    async def _more_than_counts(self, last: Slots) -> None:
        latest = last
        while _ALL_BUT_COUNTS(latest) == _ALL_BUT_COUNTS(last):
            await self._changed.wait(since=latest.version)
            await asyncio.sleep(_LONGEST_PAUSE_SECONDS)
            latest = self._slots()
