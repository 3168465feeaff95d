"""The SDK's plain commands skip aiohttp, and nothing else about them differs."""

import asyncio
import ssl
from types import SimpleNamespace

import pytest

from brink.api.commands import CommandRequest
from brink.api.failures import Busy
from brink.api.serving import encoded, serving
from brink.dev import credentials
from brink.dev.ports import free_ports
from brink.errors import BadInput, SandboxLost, Unauthorized
from brink.sdk.channel import SandboxChannel
from brink.sdk.commands import Commands
from brink.sdk.endpoint import read_body
from brink.sdk.node import Node, SandboxHandle
from brink.sdk.session import Session
from brink.sdk.waiting import SUSPENDING
from brink_agent.http.sandboxes import SandboxApi
from brink_agent.sessions.memory import Budget, Budgets
from tests.support.sandbox_api import KEY, new_name, served
from tests.support.waiting import PATIENCE_S


@pytest.fixture
async def sdk(tmp_path):
    """The SDK's own commands to one sandbox. `general` has an entry for each connection that aiohttp has taken."""
    (pem := tmp_path / "pem").write_bytes(
        credentials.self_signed(key := credentials.new_key(), ["127.0.0.1"])
    )
    authority, tls, (port,), general = (
        pem.read_text(),
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER),
        free_ports(1),
        [],
    )
    pem.write_bytes(pem.read_bytes() + credentials.pem(key))
    tls.load_cert_chain(pem)
    async with served(tmp_path / "state", Budgets(buffers=Budget(1 << 16, 1 << 16, 0))) as worker:
        caller, api, url = (
            await worker.sandbox(),
            SandboxApi(worker.sessions, KEY),
            f"https://127.0.0.1:{port}",
        )
        node = Node("node", url, "127.0.0.1", authority, None)
        handle = SandboxHandle(caller.id, url, caller.token, node)
        session = Session(node.endpoint(url), str, PATIENCE_S, SUSPENDING)
        commands = Commands(SandboxChannel(session, handle))

        def before(server):
            return api.new_connection(lambda: general.append(1) or server())

        def run(script, **fields):
            return commands.run(encoded(CommandRequest(script=script, **fields)))

        async with serving(api.application(), "127.0.0.1", port, tls, before):
            yield SimpleNamespace(
                run=run, commands=commands, general=general, caller=caller, worker=worker, handle=handle
            )
            await session.close()
            for endpoint in node.endpoints.values():
                endpoint.close()


async def test_small_and_large_output_and_refusals_take_the_quick_way_whatever_else_the_sdk_sends(sdk):
    assert (await sdk.run("echo out; echo err >&2; exit 3")).stderr == b"err\n"
    await sdk.commands.channel.probe()
    assert (await sdk.run("wc -c", stdin=bytes(20_000))).stdout.strip() == b"20000"
    large = await sdk.run("seq 500000")
    assert large.stdout.split() == [b"%d" % number for number in range(1, 500_001)]
    with pytest.raises(BadInput, match="no user"):
        await sdk.run("true", user="nobody-here")
    with pytest.raises(BadInput, match="either argv or script"):
        await sdk.commands.run(b"{}")
    assert (await sdk.run("sleep 60", timeout_seconds=0.01)).timed_out
    assert len(sdk.general) == 1


async def test_a_wrong_token_runs_nothing(sdk):
    sdk.handle.token = sdk.handle.token[:-8] + "0" * 8
    with pytest.raises(Unauthorized):
        await sdk.run("touch /tmp/ran")
    assert (await sdk.caller.output("ls /tmp"), sdk.general) == ("", [])


async def test_a_command_outlives_its_connection_and_its_name_runs_once(sdk):
    name, body = (
        new_name(),
        b'{"script":"echo ran >>/tmp/runs; until [ -e /tmp/go ]; do sleep 0.01; done; cat /tmp/runs"}',
    )

    def send():
        (request := sdk.commands.request(name, body)).is_quick = True
        return asyncio.create_task(sdk.commands.channel.send(request, read_body))

    first = send()
    await sdk.caller.until("[ -e /tmp/runs ]")
    first.cancel()
    second = send()
    await sdk.caller.output("touch /tmp/go")
    assert b'"stdout":"cmFuCg=="' in await second


async def test_limits_and_the_sandboxs_end_reach_those_who_wait(sdk):
    waiting = [asyncio.create_task(sdk.run("sleep 60")) for _ in range(4)]
    (refused,), waiting = await asyncio.wait(waiting, return_when=asyncio.FIRST_COMPLETED)
    assert isinstance(refused.exception(), Busy)
    sdk.worker.sessions.close(sdk.caller.id, SandboxLost("it was ended"))
    for each in waiting:
        with pytest.raises(SandboxLost, match="it was ended"):
            await each
    assert sdk.general == []
