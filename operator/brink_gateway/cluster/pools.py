"""The cluster's pools, as a watch last showed them."""

import asyncio
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from pydantic import ValidationError

from brink import image_names
from brink.api.failures import Unavailable
from brink.errors import BrinkError, ImageError, PoolNotFound
from brink.kube.cluster import Cluster
from brink.kube.connection import ClusterError
from brink.kube.kinds import Kind, Object
from brink.resources.image import ResolvedImage
from brink.resources.overrides import SandboxOverrides
from brink.resources.pool import SandboxPool
from brink.resources.sandbox import Sandbox
from brink.resources.units import seconds
from brink_gateway.cluster.agent import AgentClient
from brink_gateway.cluster.nodes import NodeCache
from brink_gateway.common.cache import LookupCache, Ttls
from brink_gateway.common.tasks import BackgroundTasks, wait_until

_CATCH_UP_SECONDS = 5


@dataclass(frozen=True)
class Pool:
    """The parts of a SandboxPool that the gateway needs."""

    namespace: str
    name: str
    uid: str
    settled_capacity: int | None
    """Its size, if it is Ready at its current spec."""
    unready_message: str | None
    """Why it is not Ready."""
    sandbox: Object
    image: Object | None = None
    """Its status.image."""
    node_limit: int | None = None
    """If it follows demand: the most nodes that it may have."""
    scale_down_seconds: float = 0

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def own_image(self) -> ResolvedImage | None:
        """The pool's image. It is None if the spec names none, or one that has yet to be resolved."""
        current = self.image and self.image["name"] == self.sandbox.get("image")
        return ResolvedImage.model_validate(self.image) if current else None

    def other_image(self, asked: str | None) -> str | None:
        """Normalises the name that a lease asks for, or returns None if it means the pool's own image.

        Raises BadInput if the name is invalid, and ImageError if the pool does not allow it.
        """
        if asked is None:
            return None
        name, resolved = str(image_names.parse(asked)), self.own_image
        own, patterns = self.sandbox.get("image", ""), self.sandbox.get("allowedImages", [])
        reference = resolved and resolved.reference
        if image_names.is_valid(own) and name in (str(image_names.parse(own)), reference):
            return None
        if image_names.allowed(name, [image_names.BUILT]):
            self.require_builds()
        elif not image_names.allowed(name, patterns):
            raise ImageError(
                f"the pool {self.key} does not allow the image {name}. Add a pattern that matches it to the"
                f" pool's sandbox.allowedImages, which has {', '.join(patterns)[:300] or 'none'}."
            )
        return name

    def require_builds(self) -> None:
        if not self.sandbox.get("allowBuilds"):
            raise ImageError(
                f"the pool {self.key} does not allow builds. Set its sandbox.allowBuilds to true."
            )

    @classmethod
    def of(cls, body: Object) -> "Pool":
        """Reads a pool without parsing its spec, so that one whose spec this version cannot read still serves."""
        metadata, status = body["metadata"], body.get("status", {})
        ready: Object = next((each for each in status.get("conditions", []) if each["type"] == "Ready"), {})
        is_ready = ready.get("status") == "True"
        settled = is_ready and status.get("observedGeneration") == metadata["generation"]
        spec = body.get("spec", {})
        return cls(
            metadata["namespace"],
            metadata["name"],
            metadata["uid"],
            status.get("capacity", 0) if settled else None,
            None if is_ready else ready.get("message", "The operator has not seen it yet."),
            spec.get("sandbox", {}),
            status.get("image"),
            spec.get("maxNodes", sys.maxsize) if "minNodes" in spec else None,
            seconds(spec.get("scaleDownAfter", "0s")),
        )


class PoolCache:
    """Holds every pool that exists and is not being deleted."""

    def __init__(self, cluster: Cluster, tasks: BackgroundTasks) -> None:
        self.by_key: dict[str, Pool] = {}
        """By namespace/name."""
        self.on_delete: list[Callable[[Pool], None]] = []
        self._cluster = cluster
        self._changed = asyncio.Event()
        self._lookups: LookupCache[bool] = LookupCache(tasks, Ttls())

    async def get(self, namespace: str, name: str) -> Pool:
        """Returns the pool, or raises PoolNotFound once the API server has confirmed that there is none."""
        key = f"{namespace}/{name}"
        if key not in self.by_key:
            # A caller who has just created the pool may be ahead of the watch.
            try:
                async with asyncio.timeout(_CATCH_UP_SECONDS):
                    if await self._lookups.get(key, lambda: self._exists(namespace, name)):
                        await wait_until(lambda: key in self.by_key, self._changed)
            except (TimeoutError, ClusterError) as error:
                raise Unavailable(
                    f"the gateway cannot tell whether the pool {key} exists. Try again."
                ) from error
        if key not in self.by_key:
            raise PoolNotFound(f"there is no pool {key}. List them with `kubectl get sandboxpools -A`.")
        return self.by_key[key]

    def update(self, key: str, body: Object | None) -> None:
        """Applies an event of the watch. `body` is None for a deletion."""
        before = self.by_key.pop(key, None)
        if body := _unless_deleted(body):
            self.by_key[key] = Pool.of(body)
        self._changed.set()
        if before and not (body and self.by_key[key].uid == before.uid):
            for notify in self.on_delete:
                notify(before)

    async def _exists(self, namespace: str, name: str) -> bool:
        body = await asyncio.to_thread(self._cluster.get_object, Kind.of(SandboxPool), name, namespace)
        return _unless_deleted(body) is not None


def _unless_deleted(body: Object | None) -> Object | None:
    return None if body is None or body["metadata"].get("deletionTimestamp") else body


class PoolView:
    """Shows one pool and its nodes as they are now, to requests that wait while both change."""

    def __init__(self, pool: Pool, pools: PoolCache, nodes: NodeCache) -> None:
        self.uid = pool.uid
        self.deleted = False
        self._first_seen = pool
        self._pools = pools
        self._nodes = nodes

    @property
    def current(self) -> Pool:
        return self._pools.by_key.get(self._first_seen.key, self._first_seen)

    @property
    def agents(self) -> Mapping[str, AgentClient]:
        return self._nodes.agents_of(self.uid)

    @property
    def serving_agents(self) -> list[AgentClient]:
        return self._nodes.serving(self.uid)

    def other_sandbox(self, overrides: SandboxOverrides | None) -> Sandbox | None:
        """Returns the sandbox that a lease gets, or None if that is the pool's own. Raises BadInput."""
        if not overrides:
            return None
        try:
            own = Sandbox.model_validate(self.current.sandbox)
        except ValidationError:
            raise BrinkError(f"the gateway cannot read the pool {self.current.key}. Upgrade it.") from None
        # All nodes have the same settings, and each checks for itself.
        hosts = (agent.node.host for agent in self.agents.values())
        sandbox = overrides.applied_to(own, next((host.allowance.egress for host in hosts if host), None))
        return None if sandbox == own else sandbox

    def require_present(self) -> None:
        if self.deleted:
            raise PoolNotFound(f"the pool {self.current.key} was deleted while this request waited")
