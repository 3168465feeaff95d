"""What the caller of a command gets: its output as it comes, and how it ended."""

from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable
from dataclasses import dataclass, field

from brink_agent.sessions.spool import PIECE_BYTES, Spool
from brink_agent.vsock import CommandResult
from brink_agent.vsock.protocol import STDERR, STDOUT


@dataclass(slots=True)
class FinishedCommand:
    """How a command ended. Its output is in the spools, unless it was streamed, and never in `result`."""

    result: CommandResult
    duration_seconds: float
    stdout: Spool = field(default_factory=Spool)
    stderr: Spool = field(default_factory=Spool)

    @property
    def is_small(self) -> bool:
        """Whether all of its output is in memory, and little enough to encode at once."""
        return len(self.stdout.in_memory) + len(self.stderr.in_memory) == self.output_bytes <= PIECE_BYTES

    @property
    def output_bytes(self) -> int:
        return self.stdout.size_bytes + self.stderr.size_bytes

    async def chunks(self, offsets: tuple[int, int] = (0, 0)) -> AsyncIterator[tuple[int, bytes]]:
        """Yields its stdout and then its stderr, each from its offset on, as a stream would have."""
        for stream, spool, offset in zip((STDOUT, STDERR), (self.stdout, self.stderr), offsets, strict=True):
            async for piece in spool.pieces(offset):
                yield stream, piece


@dataclass(frozen=True, slots=True)
class CommandOutput:
    """The output of a streamed command or a terminal. Read `chunks` to their end, and then await `finished()`."""

    chunks: AsyncIterable[tuple[int, bytes]]
    """Each is (STDOUT or STDERR, bytes). The command waits for a slow reader."""
    finished: Callable[[], Awaitable[FinishedCommand]]
