"""The one place that writes brink's resources. It writes only what has changed, and says what it did."""

import logging
from datetime import UTC, datetime

from brink.kube.cluster import Cluster
from brink.kube.connection import ClusterError
from brink.kube.kinds import EVENT, NODE, Kind, Object
from brink.resources.meta import Metadata, Resource
from brink.resources.node import SandboxNode, SandboxNodeSpec
from brink_operator.decide.conditions import shortened
from brink_operator.decide.events import Event, UserStatus, events_for
from brink_operator.decide.kube_nodes import KubeNode
from brink_operator.metrics import FAILURES, WRITES

log = logging.getLogger(__name__)

_SANDBOX_NODE = Kind.of(SandboxNode)
_EVENT_MESSAGE_LENGTH = 1024


def timestamp() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def write_status(
    cluster: Cluster, model: type[Resource], of: Metadata, before: UserStatus, after: UserStatus
) -> None:
    """Writes a status that has changed, and posts the Events that the change deserves."""
    if after == before:
        return
    cluster.write_status(model, of, after, if_unchanged=True)
    WRITES.labels(model.kind()).inc()
    for event in events_for(before, after):
        log.info("%s %s: %s: %s", model.kind(), of.key, event.reason, event.message)
        _post_event(cluster, Kind.of(model), of, event)


def _post_event(cluster: Cluster, kind: Kind, about: Metadata, event: Event) -> None:
    now = timestamp()
    body = {
        "metadata": {
            "generateName": f"{about.name[:50].rstrip('.-')}-",
            "namespace": about.namespace or "default",
        },
        "involvedObject": kind.reference(about.name, about.uid) | {"namespace": about.namespace},
        "type": "Warning" if event.warning else "Normal",
        "reason": event.reason,
        "message": shortened(event.message, _EVENT_MESSAGE_LENGTH),
        "source": {"component": "brink-operator"},
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    }
    try:
        cluster.create(EVENT, body)
        WRITES.labels(EVENT.name).inc()
    except ClusterError as error:  # The status holds the same words.
        FAILURES.labels(EVENT.name).inc()
        log.warning("Cannot post an Event for %s: %s", about.key, error)


def warn(cluster: Cluster, about: Resource, reason: str, message: str) -> None:
    log.warning("%s", message)
    _post_event(cluster, Kind.of(type(about)), about.metadata, Event(reason, message, warning=True))


def create_node(cluster: Cluster, kube_node: KubeNode, spec: SandboxNodeSpec) -> Object:
    metadata = {"name": kube_node.name, "ownerReferences": [NODE.reference(kube_node.name, kube_node.uid)]}
    created = cluster.create(_SANDBOX_NODE, {"metadata": metadata, "spec": spec.wire()})
    WRITES.labels(_SANDBOX_NODE.name).inc()
    log.info("Node %s is enabled, and now has a SandboxNode.", kube_node.name)
    return created


def write_spec(cluster: Cluster, node: SandboxNode, spec: SandboxNodeSpec) -> Object:
    operations: list[Object] = [
        {"op": "test", "path": "/metadata/uid", "value": node.metadata.uid},
        {"op": "add", "path": "/spec", "value": spec.wire()},
        # Nobody applies a SandboxNode. Once this is cleared, the API server no longer tracks who wrote each field.
        {"op": "add", "path": "/metadata/managedFields", "value": [{}]},
    ]
    written = cluster.patch(_SANDBOX_NODE, node.metadata.name, operations)
    WRITES.labels(_SANDBOX_NODE.name).inc()
    return written


def delete_node(cluster: Cluster, name: str) -> None:
    cluster.delete(_SANDBOX_NODE, name)
    WRITES.labels(_SANDBOX_NODE.name).inc()
    log.info("Node %s is empty and not enabled, so its SandboxNode is deleted.", name)
