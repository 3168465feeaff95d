"""The bodies of the routes that give, keep and end leases."""

from typing import Annotated

from pydantic import Field

from brink.image_names import MAX_LENGTH
from brink.resources.model import Model, Request, Rule
from brink.resources.network import Network
from brink.resources.overrides import SandboxOverrides

MAX_GROUP = 16384
MAX_TOKENS = 8192
MAX_PREFETCH = 1024
MAX_LIFETIME_SECONDS = 365 * 86400

_LABEL_NAME = "[A-Za-z0-9]([A-Za-z0-9_.-]{0,61}[A-Za-z0-9])?"
LABEL_KEY = f"([a-z0-9.-]{{1,253}}/)?{_LABEL_NAME}"
LABEL_VALUE = f"({_LABEL_NAME})?"
Labels = Annotated[
    dict[
        Annotated[str, Field(pattern=f"^{LABEL_KEY}$")],
        Annotated[str, Field(pattern=f"^{LABEL_VALUE}$")],
    ],
    Field(max_length=16),
]

Image = Annotated[str, Field(min_length=1, max_length=MAX_LENGTH)]
Ttl = Annotated[float, Field(ge=1, le=3600)]
Lifetime = Annotated[float, Field(gt=0, le=MAX_LIFETIME_SECONDS)]


class NetworkRequest(Network, Request):
    """What a lease's sandboxes may reach."""


class LeaseRequest(SandboxOverrides, Request):
    """Asks a pool for sandboxes. Their size is the pool's, unless it names one within the pool's allowedSize."""

    rules = (
        Rule(
            "",
            lambda it: it.lifetime_seconds or not it.detached,
            "nobody renews a detached lease, so give it a lifetime",
        ),
    )

    count: Annotated[int, Field(ge=1, le=MAX_GROUP)] = 1
    """How many sandboxes: all of them, or none."""
    timeout_seconds: Annotated[float, Field(ge=0, le=86400)] = 60
    """How long to wait for them. With 0, only sandboxes that are warm now will do."""
    ttl_seconds: Ttl = 30
    """A sandbox ends when it has not been renewed for this long."""
    labels: Labels = {}
    """As on a Kubernetes object."""
    image: Image | None = None
    """One that the pool's allowedImages match, in place of the pool's own."""
    network: NetworkRequest | None = None
    """As in a pool's spec, and no wider than that. What it leaves out is the pool's."""
    lifetime_seconds: Lifetime | None = None
    """The sandboxes end this long after the grant, or at the pool's maxLifetime if that comes first."""
    detached: bool = False
    """Whether they live on without renewals."""


class ForkRequest(Request):
    """Asks for copies of a sandbox."""

    count: Annotated[int, Field(ge=1, le=MAX_GROUP)] = 1
    """How many copies: all of them, or none."""
    timeout_seconds: Annotated[float, Field(ge=0, le=600)] = 60
    """How long to wait for free slots on the sandbox's node."""
    ttl_seconds: Ttl | None = None
    """That of the copies, which are never detached. By default, the original's."""


class LifetimeRequest(Request):
    """Moves the end of a sandbox."""

    seconds: Lifetime
    """From now. The pool's maxLifetime, which counts from the grant, cuts it short."""


class ResumeRequest(Request):
    """Asks a paused sandbox to go on."""

    timeout_seconds: Annotated[float, Field(ge=0, le=86400)] = 600
    """How long to wait for room on its node."""


class PrefetchRequest(Request):
    """Asks a pool's nodes to fetch images."""

    images: Annotated[list[Image], Field(max_length=MAX_PREFETCH)]
    """As leases will name them."""
    count: Annotated[int, Field(ge=1, le=MAX_GROUP)] | None = None
    """Fetches each to enough nodes for so many sandboxes. Without it, to every node that can run it."""
    timeout_seconds: Annotated[float, Field(ge=0, le=86400)] = 600
    """How long to wait. What nodes have been asked for by then is still fetched."""


class Prefetched(Model):
    """The images that nodes have fetched."""

    images: dict[str, str]
    """Each name as it was given, and the same resolved to the digest that its leases get."""


class Terms(Model):
    """What the gateway tells an agent about a lease. Agents store it, so a new field needs a default."""

    id: str
    """The name that its holder gave it."""
    owner: str
    """The Kubernetes user who took it."""
    labels: Labels = {}
    """As they were requested."""
    ttl_seconds: float
    """A sandbox ends when it has not been renewed for this long."""
    queue_seconds: float
    """How long the request waited for slots."""
    lifetime_seconds: float | None = None
    """As it was requested."""
    detached: bool = False
    """Whether its sandboxes live on without renewals."""

    @staticmethod
    def of(request: LeaseRequest, name: str, owner: str, queue_seconds: float) -> "Terms":
        """Takes over each field that the request has too."""
        asked = {field: getattr(request, field) for field in _ASKED_TERMS}
        return Terms(id=name, owner=owner, queue_seconds=queue_seconds, **asked)


_ASKED_TERMS = Terms.model_fields.keys() & LeaseRequest.model_fields.keys()


class Provisions(Model):
    """What each sandbox of a lease has."""

    vcpus: int
    """Virtual CPUs."""
    memory_bytes: int
    """Its memory."""
    disk_bytes: int
    """The size of its writable layer."""
    egress: list[str]
    """The IPv4 ranges that it may reach by address."""
    domains: list[str] = []
    """The domains that it may reach by name. Without these and ranges, it has no network."""
    dns: bool
    """Whether it may look up names: those of its domains if it has some, else any."""
    entrypoint: list[str] | None = None
    """The image's ENTRYPOINT, which brink itself does not run."""


class Lease(Terms):
    """A group of sandboxes that one holder took together."""

    start_seconds: float
    """How long it then waited for guests to be warm."""
    granted_at: float
    """In seconds since 1970."""
    ends_at: float
    """When the last of its sandboxes ends, however it is renewed."""
    max_ends_at: float | None = None
    """The latest that `endsAt` can be set to, by the pool's maxLifetime."""
    sandboxes: list[str]
    """Those that have not ended."""
    nodes: list[str]
    """Where they run."""
    image: str | None = None
    """Their image, resolved to its digest. The built-in base has none."""
    forked_from: str | None = None
    """The sandbox that they are copies of."""
    provisions: Provisions | None = None
    """Their size and network."""
    overrides: SandboxOverrides | None = None
    """What the request chose of those."""


class LeaseList(Model):
    """The leases of a pool."""

    leases: list[Lease]
    """The oldest first."""
    unreachable_nodes: list[str] = []
    """Nodes of the pool whose leases are missing from the list."""


class SandboxAccess(Model):
    """The address and token of one sandbox."""

    id: str
    """The sandbox, and its hostname."""
    url: str
    """Where the agent serves it."""
    token: str
    """Opens this sandbox and no other, from any process. The SDK calls it the handle."""


class NodeAccess(Model):
    """The part of a lease that lies on one node."""

    name: str
    """The node."""
    url: str
    """Where to renew and release."""
    server_name: str
    """The name in the node's certificate, for this `url` and those of its sandboxes."""
    sandboxes: list[SandboxAccess]
    """Its sandboxes."""


class Grant(Model):
    """A lease, and the way to its sandboxes."""

    lease: Lease
    """What was granted."""
    access: list[NodeAccess]
    """How to reach it. Where a node cannot be reached, send the same requests to the gateway."""
    certificate_authority: str
    """Signs the nodes' certificates, as PEM."""


class Fork(Model):
    """The lease of a sandbox's copies, and the way to them."""

    lease: Lease
    """With the owner, labels and end of the original's."""
    access: NodeAccess
    """How to reach the copies."""


class Tokens(Model):
    """The sandboxes to renew or release."""

    tokens: Annotated[list[Annotated[str, Field(max_length=512)]], Field(max_length=MAX_TOKENS)]
    """Of sandboxes on one node."""


class Renewal(Model):
    """The answer to a renewal."""

    lost: dict[str, str] = {}
    """The sandboxes that have ended, each with the cause. All others are renewed."""
    crashed: list[str] | None = None
    """Those of them that were ended by what ran in them."""
