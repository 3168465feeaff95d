"""The gateway's metrics and probes. A label is an outcome or a pool that exists; never a user, lease or node."""

from collections.abc import Callable
from http import HTTPStatus

from aiohttp import web
from aiohttp.typedefs import Handler
from prometheus_client import (
    CONTENT_TYPE_LATEST,
    Counter,
    Gauge,
    Histogram,
    disable_created_metrics,
    generate_latest,
)

from brink.api.failures import STATUSES, Failure
from brink.errors import BrinkError

disable_created_metrics()  # type: ignore[no-untyped-call]

_POOL = ("namespace", "pool")
_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1, 2.5, 10, 30, 60, 300, 1800)

_QUEUED = Gauge("brink_gateway_queued_requests", "Requests that wait for slots.", _POOL)
_QUEUE_SECONDS = Histogram(
    "brink_gateway_queue_seconds", "How long a granted request waited for slots.", _POOL, buckets=_SECONDS
)
_LEASE_SECONDS = Histogram(
    "brink_gateway_lease_seconds", "From joining the queue until the grant.", _POOL, buckets=_SECONDS
)
_REQUESTS = Counter("brink_gateway_lease_requests", "Requests, by how they ended.", (*_POOL, "outcome"))
_LOST_HOLDS = Counter("brink_gateway_lost_holds", "Holds that a node did not fill.", ["cause"])
_FAILURES = Counter(
    "brink_gateway_request_failures", "Requests that the gateway refused or failed.", ["error"]
)

REFUSED_HOLDS = _LOST_HOLDS.labels("Refused")
FAILED_HOLDS = _LOST_HOLDS.labels("Failed")
REVIEWS = Counter("brink_gateway_reviews", "Reviews asked of the API server.", ["kind"])
RELAYED = Counter("brink_gateway_relayed_requests", "Requests passed on to nodes.")
LEADING = Gauge("brink_gateway_leading", "1 on one of the gateways that share the queues.")
POOLS = Gauge("brink_gateway_pools", "Pools whose queue this gateway holds.")
NODES = Gauge("brink_gateway_nodes", "Nodes, by whether their agent is heard.", ["state"])

# These series start at 0, since `rate` misses the increment that creates a series.
_USUAL_OUTCOMES = ("Granted", "Withdrawn", "CapacityTimeout", "QueueFull", "ImageError")
for _kind in STATUSES:
    _FAILURES.labels(_kind.__name__)


class PoolMetrics:
    """The series of one pool, which are removed with it."""

    def __init__(self, namespace: str, pool: str, queued: Callable[[], float]) -> None:
        self._labels = namespace, pool
        _QUEUED.labels(*self._labels).set_function(queued)
        self._queue_seconds = _QUEUE_SECONDS.labels(*self._labels)
        self._lease_seconds = _LEASE_SECONDS.labels(*self._labels)
        self._granted = _REQUESTS.labels(*self._labels, "Granted")
        self._outcomes = set(_USUAL_OUTCOMES)
        for outcome in self._outcomes:
            _REQUESTS.labels(*self._labels, outcome)

    def granted(self, queue_seconds: float, lease_seconds: float) -> None:
        self._queue_seconds.observe(queue_seconds)
        self._lease_seconds.observe(lease_seconds)
        self._granted.inc()

    def failed(self, outcome: str) -> None:
        if self._outcomes:  # Else they have been removed, and must not come back.
            self._outcomes.add(outcome)
            _REQUESTS.labels(*self._labels, outcome).inc()

    def remove(self) -> None:
        for metric in (_QUEUED, _QUEUE_SECONDS, _LEASE_SECONDS):
            metric.remove(*self._labels)
        while self._outcomes:
            _REQUESTS.remove(*self._labels, self._outcomes.pop())


def count_failure(error: BrinkError) -> None:
    _FAILURES.labels(Failure.of(error).error).inc()


@web.middleware
async def count_failures(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except BrinkError as error:
        count_failure(error)
        raise


def probes_application(waiting_for: Callable[[], str | None]) -> web.Application:
    """Serves /metrics, /healthz and /readyz. `waiting_for` says what the gateway lacks before it is ready."""

    async def metrics(_: web.Request) -> web.Response:
        return web.Response(body=generate_latest(), headers={"Content-Type": CONTENT_TYPE_LATEST})

    async def healthz(_: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def readyz(_: web.Request) -> web.Response:
        if what := waiting_for():
            return web.Response(text=f"waiting for {what}\n", status=HTTPStatus.SERVICE_UNAVAILABLE)
        return web.Response(text="ok\n")

    app = web.Application()
    app.add_routes([web.get("/metrics", metrics), web.get("/healthz", healthz), web.get("/readyz", readyz)])
    return app
