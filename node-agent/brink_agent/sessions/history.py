"""What became of each command name in one sandbox, so that no retry runs a command twice.

A name is running, then has a kept outcome, then is only remembered, and at last is forgotten.
"""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass

from brink.errors import BrinkError, SandboxLost
from brink_agent.sessions.memory import ByteAllowance
from brink_agent.sessions.results import FinishedCommand
from brink_agent.vsock import Call, CommandResult

MAX_KEPT = 256
KEEP_SECONDS = 300
MAX_REMEMBERED = 64

Outcome = FinishedCommand | BrinkError
_KILLED_BEFORE_START = FinishedCommand(CommandResult(137, 9, b"", b"", timed_out=False, truncated=False), 0)


class NamedCommand:
    """One command, from its first request to its outcome."""

    def __init__(self, name: str, fingerprint: int | None, outcome: Outcome | None = None) -> None:
        self.name = name
        self.fingerprint = fingerprint
        """A hash of its request. A command that was killed before its request came has none."""
        self.text = ""
        """How it begins, for a person who looks at the sandbox."""
        self.task: asyncio.Task[object] | None = None
        """Takes it to the guest, and reads its output."""
        self.call: Call | None = None
        """Set while it is in the guest."""
        self.start_cancelled = False
        self.streamed = False
        self.began_at: float | None = None
        self.ended_at: float | None = None
        self.expiry: asyncio.TimerHandle | None = None
        """Kills a streamed command whose caller does not come back."""
        self.on_outcome: Callable[[Outcome], None] | None = None
        self._outcome = outcome
        self._waiters: list[asyncio.Future[None]] = []

    async def finished(self) -> FinishedCommand:
        """Waits for the outcome. Any number of callers may wait, and leave, without disturbing the command."""
        if self._outcome is None:
            waiter = asyncio.get_running_loop().create_future()
            self._waiters.append(waiter)
            try:
                await waiter
            finally:
                self._waiters.remove(waiter)
        if isinstance(self._outcome, BrinkError):
            raise type(self._outcome)(str(self._outcome))  # The kept one must not gather tracebacks.
        assert self._outcome
        return self._outcome

    def cancel_start(self) -> None:
        """Stops it on its way to the guest, such as in a shell's queue."""
        if self.task and not self.call:
            self.start_cancelled = self.task.cancel()

    def settle(self, outcome: Outcome) -> None:
        self._outcome = type(outcome)(str(outcome)) if isinstance(outcome, BrinkError) else outcome
        self.call = self.task = None
        for waiter in self._waiters:
            if not waiter.done():
                waiter.set_result(None)
        if on_outcome := self.on_outcome:
            self.on_outcome = None
            on_outcome(self._outcome)


@dataclass(slots=True)
class _Kept:
    command: NamedCommand
    output_bytes: int
    expires_at: float


def stream_gone(name: str) -> SandboxLost:
    return SandboxLost(f"The output of the streamed command {name} is no longer kept.")


class CommandHistory:
    """The commands of one sandbox by name, within bounds of count, bytes and age."""

    def __init__(self, allowance: ByteAllowance, *, complete: bool) -> None:
        self.running: dict[str, NamedCommand] = {}
        self._allowance = allowance
        self._kept: dict[str, _Kept] = {}
        self._remembered: dict[str, bool] = {}  # whether the caller has the outcome
        self._complete = complete  # whether it knows each name that a caller may still retry
        self._expiry: asyncio.TimerHandle | None = None

    def find(self, name: str, *, retry: bool) -> NamedCommand | None:
        """Returns the command of this name, or None if one may be started. Raises SandboxLost if neither holds."""
        if command := self.running.get(name):
            return command
        if kept := self._kept.get(name):
            return kept.command
        if name in self._remembered:
            raise SandboxLost(
                f"The command {name} is over, and its result is no longer kept. Use a new name."
            )
        if retry and not self._complete:
            raise SandboxLost(
                f"The fate of the command {name} is unknown: it may have run, but the node has no record of it. "
                "Discard this sandbox."
            )
        return None

    def begin(self, name: str, fingerprint: int) -> NamedCommand:
        """Notes a command as running. A stream that is resumed keeps its times."""
        command = self.running[name] = NamedCommand(name, fingerprint)
        if kept := self._kept.pop(name, None):
            command.began_at, command.ended_at = kept.command.began_at, kept.command.ended_at
            if kept.command.expiry:
                kept.command.expiry.cancel()
        return command

    def withdraw(self, command: NamedCommand, refusal: BrinkError) -> None:
        """Forgets a command that never ran, so that its name may come again."""
        if self._end(command):
            command.settle(refusal)

    def finish(self, command: NamedCommand, outcome: Outcome) -> None:
        """Gives a command its outcome, and keeps that for retries."""
        if self._end(command):
            command.settle(outcome)
            self._keep(command, outcome.output_bytes if isinstance(outcome, FinishedCommand) else 0)

    def kill(self, name: str) -> None:
        """Kills a command, even one that has yet to start or to arrive."""
        command = self.running.get(name)
        if command is None:
            if name not in self._kept and name not in self._remembered:
                self._keep(NamedCommand(name, None, _KILLED_BEFORE_START), 0)
        elif command.call:
            command.call.kill()
        else:
            command.cancel_start()
            self.finish(command, _KILLED_BEFORE_START)

    def acknowledge(self, name: str) -> None:
        """Drops an outcome that its caller has received."""
        if name in self._kept:
            self._drop(name, received=True)
        elif name in self._remembered:
            self._remembered[name] = True

    def close(self, error: BrinkError) -> None:
        """Fails all who wait, and drops all that is kept. Commands in the guest end with its connection."""
        running, self.running = self.running, {}
        for command in running.values():
            command.cancel_start()
            command.settle(error)
        for name in list(self._kept):
            self._drop(name, received=False)
        if self._expiry:
            self._expiry.cancel()

    def _end(self, command: NamedCommand) -> bool:
        """Returns False if a kill, or the end of the sandbox, has settled it already."""
        if ours := self.running.get(command.name) is command:
            del self.running[command.name]
        return ours

    def _keep(self, command: NamedCommand, output_bytes: int) -> None:
        while len(self._kept) >= MAX_KEPT or not self._allowance.has_room(output_bytes):
            if not self._kept:
                self._remember(command.name, received=False)
                return
            self._drop(next(iter(self._kept)), received=False)
        self._allowance.add(output_bytes)
        loop = asyncio.get_running_loop()
        self._kept[command.name] = _Kept(command, output_bytes, loop.time() + KEEP_SECONDS)
        self._expiry = self._expiry or loop.call_later(KEEP_SECONDS, self._expire)

    def _expire(self) -> None:
        self._expiry = None
        loop = asyncio.get_running_loop()
        for name, kept in list(self._kept.items()):
            if kept.expires_at > loop.time():
                self._expiry = loop.call_at(kept.expires_at, self._expire)
                return
            self._drop(name, received=False)

    def _drop(self, name: str, *, received: bool) -> None:
        self._allowance.add(-self._kept.pop(name).output_bytes)
        self._remember(name, received=received)

    def _remember(self, name: str, *, received: bool) -> None:
        self._remembered[name] = received
        if len(self._remembered) > MAX_REMEMBERED:
            self._complete &= self._remembered.pop(next(iter(self._remembered)))
