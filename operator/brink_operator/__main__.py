"""Starts the operator: `python -m brink_operator`."""

import argparse
import contextlib
import logging
import signal
import sys
import threading
from functools import partial
from typing import NoReturn

from brink import logs
from brink.api.addresses import split_address
from brink.errors import BrinkError
from brink.flag_types import address
from brink.gateway_flags import add_gateway_flags
from brink.host_flags import add_host_flags, host_flags
from brink.kube.access import SYSTEM_NAMESPACE
from brink.kube.cluster import Cluster
from brink.kube.kinds import DISRUPTION_BUDGET
from brink.pod_flags import PodSettings, add_pod_flags
from brink_operator.agents import AgentDaemonSet
from brink_operator.certificates import CertificateManager
from brink_operator.decide.placeholder_objects import build_disruption_budget
from brink_operator.evaluator import SweepEvaluator
from brink_operator.loop import run_forever
from brink_operator.node_requests import RequestPods
from brink_operator.owner import ManagedObject
from brink_operator.placeholders import PlaceholderPods
from brink_operator.probes import Health, serving
from brink_operator.reconcile import ReconcilePass
from brink_operator.snapshot import ClusterCache
from brink_operator.wakeups import KopfWatcher


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m brink_operator",
        description="Assigns nodes to pools and sweeps, and writes their status.",
    )
    parser.add_argument("--namespace", default=SYSTEM_NAMESPACE, help="where the agents and the gateway live")
    parser.add_argument(
        "--metrics-address",
        type=address("127.0.0.1:8080"),
        default="127.0.0.1:8080",
        metavar="HOST:PORT",
        help="where to serve /metrics, /healthz and /readyz",
    )
    parser.add_argument("--agent-image", required=True, metavar="IMAGE", help="the image of the agents")
    add_gateway_flags(parser)
    add_pod_flags(parser)
    add_host_flags(parser)
    return parser.parse_args()


def _run(cluster: Cluster, args: argparse.Namespace, health: Health) -> NoReturn:
    woken, namespace = threading.Event(), args.namespace
    pods = PodSettings.of(args.agent_image, args)
    certificates = CertificateManager(cluster, namespace, args.gateway_url, args.gateway_name)
    with contextlib.ExitStack() as stack:
        evaluator = stack.enter_context(contextlib.closing(SweepEvaluator(cluster, woken.set)))
        watcher = stack.enter_context(contextlib.closing(KopfWatcher(cluster.connection, woken.set)))
        cache = ClusterCache(cluster, namespace, woken.set, stack)
        managed = [
            AgentDaemonSet(cluster, namespace, pods, host_flags(args), cache.nodes_without),
            ManagedObject(cluster, DISRUPTION_BUDGET, partial(build_disruption_budget, namespace)),
        ]
        placeholders = PlaceholderPods(cluster, namespace, pods, cache.placeholders)
        requests = RequestPods(cluster, namespace, pods, cache.requests)

        def run_pass() -> bool:
            complete = ReconcilePass(
                cluster, cache, managed, certificates, placeholders, requests, evaluator
            ).run()
            watcher.ensure_watching()
            return complete

        run_forever(run_pass, woken, health)


def main() -> int:
    args = _arguments()
    logs.configure("operator")
    logging.getLogger("kopf").setLevel(logging.ERROR)  # It warns that it does not own the main thread.
    # A pass may stop anywhere, so a termination need not wait for its end.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    health = Health()
    host, port = split_address(args.metrics_address)
    try:
        with Cluster.connect() as cluster, serving(host, port, health):
            _run(cluster, args, health)
    except KeyboardInterrupt:
        return 0
    except BrinkError as error:
        logging.error("%s", error)
        return 1


if __name__ == "__main__":
    sys.exit(main())
