"""What the servers of the API share: reading a request, answering it, and listening."""

import asyncio
import contextlib
import ssl
from collections.abc import AsyncIterator, Callable
from functools import partial
from typing import TypeVar

from aiohttp import web
from aiohttp.typedefs import Handler

from brink.api.failures import Failure, GuestFileError, TooLarge
from brink.api.parsing import parsed
from brink.errors import BrinkError
from brink.resources.model import Model

M = TypeVar("M", bound=Model)

_BACKLOG = 4096


def bearer(request: web.BaseRequest) -> str:
    """Returns the request's bearer token, or an empty string."""
    scheme, _, token = request.headers.get("Authorization", "").partition(" ")
    return token if scheme.lower() == "bearer" else ""


async def body_of(request: web.Request, model: type[M]) -> M:
    """Reads and parses a request's body. Past the application's `client_max_size` it refuses, without reading on."""
    too_large = (request.content_length or 0) > request.client_max_size
    with contextlib.suppress(web.HTTPRequestEntityTooLarge):
        if not too_large:
            return parsed(model, await request.read())
    raise TooLarge(f"this request's body may be at most {request.client_max_size >> 20} MiB")


def encoded(body: Model) -> bytes:
    return body.__pydantic_serializer__.to_json(body, by_alias=True, exclude_none=True)


def answer(body: Model, status: int = 200) -> web.Response:
    return web.Response(body=encoded(body), status=status, content_type="application/json")


@web.middleware
async def failures_as_json(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except (BrinkError, GuestFileError) as error:
        if request.writer.output_size:
            raise  # An answer is under way. Breaking it off is the one way left to say that it is not whole.
        failure = Failure.of(error)
        return answer(failure, failure.status)


@contextlib.asynccontextmanager
async def serving(
    app: web.Application,
    host: str,
    port: int,
    tls: ssl.SSLContext | None = None,
    before: Callable[[web.Server], asyncio.Protocol] | None = None,
) -> AsyncIterator[None]:
    """Serves the application for as long as the block. A handler is cancelled when its caller hangs up.

    `before` makes a protocol that has each connection first, and may pass it on to the server that it is given.
    """
    runner = web.AppRunner(
        app, access_log=None, handler_cancellation=True, shutdown_timeout=1, auto_decompress=False
    )
    await runner.setup()
    assert runner.server
    factory = partial(before, runner.server) if before else runner.server
    try:
        listener = await asyncio.get_running_loop().create_server(
            factory, host or None, port, ssl=tls, backlog=_BACKLOG
        )
        with contextlib.closing(listener):
            yield
    finally:
        await runner.cleanup()
