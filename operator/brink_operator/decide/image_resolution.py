"""Has a node resolve a pool's tag to one digest, since the operator has no credentials for registries."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from brink.resources.image import MAX_NODES_TRIED, ResolvedImage, TagResolution
from brink.resources.meta import Problem
from brink.resources.node import PoolOrder, PoolReport
from brink.resources.pool import SandboxPool
from brink.resources.sandbox import DEFAULT_PLACEMENT
from brink_operator.decide.conditions import State, reconciling, stalled
from brink_operator.decide.nodes import Node, short_list


def _report(pool: SandboxPool, node: Node) -> PoolReport | None:
    """Returns what the agent says of this pool, if it has heard of this image."""
    told, report = node.resource.spec.pool, node.resource.status.pool
    if not (told and report and told.uid == report.uid == pool.metadata.uid and node.caught_up):
        return None
    return report if told.sandbox.image == pool.spec.sandbox.image else None


def _answer(report: PoolReport | None, architectures: Collection[str]) -> ResolvedImage | Problem | None:
    if not (report and (image := report.image)):
        return report.problem if report else None
    return image.platform_problem(architectures) or image


def resolve_on_own_nodes(
    pool: SandboxPool, free: Sequence[Node], architectures: Collection[str]
) -> TagResolution[ResolvedImage]:
    """Reads the answers of the pool's `free` nodes, and adds the next one to ask if all have failed.

    A node is chosen once it has answered its order, which shows that its agent lives. `architectures` are
    those of all nodes that the pool could take.
    """
    reports = {node.name: _report(pool, node) for node in free}
    asked = (node.name for node in free if (order := node.resource.spec.pool) and order.resolve)
    resolution = TagResolution({name: _answer(reports[name], architectures) for name in asked})
    alive = (name for name, report in reports.items() if report)
    if all(resolution.answers.values()) and (name := resolution.next_node(alive)):
        resolution.answers[name] = None
    return resolution


def resolution_state(pool: SandboxPool, resolution: TagResolution[ResolvedImage]) -> State:
    if resolution.image:
        return reconciling("Resizing", f"The nodes are about to run {resolution.image.reference}.")
    if resolution.failure:
        name, problem = resolution.failure
        return stalled(problem.reason, f"Node {name}: {problem.message} It is tried again.")
    where = short_list(resolution.answers) or "the first node that is free and answers"
    message = f"The image {pool.spec.sandbox.image} is being resolved and fetched on {where}."
    return reconciling("ResolvingImage", message)


def resolve_on_other_nodes(
    pool: SandboxPool, nodes: Sequence[Node], architectures: Collection[str]
) -> tuple[dict[str, PoolOrder], TagResolution[ResolvedImage]]:
    """Does as `resolve_on_own_nodes` on nodes that go on serving another pool. Also returns their spec.applicant."""

    def as_if_own(node: Node) -> Node:
        spec, status = node.resource.spec, node.resource.status
        resource = node.resource.but(
            spec=spec.but(pool=spec.applicant), status=status.but(pool=status.applicant)
        )
        return replace(node, resource=resource)

    chosen = sorted(nodes, key=lambda node: node.name)[:MAX_NODES_TRIED]
    resolution = resolve_on_own_nodes(pool, list(map(as_if_own, chosen)), architectures)
    order = PoolOrder(
        namespace=pool.metadata.namespace,
        name=pool.metadata.name,
        uid=pool.metadata.uid,
        sandbox=pool.spec.sandbox,
        placement=DEFAULT_PLACEMENT,
        guests=0,
        warm=0,
    )
    orders = {node.name: order.but(resolve=node.name in resolution.answers or None) for node in chosen}
    return orders, resolution
