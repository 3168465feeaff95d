"""The gateway's HTTP routes."""

import logging
import re
from collections.abc import Iterable
from http import HTTPStatus

from aiohttp import web
from aiohttp.typedefs import Middleware

from brink.api import routes
from brink.api.builds import SHA256, BuildRequest
from brink.api.episodes import RecordRequest
from brink.api.failures import Failure
from brink.api.keys import KeyRequest
from brink.api.leases import LeaseRequest, PrefetchRequest
from brink.api.serving import answer, bearer, body_of, failures_as_json
from brink.errors import BadInput, PoolNotFound
from brink.resources.meta import is_object_name
from brink_gateway.auth.keys import Keys, is_key
from brink_gateway.auth.reviews import AccessReviewer, Permission, User
from brink_gateway.cluster.pools import Pool, PoolCache
from brink_gateway.common.metrics import count_failures
from brink_gateway.leader.forwarder import Call, LeaderForwarder
from brink_gateway.leases.granter import LeaseGranter
from brink_gateway.leases.inspection import Inspector
from brink_gateway.leases.node_leases import NodeLeases
from brink_gateway.leases.outcomes import LeaseName
from brink_gateway.leases.selector import LabelSelector
from brink_gateway.proxy.builds import BuildProxy
from brink_gateway.proxy.recordings import RecordingProxy
from brink_gateway.proxy.sandboxes import SandboxProxy
from brink_gateway.scheduling.schedulers import Schedulers

log = logging.getLogger(__name__)

_SANDBOX_ROUTES = (routes.COMMAND, routes.SHELL, routes.FILE, routes.ARCHIVE, routes.PORTS, routes.SANDBOX)
_MAX_BODY_BYTES = 1 << 20
_LEASE_NAME = re.compile(routes.NAME_PATTERN)


class GatewayApi:
    """Handles the routes. Each first settles who calls and whether they may, and only then looks for the pool."""

    def __init__(
        self,
        reviewer: AccessReviewer,
        keys: Keys,
        pools: PoolCache,
        leader: LeaderForwarder,
        granter: LeaseGranter,
        node_leases: NodeLeases,
        inspector: Inspector,
        schedulers: Schedulers,
        sandbox_proxy: SandboxProxy,
        recording_proxy: RecordingProxy,
        build_proxy: BuildProxy,
    ) -> None:
        self._reviewer = reviewer
        self._keys = keys
        self._pools = pools
        self._leader = leader
        self._granter = granter
        self._node_leases = node_leases
        self._inspector = inspector
        self._schedulers = schedulers
        self._sandbox_proxy = sandbox_proxy
        self._recording_proxy = recording_proxy
        self._build_proxy = build_proxy

    def application(self, first: Middleware, more_routes: Iterable[web.RouteDef]) -> web.Application:
        """`first` sees each request before its route does."""
        proxy = self._sandbox_proxy
        app = web.Application(
            middlewares=[first, failures_as_json, count_failures], client_max_size=_MAX_BODY_BYTES
        )
        app.add_routes(
            [
                web.put(routes.LEASE, self._grant),
                web.delete(routes.LEASE, self._end),
                web.get(routes.LEASES, self._list),
                web.delete(routes.LEASES, self._end_selected),
                web.get(routes.POOL_USAGE, self._usage),
                web.get(routes.ENTRY, self._enter),
                web.post(routes.IMAGES, self._prefetch),
                web.post(routes.BUILDS, self._build),
                web.put(routes.BUILD_CONTEXT, self._send_context),
                web.post(routes.EPISODES, self._record),
                web.post(routes.E2B_KEYS, self._give_key),
                web.post(routes.TOKEN, self._give_token),
                *more_routes,
                web.route("*", routes.FORK, proxy.to_node),
                web.post(routes.RENEWALS, proxy.to_node),
                web.post(routes.RELEASES, proxy.to_node),
                *(web.route(method, path, proxy.to_node) for path, method in routes.OF_OWN_SANDBOX.items()),
                web.get(routes.GRANT, proxy.attach),
                web.get(routes.TERMINAL, proxy.to_websocket),
                web.get(routes.PORT, proxy.to_websocket),
                *(web.route("*", path, proxy.to_sandbox) for path in _SANDBOX_ROUTES),
                web.route("*", "/{rest:(?s:.*)}", self._unknown),
            ]
        )
        return app

    async def _grant(self, request: web.Request) -> web.Response:
        # A gateway that does not lead sends E2B's requests here, with their keys.
        user, pool = await self._authorize(request, "create", takes_key=True)
        name = _lease_name(request, user, pool)

        async def serve(asked: LeaseRequest, retry: bool) -> web.Response:
            grant = await self._granter.grant(pool, name, asked, retry)
            return web.Response(body=grant, content_type="application/json")

        return await self._leader.handle(
            pool.uid, Call.of(request), await body_of(request, LeaseRequest), serve
        )

    async def _end(self, request: web.Request) -> web.Response:
        user, pool = await self._authorize(request, "create")
        name = _lease_name(request, user, pool)

        async def serve(_asked: LeaseRequest, _retry: bool) -> web.Response:
            await self._granter.end(name)
            return web.Response(status=HTTPStatus.NO_CONTENT)

        return await self._leader.handle(pool.uid, Call.of(request), LeaseRequest(), serve)

    async def _prefetch(self, request: web.Request) -> web.Response:
        _, pool = await self._authorize(request, "create", takes_key=True)

        async def serve(asked: PrefetchRequest, _retry: bool) -> web.Response:
            return answer(await self._schedulers.of(pool).prefetch(asked))

        return await self._leader.handle(
            pool.uid, Call.of(request), await body_of(request, PrefetchRequest), serve
        )

    async def _build(self, request: web.Request) -> web.Response:
        _, pool = await self._authorize(request, "create")
        return await self._build_proxy.ask(pool, await body_of(request, BuildRequest), bearer(request))

    async def _send_context(self, request: web.Request) -> web.Response:
        _, pool = await self._authorize(request, "create")
        if not re.fullmatch(SHA256, key := request.match_info["key"]):
            raise BadInput("a build's key is that of its BuildStatus")
        return await self._build_proxy.send_context(pool, key, request.content)

    async def _record(self, request: web.Request) -> web.StreamResponse:
        user, pool = await self._authorize(request, "record")

        async def reauthorize() -> None:
            # A recording may outlast its token, but not its permission or its pool.
            await self._reviewer.authorize(user, "record", pool.namespace, pool.name)
            if (await self._pools.get(pool.namespace, pool.name)).uid != pool.uid:
                raise PoolNotFound(f"the pool {pool.key} was replaced. Ask again.")

        asked = await body_of(request, RecordRequest)
        return await self._recording_proxy.serve(request, pool.uid, asked, reauthorize)

    async def _list(self, request: web.Request) -> web.Response:
        _, pool = await self._authorize(request, "list")
        return answer(await self._node_leases.find(pool.uid, _selector(request)))

    async def _end_selected(self, request: web.Request) -> web.Response:
        user, pool = await self._authorize(request, "delete")
        if not request.query:
            raise BadInput("give a labelSelector. An empty one ends every lease of the pool")
        cause = f"{user.name} ended the lease"
        return answer(await self._node_leases.end(pool.uid, _selector(request), cause))

    async def _usage(self, request: web.Request) -> web.Response:
        user, pool = await self._authorize(request, "list")
        is_admin = await self._reviewer.may(user, "enter", pool.namespace, pool.name)
        return answer(await self._inspector.usage(pool, _selector(request), None if is_admin else user.name))

    async def _enter(self, request: web.Request) -> web.Response:
        user, pool = await self._authorize(request, "create")
        if not is_object_name(sandbox := request.match_info["sandbox"]) or "." in sandbox:
            raise BadInput("a sandbox has an id such as g-0123456789ab. See `brink top`.")
        grant = await self._inspector.grant(pool, sandbox)
        if grant.lease.owner != user.name:
            await self._reviewer.authorize(user, "enter", pool.namespace, pool.name)
            log.info("%s enters the sandbox %s of %s.", user.name, sandbox, grant.lease.owner)
        return answer(grant)

    async def _give_key(self, request: web.Request) -> web.Response:
        user, pool = await self._authorize(request, "create")
        return answer(self._keys.issue(user, pool.namespace, pool.name, await body_of(request, KeyRequest)))

    async def _give_token(self, request: web.Request) -> web.Response:
        return answer(self._reviewer.certificates.issue(request.get_extra_info("peercert")))

    async def _unknown(self, request: web.Request) -> web.Response:
        await self._reviewer.authenticate(bearer(request))
        failure = Failure.of(BadInput("the gateway has no such route. Check the method and the path."))
        return answer(failure, HTTPStatus.NOT_FOUND)

    async def _authorize(
        self, request: web.Request, permission: Permission, takes_key: bool = False
    ) -> tuple[User, Pool]:
        namespace, pool = request.match_info["namespace"], request.match_info["pool"]
        if takes_key and is_key(bearer(request)):
            user = self._keys.read(bearer(request)).user_in(namespace, pool)
        else:
            user = await self._reviewer.authenticate(bearer(request))
        if not (is_object_name(namespace) and is_object_name(pool)):
            raise BadInput(
                "the names of a namespace and a pool have only lower-case letters, digits, - and ."
            )
        await self._reviewer.authorize(user, permission, namespace, pool)
        return user, await self._pools.get(namespace, pool)


def _lease_name(request: web.Request, user: User, pool: Pool) -> LeaseName:
    if not _LEASE_NAME.fullmatch(name := request.match_info["lease"]):
        raise BadInput(f"the name of a lease must match {routes.NAME_PATTERN}")
    return LeaseName(pool.uid, user.name, name)


def _selector(request: web.Request) -> LabelSelector:
    """Reads the query's selector. A misspelt parameter is refused, since ignoring it would end every lease."""
    if list(request.query) not in ([], ["labelSelector"]):
        raise BadInput("this route takes one parameter, labelSelector")
    return LabelSelector(request.query.get("labelSelector", ""))
