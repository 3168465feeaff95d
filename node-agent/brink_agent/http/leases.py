"""The supervisor's routes: holds and lists for the gateway, renewals, releases and forks for holders."""

import hmac
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from aiohttp import web
from aiohttp.typedefs import Handler

from brink.access import token_digest
from brink.api import holds as hold_routes
from brink.api import routes
from brink.api.holds import GrantQuery, Grants, HoldAnswer, HoldRequest, LeaseIds
from brink.api.leases import ForkRequest, LeaseList, Renewal, Terms, Tokens
from brink.api.serving import answer, bearer, body_of, failures_as_json
from brink.api.tokens import SandboxToken
from brink.errors import BadInput, SandboxCrashed, Unauthorized
from brink_agent.http.lease_images import LeaseImages
from brink_agent.http.recordings import Recorders
from brink_agent.http.slots import SlotStream
from brink_agent.leases.forks import Forks
from brink_agent.leases.holds import Holds, Refused
from brink_agent.leases.table import LeaseTable
from brink_agent.tasks import Signal

_MAX_BODY_BYTES = 8 << 20
_FORKS = routes.FORK.format(lease="")
_FOR_HOLDERS = (routes.RENEWALS, routes.RELEASES, *routes.OF_OWN_SANDBOX, hold_routes.SANDBOX_GRANT)


@dataclass(eq=False)
class LeaseApi:
    _leases: LeaseTable
    _holds: Holds
    _forks: Forks
    _images: LeaseImages
    _recorders: Recorders
    _more_routes: Sequence[web.RouteDef]
    _changed: Signal
    _token_key: bytes
    _node_token_digest: Callable[[], str | None]

    def application(self) -> web.Application:
        @web.middleware
        async def authenticated(request: web.Request, handler: Handler) -> web.StreamResponse:
            if request.path in _FOR_HOLDERS or request.path.startswith(_FORKS):
                self._sandbox_of(request)
            elif not hmac.compare_digest(token_digest(bearer(request)), self._node_token_digest() or ""):
                raise Unauthorized("this route is the gateway's: ask the gateway for a lease")
            return await handler(request)

        app = web.Application(middlewares=[failures_as_json, authenticated], client_max_size=_MAX_BODY_BYTES)
        hold = hold_routes.HOLD.format(hold="{hold:[A-Za-z0-9_-]{1,128}}")  # It names a file.
        app.add_routes(
            [
                web.put(hold, self._place),
                web.post(hold, self._commit),
                web.delete(hold, self._withdraw),
                web.get(hold_routes.SLOTS, self._stream_slots),
                web.get(hold_routes.NODE_LEASES, self._list),
                web.post(hold_routes.NODE_LEASES, self._revoke),
                web.post(hold_routes.NODE_GRANTS, self._find_grants),
                web.post(hold_routes.NODE_EPISODES, self._recorders.stream),
                web.post(routes.RENEWALS, self._renew),
                web.post(routes.RELEASES, self._release),
                web.put(routes.FORK, self._fork),
                web.delete(routes.FORK, self._end_fork),
                *self._images.routes(),
                *self._more_routes,
            ]
        )
        return app

    async def _place(self, request: web.Request) -> web.Response:
        hold_id, asked = request.match_info["hold"], await body_of(request, HoldRequest)
        try:
            await self._holds.place(hold_id, asked)
        except Refused as refusal:
            return self._refuse(refusal)
        if asked.terms:
            return await self._grant(hold_id, asked.terms)
        return answer(HoldAnswer(slots=self._holds.slots()))

    async def _commit(self, request: web.Request) -> web.Response:
        return await self._grant(request.match_info["hold"], await body_of(request, Terms))

    async def _grant(self, hold_id: str, terms: Terms) -> web.Response:
        try:
            lease, access = self._leases.commit(hold_id, terms)
        except Refused as refusal:
            return self._refuse(refusal)
        await self._recorders.notice(lease)
        return answer(HoldAnswer(slots=self._holds.slots(), lease=lease, access=access))

    def _refuse(self, refusal: Refused) -> web.Response:
        return answer(HoldAnswer(slots=self._holds.slots(), refusal=str(refusal), problem=refusal.problem))

    async def _withdraw(self, request: web.Request) -> web.Response:
        self._leases.withdraw(request.match_info["hold"])
        return web.Response(status=204)

    async def _stream_slots(self, request: web.Request) -> web.StreamResponse:
        self._holds.end_filled()
        try:
            return await SlotStream(self._holds.slots, self._images, self._changed).serve(request)
        finally:
            self._holds.end_filled()

    async def _list(self, request: web.Request) -> web.Response:
        return answer(LeaseList(leases=self._leases.leases(request.match_info["pool_uid"])))

    async def _find_grants(self, request: web.Request) -> web.Response:
        asked = await body_of(request, GrantQuery)
        parts = self._leases.grants(request.match_info["pool_uid"], asked.owner, asked.id)
        return answer(Grants(parts=parts))

    async def _revoke(self, request: web.Request) -> web.Response:
        asked = await body_of(request, LeaseIds)
        ended = self._leases.revoke(request.match_info["pool_uid"], set(asked.ids), asked.owner, asked.cause)
        return answer(LeaseList(leases=ended))

    def _sandbox_of(self, request: web.Request) -> str:
        return SandboxToken.verified(bearer(request), self._token_key).sandbox

    async def _sandboxes_of(self, request: web.Request) -> list[str]:
        tokens = (await body_of(request, Tokens)).tokens
        return [SandboxToken.verified(token, self._token_key).sandbox for token in tokens]

    async def _renew(self, request: web.Request) -> web.Response:
        lost = self._leases.renew(await self._sandboxes_of(request))
        crashed = [sandbox for sandbox, ending in lost.items() if isinstance(ending, SandboxCrashed)]
        causes = {sandbox: str(ending) for sandbox, ending in lost.items()}
        return answer(Renewal(lost=causes, crashed=crashed or None))

    async def _release(self, request: web.Request) -> web.Response:
        self._leases.release(await self._sandboxes_of(request))
        return web.Response(status=204)

    def _original_and_name(self, request: web.Request) -> tuple[str, str]:
        if not re.fullmatch(routes.NAME_PATTERN, name := request.match_info["lease"]):
            raise BadInput(f"the name of a fork must match {routes.NAME_PATTERN}")
        return self._sandbox_of(request), name

    async def _fork(self, request: web.Request) -> web.Response:
        asked = await body_of(request, ForkRequest)
        return answer(await self._forks.fork(*self._original_and_name(request), asked))

    async def _end_fork(self, request: web.Request) -> web.Response:
        self._forks.withdraw(*self._original_and_name(request))
        return web.Response(status=204)
