"""A worker process: `python -m brink_agent.worker NUMBER FD TABLE_FD...`.

It ends when the supervisor's end of FD closes. It imports little, since a large node starts several.
"""

import contextlib
import gc
import os
import signal
import socket
import ssl
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import uvloop

from brink import logs
from brink_agent.dispatch.dispatcher import Dispatcher
from brink_agent.dispatch.table import DispatchTable
from brink_agent.sessions.connections import GuestConnections
from brink_agent.sweep.driver.service import SweepDriver
from brink_agent.workers.rpc import Channel, RpcServer
from brink_agent.workers.setup import WorkerSetup


class Worker(WorkerSetup):
    """Builds the services of one worker, and offers them to the supervisor."""

    def __init__(self, server: RpcServer, dispatcher: Dispatcher) -> None:
        self._server = server
        self._connections = GuestConnections(dispatcher)
        self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._serving: Callable[[str, int], contextlib.AbstractAsyncContextManager[None]] | None = None
        self._listeners = contextlib.AsyncExitStack()  # They stay open for as long as the process lives.
        server.add(self, self._connections, SweepDriver(self._connections))

    async def prepare_for_leases(self, token_key: bytes, spool_dir: Path) -> None:
        # These import aiohttp and pydantic, whose memory and pauses a sweep must not pay for.
        from brink.api.serving import serving
        from brink_agent.e2b.inside import InsideApi
        from brink_agent.http.sandboxes import SandboxApi
        from brink_agent.sessions.memory import Budgets
        from brink_agent.sessions.registry import SessionRegistry
        from brink_agent.workers.sandbox_service import SandboxService

        if self._serving is None:
            sessions = SessionRegistry(self._connections, spool_dir, Budgets(), self._server.notify)
            self._server.add(SandboxService(sessions))
            api = SandboxApi(sessions, token_key)
            application = api.application(InsideApi(sessions, api.holders, token_key).routes())
            self._serving = partial(serving, application, tls=self._tls, before=api.new_connection)
            gc.freeze()

    async def load_certificate(self, certificate: Path, key: Path) -> None:
        self._tls.load_cert_chain(certificate, key)

    async def listen(self, host: str, port: int) -> None:
        assert self._serving
        await self._listeners.enter_async_context(self._serving(host, port))


async def _serve(number: int, channel_fd: int, *table_fds: int) -> None:
    server = RpcServer(await Channel.over(socket.socket(fileno=channel_fd)))
    Worker(server, Dispatcher(DispatchTable(table_fds), number))
    await server.serve()
    os._exit(0)  # Unwinding would kill the commands that run, to which the next agent attaches.


if __name__ == "__main__":
    logs.configure("agent-worker")
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the supervisor's to handle.
    gc.freeze()  # A full collection would stall all of this worker's guests at once, and look like a tail.
    uvloop.run(_serve(*map(int, sys.argv[1:])))
