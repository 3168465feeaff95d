"""Helpers for asyncio: background tasks and threads that have an owner, and timeouts that can end early."""

import asyncio
import contextlib
import logging
import threading
from collections.abc import Callable, Coroutine, Iterator
from typing import Any, Self, TypeVar

from brink.errors import BrinkError

log = logging.getLogger(__name__)

T = TypeVar("T")

_JOIN_SECONDS = 1


class BackgroundTasks:
    """Owns tasks until its block ends. Unlike in a TaskGroup, one task's failure does not cancel the others."""

    def __init__(self, grace_seconds: float = 0) -> None:
        self._grace_seconds = grace_seconds
        self._tasks: set[asyncio.Task[Any]] = set()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=self._grace_seconds)
        while self._tasks:
            for task in self._tasks:
                task.cancel()
            await asyncio.wait(self._tasks)

    def start(self, coroutine: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(coroutine)
        self._tasks.add(task)
        task.add_done_callback(self._on_done)
        return task

    def _on_done(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()) and not isinstance(error, BrinkError):
            log.error("A task failed.", exc_info=error)


class _GroupedTimeout:
    """An `asyncio.timeout` that is in a set while it runs. Each lease enters two, so it is no generator."""

    def __init__(self, seconds: float | None, group: set[asyncio.Timeout]) -> None:
        self._timeout = asyncio.timeout(seconds)
        self._group = group

    async def __aenter__(self) -> asyncio.Timeout:
        self._group.add(self._timeout)
        return await self._timeout.__aenter__()

    async def __aexit__(self, *ending: Any) -> None:
        self._group.discard(self._timeout)
        await self._timeout.__aexit__(*ending)


class TimeoutGroup:
    """A set of `asyncio.timeout` blocks that can all be ended at once, as when the peer that they wait for is gone."""

    def __init__(self) -> None:
        self._timeouts: set[asyncio.Timeout] = set()

    def timeout(self, seconds: float | None = None) -> _GroupedTimeout:
        return _GroupedTimeout(seconds, self._timeouts)

    def expire_all(self) -> None:
        for timeout in self._timeouts:
            if not timeout.expired():
                timeout.reschedule(0)


async def wait_until(condition: Callable[[], object], changed: asyncio.Event) -> None:
    while not condition():
        changed.clear()
        await changed.wait()


@contextlib.contextmanager
def in_thread(run: Callable[[], None], stop: Callable[[], None]) -> Iterator[None]:
    """Runs `run` on a thread until the block ends, since the Kubernetes client blocks.

    If `run` fails, the task that entered the block is cancelled.
    """
    loop, owner = asyncio.get_running_loop(), asyncio.current_task()

    def guarded() -> None:
        try:
            run()
        except Exception:
            if owner and not loop.is_closed():
                log.exception("A thread failed, so the gateway ends.")
                loop.call_soon_threadsafe(owner.cancel)

    thread = threading.Thread(target=guarded, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop()
        thread.join(_JOIN_SECONDS)
