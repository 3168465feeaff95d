"""The routes by which the gateway has the images of leases resolved and fetched. They take no slot."""

from aiohttp import web

from brink.api import holds
from brink.api.failures import Unavailable
from brink.api.holds import ImageAnswer, LayeredImage, ResolveRequest, image_key
from brink.api.serving import answer, body_of
from brink.image_names import allowed
from brink.resources.node import PoolOrder
from brink_agent.errors import LaunchFailed
from brink_agent.images.images import Images
from brink_agent.leases.digests import TagDigests
from brink_agent.pools.controller import PoolController


class LeaseImages:
    def __init__(self, images: Images, pool: PoolController, digests: TagDigests) -> None:
        self.fetches = 0
        """Rises whenever a fetch has ended, and so may have changed what is ready."""
        self._images = images
        self._pool = pool
        self._digests = digests

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get(holds.PINS, self._list),
            web.post(holds.PINS, self._keep),
            web.post(holds.RESOLVE, self._resolve),
            web.post(holds.FETCH, self._fetch),
        ]

    def ready(self) -> set[str]:
        if not (order := self._pool.order):
            return set()
        images, runtime = self._images.of(order.namespace), order.sandbox.runtime
        digests = (
            images.ready(runtime)[: holds.MAX_IMAGES_TOLD] + images.layers(runtime)[: holds.MAX_LAYERS_TOLD]
        )
        return set(map(image_key, digests))

    async def _list(self, request: web.Request) -> web.Response:
        return answer(self._digests.of(request.match_info["pool_uid"]))

    async def _keep(self, request: web.Request) -> web.Response:
        image = await body_of(request, LayeredImage)
        self._digests.keep(self._allowing(request, image.name).uid, image)
        return web.Response(status=204)

    async def _resolve(self, request: web.Request) -> web.Response:
        name = (await body_of(request, ResolveRequest)).name
        order = self._allowing(request, name)
        try:
            return answer(ImageAnswer(image=await self._images.of(order.namespace).resolve(name)))
        except LaunchFailed as error:
            return answer(ImageAnswer(problem=error.problem))

    async def _fetch(self, request: web.Request) -> web.Response:
        image = await body_of(request, LayeredImage)
        order = self._allowing(request, image.name)
        self._digests.keep(order.uid, image)
        try:
            await self._images.of(order.namespace).fetch(image.reference, order.sandbox.runtime)
        except LaunchFailed as error:
            return answer(ImageAnswer(problem=error.problem))
        finally:
            self.fetches += 1
            self._pool.changed.fire()
        return answer(ImageAnswer(image=image))

    def _allowing(self, request: web.Request, name: str) -> PoolOrder:
        """Returns the order, if it allows the image. If the gateway disagrees, one has yet to hear of an edit."""
        order = self._pool.order
        if order is None or order.uid != request.match_info["pool_uid"]:
            raise Unavailable("the node does not serve this pool now")
        if not allowed(name, order.sandbox.leasable_images):
            raise Unavailable(f"the pool's allowedImages, as the node has them, do not match {name}")
        return order
