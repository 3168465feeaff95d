"""Passes a build's requests to one node, which its content chooses. So every replica picks the same one."""

import hashlib

import aiohttp
from aiohttp import web

from brink.api import routes
from brink.api.builds import POLL_SECONDS, BuildRequest
from brink.api.failures import Unavailable
from brink.api.holds import NODE_BUILD_CONTEXT, NODE_BUILDS
from brink.api.leases import PrefetchRequest
from brink.api.serving import answer, encoded
from brink.errors import ImageError
from brink_gateway.cluster.agent import AgentClient
from brink_gateway.cluster.nodes import NodeCache
from brink_gateway.cluster.pools import Pool
from brink_gateway.leader.forwarder import Call, LeaderForwarder
from brink_gateway.scheduling.schedulers import Schedulers


class BuildProxy:
    def __init__(self, nodes: NodeCache, leader: LeaderForwarder, schedulers: Schedulers) -> None:
        self._nodes = nodes
        self._leader = leader
        self._schedulers = schedulers

    async def wake(self, pool: Pool, token: str, seconds: float) -> None:
        """Has a pool that is scaled to zero ask for a node, and waits for that. Only the leader can ask."""
        pool.require_builds()
        if not pool.node_limit or self._nodes.serving(pool.uid):
            return

        async def serve(asked: PrefetchRequest, _retry: bool) -> web.Response:
            return answer(await self._schedulers.of(pool).prefetch(asked))

        path = routes.IMAGES.format(namespace=pool.namespace, pool=pool.name)
        call = Call("POST", path, token)
        await self._leader.handle(pool.uid, call, PrefetchRequest(images=[], timeout_seconds=seconds), serve)

    async def ask(self, pool: Pool, asked: BuildRequest, token: str) -> web.Response:
        await self.wake(pool, token, POLL_SECONDS)
        return await self._pass_on(pool, asked.key, "POST", NODE_BUILDS, encoded(asked))

    async def send_context(self, pool: Pool, key: str, archive: aiohttp.StreamReader) -> web.Response:
        return await self._pass_on(pool, key, "PUT", NODE_BUILD_CONTEXT, archive)

    async def _pass_on(
        self, pool: Pool, key: str, method: str, route: str, body: bytes | aiohttp.StreamReader
    ) -> web.Response:
        return await self.node_for(pool, key).pass_on(method, route.format(pool_uid=pool.uid, key=key), body)

    def node_for(self, pool: Pool, key: str) -> AgentClient:
        pool.require_builds()
        if not (serving := self._nodes.serving(pool.uid)):
            raise Unavailable(
                f"the pool {pool.key} has no node that can build. {pool.unready_message or ''}".strip()
            )
        if not (able := [each for each in serving if each.node.host and each.node.host.allowance.builds]):
            raise ImageError(
                "this cluster has no registry for built images. Ask its admin for brink's --build-registry."
            )
        return max(able, key=lambda each: hashlib.sha256(f"{key}{each.name}".encode()).digest())
