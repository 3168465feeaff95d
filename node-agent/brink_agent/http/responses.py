"""Puts a command's outcome on the wire. Large output goes in pieces, so that encoding it stalls nobody."""

from binascii import b2a_base64
from collections.abc import AsyncIterator
from functools import partial

from brink.api.commands import CommandResponse
from brink_agent.sessions.results import FinishedCommand
from brink_agent.vsock.protocol import STDERR, STDOUT

_FIELDS = {STDOUT: b"stdout", STDERR: b"stderr"}
_BOOLEANS = (b"false", b"true")
_base64 = partial(b2a_base64, newline=False)


def summary(finished: FinishedCommand) -> CommandResponse:
    """Returns how a command ended, without its output."""
    result = finished.result
    return CommandResponse(
        exit_code=result.exit_code,
        signal=result.signal,
        timed_out=result.timed_out,
        truncated=result.truncated,
        duration_seconds=finished.duration_seconds,
    )


def whole(finished: FinishedCommand) -> bytes:
    """Returns the CommandResponse of a command whose output `is_small`."""
    stdout, stderr = _base64(finished.stdout.in_memory), _base64(finished.stderr.in_memory)
    return b'%b,"stdout":"%b","stderr":"%b"}' % (_opening(finished), stdout, stderr)


async def pieces(finished: FinishedCommand) -> AsyncIterator[bytes]:
    """Yields a CommandResponse of any size."""
    yield _opening(finished)
    for stream, output in ((STDOUT, finished.stdout), (STDERR, finished.stderr)):
        yield b',"%b":"' % _FIELDS[stream]
        async for piece in output.pieces():
            yield _base64(piece)
        yield b'"'
    yield b"}"


def output_line(stream: int, chunk: bytes) -> bytes:
    """Encodes a chunk of stdout or stderr as a CommandEvent, on a line of its own."""
    return b'{"%b":"%b"}\n' % (_FIELDS[stream], _base64(chunk))


def _opening(finished: FinishedCommand) -> bytes:
    """Returns the JSON of `summary`, up to its output. Every command pays for this, so it builds no model."""
    result = finished.result
    return b'{"exitCode":%d%b,"timedOut":%b,"truncated":%b,"durationSeconds":%.6f' % (
        result.exit_code,
        b',"signal":%d' % result.signal if result.signal else b"",
        _BOOLEANS[result.timed_out],
        _BOOLEANS[result.truncated],
        finished.duration_seconds,
    )
