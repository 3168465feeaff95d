"""The routes between the gateway and an agent, for the node's token. Internal.

The gateway takes a group by putting a hold on each node's slots, and commits the holds once all are filled. A hold
that is not committed expires, so a gateway that dies leaks nothing. Agents refuse what they cannot give, so no
mistake of a gateway can overfill a node.
"""

from dataclasses import replace
from typing import Annotated, Any

from pydantic import Field

from brink.api.leases import Lease, NodeAccess, Terms
from brink.resources.capacity import Resources
from brink.resources.image import ResolvedImage
from brink.resources.meta import Problem
from brink.resources.model import Model
from brink.resources.node import AdmissionLimit
from brink.resources.overrides import SandboxOverrides
from brink.resources.sandbox import Sandbox

SLOTS = "/internal/v1/slots"
"""GET streams Slots as JSON lines: at once, after changes, and every HEARTBEAT_SECONDS."""
QUIET = "quiet"
"""In the query of SLOTS: a change of the counts alone can wait for the next heartbeat."""
HOLD = "/internal/v1/holds/{hold}"
"""PUT takes a HoldRequest and gives a HoldAnswer. POST takes Terms, commits, and gives a HoldAnswer.

DELETE gives 204 and ends the hold, even a committed one, or one whose PUT is still on its way.
"""
NODE_LEASES = "/internal/v1/pools/{pool_uid}/leases"
"""GET gives a LeaseList of the parts on this node. POST takes LeaseIds, ends them, and lists those ended."""
NODE_GRANTS = "/internal/v1/pools/{pool_uid}/grants"
"""POST takes a GrantQuery, and gives Grants."""
SANDBOX_GRANT = "/internal/v1/grant"
"""GET gives Grants of one sandbox. It takes that sandbox's token, and not the node's."""
NODE_SANDBOX = "/internal/v1/pools/{pool_uid}/sandboxes/{sandbox}"
"""GET gives Grants of one sandbox, which are empty if the node does not have it."""
NODE_BUILDS = "/internal/v1/pools/{pool_uid}/builds"
NODE_BUILD_CONTEXT = NODE_BUILDS + "/{key}/context"
"""These two are the public routes of a build, passed on."""
NODE_USAGE = "/internal/v1/pools/{pool_uid}/usage"
"""GET gives a UsageList."""
NODE_EPISODES = "/internal/v1/pools/{pool_uid}/episodes"
"""POST takes a RecordRequest, and streams RecordEvents, each after a line with its length. A heartbeat is a 0."""
PINS = "/internal/v1/pools/{pool_uid}/pins"
"""GET gives the DigestList that the node keeps for the pool. POST takes a LayeredImage, keeps it, and gives 204."""
RESOLVE = "/internal/v1/pools/{pool_uid}/resolve"
"""POST takes a ResolveRequest, asks the registry, and gives an ImageAnswer."""
FETCH = "/internal/v1/pools/{pool_uid}/fetch"
"""POST takes a LayeredImage, keeps its digest, fetches it, and gives an ImageAnswer."""

HEARTBEAT_SECONDS = 2
MAX_WAIT_SECONDS = 600
COMMIT_SECONDS = 10
"""How long after its `wait_seconds` a hold can still be committed."""
PULLS_AT_ONCE = 3
"""On one node."""
MAX_IMAGES_TOLD, MAX_LAYERS_TOLD = 2048, 512
"""So that a line of the stream stays short."""


def image_key(digest: str) -> str:
    """Shortens a digest to what is enough to choose a node by. The node goes by the whole digest."""
    return digest.removeprefix("sha256:")[:16]


class LayeredImage(ResolvedImage):
    """A lease's image, with what it takes to choose a node that has most of it."""

    layers: list[str] = []
    """The `image_key` of each of its large layers, the lowest first."""


class NodeBudget(Model):
    """A node's room for sandboxes of any size. In its methods, a `sandbox` of None is the pool's own."""

    whole: Resources
    admitted: Resources
    """As much of that as it can give out now."""
    tuned: Resources | None = None
    """As much of that as it wants to, if it tunes its density."""
    free: Resources
    """As much of that as is neither leased nor held."""
    own_size: Resources
    most_vcpus: int
    """Of one sandbox, by the placement."""
    working_set_bytes: int | None = None

    @property
    def free_untuned(self) -> Resources:
        return self.free.plus(self.admitted).minus(self.tuned or self.admitted)

    def size_of(self, sandbox: Sandbox | None) -> Resources:
        size = Resources.of_guest(sandbox, self.working_set_bytes) if sandbox else self.own_size
        return size if size == self.own_size else replace(size, slots=0)

    def room_for(self, sandbox: Sandbox | None, within: Resources) -> int:
        size = self.size_of(sandbox)
        return within.room_for(size) if size.vcpus <= self.most_vcpus else 0


class Slots(Model):
    """What a node can give now. The counts are of sandboxes of the pool's own size."""

    epoch: str
    """Changes when the agent restarts."""
    version: int
    """Rises with each change within an epoch."""
    pool_uid: str | None = None
    """None while the node serves no pool, as during a sweep."""
    capacity: int = 0
    free: int = 0
    """Slots that are neither leased nor held. Their guests may have yet to boot."""
    warm: int = 0
    """How many of those have a guest that is ready."""
    holds: list[str] = []
    """The holds that `free` accounts for and that are not yet committed."""
    problem: Problem | None = None
    """Why the node takes no leases."""
    restraint: AdmissionLimit | None = None
    """Why it admits fewer than its capacity."""
    budget: NodeBudget | None = None
    """An agent that tells none would ignore a hold's `overrides`, and so is sent none."""
    images: list[str] | None = None
    """The `image_key` of each image that is ready, and of each large layer.

    Only in the stream: at first, and when they have changed.
    """


class HoldRequest(Model):
    """Asks a node to set slots aside for a lease."""

    pool_uid: str
    count: Annotated[int, Field(ge=1)]
    wait_seconds: Annotated[float, Field(ge=0, le=MAX_WAIT_SECONDS)]
    """How long to wait for guests to be warm. Hanging up meanwhile ends the hold."""
    terms: Terms | None = None
    """Commits at once. For a lease that lies on this node alone."""
    sandbox: dict[str, Any] | None = None
    """The pool's spec.sandbox, unread. A node that has another refuses, so that no lease gets an old one."""
    image: LayeredImage | None = None
    """In place of the pool's. The node must have it already."""
    overrides: SandboxOverrides | None = None
    oversized: bool = False
    """The group is larger than all that the pool has tuned itself to, and so may exceed that."""


class HoldAnswer(Model):
    """A node's answer to a hold, always with status 200. After a refusal, nothing is held."""

    slots: Slots
    refusal: str | None = None
    """Why not, in words."""
    problem: Problem | None = None
    """With a refusal: why a guest that was launched for the request did not start."""
    lease: Lease | None = None
    """This node's part, once committed."""
    access: NodeAccess | None = None


class DigestList(Model):
    """The digests that a node keeps for a pool's image names."""

    pins: list[LayeredImage]
    proven: list[str] = []
    """The names of those that a lease has run on this node."""


class ResolveRequest(Model):
    """Asks a node which digest an image's name stands for."""

    name: str


class ImageAnswer(Model):
    image: LayeredImage | None = None
    problem: Problem | None = None


class GrantQuery(Model):
    """Asks a node for its part of one lease."""

    owner: str
    id: str


class Grants(Model):
    parts: list[tuple[Lease, NodeAccess]]
    """As they were committed on this node."""


class LeaseIds(Model):
    """The leases that a node is to end."""

    ids: list[str]
    owner: str | None = None
    """Ends only the leases of this user."""
    cause: str
    """What their holders are told."""
