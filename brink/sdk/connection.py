"""One HTTP/1.1 connection over TLS, on a socket that belongs to no thread and no event loop.

A general client would cost more CPU than the command that it carries, and would serve only one of the two
ways of waiting. llhttp does the parsing.
"""

import contextlib
import os
import socket
import ssl
import time
from collections.abc import Awaitable, Callable, Generator
from dataclasses import dataclass

import httptools

from brink.api.routes import RETRY_HEADER
from brink.sdk.descriptors import CALL_SHARE
from brink.sdk.waiting import Waiter, is_ready

Chunks = Generator[bytes, None, None]

_RECORD_BYTES = 16384
_RECORDS_AT_ONCE = 16
_CHECK_SECONDS = 1.0


class Dropped(Exception):
    """An attempt got no whole answer. It never leaves the SDK."""


class Unconnected(Dropped):
    """Nothing was sent."""


class Refused(Unconnected):
    """The host is up, and nothing listens."""


class Silent(Dropped):
    """The connection stayed open, and nothing came."""


@dataclass(slots=True, eq=False)
class Request:
    """An HTTP request, with the state that lasts through all of its attempts."""

    method: str
    path: str
    token: str
    waiter: Waiter
    silence_seconds: float
    body: bytes | Callable[[], Chunks] = b""
    headers: str = ""
    """Whole lines."""
    check: Callable[[], None] = lambda: None
    """Called each second of a wait. It raises when the answer is no longer worth waiting for."""
    on_silence: Callable[[], Awaitable[None]] | None = None
    """If given, silence is no failure unless this raises."""
    descriptor_share: float = CALL_SHARE
    may_have_arrived: bool = False
    is_quick: bool = False
    """A short command that is not streamed. A worker serves those faster, on connections that carry no others."""


class Connection:
    """A TLS connection that carries one request at a time.

    While it carries a request, it is also the answer: `status`, then `read` or `read_all`, then `close`.
    """

    def __init__(self, opened: ssl.SSLSocket, keep: Callable[["Connection"], None]) -> None:
        self.status = 0
        self.used_at = 0.0
        self._socket = opened
        self._descriptor = opened.fileno()
        self._keep = keep
        self._process = os.getpid()
        self._parser = httptools.HttpResponseParser(self)
        self._received: list[bytes] = []
        self._whole = self._reusable = False
        self._request: Request

    def on_headers_complete(self) -> None:
        self.status = self._parser.get_status_code()

    def on_body(self, data: bytes) -> None:
        self._received.append(data)

    def on_message_complete(self) -> None:
        self._whole = True
        self._reusable = self._parser.should_keep_alive()

    @property
    def hung_up(self) -> bool:
        """Whether the server has closed this idle connection.

        Finding out only by sending would leave in doubt whether the request arrived.
        """
        return is_ready(self._descriptor, False)

    async def handshake(self, request: Request) -> None:
        self._request = request
        while True:
            try:
                return self._socket.do_handshake()
            except (ssl.SSLWantReadError, ssl.SSLWantWriteError) as wanted:
                await self._wait(isinstance(wanted, ssl.SSLWantWriteError))

    async def send(self, request: Request, host: str, prefix: str) -> None:
        """Sends the request, and returns when the status has come."""
        self._request, self.status, self._whole, self._reusable = request, 0, False, False
        head = (
            f"{request.method} {prefix}{request.path} HTTP/1.1\r\nHost: {host}\r\n"
            f"Authorization: Bearer {request.token}\r\n{request.headers}"
        )
        if request.may_have_arrived:
            head += f"{RETRY_HEADER}: 1\r\n"
        request.may_have_arrived = True
        if isinstance(request.body, bytes):
            head += f"Content-Type: application/json\r\nContent-Length: {len(request.body)}\r\n\r\n"
            await self._write(head.encode() + request.body)
        else:
            await self._write(f"{head}Transfer-Encoding: chunked\r\n\r\n".encode())
            await self._write_chunks(request.body())
        while not self.status:
            await self._wait(False)
            self._receive()

    async def read(self) -> bytes:
        """Returns some more of the body, or nothing at its end."""
        while not (self._received or self._whole):
            await self._wait(False)
            self._receive()
        data = b"".join(self._received)
        self._received.clear()
        return data

    async def read_all(self) -> bytes:
        parts = []
        while self._received or not self._whole:
            parts.append(await self.read())
        return b"".join(parts)

    def close(self) -> None:
        """Keeps the connection for another request if its answer came whole."""
        if not self._reusable:
            return self.abort()
        self._received.clear()
        del self._request
        self.used_at = time.monotonic()
        return self._keep(self)

    def abort(self) -> None:
        if self._process == os.getpid():
            with contextlib.suppress(OSError):  # A forked child may have a copy, which would keep it open.
                self._socket.shutdown(socket.SHUT_RDWR)
        self._socket.close()

    async def _write_chunks(self, chunks: Chunks) -> None:
        with contextlib.closing(chunks):
            for chunk in filter(None, chunks):
                await self._write(b"%x\r\n%b\r\n" % (len(chunk), chunk))
                await self._request.waiter.sleep(0)
                self._receive()
                if self.status:  # Refused early. What is left unsent makes the connection useless.
                    self._keep = Connection.abort
                    return
        await self._write(b"0\r\n\r\n")

    async def _write(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            try:
                rest = rest[self._socket.send(rest) :]
            except (ssl.SSLWantReadError, ssl.SSLWantWriteError) as wanted:
                await self._wait(isinstance(wanted, ssl.SSLWantWriteError))
            except OSError as error:
                self._keep = Connection.abort
                self._receive()  # A server that hangs up may have said why.
                if self.status:
                    return
                raise Dropped(error) from None

    def _receive(self) -> None:
        try:
            for _ in range(_RECORDS_AT_ONCE):
                if self._whole:
                    return
                if not (data := self._socket.recv(_RECORD_BYTES)):
                    raise ConnectionResetError("the connection was closed")
                self._parser.feed_data(data)
        except (ssl.SSLWantReadError, ssl.SSLWantWriteError):
            pass
        except (OSError, httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            if not self._received:  # Else the reader gets that first, and meets the end again.
                raise Dropped(error) from None

    async def _wait(self, writing: bool) -> None:
        request, waited_seconds = self._request, 0.0
        while not await request.waiter.ready(self._descriptor, writing, _CHECK_SECONDS):
            request.check()
            # Counted, not read off the clock: a pause of this process is not the server's silence.
            waited_seconds += _CHECK_SECONDS
            if waited_seconds >= request.silence_seconds:
                if not request.on_silence:
                    raise Silent(f"no answer for {waited_seconds:g}s")
                await request.on_silence()
                waited_seconds = 0
