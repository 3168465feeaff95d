"""Notes the steps of a sandbox that is being recorded. Nothing here waits or raises on a holder's path."""

import asyncio
import time
from collections.abc import AsyncIterable, AsyncIterator, Callable
from typing import Any, Self

from pydantic import TypeAdapter

from brink.api.commands import ShellRequest
from brink.api.episodes import Drop
from brink.recording.episode import MAX_STEPS, Step, compact
from brink_agent.sessions.errors import REFUSALS
from brink_agent.sessions.memory import MAX_STEPS_BYTES, Budget, ByteAllowance, Claim
from brink_agent.vsock import Command, CommandResult

_STEP: TypeAdapter[Step] = TypeAdapter(Step)
_KILLED = 137
_OVERHEAD_BYTES = 128
"""What a step is charged besides its JSON."""


class SandboxRecording:
    """All who record one sandbox, which is usually nobody."""

    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self._recorders: tuple[EpisodeRecorder, ...] = ()

    async def record(self, env: bool) -> bytes | Drop:
        """Records the steps from now until `end`."""
        with ByteAllowance(self._budget).claim() as claim:
            self._recorders += (recorder := EpisodeRecorder(claim, env),)
            try:
                return await recorder.steps()
            finally:
                self._recorders = tuple(each for each in self._recorders if each is not recorder)
                recorder.drop(Drop.OVERRUN)  # A step that is still under way must not add to the claim.

    @property
    def is_on(self) -> bool:
        return bool(self._recorders)

    def step(
        self, fields: Callable[[], dict[str, Any]], request: ShellRequest | None = None
    ) -> "RecordedStep":
        """Returns a step to enter. `fields` gives those of its kind, and is called only if somebody records."""
        return RecordedStep(self._recorders, fields, request)

    def drop(self, reason: Drop) -> None:
        """Gives up the episode, for all who record it."""
        for recorder in self._recorders:
            recorder.drop(reason)

    def end(self) -> None:
        """Says that the sandbox has ended."""
        for recorder in self._recorders:
            recorder.end()


class EpisodeRecorder:
    """Gathers the steps of one episode, for one who records it."""

    def __init__(self, claim: Claim, env: bool) -> None:
        self.env = env
        self.began_at = time.monotonic()
        self._claim = claim
        self._dropped: Drop | None = None
        self._open_steps = 0
        self._size_bytes = 0
        self._steps: list[tuple[float, bytes]] = []
        self._ended = False
        self._over = asyncio.Event()

    def charge(self, count: int) -> bool:
        """Counts bytes, or gives them back if `count` is negative. Returns False once the episode is dropped."""
        if self._dropped is None:
            self._size_bytes += count
            if self._size_bytes > MAX_STEPS_BYTES or len(self._steps) > MAX_STEPS:
                self.drop(Drop.TOO_LARGE)
            elif not self._claim.ask(count):
                self.drop(Drop.OVERRUN)
        return self._dropped is None

    def add(self, began_at: float, step: bytes) -> None:
        self._steps.append((began_at, step))
        self.charge(len(step) + _OVERHEAD_BYTES)

    def drop(self, reason: Drop) -> None:
        self._dropped = self._dropped or reason
        self._steps.clear()
        self._over.set()

    def end(self) -> None:
        self._ended = True
        self.count_open_steps(0)

    def count_open_steps(self, more: int) -> None:
        """The episode waits for open steps: those that the sandbox's end cuts short come in a moment after it."""
        self._open_steps += more
        if self._ended and not self._open_steps:
            self._over.set()

    async def steps(self) -> bytes | Drop:
        """Returns their JSON, with commas between, once the sandbox has ended."""
        await self._over.wait()
        return self._dropped or b",".join(step for _, step in sorted(self._steps)) or Drop.EMPTY


class RecordedStep:
    """One step while it is under way, which is noted when its block ends. With no recorders it does nothing."""

    __slots__ = ("_began_at", "_command", "_content", "_fields", "_recorders", "_request", "_result")

    def __init__(
        self,
        recorders: tuple[EpisodeRecorder, ...],
        fields: Callable[[], dict[str, Any]],
        request: ShellRequest | None,
    ) -> None:
        self._recorders = recorders
        self._fields = fields
        self._request = request
        self._began_at = time.monotonic()
        self._command: Command | None = None
        self._result: CommandResult | None = None
        self._content: list[bytes] = []

    def runs(self, command: Command) -> None:
        """Makes the step count from now on, even if it gets no result."""
        self._command = command

    def ended(self, result: CommandResult) -> CommandResult:
        self._result = result
        return result

    def copying(self, content: AsyncIterable[bytes]) -> AsyncIterable[bytes]:
        """Passes on what is uploaded, and keeps a copy for the episode."""
        return self._copying(content) if self._recorders else content

    async def __aenter__(self) -> Self:
        # It never waits. It is asynchronous so that it can stand between two that do.
        for recorder in self._recorders:
            recorder.count_open_steps(1)
        return self

    async def __aexit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        for recorder in self._recorders:
            happened = self._result or (self._command and not isinstance(error, REFUSALS))
            if recorder.charge(-sum(map(len, self._content))) and happened:
                self._add_to(recorder)
            recorder.count_open_steps(-1)

    async def _copying(self, content: AsyncIterable[bytes]) -> AsyncIterator[bytes]:
        async for chunk in content:
            if sum(recorder.charge(len(chunk)) for recorder in self._recorders):
                self._content.append(chunk)
            else:
                self._content.clear()
            yield chunk

    def _add_to(self, recorder: EpisodeRecorder) -> None:
        result, request, command = self._result, self._request, self._command
        stopped = result is None or result.timed_out or result.exit_code == _KILLED
        fields: dict[str, Any] = self._fields() | {
            "at_seconds": round(self._began_at - recorder.began_at, 6),
            "seconds": round(time.monotonic() - self._began_at, 6),
            "exit_code": result.exit_code if result and not stopped else None,
        }
        if self._content:
            fields["stdin" if fields["kind"] == "exec" else "content"] = b"".join(self._content)
        if request:
            fields |= {"cwd": request.cwd} | (
                {"env": request.env} if recorder.env else {"withheld_env": list(request.env)}
            )
        if command and command.user and (not request or request.user):
            home = None if request and "HOME" in request.env else command.env.get("HOME")
            fields["user"] = {"uid": command.user[0], "gid": command.user[1], "home": home}
        if len(fields.get("stdin", b"")) > MAX_STEPS_BYTES:  # Encoding it in vain would stall the worker.
            recorder.drop(Drop.TOO_LARGE)
            return
        try:
            recorder.add(self._began_at, compact(_STEP.validate_python(fields)))
        except ValueError:  # Such as a path that is not Unicode.
            recorder.drop(Drop.UNREADABLE)
