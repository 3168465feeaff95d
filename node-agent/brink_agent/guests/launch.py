"""The steps of a launch. Each raises LaunchFailed, and leaves the cleaning up to the manager."""

import asyncio
import contextlib
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any

from brink.errors import BadInput, BrinkError
from brink.placement.slot import Slot
from brink.resources.network import Network
from brink_agent.errors import LaunchFailed, failing_as, failure
from brink_agent.guests.console import Console, quotable
from brink_agent.guests.guest import Guest
from brink_agent.guests.priority import Recycling
from brink_agent.guests.process_watch import ProcessWatch
from brink_agent.host import affinity, procfs
from brink_agent.images.image import Image
from brink_agent.network.egress import Egress
from brink_agent.runtimes.runtime import Snapshot
from brink_agent.runtimes.spawn import pinning_failed
from brink_agent.tasks import uninterrupted
from brink_agent.vsock import Command, GuestConnection, GuestLost

BOOT_DEADLINE_S = 180
"""Far more than hardware needs: an emulated host that boots several guests at once takes a good part of it."""
SETUP_DEADLINE_S = 600
_WARM_UP_SECONDS = 30
_NOT_STARTED = "A guest could not be started: {}. Check the node's disk space and limits."


async def boot(guest: Guest, image: Image, recycling: Recycling) -> None:
    """Starts a guest, waits for its daemon to answer, and pins its threads."""
    with failing_as("BootFailed", _NOT_STARTED):
        start = partial(guest.runtime.start, guest.paths, guest.sandbox, guest.slot, image)
        await uninterrupted(_start(guest, start))
        with recycling.yielding(guest):
            await await_answer(guest)
        await _find_and_pin(guest)


async def restore(
    guest: Guest, snapshot: Snapshot, egress: Egress, recycling: Recycling | None = None
) -> None:
    """Like `boot`, from a snapshot. The handshake gives the guest its own name, the time and fresh randomness."""
    runtime = guest.require_snapshot_runtime()
    try:
        with failing_as("BootFailed", _NOT_STARTED):
            await uninterrupted(_start(guest, partial(runtime.start_from, guest.paths, snapshot, guest.slot)))
            if snapshot.network:  # Before it runs.
                await narrow(guest, snapshot.network, egress)
            with recycling.yielding(guest) if recycling else contextlib.nullcontext():
                await _unless_it_dies(guest, runtime.load(guest.paths, guest.sandbox))
                await await_answer(guest)
            await _find_and_pin(guest)
    except LaunchFailed as error:
        if error.problem.reason != "BootFailed":
            raise
        raise failure("SnapshotFailed", f"A snapshot could not be restored. {error}") from error


async def narrow(guest: Guest, network: Network, egress: Egress) -> None:
    """Puts other rules on a guest that was started with egress."""
    assert guest.record.child
    child, guest.record = guest.record.child, guest.record.but(network=network)
    await uninterrupted(asyncio.to_thread(egress.change, guest.id, child, network, guest.cgroup))


async def await_answer(guest: Guest) -> None:
    await _unless_it_dies(guest, _shake_hands(guest))


async def set_up(guest: Guest) -> None:
    if not guest.sandbox.setup:
        return
    try:
        async with await GuestConnection.open(guest.address, guest.id, BOOT_DEADLINE_S) as connection:
            for script in guest.sandbox.setup:
                await _run_setup(connection, script)
    except GuestLost as error:
        raise failure(
            "SetupFailed",
            f"A guest was lost during sandbox.setup ({error}). Check that the commands fit in its memory"
            + (guest.console_note() or "."),
        ) from error


async def warm_up(guest: Guest) -> None:
    """Has a template run one command, so that its copies share the pages and cached files that any needs."""
    with contextlib.suppress(GuestLost):  # Its snapshot says so.
        async with await GuestConnection.open(guest.address, guest.id, BOOT_DEADLINE_S) as connection:
            await connection.run(Command(("/bin/sh", "-c", "true"), timeout_seconds=_WARM_UP_SECONDS))


def move(guest: Guest, slot: Slot) -> None:
    """Confines and pins a running guest to another slot. It blocks."""
    _confine(guest, slot)
    _pin(guest, slot)


async def _start(guest: Guest, start_child: Callable[[], int]) -> None:
    paths = guest.paths

    def start() -> procfs.ProcessId | None:
        paths.folder.mkdir(exist_ok=guest.paused)
        guest.record.save(paths.folder)
        guest.console = Console(paths.console)
        if paths.cgroup:
            paths.cgroup.create(guest.sandbox.footprint_bytes)
        _confine(guest, guest.slot)
        return procfs.identify(start_child())

    child = await asyncio.to_thread(start)
    guest.record = guest.record.but(child=child)
    guest.child = ProcessWatch(child)


async def _find_and_pin(guest: Guest) -> None:
    assert guest.record.child
    if not (main := procfs.identify(guest.runtime.main_pid(guest.paths, guest.record.child.pid))):
        raise failure("BootFailed", f"A guest died as soon as it was up{guest.console_note()}")
    guest.record = guest.record.but(main=main)
    await uninterrupted(asyncio.to_thread(_pin, guest, guest.slot))


async def _unless_it_dies(guest: Guest, step: Coroutine[Any, Any, None]) -> None:
    answer = asyncio.create_task(step)
    death = asyncio.create_task(guest.child.ended.wait())
    try:
        done, _ = await asyncio.wait((answer, death), return_when=asyncio.FIRST_COMPLETED)
    finally:
        answer.cancel()
        death.cancel()
        await uninterrupted(asyncio.gather(answer, death, return_exceptions=True))
    if death in done:
        raise failure("BootFailed", f"A guest died while it booted: {guest.cause_of_death()}")
    answer.result()


async def _shake_hands(guest: Guest) -> None:
    try:
        (await GuestConnection.open(guest.address, guest.id, BOOT_DEADLINE_S)).close()
    except GuestLost as error:
        raise failure("BootFailed", str(error).rstrip(".") + (guest.console_note() or ".")) from error
    assert guest.console
    guest.console.forget()


async def _run_setup(connection: GuestConnection, script: str) -> None:
    try:
        result = await connection.run(Command(("/bin/sh", "-c", script), timeout_seconds=SETUP_DEADLINE_S))
    except BadInput as refusal:
        raise failure("SetupFailed", f"The setup command {script[:200]!r} cannot be run. {refusal}") from None
    if result.timed_out or result.exit_code != 0:
        ending = (
            f"ran for over {SETUP_DEADLINE_S} s" if result.timed_out else f"exited with {result.exit_code}"
        )
        stderr = quotable(result.stderr)
        raise failure(
            "SetupFailed",
            f"The setup command {script[:200]!r} {ending}. Correct sandbox.setup."
            + (f" Its stderr ends with:\n{stderr}" if stderr else ""),
        )


def _confine(guest: Guest, slot: Slot) -> None:
    cpus = guest.runtime.cpus(slot)
    with failing_as("PinningFailed", pinning_failed(cpus)):
        if len(slot.vcpus) != guest.sandbox.vcpus:
            raise BrinkError(
                f"the slot is for {len(slot.vcpus)} vCPUs, and the guest has {guest.sandbox.vcpus}"
            )
        if guest.cgroup:
            guest.cgroup.confine(cpus, slot.numa_node if guest.sandbox.binds_memory else None)


def _pin(guest: Guest, slot: Slot) -> None:
    def wanted() -> affinity.Pins:
        pins = guest.runtime.pins(guest.pid, slot)
        # Thread ids mean nothing once the guest is gone: they may be somebody else's.
        if not pins or procfs.identify(guest.pid) != guest.record.main:
            raise BrinkError("the guest has died")
        return pins

    with failing_as("PinningFailed", pinning_failed(guest.runtime.cpus(slot))):
        affinity.pin(wanted)
