"""A dev cluster with one pool, and plain HTTP calls to its gateway."""

import asyncio
import contextlib
import json
import os
import secrets
import ssl
import sys
from dataclasses import dataclass
from pathlib import Path

import aiohttp
from prometheus_client.parser import text_string_to_metric_families

from brink.api import routes
from brink.dev.ports import free_ports
from brink.dev.processes import Processes
from brink.kube.cluster import Cluster
from brink.kube.kinds import CONFIG_MAP, Kind
from brink.resources.pool import SandboxPool
from brink_gateway.leader.election import leader_among
from tests.support.waiting import until

SYSTEM = "brink-system"


async def once_reachable(call):
    """Awaits `call` until it gives a true value, and returns that. A server that is not there counts as false."""

    async def attempt():
        with contextlib.suppress(aiohttp.ClientConnectionError):
            return await call()

    return await until(attempt)


def new_name():
    return secrets.token_hex(8)


@dataclass
class Reply:
    """A response. Indexing it reads its body as JSON."""

    status: int
    body: bytes

    def __getitem__(self, key):
        return json.loads(self.body)[key]

    @property
    def error(self):
        return self["error"] if self.status >= 400 else None

    @property
    def sandboxes(self):
        assert self.status == 200, self.body
        return [sandbox for node in self["access"] for sandbox in node["sandboxes"]]


class Installation:
    """A running dev cluster with four users: alice and bob may lease, admin administers leases, nobody has no right."""

    def __init__(self, dev):
        self.dev, self.info, self.kubectl = dev, dev.up(), dev.kubectl
        self.admin = Cluster.connect(dev.kubeconfig)
        self.tokens = {}
        for user, role in {"alice": "brink-lease", "bob": "edit", "admin": "admin", "nobody": None}.items():
            self.kubectl("create", "serviceaccount", user)
            if role:
                self.kubectl(
                    "create", "rolebinding", user, "--clusterrole", role, f"--serviceaccount=default:{user}"
                )
            self.tokens[user] = self.kubectl("create", "token", user).strip()

    def discovery(self):
        return (self.admin.get_object(CONFIG_MAP, "brink-gateway", SYSTEM) or {}).get("data")

    def apply_pool(self, name, guests_per_node=1, **spec):
        density = {"fixed": (guests_per_node + 0.5) / self._sandbox_cpus()}
        sandbox = {"runtime": "Process", "memory": "64Mi", "allowedImages": ["127.0.0.1:*/tasks/*"]}
        sandbox["allowedSize"] = {"vcpus": 8, "memory": "128Mi"}
        spec = {"sandbox": sandbox, "density": density} | spec
        self.admin.apply(
            Kind.of(SandboxPool), {"metadata": {"name": name, "namespace": "default"}, "spec": spec}
        )

    def signal(self, component, number):
        os.kill(int((self.dev.dir / f"run/{component}.pid").read_text()), number)

    @contextlib.contextmanager
    def second_gateway(self, folder, pool="pool", leads=False):
        """Runs another replica, which nothing restarts. Gives its URL, its metrics' URL and its pid."""
        first, uid = (
            self.info.gateway_url.removeprefix("https://"),
            self.admin.get(SandboxPool, pool, "default").metadata.uid,
        )
        while True:
            port, metrics_port = free_ports(2)
            if (leader_among(frozenset([first, f"127.0.0.1:{port}"]), uid) != first) == leads:
                break
        argv = [sys.executable, "-m", "brink_gateway", f"--metrics-address=127.0.0.1:{metrics_port}"]
        argv += [f"--{flag}=127.0.0.1:{port}" for flag in ("listen", "advertise")]
        env = json.loads((self.dev.dir / "run/gateway.json").read_text())["env"]
        processes = Processes(folder)
        processes.start("gateway", argv, cwd=Path("/"), env=env, grace_s=10)
        try:
            pid = int((folder / "run/gateway.pid").read_text())
            yield f"https://127.0.0.1:{port}", f"http://127.0.0.1:{metrics_port}/metrics", pid
        finally:
            processes.stop("gateway")
        assert "Traceback" not in processes.log("gateway").read_text()

    def _sandbox_cpus(self):
        return int(self.kubectl("get", "sbn", "local", "-o", "jsonpath={.status.host.sandboxCpus}"))


class GatewayClient:
    """Calls one gateway over plain HTTP, as its users do."""

    def __init__(self, installation, session, url=None, metrics_url=None):
        self.installation, self.session = installation, session
        found = installation.discovery()
        self.url, self.metrics_url = url or found["url"], metrics_url or installation.info.gateway_metrics_url
        self.tls = ssl.create_default_context(cadata=found["ca.crt"])
        self.tls.verify_flags |= ssl.VERIFY_X509_STRICT

    def options(self, who, headers=None):
        """Returns the options of a request by `who`, which is a user's name or a token."""
        token = {"Authorization": f"Bearer {self.installation.tokens.get(who, who)}"} if who else {}
        return {"headers": token | (headers or {}), "ssl": self.tls}

    async def call(self, method, path, who, headers=None, **more):
        async with self.session.request(
            method, self.url + path, **self.options(who, headers), **more
        ) as response:
            return Reply(response.status, await response.read())

    async def lease(self, who="alice", name=None, pool="pool", retry=False, **body):
        path = routes.LEASE.format(namespace="default", pool=pool, lease=name or new_name())
        headers = {routes.RETRY_HEADER: "1"} if retry else {}
        return await self.call("PUT", path, who, headers, json={"ttlSeconds": 600} | body)

    async def end(self, name, who="alice"):
        return await self.call(
            "DELETE", routes.LEASE.format(namespace="default", pool="pool", lease=name), who
        )

    async def select(self, method="GET", selector="", who="admin"):
        path = routes.LEASES.format(namespace="default", pool="pool")
        return await self.call(method, path, who, params={"labelSelector": selector})

    async def held(self, selector=""):
        """Returns how many sandboxes each lease has."""
        leases = (await self.select(selector=selector))["leases"]
        return {lease["id"]: len(lease["sandboxes"]) for lease in leases}

    async def metric(self, name, url=None, **labels):
        async with self.session.get(url or self.metrics_url) as response:
            families = text_string_to_metric_families(await response.text())
        samples = [sample for family in families for sample in family.samples if sample.name == name]
        return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())

    async def wait_for_metric(self, name, value, url=None, **labels):
        async def reached():
            return await self.metric(name, url, **labels) == value

        await once_reachable(reached)

    async def wait_for_queue(self, count):
        await self.wait_for_metric("brink_gateway_queued_requests", count)

    async def enqueue(self, *args, **options):
        """Starts a request for a lease, and returns its task once it has joined the queue."""
        before = await self.metric("brink_gateway_queued_requests")
        task = asyncio.create_task(self.lease(*args, **options))
        await self.wait_for_queue(before + 1)
        return task

    async def wait_until_warm(self, guests_per_node):
        for agent in self.installation.info.agents:
            await self.wait_for_metric("brink_agent_guests", guests_per_node, agent.metrics_url, state="warm")
        await self.wait_for_metric("brink_gateway_nodes", len(self.installation.info.agents), state="live")
