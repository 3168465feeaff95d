"""What a lease costs two real gateways that hear 200 simulated agents, as ever more sandboxes are held."""

import asyncio
import json
import secrets
import subprocess
import sys
import time
from pathlib import Path

import aiohttp

from benchmarks.service.stage import cpu_seconds
from brink.api import routes
from brink.dev.cluster import DevCluster
from brink.sdk.connection import Request
from brink.sdk.endpoint import Endpoint, read_body
from brink.sdk.waiting import SUSPENDING
from tests.support.gateway import GatewayClient, Installation

NODES, PER_NODE, HELD = 200, 520, (1000, 10_000, 100_000)
MEASURED, AT_ONCE = 4000, 32


async def _lease(gateway, count, **labels):
    """Takes single leases over kept connections, as the SDK does. Returns how many that made a second."""
    endpoint, token = Endpoint(gateway.url, gateway.tls, None, 10), gateway.installation.tokens["alice"]
    body, turns, began = json.dumps({"labels": labels}).encode(), iter(range(count)), time.monotonic()

    async def caller():
        for _ in turns:
            path = routes.LEASE.format(namespace="default", pool="fleet", lease=secrets.token_hex(12))
            await read_body(await endpoint.open(Request("PUT", path, token, SUSPENDING, 120, body)))

    await asyncio.gather(*(caller() for _ in range(AT_ONCE)))
    endpoint.close()
    return count / (time.monotonic() - began)


async def _costs(gateway, pids):
    before = [cpu_seconds([pid]) for pid in pids]
    rate = await _lease(gateway, MEASURED, brief="")
    return rate, *(
        1e6 * (cpu_seconds([pid]) - used) / MEASURED for pid, used in zip(pids, before, strict=True)
    )


async def _measure(leader, other, both):
    """`both` has their pids."""
    for gateway in (leader, other):
        await gateway.wait_for_metric("brink_gateway_nodes", NODES + 1, state="live")
    rows, held, first_cost = [], 0, None
    for wanted in HELD:
        await _lease(leader, wanted - held)
        held, (rate, cost, listening) = wanted, await _costs(leader, both)
        first_cost = first_cost or cost
        megabytes = int(Path(f"/proc/{both[0]}/statm").read_text().split()[1]) >> 8
        measured = f"{cost:.0f} µs a lease, at {rate:.0f} a second; {megabytes} MiB"
        rows.append(
            (f"the pool's leader, {held:,} held", measured, f"{cost / first_cost:.2f} of the first", "flat")
        )
    _, cost, forwarding = await _costs(other, both)
    return [
        *rows,
        (
            "the other replica, meanwhile",
            f"{listening:.0f} µs a lease",
            f"{listening / cost:.2f} of the leader's",
            "",
        ),
        (
            "when it forwards them",
            f"{forwarding:.0f} µs a lease",
            f"{forwarding / cost:.2f} of the leader's",
            "",
        ),
    ]


async def measure(stage):
    dev = DevCluster(stage.folder / "fleet", images=False)
    try:
        installation = Installation(dev)
        sandbox = {"memory": "128Mi", "disk": "64Mi"}
        spec = {"nodeSelector": {"pool": "fleet"}, "density": {"fixed": PER_NODE / 188}, "sandbox": sandbox}
        installation.apply_pool("fleet", **spec)
        argv = ["env", f"KUBECONFIG={dev.kubeconfig}", sys.executable, "-m", f"{__name__}_agents", str(NODES)]
        with (
            subprocess.Popen(argv) as agents,
            installation.second_gateway(dev.dir / "second", "fleet") as (*urls, pid),
        ):
            try:
                async with aiohttp.ClientSession() as session:
                    first, second = (
                        GatewayClient(installation, session),
                        GatewayClient(installation, session, *urls),
                    )
                    return await _measure(
                        first, second, (int((dev.dir / "run/gateway.pid").read_text()), pid)
                    )
            finally:
                agents.kill()
    finally:
        dev.down()
