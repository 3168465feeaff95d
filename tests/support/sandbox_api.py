"""A worker's sandbox API on loopback, before real Process guests, and a caller that speaks plain HTTP to it."""

import contextlib
import secrets
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import aiohttp

from brink.api.commands import CommandEvent, CommandRequest, CommandResponse
from brink.api.failures import Failure
from brink.api.routes import STREAM
from brink.api.serving import encoded, serving
from brink.api.tokens import SandboxToken
from brink.dev.ports import free_ports
from brink.errors import SandboxLost
from brink_agent.dispatch.dispatcher import Dispatcher
from brink_agent.dispatch.table import DispatchTable
from brink_agent.guests import GuestManager
from brink_agent.http.sandboxes import SandboxApi
from brink_agent.sessions.connections import GuestConnections, GuestEndpoint
from brink_agent.sessions.memory import Budgets
from brink_agent.sessions.registry import SessionRegistry
from tests.support.guests import FIRST_CPU, PROCESS, TESTS, slot_on
from tests.support.waiting import PATIENCE_S

KEY = b"k" * 32


def new_name():
    return secrets.token_hex(8)


@dataclass
class Caller:
    """The holder of one sandbox."""

    session: aiohttp.ClientSession
    origin: str
    id: str

    @property
    def token(self):
        return SandboxToken("node", 0, self.id).signed(KEY)

    def url(self, path=""):
        return f"{self.origin}/v1/sandboxes/{self.id}{path}"

    @contextlib.asynccontextmanager
    async def open(self, method, path="", headers=(), **options):
        """Raises what the server raised."""
        headers = {"Authorization": f"Bearer {self.token}", **dict(headers)}
        async with self.session.request(method, self.url(path), headers=headers, **options) as response:
            if response.status >= 400:
                raise Failure.model_validate_json(await response.read()).exception()
            yield response

    async def ask(self, method, path="", **options):
        async with self.open(method, path, **options) as response:
            return await response.read()

    async def run(self, script=None, *, name=None, headers=(), **fields):
        body = encoded(CommandRequest(script=script, **fields))
        answer = await self.ask("PUT", f"/commands/{name or new_name()}", data=body, headers=headers)
        return CommandResponse.model_validate_json(answer)

    def websocket(self, path):
        return self.session.ws_connect(self.url(path), headers={"Authorization": f"Bearer {self.token}"})

    async def output(self, script, **fields):
        result = await self.run(script, **fields)
        assert result.exit_code == 0, result
        return result.stdout.decode().strip()

    async def until(self, script):
        await self.output(f"until {script}; do sleep 0.01; done", timeout_seconds=PATIENCE_S)

    async def kill(self, name):
        await self.ask("DELETE", f"/commands/{name}")

    @contextlib.asynccontextmanager
    async def stream(self, script, *, name=None, headers=(), **fields):
        async def events():
            while line := await response.content.readline():
                yield CommandEvent.model_validate_json(line)

        body, headers = encoded(CommandRequest(script=script, **fields)), {"Accept": STREAM, **dict(headers)}
        async with self.open("PUT", f"/commands/{name or new_name()}", headers, data=body) as response:
            yield events()


def endpoint(guest):
    return GuestEndpoint(guest.id, guest.address)


@contextlib.contextmanager
def session_registry(spool_dir, budgets):
    with DispatchTable.create(1) as table, contextlib.closing(Dispatcher(table, 0)) as dispatcher:
        yield SessionRegistry(GuestConnections(dispatcher), spool_dir, budgets)


@dataclass
class ServedWorker:
    """What a worker runs for leases, in this process."""

    manager: GuestManager
    session: aiohttp.ClientSession
    origin: str
    sessions: SessionRegistry
    budgets: Budgets
    guests: dict = field(default_factory=dict)

    async def launch(self, **fields):
        return await self.manager.launch(PROCESS.sandbox(**fields), slot_on(FIRST_CPU), TESTS)

    async def attach(self, guest, adopted=False):
        self.guests[guest.id] = guest
        await self.sessions.open(endpoint(guest), adopted=adopted)
        return Caller(self.session, self.origin, guest.id)

    async def sandbox(self, adopted=False, **fields):
        return await self.attach(await self.launch(**fields), adopted)

    @contextlib.asynccontextmanager
    async def next_agent(self, caller):
        """Gives the same sandbox at the next agent. This one loses the guest at that moment, without a word to it."""
        async with _worker(self.manager, self.session, Path(tempfile.gettempdir()), Budgets()) as worker:
            yield await worker.attach(self.guests[caller.id], adopted=True)


@contextlib.asynccontextmanager
async def _worker(manager, session, spool_dir, budgets):
    (port,) = free_ports(1)
    with session_registry(spool_dir, budgets) as sessions:
        worker = ServedWorker(manager, session, f"http://127.0.0.1:{port}", sessions, budgets)
        api = SandboxApi(sessions, KEY)
        async with serving(api.application(), "127.0.0.1", port, before=api.new_connection):
            try:
                yield worker
            finally:
                for sandbox_id in worker.guests:
                    sessions.close(sandbox_id, SandboxLost("The test is over."))


@contextlib.asynccontextmanager
async def served(state_dir, budgets=None):
    async with (
        PROCESS.tidy_manager(state_dir) as manager,
        aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), read_bufsize=1 << 19) as session,
        _worker(manager, session, state_dir, budgets or Budgets()) as worker,
    ):
        yield worker
