"""The agent's record of one command in flight: how far each stream has come, and so what to say next.

It does no I/O. Its methods return the bytes to send, and hold the daemon to the command's limits.
"""

from brink_agent.vsock import protocol
from brink_agent.vsock.command import Command, CommandResult
from brink_agent.vsock.protocol import MAX_CHUNK_BYTES, STDERR, STDOUT, WINDOW_BYTES
from brink_agent.vsock.shell import within_argument_limit


class _Output:
    __slots__ = ("credited", "kept", "received")

    def __init__(self, offset: int) -> None:
        self.kept = bytearray()
        self.received = self.credited = offset


class CommandState:
    """The offsets and buffers of one command.

    Output is gathered for the result or, if `paced`, earns credit only when `consume` hands it on.
    """

    def __init__(
        self,
        command_id: int,
        command: Command,
        *,
        paced: bool = False,
        more_stdin: bool = False,
        offsets: tuple[int, int] = (0, 0),
    ) -> None:
        command = within_argument_limit(command)
        self.id = command_id
        self._command: Command | None = command
        self._max_output_bytes = command.max_output_bytes
        self._paced = paced
        self._outputs = {STDOUT: _Output(offsets[0]), STDERR: _Output(offsets[1])}
        self._killed = False
        self._has_stdin = more_stdin or bool(command.stdin)
        self._stdin = memoryview(command.stdin)  # from the last credit on
        self._stdin_credited = self._stdin_sent = 0
        self._stdin_whole = not more_stdin
        self._stdin_ended = False

    def start(self) -> bytes:
        """Starts the command or, on a later socket, resumes it."""
        assert self._command
        for output in self._outputs.values():
            if self._paced:
                # The offset counts as credit, so what is not yet consumed must come again.
                output.received -= len(output.kept)
                output.kept.clear()
            output.credited = output.received
        self._stdin_sent = self._stdin_credited
        self._stdin_ended = not self._has_stdin
        offsets = self._outputs[STDOUT].received, self._outputs[STDERR].received
        frames = protocol.start(self.id, self._command, *offsets, has_stdin=self._has_stdin)
        return frames + self._more_stdin() + (self.kill() if self._killed else b"")

    def kill(self) -> bytes:
        self._killed = True
        return protocol.kill(self.id)

    def abandon(self) -> bytes:
        """Frees all memory, and cuts the input short. Output is dropped from now on, so that the exit can come."""
        self._command, self._paced = None, False
        self._stdin = memoryview(b"")
        frames = b"" if self._stdin_ended else protocol.stdin(self.id, self._stdin_sent, b"")
        self._stdin_ended = True
        for stream, output in self._outputs.items():
            output.kept.clear()
            frames += self._credit(stream, output.received)
        return frames

    def on_output(self, frame: protocol.Output) -> bytes:
        output = self._outputs[frame.stream]
        if frame.offset != output.received:
            raise protocol.violation("output out of order")
        output.received += len(frame.chunk)
        if output.received > self._max_output_bytes:
            raise protocol.violation("more output than the command's limit")
        if self._paced:
            if output.received > output.credited + WINDOW_BYTES:
                raise protocol.violation("more output than it had credit for")
            output.kept += frame.chunk
            return b""
        if self._command:
            output.kept += frame.chunk
        return self._credit(frame.stream, output.received)

    def consume(self, stream: int) -> tuple[bytes, bytes]:
        """Returns the output that has come since the last call, and the credit that it earns."""
        if not (output := self._outputs[stream]).kept:
            return b"", b""
        chunk = bytes(output.kept)
        output.kept.clear()
        return chunk, self._credit(stream, output.received)

    def awaits_reader(self) -> bool:
        return self._paced and any(output.kept for output in self._outputs.values())

    def wants_stdin(self) -> bool:
        return len(self._stdin) < WINDOW_BYTES

    def add_stdin(self, data: bytes) -> bytes:
        self._stdin = memoryview(b"".join((self._stdin, data)))
        return self._more_stdin()

    def end_stdin(self) -> bytes:
        self._stdin_whole = True
        return self._more_stdin()

    def on_credit(self, frame: protocol.StdinCredit) -> bytes:
        if self.id & protocol.DURABLE and frame.offset <= self._stdin_credited + len(self._stdin):
            self._stdin_sent = max(self._stdin_sent, frame.offset)  # An earlier agent may have sent it.
        if not self._stdin_credited <= frame.offset <= self._stdin_sent:
            raise protocol.violation("credit for input that it was never given")
        self._stdin = self._stdin[frame.offset - self._stdin_credited :]
        self._stdin_credited = frame.offset
        return self._more_stdin()

    def output_bytes(self) -> int:
        return self._outputs[STDOUT].received + self._outputs[STDERR].received

    def result(self, frame: protocol.Exit) -> CommandResult:
        return CommandResult(
            exit_code=128 + frame.signal if frame.signal else frame.code,
            signal=frame.signal or None,
            stdout=b"" if self._paced else bytes(self._outputs[STDOUT].kept),
            stderr=b"" if self._paced else bytes(self._outputs[STDERR].kept),
            timed_out=frame.timed_out,
            truncated=frame.truncated,
        )

    def _credit(self, stream: int, offset: int) -> bytes:
        output = self._outputs[stream]
        if offset - output.credited < WINDOW_BYTES // 2:
            return b""
        output.credited = offset
        return protocol.credit(self.id, stream, offset)

    def _more_stdin(self) -> bytes:
        if self._stdin_ended:
            return b""
        base, window = self._stdin_credited, self._stdin[:WINDOW_BYTES]
        frames = [
            protocol.stdin(self.id, base + start, bytes(window[start : start + MAX_CHUNK_BYTES]))
            for start in range(self._stdin_sent - base, len(window), MAX_CHUNK_BYTES)
        ]
        self._stdin_sent = base + len(window)
        if self._stdin_whole and len(window) == len(self._stdin):
            self._stdin_ended = True
            frames.append(protocol.stdin(self.id, self._stdin_sent, b""))
        return b"".join(frames)
