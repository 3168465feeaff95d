"""A caller's handle on a command that runs: to await it, to kill it, or to stream through it."""

import asyncio
import math
from collections.abc import AsyncIterable, Callable
from typing import Self

from brink_agent.vsock.command import CommandResult
from brink_agent.vsock.command_state import CommandState
from brink_agent.vsock.errors import GuestLost
from brink_agent.vsock.protocol import STDERR, STDOUT


class Call:
    """One command in a guest. Its connection keeps it until the daemon reports its end, even if the caller has left."""

    def __init__(
        self, state: CommandState, send: Callable[[bytes], None], timeout_seconds: float | None
    ) -> None:
        self.state = state
        self._send = send
        self.outcome: CommandResult | Exception | None = None
        self._seconds_left = timeout_seconds or math.inf
        self._waiter: asyncio.Future[None] | None = None

    @property
    def awaited(self) -> bool:
        """Whether it has no outcome yet, and its caller has not left."""
        return self.outcome is None

    async def result(self) -> CommandResult:
        """Waits for the end, for one caller at a time. Cancelling kills the command and all that descends from it."""
        try:
            while self.outcome is None:
                await self._wait()
        finally:
            self.leave()
        if isinstance(self.outcome, Exception):
            raise self.outcome
        return self.outcome

    def kill(self) -> None:
        """Kills the command. The result still comes, with the output so far."""
        if self.awaited:
            self._send(self.state.kill())
            self._seconds_left = min(self._seconds_left, 0)

    def leave(self, error: Exception | None = None, *, kill: bool = True) -> None:
        """Gives up a command that has not ended: kills it or, without `kill`, cuts its input short."""
        if self.awaited:
            self._send((self.state.kill() if kill else b"") + self.state.abandon())
            self.settle(error or GuestLost("The command was given up before it ended."))

    def settle(self, outcome: CommandResult | Exception) -> None:
        """Sets the outcome, unless there is one, and wakes the caller."""
        if self.awaited:
            self.outcome = outcome
            self._wake()

    def age(self, seconds: float) -> float:
        """Lets so much time pass, and returns by how much the command is past its timeout or its kill."""
        self._seconds_left -= seconds
        if self.state.awaits_reader():  # The exit follows all output, so this is not the guest's lateness.
            self._seconds_left = max(self._seconds_left, 0)
        return -self._seconds_left if self.awaited else 0

    def progressed(self) -> None:
        """Notes that output or credit has come, which only a stream waits for."""

    def _wake(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    async def _wait(self) -> None:
        self._waiter = asyncio.get_running_loop().create_future()
        await self._waiter


class Stream(Call):
    """Yields (STDOUT or STDERR, bytes), and then has its `result`. The command waits for a slow reader."""

    on_news: Callable[[], None] | None = None
    """For a reader that has no task. It is called when there is output to `take`, or an `outcome`."""
    _order = (STDOUT, STDERR)
    _stdin_wanted: asyncio.Event | None = None

    def __aiter__(self) -> Self:
        return self

    def take(self) -> tuple[int, bytes] | None:
        """Returns some output, if any has come."""
        for stream in self._order:
            chunk, credit = self.state.consume(stream)
            if chunk:
                if credit and self.awaited:
                    self._send(credit)
                self._order = (STDERR, STDOUT) if stream == STDOUT else (STDOUT, STDERR)
                return stream, chunk
        return None

    async def __anext__(self) -> tuple[int, bytes]:
        while True:
            if output := self.take():
                return output
            if isinstance(self.outcome, Exception):
                raise self.outcome
            if self.outcome:
                raise StopAsyncIteration
            await self._wait()

    async def feed(self, stdin: AsyncIterable[bytes], *, kill: bool) -> None:
        """Draws on `stdin` as fast as the command reads. If `stdin` fails, the reader gets its error."""
        self._stdin_wanted = wanted = asyncio.Event()
        try:
            async for data in stdin:
                if not self.awaited:
                    return
                self._send(self.state.add_stdin(data))
                while self.awaited and not self.state.wants_stdin():
                    wanted.clear()
                    await wanted.wait()
        except Exception as error:
            self.leave(error, kill=kill)
        if self.awaited:
            self._send(self.state.end_stdin())

    def progressed(self) -> None:
        self._seconds_left = max(self._seconds_left, 0)
        self._wake()

    def _wake(self) -> None:
        super()._wake()
        if self._stdin_wanted:
            self._stdin_wanted.set()
        if self.on_news:
            self.on_news()
