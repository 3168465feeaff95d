"""Runs a sandbox's commands. Each has a name, runs at most once under it, and outlives its caller."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from brink.api.commands import CommandRequest
from brink.api.episodes import Drop
from brink.api.failures import Busy, Unavailable
from brink.api.usage import MAX_COMMAND_LENGTH
from brink.errors import BadInput, BrinkError
from brink_agent.sessions.counters import Counters
from brink_agent.sessions.errors import REFUSALS, public_error, public_errors
from brink_agent.sessions.gatherer import Gathered, Gatherer
from brink_agent.sessions.history import CommandHistory, NamedCommand, Outcome, stream_gone
from brink_agent.sessions.memory import OVERHEAD_BYTES, STREAM_BYTES, ByteAllowance, Claim
from brink_agent.sessions.recorder import RecordedStep, SandboxRecording
from brink_agent.sessions.results import CommandOutput, FinishedCommand
from brink_agent.sessions.shells import Shells
from brink_agent.sessions.users import env_and_user
from brink_agent.vsock import Command, CommandResult, GuestConnection, shell
from brink_agent.vsock.protocol import MAX_COMMANDS

RESUME_SECONDS = 60
"""How long a streamed command waits for a caller who has left."""
_RECORDED_FIELDS = {"argv", "script", "shell", "stdin", "timeout_seconds"}


@dataclass(eq=False)
class Commands:
    """The commands of one sandbox. Asking for a name again joins that command, and never runs it a second time.

    `retry` says that the caller has sent the name before. If nobody can tell whether it ran, the call then raises
    SandboxLost rather than run it. `size_bytes` is the size of the request's JSON, if the caller has that at hand.
    """

    _guest: GuestConnection
    _buffers: ByteAllowance
    _recording: SandboxRecording
    _history: CommandHistory
    _shells: Shells
    _spooled: ByteAllowance
    _spool_dir: Path
    _counters: Counters

    def start(
        self, name: str, request: CommandRequest, size_bytes: int, on_outcome: Callable[[Outcome], None]
    ) -> bool:
        """Does as `run` at less cost, if the name is new. Else it returns False, and has done nothing."""
        if self._history.find(name, retry=False):
            return False
        named = self._begin(name, request, _fingerprint(request))
        named.on_outcome = on_outcome
        self._gather(named, request, size_bytes)
        return True

    async def run(
        self, name: str, request: CommandRequest, *, retry: bool = False, size_bytes: int = 0
    ) -> FinishedCommand:
        """Runs a command to its end, and gathers its output. Cancelling the call leaves the command running."""
        named, is_new = await self._find_or_begin(name, request, retry)
        if is_new:
            self._gather(named, request, size_bytes)
        del request  # Its stdin is charged only for as long as the command runs.
        return await named.finished()

    @contextlib.asynccontextmanager
    async def stream(
        self,
        name: str,
        request: CommandRequest,
        *,
        retry: bool = False,
        size_bytes: int = 0,
        offsets: tuple[int, int] = (0, 0),
    ) -> AsyncIterator[CommandOutput]:
        """Starts a command, and gives its output as it comes, after the bytes of stdout and stderr in `offsets`.

        If the caller leaves early, the command waits RESUME_SECONDS for the name to come again, and is then killed.
        If the name comes again while an earlier caller still reads, that caller's task is cancelled.
        """
        named, is_new = await self._find_or_begin(name, request, retry)
        if is_new:
            named.streamed = True
            named.task = task = asyncio.current_task()
            try:
                with public_errors():
                    async with self._stream(named, request, size_bytes, offsets) as output:
                        yield output
                return
            except asyncio.CancelledError:
                # A kill that came before the start cancelled this task, and left an outcome to give.
                if not (named.start_cancelled and task and task.uncancel() == 0):
                    raise
        del request  # Its stdin is charged only for as long as the command runs.
        finished = await named.finished()
        with self.reading(finished):
            yield CommandOutput(finished.chunks(offsets), named.finished)

    def reading(self, finished: FinishedCommand) -> Claim:
        """Charges the sandbox for gathered output, for the `with` block in which a caller reads it at its own pace."""
        claim = self._spooled.claim()
        claim.add(finished.output_bytes)
        return claim

    def kill(self, name: str) -> None:
        """Kills a command and all that it started, even one that is yet to come. Its caller gets the output so far."""
        if self._guest.is_detached(name):
            self._guest.kill_detached(name)
        else:
            self._history.kill(name)

    def acknowledge(self, name: str) -> None:
        """Says that the caller has the command's outcome, so that neither the worker nor the guest need keep it."""
        self._history.acknowledge(name)
        self._guest.acknowledge(name)

    async def _find_or_begin(
        self, name: str, request: CommandRequest, retry: bool
    ) -> tuple[NamedCommand, bool]:
        """Returns the command of this name, and whether the caller must start it, or attach to it in the guest."""
        history, fingerprint = self._history, _fingerprint(request)
        named = history.find(name, retry=retry and not self._guest.is_detached(name))
        if named and named.fingerprint not in (None, fingerprint):
            raise BadInput(
                f"The name {name} is that of another command. Give each command a name of its own."
            )
        # The caller of a stream that comes again has seen the connection break before we have.
        while named and named.streamed and named.task:
            named.task.cancel()
            with contextlib.suppress(BrinkError):
                await named.finished()
            named = history.find(name, retry=False)
        if named and not (named.streamed and self._guest.holds(name)):
            return named, False
        return self._begin(name, request, fingerprint), True

    def _begin(self, name: str, request: CommandRequest, fingerprint: int) -> NamedCommand:
        if len(self._history.running) >= MAX_COMMANDS:
            raise Busy(f"A sandbox runs at most {MAX_COMMANDS} commands at once. Wait for one to end.")
        named = self._history.begin(name, fingerprint)
        words = [request.script] if request.script else (request.argv or [])[:MAX_COMMAND_LENGTH]
        named.text = " ".join([word[:MAX_COMMAND_LENGTH] for word in words])[:MAX_COMMAND_LENGTH]
        return named

    def _gather(self, named: NamedCommand, request: CommandRequest, size_bytes: int) -> None:
        """Starts a command, and sees to its outcome. Most have nothing to wait for first, and so take no task."""
        if (
            request.shell
            or request.user
            or self._recording.is_on
            or self._guest.on_cpu is not contextlib.nullcontext
        ):
            named.task = asyncio.create_task(self._gather_in_turn(named, request, size_bytes))
            return
        in_memory = self._buffers.claim()
        try:
            in_memory.need(_charge(request, size_bytes))
            self._send(
                named, _own_process(request, request.env, None), in_memory, partial(self._finish, named)
            )
        except BrinkError as error:
            in_memory.release()
            self._finish(named, error)

    async def _gather_in_turn(self, named: NamedCommand, request: CommandRequest, size_bytes: int) -> None:
        ended: asyncio.Future[Gathered | BrinkError] = asyncio.get_running_loop().create_future()
        try:
            with self._buffers.claim(_charge(request, size_bytes)) as in_memory:
                async with self._turn(named, request), self._step(request) as step, self._guest.on_cpu():
                    self._send(named, command := await self._command(request), in_memory, ended.set_result)
                    step.runs(command)
                    if isinstance(gathered := await asyncio.shield(ended), BrinkError):
                        raise gathered
                    result = step.ended(self._shells.checked(request.shell, gathered[0]))
        except BrinkError as error:
            self._finish(named, error)
        else:
            self._finish(named, (result, *gathered[1:]))

    def _send(
        self,
        named: NamedCommand,
        command: Command,
        in_memory: Claim,
        on_end: Callable[[Gathered | BrinkError], None],
    ) -> None:
        self._note_start(named)
        named.call = call = self._guest.start_stream(command, named.name)
        Gatherer(call, in_memory, Claim(self._spooled), self._spool_dir, on_end)

    def _finish(self, named: NamedCommand, gathered: Gathered | BrinkError) -> None:
        if isinstance(gathered, tuple):
            result, stdout, stderr = gathered
            self._history.finish(
                named, FinishedCommand(result, self._note_end(named, result), stdout, stderr)
            )
        elif isinstance(gathered, REFUSALS):
            self._withdraw(named, gathered)
        else:
            self._history.finish(named, public_error(gathered))

    @contextlib.asynccontextmanager
    async def _stream(
        self, named: NamedCommand, request: CommandRequest, size_bytes: int, offsets: tuple[int, int]
    ) -> AsyncIterator[CommandOutput]:
        async def finished() -> FinishedCommand:
            result = step.ended(self._shells.checked(request.shell, await output.result()))
            return FinishedCommand(result, self._note_end(named, result))

        guest, name, resumed = self._guest, named.name, named.began_at is not None
        try:
            with self._buffers.claim(_charge(request, size_bytes) + STREAM_BYTES):
                async with self._turn(named, request), self._step(request) as step, guest.on_cpu():
                    command = await self._command(request)
                    self._note_start(named)
                    async with guest.stream(command, name=name, offsets=offsets) as output:
                        named.call = output
                        step.runs(command)
                        try:
                            yield CommandOutput(output, finished)
                        finally:
                            guest.detach(output)
        except REFUSALS as refusal:
            if not resumed:
                self._withdraw(named, refusal)
            raise
        finally:
            if named.began_at is None:
                never_began = Unavailable("The command was given up before it began. Send it again.")
                self._history.withdraw(named, never_began)
            if guest.is_detached(name):
                named.expiry = asyncio.get_running_loop().call_later(RESUME_SECONDS, guest.discard, name)
            self._history.finish(named, stream_gone(name))

    def _turn(
        self, named: NamedCommand, request: CommandRequest
    ) -> contextlib.AbstractAsyncContextManager[None]:
        # One that is in the guest has its shell already, and whoever has the turn waits for it.
        if not request.shell or self._guest.holds(named.name):
            return contextlib.nullcontext()
        return self._shells.lock(request.shell)

    def _step(self, request: CommandRequest) -> RecordedStep:
        return self._recording.step(
            lambda: {"kind": "exec"} | request.model_dump(include=_RECORDED_FIELDS), request
        )

    async def _command(self, request: CommandRequest) -> Command:
        if request.shell:
            script = request.script or ""
            return shell.run_in_shell(
                request.shell, script, request.timeout_seconds, request.max_output_bytes
            )
        return _own_process(request, *await env_and_user(self._guest, request))

    def _note_start(self, named: NamedCommand) -> None:
        # Nothing may be awaited between this and the start, or a command that is resumed might run twice.
        if named.began_at is None:
            named.began_at = time.perf_counter()
        elif self._guest.holds(named.name):
            self._recording.drop(Drop.UNREADABLE)  # It would be there as two steps.
        else:
            raise stream_gone(named.name)

    def _note_end(self, named: NamedCommand, result: CommandResult) -> float:
        """Counts the command, once however often it is resumed, and returns its duration."""
        assert named.began_at
        if named.ended_at is None:
            named.ended_at = time.perf_counter()
            self._counters.command_ended(result, named.ended_at - named.began_at)
        return named.ended_at - named.began_at

    def _withdraw(self, named: NamedCommand, refusal: BrinkError) -> None:
        if not self._guest.holds(named.name):
            self._guest.acknowledge(named.name)
        self._history.withdraw(named, public_error(refusal))


def _own_process(request: CommandRequest, env: Mapping[str, str], user: tuple[int, int] | None) -> Command:
    argv = request.argv or ("/bin/sh", "-c", request.script or "")
    return Command(
        argv, env, request.cwd, request.stdin, request.timeout_seconds, request.max_output_bytes, user
    )


def _fingerprint(request: CommandRequest) -> int:
    argv, env = tuple(request.argv or ()), frozenset(request.env.items())
    return hash((argv, request.script, request.shell, request.cwd, request.user, env, request.stdin))


def _charge(request: CommandRequest, size_bytes: int) -> int:
    return (size_bytes or len(request.model_dump_json())) + OVERHEAD_BYTES
