"""Placements and host changes, on a host with SMT and two NUMA nodes.

Node 0 has the cores 0-1 (the reserve) and 2-3. Node 1 has 4-5 and 6-7.
"""

import asyncio
import contextlib
import json
import multiprocessing
import os
from pathlib import Path

import pytest
import pytest_asyncio

from brink.errors import BrinkError
from brink.placement.planner import plan
from brink.resources.node import PoolOrder
from brink.resources.sandbox import Placement
from brink.tools import programs
from brink.topology.cpulist import render
from brink.topology.machine import this_machine
from brink_agent.guests import destroy_all
from brink_agent.host.procfs import boot_id
from brink_agent.images import child
from brink_agent.main import build_agent
from brink_agent.parts import Settings, open_parts
from brink_agent.pools.controller import State
from brink_agent.runtimes.runtime import GuestPaths
from brink_agent.runtimes.spawn import PendingProcess
from brink_agent.tasks import background
from brink_agent.vsock import Command
from tests.support.guests import FIRECRACKER, TESTS, abandon, output, status
from tests.support.placements import PINNING
from tests.support.waiting import until

pytestmark = [pytest.mark.in_lab, pytest.mark.asyncio(loop_scope="module")]

CGROUPS = Path("/sys/fs/cgroup")
UNTOUCHED, WITHOUT_SIBLINGS = "0-7", "0-2,4,6"


def text(path):
    return Path(path).read_text().strip()


def online():
    return text("/sys/devices/system/cpu/online")


def pinning_of(guest):
    threads = [status(guest.pid, task.name) for task in Path(f"/proc/{guest.pid}/task").iterdir()]
    (vcpu,) = (thread["Cpus_allowed_list"] for thread in threads if thread["Name"] == "fc_vcpu 0")
    (vmm,) = {thread["Cpus_allowed_list"] for thread in threads if thread["Name"] != "fc_vcpu 0"}
    (memory,) = {thread["Mems_allowed_list"] for thread in threads}
    return vcpu, vmm, memory


def settings(state_dir):
    return Settings("lab", Path(state_dir), allow_process=True, allow_offline_siblings=True)


def order():
    return PoolOrder(
        uid="u",
        namespace="n",
        name="p",
        sandbox=FIRECRACKER.sandbox(),
        placement=Placement.NO_SMT,
        guests=1,
        warm=1,
    )


@contextlib.asynccontextmanager
async def agent(state_dir, order):
    async with open_parts(settings(state_dir)) as parts:
        survivors, pool = (
            await parts.manager.recover(),
            (await build_agent(parts, "https://127.0.0.1:1")).pool,
        )
        pool.serve(order)
        async with background(pool.run(pool.adopt(survivors, {}))):
            yield parts, pool, survivors


@pytest.fixture(scope="module")
def state_dir(tmp_path_factory):
    return tmp_path_factory.mktemp("state")


@pytest_asyncio.fixture(scope="class", loop_scope="module")
async def parts(state_dir):
    async with open_parts(settings(state_dir)) as parts:
        yield parts


@pytest_asyncio.fixture(scope="class", loop_scope="module")
async def guests(parts):
    slots = plan(parts.machine.sandboxes, Placement.THREAD, 2)
    movable = FIRECRACKER.sandbox()
    guests = await asyncio.gather(*(parts.manager.launch(movable, slot, TESTS) for slot in slots))
    yield guests
    await asyncio.gather(*map(parts.manager.destroy, guests))


async def place(parts, guests, sandbox, placement):
    await parts.arranger.arrange(sandbox, placement)
    for guest, slot in zip(guests, plan(parts.machine.sandboxes, placement, 2), strict=True):
        await parts.manager.move(guest, slot)
    return list(map(pinning_of, guests))


class TestOneAgent:
    async def test_all_but_the_guests_stays_on_the_reserve(self, parts, guests):
        own = {
            status(os.getpid(), task.name)["Cpus_allowed_list"] for task in Path("/proc/self/task").iterdir()
        }
        converter = await child.run("grep", "Cpus_allowed_list", "/proc/self/status", max_bytes=1 << 20)
        children = {
            int(pid) for task in Path("/proc/self/task").iterdir() for pid in text(task / "children").split()
        }
        workers = {render(os.sched_getaffinity(pid)) for pid in children - {guest.pid for guest in guests}}
        assert own == workers == {converter.split()[1].decode()} == {"0-1"}

    async def test_a_guests_first_process_is_born_on_its_cpus_and_its_numa_node(
        self, parts, guests, tmp_path
    ):
        paths = GuestPaths(tmp_path, cgroup := parts.manager.cgroup.child("newborn"))
        os.mkfifo(paths.console)
        cgroup.create(64 << 20)
        cgroup.confine([6], numa_node=1)
        with PendingProcess(programs.BUSYBOX.path(), paths) as shell:
            born = status(shell.pid, shell.pid)
            assert cgroup.pids() == [shell.pid]
        cgroup.remove()
        assert (born["Cpus_allowed_list"], born["Mems_allowed_list"], born["PPid"]) == (
            "6",
            "1",
            str(os.getpid()),
        )
        with pytest.raises(BrinkError, match="newborn: No such file"):
            PendingProcess(programs.BUSYBOX.path(), paths)

    @pytest.mark.parametrize("placement", Placement)
    async def test_each_thread_is_where_its_placement_says(self, parts, guests, placement):
        assert await place(parts, guests, FIRECRACKER.sandbox(), placement) == PINNING[placement]
        assert online() == (WITHOUT_SIBLINGS if placement is Placement.NO_SMT else UNTOUCHED)

    async def test_on_dispatch_a_vcpu_has_a_thread_of_its_own_node_only_while_a_command_runs(
        self, parts, guests
    ):
        floating = await place(parts, guests, FIRECRACKER.sandbox(), Placement.ON_DISPATCH)

        async def keep_busy(guest):
            """One command would not do: a guest that is slow to start it seems asleep, and loses its loan."""
            while True:
                await parts.workers.run(
                    guest, Command(("/bin/sh", "-c", "while :; do :; done"), timeout_seconds=1)
                )

        for guest, own_threads in zip(guests, [("4", "6"), ("2",)], strict=True):
            async with background(keep_busy(guest)):
                await until(lambda: pinning_of(guest)[0] in own_threads)  # noqa: B023
        await until(lambda: list(map(pinning_of, guests)) == floating)
        await asyncio.gather(*map(parts.workers.forget, guests))

    async def test_guests_live_through_the_return_of_their_siblings(self, parts, guests):
        await place(parts, guests, FIRECRACKER.sandbox(), Placement.NO_SMT)
        assert await place(parts, guests, FIRECRACKER.sandbox(), Placement.CORE) == PINNING[Placement.CORE]
        assert online() == UNTOUCHED
        assert [await output(guest, "echo alive") for guest in guests] == ["alive"] * 2


async def test_an_agent_that_closes_with_no_guest_leaves_no_trace(state_dir):
    assert online() == UNTOUCHED
    assert list(state_dir.glob("*.json")) == []


async def test_a_partition_that_an_earlier_release_left_gives_its_cpus_back(state_dir):
    (partition := CGROUPS / "earlier").mkdir()
    (partition / "cpuset.cpus").write_text("2-7")
    (partition / "cpuset.cpus.partition").write_text("root")
    record = {"bootId": boot_id(), "layout": this_machine().layout.wire(), "cgroup": str(partition)}
    (state_dir / "host-changes.json").write_text(json.dumps(record))
    try:
        assert render(os.sched_getaffinity(1)) == "0-1"
        await destroy_all(state_dir)
        assert render(os.sched_getaffinity(1)) == UNTOUCHED
    finally:
        partition.rmdir()


async def serve_until_killed(state_dir, parent):
    async with agent(state_dir, order()) as (parts, pool, _):
        await until(lambda: pool.guests.count(State.WARM))
        parent.send(parts.machine.host.model_dump_json())
        await asyncio.Event().wait()


def crash(state_dir):
    """Returns the host, as an agent saw it that had filled a pool and was then killed."""
    forking = multiprocessing.get_context("fork")  # A new Python would spend ten seconds on its imports.
    ours, theirs = forking.Pipe()
    victim = forking.Process(target=lambda: asyncio.run(serve_until_killed(state_dir, theirs)))
    with theirs:
        victim.start()
    try:
        return ours.recv()
    finally:
        victim.kill()
        victim.join()


@pytest.mark.soak
async def test_after_a_crash_the_node_keeps_its_class_and_its_pool_until_it_is_cleaned(state_dir):
    before = crash(state_dir)
    ledger = (state_dir / "host-changes.json").stat()

    async with agent(state_dir, order()) as (parts, pool, (survivor,)):
        await until(lambda: pool.report().filled)
        assert parts.machine.host.model_dump_json() == before
        assert "-4c8t-" in parts.machine.host.node_class
        assert pinning_of(survivor) == PINNING[Placement.NO_SMT][0]
    assert online() == WITHOUT_SIBLINGS
    assert (state_dir / "host-changes.json").stat().st_mtime_ns == ledger.st_mtime_ns

    await destroy_all(state_dir)
    assert online() == UNTOUCHED


@pytest.mark.soak
async def test_after_a_crash_an_agent_with_no_pool_restores_the_host(state_dir):
    crash(state_dir)
    assert online() == WITHOUT_SIBLINGS
    async with agent(state_dir, None) as (_, pool, _):
        await pool.emptied()
        assert online() == UNTOUCHED


@pytest.mark.soak
async def test_an_edit_rearranges_the_host_only_once_its_leases_have_ended(state_dir):
    async with agent(state_dir, order().but(guests=2)) as (_, pool, _):
        await until(lambda: pool.guests.count(State.WARM))
        pool.guests.lease(leased := pool.guests.hold(pool.allocator.reserve(pool.size, 1)))
        pool.serve(order().but(guests=2, warm=0, placement=Placement.THREAD, sandbox=FIRECRACKER.sandbox()))
        await until(lambda: pool.available == 0)
        assert (online(), pinning_of(leased[0].guest)) == (
            WITHOUT_SIBLINGS,
            PINNING[Placement.NO_SMT][0],
        )
        pool.guests.dismiss(leased[0], "it was released")
        await until(lambda: pool.report().filled and not pool.guests.count(State.DYING))
        assert (online(), pool.available) == (UNTOUCHED, 2)


@pytest.mark.soak
async def test_with_no_successor_the_janitor_leaves_no_guest_cgroup_change_or_file(state_dir):
    crash(state_dir)
    abandon(state_dir, CGROUPS / "brink")
    await until(lambda: not (CGROUPS / "brink-janitor").exists())
    assert (online(), list(state_dir.iterdir())) == (UNTOUCHED, [])
    assert list(CGROUPS.glob("brink/*/g-*")) == []
