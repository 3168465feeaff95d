"""The gateway's client for one node's agent."""

import asyncio
import contextlib
import logging
import random
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any, TypeVar

import aiohttp
from aiohttp import web
from aiohttp.http import HttpProcessingError
from pydantic import ValidationError
from yarl import URL

from brink.access import node_server_name, node_token
from brink.api.failures import Unavailable
from brink.api.holds import HEARTBEAT_SECONDS, QUIET, SLOTS, Slots
from brink.api.relay import CONNECTION_ERRORS, end_to_end
from brink.api.serving import encoded
from brink.errors import BrinkError
from brink.resources.host import Host
from brink.resources.model import Model
from brink.resources.node import SandboxNode
from brink.sdk.connection import Dropped
from brink_gateway.auth.credentials import Credentials
from brink_gateway.cluster.slots import SlotTracker
from brink_gateway.common.connections import CONNECT_SECONDS, Peer, failure_in, new_session
from brink_gateway.common.tasks import TimeoutGroup

log = logging.getLogger(__name__)

M = TypeVar("M", bound=Model)

_STREAM_TIMEOUT = aiohttp.ClientTimeout(connect=CONNECT_SECONDS, sock_read=3 * HEARTBEAT_SECONDS)
_CALL_SECONDS = 15
_FIRST_RETRY_SECONDS = 0.05
_MAX_RETRY_SECONDS = 1.0
_MAX_PORT = 65535


class AgentFailed(BrinkError):
    """The agent gave no usable answer. It may have done what was asked."""


@dataclass(frozen=True)
class NodeInfo:
    """The parts of a SandboxNode that the gateway needs."""

    url: URL | None
    workers: int
    pool_uid: str | None
    """The pool that the operator has given it."""
    guests: int
    reported_pool_uid: str | None
    """The pool whose guests it last reported, which differs while it drains."""
    architecture: str
    host: Host | None = None

    @classmethod
    def of(cls, node: SandboxNode) -> "NodeInfo":
        endpoint, order, report = node.status.endpoint, node.spec.pool, node.status.pool
        return cls(
            _origin(endpoint.url) if endpoint else None,
            endpoint.workers if endpoint else 0,
            order.uid if order else None,
            order.guests if order else 0,
            report.uid if report else None,
            node.status.host.architecture if node.status.host else "",
            node.status.host,
        )

    def worker_url(self, worker: int) -> URL | None:
        if not (self.url and self.url.port and worker < self.workers):
            return None
        port = self.url.port + 1 + worker
        return self.url.with_port(port) if port <= _MAX_PORT else None


def _origin(text: str) -> URL | None:
    try:
        url = URL(text)
        return url.origin() if url.scheme == "https" and url.port else None
    except ValueError:
        return None


class AgentClient:
    """Follows an agent's stream of slots, and calls its internal routes with the node's token.

    The agent is *live* while that stream delivers, and *silent* otherwise.
    """

    def __init__(
        self, name: str, node: NodeInfo, credentials: Credentials, on_change: Callable[[], None]
    ) -> None:
        self.name = name
        self.node = node
        self.slots = SlotTracker()
        self.silent_reason = "it has not been reached yet"
        """Why the agent is not live, when it is not."""
        self.first_attempt_done = asyncio.Event()
        """Is set once the agent has reported, or could not be reached."""
        self.backing_off = False
        """It has just refused a hold or failed at one, and is offered no other for a moment."""
        # A session of its own, so that no connection that one node's certificate opened is used for another.
        self.session = new_session()
        self._server_name = node_server_name(name)
        self._peer = Peer(self._server_name)
        self._credentials = credentials
        self._on_change = on_change
        self._calls = TimeoutGroup()
        self._streams = TimeoutGroup()
        self._wants_counts = False

    @property
    def live(self) -> bool:
        return self.slots.report is not None

    @property
    def tls(self) -> dict[str, Any]:
        return {"ssl": self._credentials.client_tls, "server_hostname": self._server_name}

    @property
    def pool_uids(self) -> set[str]:
        """The pools that may have leases here."""
        reported = self.slots.report.pool_uid if self.slots.report else None
        return {uid for uid in (self.node.pool_uid, self.node.reported_pool_uid, reported) if uid}

    def follow(self, *, counts: bool) -> None:
        """Says whether each change of the counts is wanted. Only a leader needs them before the next heartbeat."""
        if counts != self._wants_counts:
            self._wants_counts = counts
            self._streams.expire_all()

    def back_off(self, seconds: float) -> None:
        def wake() -> None:
            self.backing_off = False
            self.slots.revision += 1
            self._on_change()

        if not self.backing_off:
            self.backing_off = True
            self.slots.revision += 1
            # Jitter, so that two gateways that both believe they lead do not collide in step.
            asyncio.get_running_loop().call_later(seconds * random.uniform(0.5, 1), wake)

    async def watch_slots(self) -> None:
        """Keeps `slots` current, reconnecting as needed, until it is cancelled."""
        retry_seconds = _FIRST_RETRY_SECONDS
        try:
            while True:
                try:
                    await self._read_slots()
                    cause = "it ended its stream"
                except (*CONNECTION_ERRORS, BrinkError, ValueError, HttpProcessingError) as error:
                    cause = _cause(error)
                retry_seconds = (
                    _FIRST_RETRY_SECONDS if self.live else min(2 * retry_seconds, _MAX_RETRY_SECONDS)
                )
                self._mark_silent(cause)
                await asyncio.sleep(retry_seconds)
        finally:
            self.slots.clear()
            self._calls.expire_all()
            self._peer.close()
            await self.session.close()

    async def ask(
        self, method: str, path: str, body: Model | None, answer: type[M], wait_seconds: float = 0
    ) -> M:
        try:
            return answer.model_validate_json(await self.call(method, path, body, wait_seconds))
        except ValidationError as error:
            raise AgentFailed(f"the agent of {self.name} gave no {answer.__name__}") from error

    async def call(self, method: str, path: str, body: Model | None = None, wait_seconds: float = 0) -> bytes:
        """Sends a request and returns the response's body. Raises AgentFailed, at once if the agent falls silent."""
        self._require_live()
        url, token, tls = str(self._url), self._token, self._credentials.client_tls
        try:
            async with self._calls.timeout(wait_seconds + _CALL_SECONDS):
                return await self._peer.call(url, tls, method, path, token, encoded(body) if body else b"")
        except (Dropped, TimeoutError) as error:
            raise AgentFailed(f"the agent of {self.name} did not answer: {_cause(error)}") from error
        except (BrinkError, OSError) as error:
            raise AgentFailed(f"the agent of {self.name} failed: {error}") from error

    async def pass_on(
        self, method: str, path: str, body: bytes | aiohttp.StreamReader | None
    ) -> web.Response:
        """Returns the agent's answer, whatever its status. Raises Unavailable."""
        try:
            async with self._calls.timeout(), self._request(method, path, data=body) as response:
                return web.Response(
                    status=response.status, headers=end_to_end(response.headers), body=await response.read()
                )
        except CONNECTION_ERRORS as error:
            raise Unavailable(f"the agent of {self.name} did not answer: {_cause(error)}") from error

    def stream(self, path: str, body: Model) -> contextlib.AbstractAsyncContextManager[aiohttp.StreamReader]:
        """Opens a response that has heartbeats. Raises the agent's own error, or one of CONNECTION_ERRORS."""
        self._require_live()
        return self._open_stream("POST", path, encoded(body))

    def _require_live(self) -> None:
        if not self.live:
            raise AgentFailed(f"the agent of {self.name} is silent: {self.silent_reason}")

    @contextlib.asynccontextmanager
    async def _open_stream(
        self, method: str, path: str, data: bytes | None = None
    ) -> AsyncIterator[aiohttp.StreamReader]:
        async with self._request(method, path, data=data, timeout=_STREAM_TIMEOUT) as response:
            if response.status != HTTPStatus.OK:
                raise failure_in(response.status, await response.read())
            yield response.content

    @property
    def _url(self) -> URL:
        if self.node.url is None:
            raise AgentFailed("its SandboxNode has no endpoint")
        return self.node.url

    @property
    def _token(self) -> str:
        return node_token(self._credentials.access_key, self.name)

    def _request(self, method: str, path: str, **options: Any) -> "aiohttp.client._RequestContextManager":
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": "application/json"}
        url = URL(f"{self._url}{path}", encoded=True)
        return self.session.request(method, url, headers=headers, **self.tls, **options)

    async def _read_slots(self) -> None:
        """Returns when the agent ends its stream. Changing to the other kind of stream is no silence."""
        while True:
            try:
                async with self._streams.timeout() as until_changed:
                    return await self._read_stream(SLOTS if self._wants_counts else f"{SLOTS}?{QUIET}")
            except TimeoutError:
                if not until_changed.expired():
                    raise

    async def _read_stream(self, path: str) -> None:
        async with self._open_stream("GET", path) as lines:
            async for line in lines:
                report = Slots.model_validate_json(line)
                if not self.live:
                    log.info("The agent of %s is live.", self.name)
                    self.first_attempt_done.set()
                self.slots.update(report)
                self._on_change()

    def _mark_silent(self, cause: str) -> None:
        if self.live or cause != self.silent_reason:
            log.info("The agent of %s takes no leases: %s", self.name, cause)
        self.silent_reason = cause
        self.first_attempt_done.set()
        if self.live:
            self.slots.clear()
            self._calls.expire_all()
            self._on_change()


def _cause(error: BaseException) -> str:
    if isinstance(error, TimeoutError):
        return "it said nothing in time"
    if isinstance(error, aiohttp.ClientConnectorError):
        error = error.os_error
    return " ".join(str(error).split())[:200] or type(error).__name__
