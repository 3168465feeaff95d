"""The routes that run and kill commands, and open and close persistent shells."""

import contextlib
import re

from aiohttp import web

from brink.api.commands import MAX_STDIN_BYTES, CommandEvent, CommandRequest, ShellRequest
from brink.api.failures import Failure
from brink.api.parsing import parsed
from brink.api.routes import RECEIVED_HEADER, RESUME_HEADER, RETRY_HEADER, STREAM
from brink.api.serving import encoded
from brink.errors import BadInput, BrinkError
from brink_agent.http import responses
from brink_agent.http.requests import name_of, read_body
from brink_agent.sessions.results import CommandOutput
from brink_agent.sessions.session import SandboxSession
from brink_agent.vsock.protocol import MAX_BODY_BYTES

_MAX_REQUEST_BYTES = MAX_STDIN_BYTES * 4 // 3 + 8 * MAX_BODY_BYTES
_JSON = {"Content-Type": "application/json"}
_OFFSETS = re.compile("([0-9]{1,8}), ?([0-9]{1,8})")


async def put_command(session: SandboxSession, request: web.Request) -> web.StreamResponse:
    name, commands, headers = name_of(request, "command"), session.commands, request.headers
    if received := headers.get(RECEIVED_HEADER):
        for earlier in received.split(","):
            commands.acknowledge(earlier.strip())
    retry = RETRY_HEADER in headers
    offsets = _offsets(request) if STREAM in headers.get("Accept", "") else None
    body = await read_body(session, request, _MAX_REQUEST_BYTES)
    asked = parsed(CommandRequest, body)

    # The sandbox is charged for stdin only while the command runs, so this handler lets go of it before it waits.
    if offsets:
        stream = commands.stream(name, asked, retry=retry, size_bytes=len(body), offsets=offsets)
        del asked, body
        return await _send_events(session, request, stream)
    running = commands.run(name, asked, retry=retry, size_bytes=len(body))
    del asked, body
    finished = await running
    if finished.is_small:
        return web.Response(body=responses.whole(finished), headers=_JSON)
    with commands.reading(finished):
        await (response := web.StreamResponse(headers=_JSON)).prepare(request)
        async for piece in responses.pieces(finished):
            await response.write(piece)
    return response


async def delete_command(session: SandboxSession, request: web.Request) -> web.StreamResponse:
    session.commands.kill(name_of(request, "command"))
    return web.Response(status=204)


async def put_shell(session: SandboxSession, request: web.Request) -> web.StreamResponse:
    name = name_of(request, "shell")
    await session.shells.open(name, parsed(ShellRequest, await read_body(session, request, MAX_BODY_BYTES)))
    return web.Response(status=204)


async def delete_shell(session: SandboxSession, request: web.Request) -> web.StreamResponse:
    await session.shells.close(name_of(request, "shell"))
    return web.Response(status=204)


def _offsets(request: web.Request) -> tuple[int, int]:
    if given := _OFFSETS.fullmatch(request.headers.get(RESUME_HEADER, "0,0")):
        return int(given[1]), int(given[2])
    raise BadInput(f"{RESUME_HEADER} must give the bytes of stdout and stderr that have come, such as 120,0.")


async def _send_events(
    session: SandboxSession,
    request: web.Request,
    stream: contextlib.AbstractAsyncContextManager[CommandOutput],
) -> web.StreamResponse:
    response = web.StreamResponse(headers={"Content-Type": STREAM})
    try:
        async with stream as output:
            await response.prepare(request)
            async for which, chunk in output.chunks:
                await response.write(responses.output_line(which, chunk))
            last = CommandEvent(result=responses.summary(await output.finished()))
    except BrinkError as error:
        if not response.prepared:
            raise
        last = CommandEvent(failure=(failure := Failure.of(error)))
        session.counters.failures[failure.error] += 1
    await response.write(encoded(last) + b"\n")
    return response
