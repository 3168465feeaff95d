"""Gathers what the decisions need. An object that cannot be read is set aside, and stops no other."""

import contextlib
import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Generic, TypeVar

from pydantic import ValidationError

from brink.install.manifests import PULLER
from brink.kube.access import GATEWAY
from brink.kube.cluster import Cluster, Unreadable, parse
from brink.kube.kinds import COORDINATION_LEASE, NODE, POD, Kind, Object
from brink.kube.mirror import Mirror
from brink.kube.replicas import Demand
from brink.kube.watch import Changes
from brink.resources.meta import ENABLED_LABEL, Metadata
from brink.resources.node import SandboxNode
from brink.resources.pool import SandboxPool, SandboxPoolStatus
from brink.resources.sweep import DensitySweep, DensitySweepStatus
from brink_operator.decide.events import UserStatus
from brink_operator.decide.kube_nodes import KubeNode, disabled_node, node_served_by
from brink_operator.decide.node_requests import RequestPod
from brink_operator.decide.nodes import Node
from brink_operator.decide.placeholder_objects import NAME_LABEL, PLACEHOLDER_NAME, REQUEST_NAME
from brink_operator.decide.placeholders import PlaceholderPod

log = logging.getLogger(__name__)

T = TypeVar("T")
C = TypeVar("C", SandboxPool, DensitySweep)


@dataclass(frozen=True)
class InvalidResource:
    """A pool or a sweep whose spec the API server took, and the models refuse."""

    model: type[SandboxPool | DensitySweep]
    metadata: Metadata
    status: UserStatus
    message: str


@dataclass(frozen=True)
class Snapshot:
    pools: Sequence[SandboxPool]
    sweeps: Sequence[DensitySweep]
    invalid: Sequence[InvalidResource]
    nodes: Mapping[str, Node]
    kube_nodes: Mapping[str, KubeNode]
    """The enabled Nodes, whether or not they have a SandboxNode yet."""
    demand: Mapping[str, int]


class _Lister(Generic[C]):
    """Lists pools or sweeps, and parses only those that have changed.

    They are few, so each pass lists them, and decides on their status as it is stored.
    """

    def __init__(self, model: type[C], blank: UserStatus) -> None:
        self._model: type[C] = model
        self._blank = blank
        self._known: dict[tuple[str, str], C | InvalidResource] = {}

    def read(self, cluster: Cluster) -> tuple[list[C], list[InvalidResource]]:
        bodies = {
            (body["metadata"]["uid"], body["metadata"]["resourceVersion"]): body
            for body in cluster.list_objects(Kind.of(self._model))
            if not body["metadata"].get("deletionTimestamp")
        }
        self._known = {key: self._known.get(key) or self._parse(body) for key, body in bodies.items()}
        return (
            [each for each in self._known.values() if not isinstance(each, InvalidResource)],
            [each for each in self._known.values() if isinstance(each, InvalidResource)],
        )

    def _parse(self, body: Object) -> C | InvalidResource:
        model, metadata = self._model, Metadata.model_validate(body["metadata"])
        try:
            status = self._blank.model_validate(body.get("status", {}))
        except ValidationError:
            log.warning("The status of %s %s cannot be read, and starts afresh.", model.kind(), metadata.key)
            status = self._blank
        try:
            return parse(model, body | {"status": status})
        except Unreadable as error:
            return InvalidResource(model, metadata, status, f"The operator {error}")


def _sandbox_node(body: Object) -> SandboxNode:
    """Parses a SandboxNode. A spec or status that cannot be read counts as not written."""
    for unread in ((), ("status",), ("spec",)):
        try:
            return parse(SandboxNode, {key: value for key, value in body.items() if key not in unread})
        except Unreadable as error:
            log.warning("The operator %s", error)
    return parse(SandboxNode, {"metadata": body["metadata"]})


def _pulled(pod: Object) -> tuple[str | None, str]:
    return node_served_by(pod), pod["spec"]["containers"][0]["image"]


class ClusterCache:
    """Makes snapshots. Nodes are many, so watches keep them in memory, and each is parsed only when it changes."""

    def __init__(
        self, cluster: Cluster, namespace: str, wake: Callable[[], None], watches: contextlib.ExitStack
    ) -> None:
        def mirror(path: str, read: Callable[[Object], T], labels: str = "") -> Mirror[T]:
            return watches.enter_context(Mirror(Changes(cluster.connection, path, labels=labels), read, wake))

        self.namespace = namespace
        self._cluster = cluster
        self._pools = _Lister(SandboxPool, SandboxPoolStatus())
        self._sweeps = _Lister(DensitySweep, DensitySweepStatus())
        self._kube_nodes = mirror(NODE.path(), KubeNode.of, f"{ENABLED_LABEL}=true")
        self.nodes = mirror(Kind.of(SandboxNode).path(), _sandbox_node)
        self._agent_pods = mirror(POD.path(namespace), node_served_by, f"{NAME_LABEL}=brink-agent")
        self._pullers = mirror(POD.path(namespace), _pulled, f"{NAME_LABEL}={PULLER}")
        self.placeholders = mirror(POD.path(namespace), PlaceholderPod.of, f"{NAME_LABEL}={PLACEHOLDER_NAME}")
        self.requests = mirror(POD.path(namespace), RequestPod.of, f"{NAME_LABEL}={REQUEST_NAME}")
        self._elections = mirror(COORDINATION_LEASE.path(namespace), Demand.of)
        self._unserved_since: dict[str, datetime] = {}

    def nodes_without(self, image: str) -> set[str]:
        """Returns the nodes on which an agent serves, and which are not known to have that image."""
        having = {node for node, pulled in self._pullers.items().values() if pulled == image}
        return {node for node in self._agent_pods.items().values() if node and node not in having}

    def snapshot(self, now: datetime) -> Snapshot:
        pools, invalid_pools = self._pools.read(self._cluster)
        sweeps, invalid_sweeps = self._sweeps.read(self._cluster)
        kube_nodes = self._kube_nodes.items()
        resources = self.nodes.items()
        ready_agents = set(self._agent_pods.items().values())
        served = {name for name, each in kube_nodes.items() if name in ready_agents or not each.has_kubelet}
        since = self._unserved_since = {
            name: self._unserved_since.get(name, now) for name in resources.keys() - served
        }
        nodes = {
            name: kube_nodes[name].with_sandbox_node(resource, now, now - since.get(name, now))
            if name in kube_nodes
            else disabled_node(resource, now - since[name])
            for name, resource in sorted(resources.items())
        }
        demand = self._elections.items().get(GATEWAY, Demand()).believed(now.timestamp())
        return Snapshot(pools, sweeps, invalid_pools + invalid_sweeps, nodes, kube_nodes, demand)
