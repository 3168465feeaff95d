"""Serves the SDK's plain commands without aiohttp, which would be a third of their cost.

It parses no HTTP but the one spelling that the SDK sends, whole in one read. At anything else it hands the
connection to aiohttp for good, so the SDK keeps other requests off these connections.
"""

import asyncio
import re
import socket
from collections.abc import Callable
from typing import cast

from brink.api import routes
from brink.api.commands import CommandRequest
from brink.api.failures import Failure
from brink.api.parsing import parsed
from brink.api.serving import encoded
from brink.errors import BrinkError
from brink_agent.http import responses
from brink_agent.http.holders import Holder, Holders
from brink_agent.sessions.history import Outcome
from brink_agent.sessions.registry import SessionRegistry
from brink_agent.sessions.results import FinishedCommand

_PATH = routes.COMMAND.format(sandbox="([a-z0-9-]{1,64})", command=f"({routes.NAME_PATTERN})")
_HEAD = re.compile(
    rf"PUT {_PATH} HTTP/1\.1\r\nHost: [!-~]+\r\nAuthorization: Bearer ([!-~]+)\r\n"
    rf"(?:{routes.RECEIVED_HEADER}: ([!-~]+)\r\n)?"
    r"Content-Type: application/json\r\nContent-Length: ([0-9]{1,5})\r\n\r\n"
)
_ANSWER = b"HTTP/1.1 %d \r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n%b"
_LONG_ANSWER = b"HTTP/1.1 200 \r\nContent-Type: application/json\r\nTransfer-Encoding: chunked\r\n\r\n"


class QuickConnection(asyncio.Protocol):
    transport: asyncio.Transport

    def __init__(
        self, sessions: SessionRegistry, holders: Holders, general: Callable[[], asyncio.Protocol]
    ) -> None:
        self._sessions = sessions
        self._holders = holders
        self._general = general
        self._holder: Holder | None = None
        """Of the request that is under way."""
        self._writable = asyncio.Event()
        self._sending: asyncio.Task[None] | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        self._writable.set()

    def data_received(self, data: bytes) -> None:
        if self._holder or not self._writable.is_set():  # It has not waited for its answer, as the SDK would.
            self.transport.abort()
        elif not self._start(data):
            self.transport.set_protocol(general := self._general())
            general.connection_made(self.transport)
            general.data_received(data)

    def pause_writing(self) -> None:
        self._writable.clear()

    def resume_writing(self) -> None:
        self._writable.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self._end_request()
        if self._sending:
            self._sending.cancel()

    def _start(self, data: bytes) -> bool:
        """Returns False, having started nothing, unless this is a good request for a new command."""
        head = _HEAD.match(data.decode("latin-1"))
        if not head or head[1] in self._sessions.paused or int(head[5]) != len(body := data[head.end() :]):
            return False
        try:
            holder = self._holders.authenticate(head[3], head[1])
            holder.session.check_open()
            commands = holder.session.commands
            for earlier in head[4].split(",") if head[4] else ():
                commands.acknowledge(earlier)
            self._holder, holder.requests[id(self)] = holder, self
            if not commands.start(head[2], parsed(CommandRequest, body), len(body), self._answer):
                self._end_request()
                return False
        except BrinkError as error:
            self._fail(error)
        return True

    def _answer(self, outcome: Outcome) -> None:
        if not self._holder:
            return
        if isinstance(outcome, BrinkError):
            self._fail(outcome)
        elif outcome.is_small:
            self._send(200, responses.whole(outcome))
        else:
            claim = self._holder.session.commands.reading(outcome)
            self._sending = asyncio.create_task(self._send_pieces(outcome))
            self._sending.add_done_callback(lambda _: claim.release())

    def _fail(self, error: BrinkError) -> None:
        failure = Failure.of(error)
        self._sessions.counters.failures[failure.error] += 1
        self._send(failure.status, encoded(failure))

    def _send(self, status: int, body: bytes) -> None:
        if not self.transport.is_closing():
            self.transport.write(_ANSWER % (status, len(body), body))
        self._end_request()

    async def _send_pieces(self, finished: FinishedCommand) -> None:
        try:
            self.transport.write(_LONG_ANSWER)
            async for piece in responses.pieces(finished):
                self.transport.write(b"%x\r\n%b\r\n" % (len(piece), piece))
                await self._writable.wait()
            self.transport.write(b"0\r\n\r\n")
        except (OSError, RuntimeError):  # The second is uvloop's, for a connection that has closed.
            self.transport.abort()
        self._end_request()

    def _end_request(self) -> None:
        if self._holder:
            del self._holder.requests[id(self)]
            self._holder = None
