"""The routes by which the holder of a lease works in a sandbox, and the check of its token before each."""

from collections.abc import Awaitable, Callable, Iterable

from aiohttp import web
from aiohttp.http import HttpProcessingError
from aiohttp.typedefs import Handler

from brink.api import routes
from brink.api.failures import Failure, GuestFileError, SandboxPaused
from brink.api.relay import hang_up
from brink.api.serving import answer, bearer
from brink.api.tokens import SandboxToken
from brink.errors import BadInput, BrinkError
from brink_agent.http import commands, files, ports, terminal
from brink_agent.http.holders import Holders
from brink_agent.http.quick import QuickConnection
from brink_agent.sessions.registry import SessionRegistry
from brink_agent.sessions.session import SandboxSession

_Route = Callable[[SandboxSession, web.Request], Awaitable[web.StreamResponse]]


async def _alive(session: SandboxSession, request: web.Request) -> web.StreamResponse:
    return web.Response(status=204)


async def _no_such_route(session: SandboxSession, request: web.Request) -> web.StreamResponse:
    raise BadInput(
        f"A sandbox has no route {request.method} {request.raw_path[:200]}. Check the API's reference."
    )


# They are tried in this order, so the busiest comes first.
_ROUTES: tuple[tuple[str, str, _Route], ...] = (
    ("PUT", routes.COMMAND, commands.put_command),
    ("DELETE", routes.COMMAND, commands.delete_command),
    ("GET", routes.FILE, files.get_file),
    ("PUT", routes.FILE, files.put_file),
    ("GET", routes.ARCHIVE, files.get_archive),
    ("PUT", routes.ARCHIVE, files.put_archive),
    ("PUT", routes.SHELL, commands.put_shell),
    ("DELETE", routes.SHELL, commands.delete_shell),
    ("GET", routes.TERMINAL, terminal.open_terminal),
    ("GET", routes.PORTS, ports.list_ports),
    ("GET", routes.PORT, ports.open_port),
    ("GET", routes.SANDBOX, _alive),
    ("*", routes.SANDBOX + "{rest:(?s:.*)}", _no_such_route),
    ("*", "/{rest:(?s:.*)}", _no_such_route),
)


class SandboxApi:
    """Serves the sessions of one worker over HTTP."""

    def __init__(self, sessions: SessionRegistry, token_key: bytes) -> None:
        self._sessions = sessions
        self._token_key = token_key
        self.holders = Holders(sessions, token_key)

    def application(self, more_routes: Iterable[web.RouteDef] = ()) -> web.Application:
        """Returns the routes. Serve them with `brink.api.serving.serving`, so that a hang-up cancels its handler."""
        app = web.Application()
        app.add_routes(more_routes)
        for method, path, route in _ROUTES:
            app.router.add_route(method, path, self._handler(route))
        return app

    def new_connection(self, general: web.Server) -> QuickConnection:
        return QuickConnection(self._sessions, self.holders, general)

    def _handler(self, route: _Route) -> Handler:
        async def handle(request: web.Request) -> web.StreamResponse:
            try:
                if self._sessions.paused and await self._is_paused(request, route):
                    return web.Response(status=204)
                holder = self.holders.authenticate(bearer(request), request.match_info.get("sandbox", ""))
                holder.session.check_open()
                holder.requests[id(request)] = request
                try:
                    return await route(holder.session, request)
                finally:
                    del holder.requests[id(request)]
            except (BrinkError, GuestFileError) as error:
                failure = Failure.of(error)
                self._sessions.counters.failures[failure.error] += 1
                if not request.writer.output_size:
                    return answer(failure, failure.status)
            except (ConnectionError, web.RequestPayloadError, HttpProcessingError):
                pass  # The caller has gone, or broke off its body.
            return hang_up(request)

        return handle

    async def _is_paused(self, request: web.Request, route: _Route) -> bool:
        """Returns True if the request asks whether a paused sandbox lives. Any other waits, passes or is refused."""
        sandbox_id = SandboxToken.verified(bearer(request), self._token_key).sandbox
        if not (ended := self._sessions.paused.get(sandbox_id)) or route is commands.delete_command:
            return False
        if route is commands.put_command and routes.RETRY_HEADER in request.headers:
            await ended.wait()  # It may be in the snapshot.
        elif route is not _alive:
            raise SandboxPaused(f"The sandbox {sandbox_id} is paused. Resume it first.")
        return route is _alive
