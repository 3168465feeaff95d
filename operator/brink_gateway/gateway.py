"""Builds the gateway's parts, hands each what it uses, and runs them."""

import asyncio
import contextlib
import logging
import signal
import ssl

from aiohttp import web

from brink.api.addresses import split_address
from brink.api.serving import serving
from brink.errors import BrinkError
from brink.kube.access import gateway_server_name
from brink.kube.cluster import Cluster
from brink_gateway.api import GatewayApi
from brink_gateway.auth.certificates import CertificateTokens
from brink_gateway.auth.credentials import Credentials
from brink_gateway.auth.keys import Keys
from brink_gateway.auth.reviews import AccessReviewer
from brink_gateway.cluster.nodes import NodeCache
from brink_gateway.cluster.pools import PoolCache
from brink_gateway.cluster.watcher import ClusterWatcher
from brink_gateway.common import metrics
from brink_gateway.common.tasks import BackgroundTasks
from brink_gateway.e2b.api import E2bApi
from brink_gateway.e2b.creation import Creator
from brink_gateway.e2b.inside import relaying
from brink_gateway.leader.election import Election
from brink_gateway.leader.forwarder import LeaderForwarder
from brink_gateway.leases.granter import LeaseGranter
from brink_gateway.leases.inspection import Inspector
from brink_gateway.leases.node_leases import NodeLeases
from brink_gateway.proxy.builds import BuildProxy
from brink_gateway.proxy.recordings import RecordingProxy
from brink_gateway.proxy.sandboxes import SandboxProxy
from brink_gateway.scheduling.schedulers import Schedulers

log = logging.getLogger(__name__)

_UNDO_SECONDS = 1


async def serve(cluster: Cluster, namespace: str, listen: str, advertise: str, metrics_address: str) -> None:
    """Runs the gateway until it is cancelled, which is what SIGTERM and SIGINT do."""
    if task := asyncio.current_task():
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, task.cancel)
    async with contextlib.AsyncExitStack() as stack:
        # In this order, the agents are still connected at shutdown while the holds of cut-off requests are undone.
        cluster_tasks = await stack.enter_async_context(BackgroundTasks())
        tasks = await stack.enter_async_context(BackgroundTasks(_UNDO_SECONDS))

        credentials = Credentials()
        pools = PoolCache(cluster, cluster_tasks)
        nodes = NodeCache(credentials, cluster_tasks)
        watcher = ClusterWatcher(cluster, namespace, credentials, pools, nodes)
        election = Election(cluster, namespace, advertise, pools)
        schedulers = Schedulers(pools, nodes, tasks)
        node_leases = NodeLeases(nodes, tasks)
        granter = LeaseGranter(schedulers, nodes, node_leases, credentials, tasks)
        reviewer, keys = AccessReviewer(cluster, tasks, CertificateTokens(credentials)), Keys(credentials)
        leader = LeaderForwarder(election, credentials, gateway_server_name(namespace))
        sandbox_proxy, build_proxy = SandboxProxy(nodes, credentials), BuildProxy(nodes, leader, schedulers)
        api = GatewayApi(
            reviewer,
            keys,
            pools,
            leader,
            granter,
            node_leases,
            Inspector(nodes, credentials),
            schedulers,
            sandbox_proxy,
            RecordingProxy(nodes),
            build_proxy,
        )
        e2b = E2bApi(keys, reviewer, pools, nodes, build_proxy, Creator(leader, granter))
        election.demand = schedulers.demand
        nodes.on_change += [schedulers.dispatch]
        nodes.is_led_here = election.leads
        pools.on_delete += [granter.forget_pool, schedulers.close, election.forget_pool]
        election.on_change += [
            granter.forget_leases,
            schedulers.forget_digests,
            nodes.follow_leaders,
            leader.forget_replicas,
        ]

        agents = nodes.agents.values()
        metrics.LEADING.set_function(lambda: min(election.replicas, default=None) == advertise)
        metrics.POOLS.set_function(lambda: sum(election.leads(pool.uid) for pool in pools.by_key.values()))
        metrics.NODES.labels("live").set_function(lambda: sum(agent.live for agent in agents))
        metrics.NODES.labels("silent").set_function(lambda: sum(not agent.live for agent in agents))
        probes = metrics.probes_application(
            lambda: watcher.waiting_for or (None if election.replicas else "the election")
        )
        await _listen(stack, probes, metrics_address)

        log.info("Waiting for %s.", watcher.waiting_for)
        await stack.enter_async_context(watcher.running())
        await _listen(
            stack, api.application(relaying(sandbox_proxy), e2b.routes()), listen, credentials.server_tls
        )
        log.info("Serving at %s.", listen)
        stack.enter_context(election.running())
        await asyncio.Future()


async def _listen(
    stack: contextlib.AsyncExitStack, app: web.Application, address: str, tls: ssl.SSLContext | None = None
) -> None:
    try:
        await stack.enter_async_context(serving(app, *split_address(address), tls))
    except OSError as error:
        raise BrinkError(f"cannot listen on {address}: {error.strerror}. Choose another address.") from error
