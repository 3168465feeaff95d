"""Runs commands in one guest, many at once and each exactly once, however often the socket drops."""

import asyncio
import contextlib
import copy
import math
import secrets
import time
from collections.abc import AsyncIterable, AsyncIterator, Callable
from typing import Self

from brink.errors import BrinkError
from brink_agent.vsock import protocol
from brink_agent.vsock.call import Call, Stream
from brink_agent.vsock.command import Command, CommandResult
from brink_agent.vsock.command_state import CommandState
from brink_agent.vsock.errors import GuestBusy, GuestLost
from brink_agent.vsock.named_commands import SEAL, NamedCommands, durable_id
from brink_agent.vsock.socket import VSOCK_PORT, GuestAddress, GuestSocket

__all__ = [
    "VSOCK_PORT",
    "Command",
    "CommandResult",
    "GuestAddress",
    "GuestBusy",
    "GuestConnection",
    "GuestLost",
]

_FIRST_PAUSE_SECONDS = 0.002
_LONGEST_PAUSE_SECONDS = 0.05
_FIRST_HANDSHAKE_SECONDS = 2.0
# A result is released with the next command, which saves a write, unless the daemon would hold this much.
_MAX_UNRELEASED_OUTPUT_BYTES = 64 << 10
_MAX_UNSENT_BYTES = 16 << 20
_TICKS_OF_GRACE = 10

OnCpu = Callable[[], contextlib.AbstractAsyncContextManager[None]]


class GuestConnection:
    """The connection to one guest's daemon, made by `open`.

    A daemon serves one connection at a time: a newer one takes over from this.
    """

    def __init__(self, address: GuestAddress, hostname: str, grace_seconds: float) -> None:
        self.on_cpu: OnCpu = contextlib.nullcontext
        """Waits until the guest has CPUs for a command. `run` enters it. Callers of `start` and `stream` do so
        themselves, unless their command mostly waits for them, as a transfer or a terminal does."""
        self.on_failure: Callable[[str], None] | None = None
        """If set, it is told why a guest has failed, and the calls wait a moment for `close` to name the cause."""
        self._answered_at = 0.0
        self._address = address
        self._hostname = hostname
        self._grace_seconds = grace_seconds
        self._loop = asyncio.get_running_loop()
        self._socket: GuestSocket | None = None
        self._instance: int | None = None
        self._reconnecting: asyncio.Task[None] | None = None
        self._closed_because: BrinkError | None = None
        self._failed = False
        self._ticker: asyncio.TimerHandle | None = None
        self._silent_ticks = 0
        self._unsent_kills = b""
        self._suspended = False
        self._calls: dict[int, Call] = {}
        # A random start keeps these ids apart from those that an earlier agent left in the daemon.
        self._first_id = self._next_id = secrets.randbits(62)
        self._named = NamedCommands()
        self._first_held_ids = frozenset[int]()
        self._releases = b""
        self._unreleased_output_bytes = 0

    @classmethod
    async def open(
        cls, address: GuestAddress, hostname: str, timeout_seconds: float, *, grace_seconds: float = 10
    ) -> Self:
        """Tries until the daemon has answered the handshake, so the guest may still be booting.

        From then on the guest is lost if it is `grace_seconds` late: after a timeout, or in answering at all.
        """
        protocol.hello(hostname, 0, b"")  # refuses a bad name here, where the caller can hear of it
        connection = cls(address, hostname, grace_seconds)
        try:
            await connection._dial(timeout_seconds, may_be_starting=True)
        except BaseException:
            connection.close()
            raise
        return connection

    @property
    def active_at(self) -> float:
        """When a command last ran, on the monotonic clock."""
        return time.monotonic() if self._calls else self._answered_at

    def check_open(self) -> None:
        if error := self._closed_because:
            raise copy.copy(error)  # The kept one must not gather tracebacks.

    def adopt_named_commands(self, *, adopted: bool) -> bool:
        """Takes over the named commands that an earlier agent left. Call it before starting any.

        Returns whether a name that is not `is_detached` is known never to have run.
        """
        self._send(self._named.take_over(self._first_held_ids, adopted))
        return self._named.sealed

    def is_detached(self, name: str) -> bool:
        """Returns whether this command is in the guest with no caller. Starting it then attaches to it."""
        return bool(self._named.detached) and durable_id(name) in self._named.detached

    def holds(self, name: str) -> bool:
        """Returns whether this command is detached, or has ended and is not yet acknowledged."""
        return self._named.holds(durable_id(name))

    def kill_detached(self, name: str) -> None:
        self._unsent_kills += protocol.kill(durable_id(name))
        self._send(b"")

    def detach(self, call: Call) -> None:
        """Lets a named command run on without its caller, unless it has ended. It waits once its window is full."""
        if call.awaited and (command_id := call.state.id) in self._calls:
            del self._calls[command_id]
            call.settle(GuestLost("The command's caller has gone."))
            self._named.detach(command_id)
            self._hang_up()  # Only on a new socket does the daemon stop reporting it.
            self._reconnect_soon()

    def discard(self, name: str) -> None:
        """Kills a command that was detached, and that nobody has come back for."""
        if self.is_detached(name):
            self._send(self._named.discard(durable_id(name)))

    def acknowledge(self, name: str) -> None:
        """Lets the daemon forget this command. It is told with the next one."""
        self._releases += self._named.acknowledge(durable_id(name), len(self._calls))

    async def run(self, command: Command) -> CommandResult:
        """Runs a command to its end, once the guest has CPUs. Cancelling kills it and all that descends from it."""
        async with self.on_cpu():
            return await self.start(command).result()

    def start(self, command: Command) -> Call:
        """Starts a command at once, without waiting for CPUs. Await its `result` next."""
        call = Call(CommandState(self._next_id, command), self._send, command.timeout_seconds)
        self._begin(call)
        return call

    def start_stream(
        self, command: Command, name: str | None, more_stdin: bool = False, offsets: tuple[int, int] = (0, 0)
    ) -> Stream:
        """Begins what `stream` does. The caller must `leave` it."""
        command_id = durable_id(name) if name else self._next_id
        state = CommandState(command_id, command, paced=True, more_stdin=more_stdin, offsets=offsets)
        self._begin(stream := Stream(state, self._send, command.timeout_seconds))
        return stream

    @contextlib.asynccontextmanager
    async def stream(
        self,
        command: Command,
        stdin: AsyncIterable[bytes] | None = None,
        *,
        kill: bool = True,
        open_stdin: bool = False,
        name: str | None = None,
        offsets: tuple[int, int] = (0, 0),
    ) -> AsyncIterator[Stream]:
        """Starts a command, and gives its output as it comes. `stdin` follows the command's own.

        Leaving early kills it or, without `kill`, cuts its input short. With `open_stdin`, only leaving ends its input.
        With a `name`, the daemon keeps the command until it is acknowledged.
        """
        stream = self.start_stream(command, name, open_stdin or stdin is not None, offsets)
        feeding = None if stdin is None else self._loop.create_task(stream.feed(stdin, kill=kill))
        try:
            yield stream
        finally:
            stream.leave(kill=kill)
            if feeding and feeding.cancel():
                await asyncio.wait([feeding])

    def suspend(self) -> None:
        """Lets go of a guest that is about to be paused. Commands, and new ones too, wait for `resume`."""
        self._suspended = True
        self._hang_up()

    def resume(self) -> None:
        self._suspended = False
        self._reconnect_soon()

    def close(self, error: BrinkError | None = None) -> None:
        """Kills the commands that still run, and gives their callers the error. The guest lives on."""
        self._send(b"".join(map(protocol.release, self._calls)))
        self._shut(error or GuestLost("The connection to the guest was closed. Open a new one."))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        self.close()
        if self._reconnecting:
            await asyncio.wait([self._reconnecting])

    def _begin(self, call: Call) -> None:
        self.check_open()
        command_id = call.state.id
        if len(self._calls) >= protocol.MAX_COMMANDS or command_id in self._calls:
            raise _busy()
        if self._socket and self._socket.unsent_bytes() > _MAX_UNSENT_BYTES:
            raise GuestBusy("The sandbox has yet to read what it was sent. Wait for a command to end.")
        start = call.state.start()
        if command_id & protocol.DURABLE:
            self._named.begin(command_id)
        self._send(self._named.make_room(len(self._calls)) + start)
        self._calls[command_id] = call
        self._next_id += 1
        if self._socket is None:
            self._reconnect_soon()
        self._ticker = self._ticker or self._loop.call_later(self._tick_seconds, self._tick)

    @property
    def _tick_seconds(self) -> float:
        return self._grace_seconds / _TICKS_OF_GRACE

    def _tick(self) -> None:
        """Lateness is counted in ticks, not read off the clock: a pause of this process is not the guest's."""
        if not self._calls or self._failed:
            self._ticker, self._silent_ticks = None, 0
            return
        self._ticker = self._loop.call_later(self._tick_seconds, self._tick)
        if self._suspended:
            return
        self._silent_ticks += 1
        if max(call.age(self._tick_seconds) for call in self._calls.values()) > self._grace_seconds:
            self._fail(
                f"The guest had not answered {self._grace_seconds:g} s after a command's timeout or kill."
            )
        elif self._silent_ticks > _TICKS_OF_GRACE + 1:
            self._fail(f"The guest has not answered for {self._grace_seconds:g} s.")
        elif self._silent_ticks == 2:
            self._send(protocol.probe())

    def _send(self, frames: bytes) -> None:
        """With no socket nothing need be queued: `_resume` works out what the daemon has missed."""
        if self._socket:
            self._socket.send(self._unsent_kills + self._releases + frames)
            self._unsent_kills = b""
        self._releases = b""
        self._unreleased_output_bytes = 0

    def _on_frame(self, socket: GuestSocket, frame: protocol.GuestFrame) -> None:
        self._silent_ticks = 0
        if isinstance(frame, protocol.Welcome):
            self._resume(socket, frame)
            return
        if isinstance(frame, protocol.Replaced):
            self._on_replaced(socket)
            return
        if frame.id in (SEAL, protocol.PROBE_ID):
            return
        call = self._calls.get(frame.id)
        if call is None:
            raise protocol.violation("news of a command that it is not running")
        match frame:
            case protocol.Exit():
                self._finish(frame, call)
            case protocol.Output():
                if credit := call.state.on_output(frame):
                    self._send(credit)
                call.progressed()
            case protocol.StdinCredit():
                if more := call.state.on_credit(frame):
                    self._send(more)
                call.progressed()
            case protocol.Refused():
                del self._calls[frame.id]
                if frame.id & protocol.DURABLE:
                    self._send(self._named.discard(frame.id))
                gone = GuestLost("The guest no longer holds this command's output. Discard this sandbox.")
                call.settle(_busy() if frame.reason is protocol.Refusal.BUSY else gone)

    def _finish(self, frame: protocol.Exit, call: Call) -> None:
        del self._calls[frame.id]
        awaited, self._answered_at = call.awaited, time.monotonic()
        if frame.id & protocol.DURABLE:
            # One that was given up ended by our kill, which no retry may take for what the command did.
            named, output_bytes = self._named, call.state.output_bytes()
            if frames := named.keep(frame.id, output_bytes) if awaited else named.discard(frame.id):
                self._send(frames)
        else:
            self._releases += protocol.release(frame.id)
            self._unreleased_output_bytes += call.state.output_bytes()
            if self._unreleased_output_bytes > _MAX_UNRELEASED_OUTPUT_BYTES:
                self._send(b"")
        call.settle(call.state.result(frame))

    def _resume(self, socket: GuestSocket, welcome: protocol.Welcome) -> None:
        if self._instance not in (None, welcome.instance):
            raise GuestLost(f"Another guest now listens at {self._address.path}. Discard this sandbox.")
        first, self._instance, self._socket = self._instance is None, welcome.instance, socket
        if first:
            self._first_held_ids = welcome.held_ids
            return
        awaited = {command_id for command_id, call in self._calls.items() if call.awaited}
        self._send(self._named.resume(welcome.held_ids, awaited))
        ours = range(self._first_id, self._next_id)
        frames = [protocol.release(held) for held in welcome.held_ids - self._calls.keys() if held in ours]
        for command_id, call in list(self._calls.items()):
            if call.awaited:
                frames.append(call.state.start())
                continue
            del self._calls[command_id]
            if command_id in welcome.held_ids:
                frames.append(protocol.release(command_id))
        self._send(b"".join(frames))

    def _on_replaced(self, socket: GuestSocket) -> None:
        """Resuming would displace the newcomer in turn. Only a later `run` connects again."""
        socket.close()
        self._socket = None
        self._fail_calls(GuestLost("Another connection took over this guest. Use one at a time."))

    def _on_lost(self, violation: GuestLost | None) -> None:
        self._socket = None
        if violation:
            self._fail(str(violation))
        else:
            self._reconnect_soon()

    def _reconnect_soon(self) -> None:
        dialling = self._reconnecting and not (self._reconnecting.done() or self._reconnecting.cancelling())
        if self._wants_socket() and not dialling:
            self._reconnecting = self._loop.create_task(self._reconnect())

    def _wants_socket(self) -> bool:
        absent = self._socket or self._suspended or self._failed or self._closed_because
        return bool(self._calls or self._named.detached) and not absent

    async def _reconnect(self) -> None:
        try:
            while self._wants_socket():
                await self._dial(math.inf, may_be_starting=False)  # The ticks bound it.
                # A guest that hangs up after every handshake must not make the agent spin.
                await asyncio.sleep(_LONGEST_PAUSE_SECONDS)
        except GuestLost as error:
            self._fail(str(error), ended=True)

    async def _dial(self, timeout_seconds: float, *, may_be_starting: bool) -> None:
        left_seconds = timeout_seconds
        pause_seconds, handshake_seconds = _FIRST_PAUSE_SECONDS, _FIRST_HANDSHAKE_SECONDS
        while True:
            began, allowed_seconds = self._loop.time(), min(left_seconds, handshake_seconds)
            try:
                # A request that reaches a machine in mid-boot or mid-restore may never be answered.
                async with asyncio.timeout(allowed_seconds):
                    await GuestSocket(
                        self._address, self._hostname, self._on_frame, self._on_lost
                    ).establish()
                return
            except TimeoutError:
                cause = "it was silent"
                handshake_seconds *= 2
            except OSError as error:
                cause = error.strerror or str(error)
                if not may_be_starting and isinstance(error, FileNotFoundError | ConnectionRefusedError):
                    raise GuestLost(
                        f"The guest has ended: nothing listens at {self._address.path}. Use a new sandbox."
                    ) from None
            if self._socket:  # welcomed at the very moment of the timeout
                return
            left_seconds -= min(self._loop.time() - began, allowed_seconds) + pause_seconds
            if left_seconds <= 0:
                raise GuestLost(
                    f"The guest at {self._address.path} did not answer within {timeout_seconds:g} s "
                    f"({cause}). Check its log, and the load of its node."
                )
            await asyncio.sleep(pause_seconds)
            pause_seconds = min(pause_seconds * 1.5, _LONGEST_PAUSE_SECONDS)

    def _fail(self, reason: str, *, ended: bool = False) -> None:
        """The owner of a guest that has `ended` finds that out by itself, and knows better why."""
        self._failed = True
        if self.on_failure:
            self._hang_up()
            self._loop.call_later(self._grace_seconds, self._shut, GuestLost(reason))
            if not ended:
                self.on_failure(reason)
        else:
            self._shut(GuestLost(reason))

    def _fail_calls(self, error: BrinkError) -> None:
        self._answered_at = self.active_at
        calls, self._calls = self._calls, {}
        self._named.detached.clear()
        for call in calls.values():
            call.settle(copy.copy(error))

    def _shut(self, error: BrinkError) -> None:
        self._closed_because = self._closed_because or error
        self._hang_up()
        self._fail_calls(error)

    def _hang_up(self) -> None:
        if self._socket:
            self._socket.close()
            self._socket = None
        if self._reconnecting:
            self._reconnecting.cancel()


def _busy() -> GuestBusy:
    return GuestBusy(f"A sandbox runs at most {protocol.MAX_COMMANDS} commands at once. Wait for one to end.")
