"""Serves a request here if this gateway leads its pool, and otherwise forwards it to the one that does."""

import asyncio
import contextlib
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TypeVar

from aiohttp import web

from brink.api.addresses import https_url, split_address
from brink.api.failures import Failure, Unavailable
from brink.api.leases import LeaseRequest, PrefetchRequest
from brink.api.routes import RETRY_HEADER
from brink.api.serving import answer, bearer, encoded
from brink.errors import BrinkError
from brink.sdk.connection import Dropped
from brink_gateway.auth.credentials import Credentials
from brink_gateway.common.connections import Peer
from brink_gateway.leader.election import TERM_SECONDS, Election

R = TypeVar("R", LeaseRequest, PrefetchRequest)

Serve = Callable[[R, bool], Awaitable[web.Response]]
"""Takes the request with the time that it has left, and whether an earlier attempt may have arrived."""

_FORWARDED_HEADER = "Brink-Forwarded"
_FAILOVER_SECONDS = 3 * TERM_SECONDS
_PAUSE_SECONDS = 0.5
_MIN_TIMEOUT_SECONDS = 0.001


@dataclass(frozen=True)
class Call:
    """A request of brink's own API, without its body."""

    method: str
    path: str
    token: str
    is_retry: bool = False
    is_forwarded: bool = False

    @classmethod
    def of(cls, request: web.Request) -> "Call":
        flags = RETRY_HEADER in request.headers, _FORWARDED_HEADER in request.headers
        return cls(request.method, request.rel_url.raw_path, bearer(request), *flags)


class LeaderForwarder:
    def __init__(self, election: Election, credentials: Credentials, server_name: str) -> None:
        self._election = election
        self._credentials = credentials
        self._peers = defaultdict[str, Peer](lambda: Peer(server_name))

    def forget_replicas(self, _pool_uids: object) -> None:
        for address in self._peers.keys() - self._election.replicas:
            self._peers.pop(address).close()

    async def handle(self, pool_uid: str, request: Call, asked: R, serve: Serve[R]) -> web.Response:
        """Returns the leader's response. If the leader changes meanwhile, the request goes to the new one."""
        deadline = time.monotonic() + asked.timeout_seconds
        retry = request.is_retry
        give_up_at, tried = 0.0, None
        while True:
            leader = self._election.leader_of(pool_uid)
            with contextlib.suppress(Dropped, TimeoutError):
                async with self._election.terms[pool_uid].timeout():
                    if self._election.leads(pool_uid):
                        return await serve(asked, retry)
                    if request.is_forwarded:
                        raise Unavailable("this gateway does not hold the pool's queue. Try again.")
                    response = await self._forward(request, leader, asked, retry) if leader else None
                    if response is not None:
                        return response
            now = time.monotonic()
            if not give_up_at or leader != tried:
                give_up_at, tried = now + _FAILOVER_SECONDS, leader
            if now > give_up_at:
                raise Unavailable(
                    f"the gateway that holds the pool's queue ({leader}) cannot be reached. Try again."
                )
            if leader == self._election.leader_of(pool_uid):
                with contextlib.suppress(TimeoutError):
                    async with self._election.terms[pool_uid].timeout():
                        await asyncio.sleep(_PAUSE_SECONDS)
            retry = True
            if asked.timeout_seconds:
                left_seconds = round(deadline - time.monotonic(), 3)
                asked = asked.but(timeout_seconds=max(left_seconds, _MIN_TIMEOUT_SECONDS))

    async def _forward(
        self, request: Call, leader: str, asked: LeaseRequest | PrefetchRequest, retry: bool
    ) -> web.Response | None:
        """Returns the leader's response, or None if it is unavailable.

        The leader reviews the caller's token itself, so gateways need no trust in each other.
        """
        url, tls = https_url(*split_address(leader)), self._credentials.client_tls
        body = b"" if request.method == "DELETE" else encoded(asked)
        headers = f"{_FORWARDED_HEADER}: 1\r\n" + f"{RETRY_HEADER}: 1\r\n" * retry
        try:
            body = await self._peers[leader].call(
                url, tls, request.method, request.path, request.token, body, headers
            )
        except Unavailable:
            return None
        except BrinkError as error:  # It is the leader's to count.
            return answer(failure := Failure.of(error), failure.status)
        return web.Response(body=body, content_type="application/json") if body else web.Response(status=204)
