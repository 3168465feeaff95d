"""The HTTP clients with which the gateway calls agents and other gateways: one for calls, and one for streams."""

import contextlib
import math
import ssl
from http import HTTPStatus

import aiohttp
from pydantic import ValidationError

from brink.api.failures import Failure
from brink.api.relay import relaying_session
from brink.e2b.routes import PORTS
from brink.errors import BrinkError
from brink.sdk.connection import Request
from brink.sdk.endpoint import Endpoint, read_body
from brink.sdk.waiting import SUSPENDING

CONNECT_SECONDS = 5

_KEEPALIVE_SECONDS = 300


class Peer:
    """Calls one server through the SDK's connections, which cost a third of aiohttp's."""

    def __init__(self, server_name: str) -> None:
        self._server_name = server_name
        self._endpoint: Endpoint | None = None

    async def call(
        self,
        url: str,
        tls: ssl.SSLContext,
        method: str,
        path: str,
        token: str,
        body: bytes,
        headers: str = "",
    ) -> bytes:
        """Sends a request once, and returns its answer. Raises the server's own error, or Dropped."""
        if not (endpoint := self._endpoint) or (endpoint.url, endpoint.tls) != (url, tls):
            self.close()
            endpoint = self._endpoint = Endpoint(url, tls, self._server_name, CONNECT_SECONDS)
        endpoint.prune()
        request = Request(method, path, token, SUSPENDING, math.inf, body, headers)
        return await read_body(await endpoint.open(request))

    def close(self) -> None:
        if self._endpoint:
            self._endpoint.close()


def new_session() -> aiohttp.ClientSession:
    """Returns a session that keeps its connections, follows no redirect, and sends each request at most once."""
    return relaying_session(
        aiohttp.TCPConnector(limit=0, keepalive_timeout=_KEEPALIVE_SECONDS),
        timeout=aiohttp.ClientTimeout(sock_connect=CONNECT_SECONDS),
        middlewares=(_send_once,),
    )


def failure_in(status: int, body: bytes) -> BrinkError:
    with contextlib.suppress(ValidationError):
        if isinstance(error := Failure.model_validate_json(body).exception(), BrinkError):
            return error
    return BrinkError(f"the answer was HTTP {status}")


async def _send_once(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    try:
        response = await send(request)
    except aiohttp.ClientConnectorError:
        raise
    except (aiohttp.ClientOSError, aiohttp.ServerDisconnectedError) as error:
        # After these two aiohttp would send a PUT again, and nothing would mark it as a retry.
        raise aiohttp.ClientConnectionError(str(error)) from error
    is_upgrade, is_from_a_port = "Upgrade" in request.headers, request.url.raw_path.startswith(PORTS)
    if (
        is_from_a_port and not is_upgrade
    ):  # A sandbox's own server may answer as it likes, and that is passed on.
        return response
    if HTTPStatus.MULTIPLE_CHOICES <= response.status < HTTPStatus.BAD_REQUEST:
        response.close()
        raise aiohttp.ClientConnectionError("it answered with a redirect, and the gateway follows none")
    if is_upgrade and not is_from_a_port and response.status != HTTPStatus.SWITCHING_PROTOCOLS:
        # aiohttp would drop the body, which says why.
        raise failure_in(response.status, await response.read())
    return response
