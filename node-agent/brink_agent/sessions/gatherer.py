"""Gathers a running command's output into spools. It needs no task until the output has to go to disk."""

import asyncio
from collections.abc import Callable
from pathlib import Path

from brink.errors import BrinkError
from brink_agent.sessions.memory import Claim
from brink_agent.sessions.spool import Spool
from brink_agent.vsock import CommandResult
from brink_agent.vsock.call import Stream
from brink_agent.vsock.protocol import STDERR, STDOUT

Gathered = tuple[CommandResult, Spool, Spool]


class Gatherer:
    """Calls `on_end` once, with the result and both outputs or with the error. By then the claims are released."""

    def __init__(
        self,
        call: Stream,
        in_memory: Claim,
        on_disk: Claim,
        folder: Path,
        on_end: Callable[[Gathered | BrinkError], None],
    ) -> None:
        self._call = call
        self._in_memory = in_memory
        self._on_disk = on_disk
        self._folder = folder
        self._on_end = on_end
        self._spools = {STDOUT: Spool(), STDERR: Spool()}
        self._writing: asyncio.Task[None] | None = None
        call.on_news = self._take

    def _take(self) -> None:
        while output := self._call.take():
            stream, chunk = output
            if not self._spools[stream].keep(chunk, self._in_memory):
                self._call.on_news = None
                self._writing = asyncio.create_task(self._write(stream, chunk))
                return
        if outcome := self._call.outcome:
            assert isinstance(outcome, (CommandResult, BrinkError))
            self._end(outcome)

    async def _write(self, stream: int, chunk: bytes) -> None:
        try:
            await self._spools[stream].write(chunk, self._on_disk, self._folder)
        except BrinkError as error:
            self._call.leave()
            self._end(error)
        else:
            self._writing, self._call.on_news = None, self._take
            self._take()

    def _end(self, outcome: CommandResult | BrinkError) -> None:
        self._call.on_news = None
        self._in_memory.release()
        self._on_disk.release()
        spools = self._spools
        self._on_end(
            outcome if isinstance(outcome, BrinkError) else (outcome, spools[STDOUT], spools[STDERR])
        )
