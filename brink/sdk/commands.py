"""Runs commands. Each has a name, under which it is asked for again, so that it never runs twice."""

import os
from binascii import a2b_base64
from collections import deque
from dataclasses import dataclass
from typing import Literal, Self

from pydantic_core import from_json

from brink.api import routes
from brink.api.commands import DEFAULT_OUTPUT_BYTES, CommandEvent, CommandResponse
from brink.api.failures import SandboxPaused
from brink.errors import BadInput, SandboxLost
from brink.sdk.arguments import command_body, command_fields
from brink.sdk.channel import SandboxChannel, keep_open
from brink.sdk.connection import Connection, Dropped, Request
from brink.sdk.endpoint import decoded, read_body

_MOST_ACKNOWLEDGED = 128
_MOST_QUICK_BYTES = 12 << 10
"""So that the whole request is one record of TLS."""


@dataclass(frozen=True, slots=True)
class ExecResult:
    """What a command did. What the infrastructure did is never a result, but a BrinkError."""

    exit_code: int
    """128 + n if signal n ended it; 127 if the program was not found; 126 if it could not be started."""
    signal: int | None
    stdout: bytes
    stderr: bytes
    timed_out: bool
    truncated: bool
    """Whether output past `max_output_bytes` was dropped."""
    duration: float
    """In seconds, on the agent's clock."""


@dataclass(frozen=True, slots=True)
class Output:
    """A piece of a streamed command's output. It may end in the middle of a line, or of a character."""

    stream: Literal["stdout", "stderr"]
    data: bytes


def _result(it: CommandResponse) -> ExecResult:
    return ExecResult(
        it.exit_code, it.signal, it.stdout, it.stderr, it.timed_out, it.truncated, it.duration_seconds
    )


def _parsed(answer: bytes) -> ExecResult:
    """Every command pays for this, so the model reads only an answer that is out of the ordinary."""
    try:
        it = from_json(answer)
        stdout, stderr = a2b_base64(it["stdout"]), a2b_base64(it["stderr"])
        return ExecResult(
            it["exitCode"],
            it.get("signal"),
            stdout,
            stderr,
            it["timedOut"],
            it["truncated"],
            it["durationSeconds"],
        )
    except (ValueError, KeyError, TypeError):
        return _result(decoded(CommandResponse, answer))


def new_name() -> str:
    """Returns a random name for a command, a shell or a fork, which is its idempotency key."""
    return os.urandom(8).hex()


class Commands:
    """Sends one sandbox's commands, and tells its agent which results have arrived."""

    def __init__(self, channel: SandboxChannel) -> None:
        self.channel = channel
        self._path = routes.COMMAND.format(sandbox=channel.handle.id, command="")
        self._received: list[str] = []

    def request(self, name: str, body: bytes, headers: str = "") -> Request:
        """Builds a command's request, which also carries the pending acknowledgements."""
        names = list[str]()
        try:
            while self._received and len(names) < _MOST_ACKNOWLEDGED:
                names.append(self._received.pop())
        except IndexError:
            pass  # Another thread took the last.
        if names:
            headers += f"{routes.RECEIVED_HEADER}: {','.join(names)}\r\n"
        return self.channel.request("PUT", self._path + name, body, headers)

    def acknowledge(self, name: str) -> None:
        """The next command tells the agent that nobody will ask for this one again."""
        self._received.append(name)

    async def run(self, body: bytes) -> ExecResult:
        name = new_name()
        request = self.request(name, body)
        request.is_quick = len(body) <= _MOST_QUICK_BYTES
        try:
            answer = await self.channel.send(request, read_body, long_running=True)
        except BaseException:
            self.channel.undo(request)
            raise
        finally:
            self.acknowledge(name)
        return _parsed(answer)


class AsyncStream:
    """A command that runs for as long as its `with` block. Iterate for its `Output`, then read `result`."""

    def __init__(self, commands: Commands, body: bytes) -> None:
        self._channel = commands.channel
        self._commands = commands
        self._name = new_name()
        self._request = commands.request(self._name, body, f"Accept: {routes.STREAM}\r\n")
        self._request.on_silence = self._channel.probe
        self._answer: Connection | None = None
        self._lines: deque[bytes] = deque()
        self._rest = b""
        self._result: ExecResult | None = None
        self._headers = self._request.headers
        self._stdout_bytes = self._stderr_bytes = 0

    @property
    def result(self) -> ExecResult:
        """How the command ended. Its `stdout` and `stderr` are empty."""
        if self._result is None:
            raise BadInput("the command has no result yet: read its output to the end first")
        return self._result

    async def __aenter__(self) -> Self:
        if self._request.may_have_arrived:
            raise BadInput("a stream runs once: call stream() again")
        try:
            self._answer = await self._channel.send(self._request, keep_open)
        except BaseException:
            self._channel.undo(self._request)
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        if self._answer:
            self._answer.close()
            self._answer = None
        if not self._result:
            self._channel.undo(self._request)
        self._commands.acknowledge(self._name)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Output:
        while not self._result:
            if not self._answer:
                raise BadInput("the command is not running: iterate inside the stream's `with` block")
            event = await self._next_event()
            if event.stdout:
                self._stdout_bytes += len(event.stdout)
                return Output("stdout", event.stdout)
            if event.stderr:
                self._stderr_bytes += len(event.stderr)
                return Output("stderr", event.stderr)
            if event.failure:
                raise event.failure.exception()
            if event.result:
                self._result = _result(event.result)
        raise StopAsyncIteration

    async def _next_event(self) -> CommandEvent:
        while not self._lines:
            assert self._answer
            try:
                data = await self._answer.read()
            except Dropped:
                data = b""
            if data:
                *lines, self._rest = (self._rest + data).split(b"\n")
                self._lines += filter(None, lines)
            else:
                await self._resume(self._answer)
        return decoded(CommandEvent, self._lines.popleft())

    async def _resume(self, broken: Connection) -> None:
        broken.close()
        self._answer, self._rest = None, b""
        offsets = f"{self._stdout_bytes},{self._stderr_bytes}"
        self._request.headers = f"{self._headers}{routes.RESUME_HEADER}: {offsets}\r\n"
        self._answer = await self._channel.send(self._request, keep_open)


class AsyncShell:
    """A shell that keeps its working directory, variables, functions and jobs from one `run` to the next."""

    def __init__(self, commands: Commands, name: str, opened_by: Request) -> None:
        self._commands = commands
        self._name = name
        self._opened_by = opened_by
        self._closed = False

    async def run(
        self, script: str, *, timeout: float | None = None, max_output_bytes: int = DEFAULT_OUTPUT_BYTES
    ) -> ExecResult:
        """Runs a script in this shell, and waits for its end."""
        if self._closed:
            raise BadInput("this shell is closed: open another with shell()")
        if not isinstance(script, str):
            raise BadInput("script: a shell runs a str; for a list, use the sandbox's exec()")
        fields = command_fields(script) | {"shell": self._name}
        return await self._commands.run(command_body(fields, timeout, max_output_bytes))

    async def close(self) -> None:
        if self._closed:
            return
        self._closed, channel = True, self._commands.channel
        try:
            await channel.send(channel.request("DELETE", self._opened_by.path), read_body)
        except SandboxLost:
            pass
        except SandboxPaused:  # It lives on in the snapshot, and can be closed after the resume.
            self._closed = False
        except BaseException:
            channel.undo(self._opened_by)
            raise

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, failure: object, *_: object) -> None:
        if failure:  # It may be a cancellation, which should not wait for a node.
            self._closed = True
            self._commands.channel.undo(self._opened_by)
        await self.close()
