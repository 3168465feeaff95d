"""Launches, forks, pauses, moves and destroys guests. It is the only way to make or end one."""

import asyncio
import contextlib
import shutil
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path

from brink.errors import BrinkError
from brink.placement.slot import Slot
from brink.resources.host import RuntimeOffer
from brink.resources.network import Network
from brink.resources.sandbox import RuntimeName, Sandbox
from brink_agent.errors import LaunchFailed, failing_as, failure
from brink_agent.guests import capture, launch
from brink_agent.guests.guest import Guest
from brink_agent.guests.host_changes import HostChanges
from brink_agent.guests.owner import Owner
from brink_agent.guests.priority import Recycling
from brink_agent.guests.registry import GuestRegistry
from brink_agent.guests.snapshots import SnapshotStore, TemplateKey
from brink_agent.host.disk import Disk
from brink_agent.images import erofs
from brink_agent.images.image import Image
from brink_agent.images.images import Images
from brink_agent.network.egress import Egress
from brink_agent.runtimes.runtime import Snapshot
from brink_agent.runtimes.table import Runtimes
from brink_agent.tasks import uninterrupted

_DISK_FULL = "A snapshot cannot be taken: {}. Give the node a larger disk."
_ROOM_POLL_SECONDS = 0.1
_NOT_RECORDED = "A guest cannot be recorded: {}. Check the node's disk space."


class GuestManager:
    """Manages the guests of one state directory. `open_manager` makes one."""

    def __init__(
        self,
        registry: GuestRegistry,
        runtimes: Runtimes,
        images: Images,
        snapshots: SnapshotStore,
        disk: Disk,
        egress: Egress,
        host_changes: HostChanges,
        launches_at_once: int,
    ) -> None:
        self.runtimes = runtimes
        self.images = images
        self.disk = disk
        self.egress = egress
        self.host_changes = host_changes
        self.recycling = Recycling()
        self.cgroup = registry.cgroup
        """The parent of its guests' cgroups. It need not exist."""
        self._registry = registry
        self._snapshots = snapshots
        self._launching = asyncio.Semaphore(launches_at_once)

    def disk_for_guests(self) -> int:
        """Returns the bytes that guests' disks may take: what is spare, and what running guests have."""
        return max(0, self.disk.spare_bytes() + self._registry.disk_bytes())

    async def offer(self, name: RuntimeName) -> RuntimeOffer:
        """Prepares a runtime, and returns what it offers or its problem. A problem is looked at afresh each time."""
        return await self.runtimes.offer(name)

    async def launch(self, sandbox: Sandbox, slot: Slot, owner: Owner, namespace: str = "") -> Guest:
        """Returns a guest that has answered, is pinned and is set up. Else raises LaunchFailed, and leaves nothing.

        The first guest of an owner boots their template, in its own slot. The image is pulled for `namespace`.
        """

        async def make_template(folder: Path) -> None:
            async with self._registry.new_guest(sandbox, slot, owner) as template:
                await self._boot(template, image)
                await launch.warm_up(template)
                with self.disk.claim(sandbox.snapshot_bytes, _DISK_FULL):
                    await capture.capture_template(template, folder)

        runtime = await self.runtimes.prepared(sandbox.runtime)
        if sandbox.overcommit and not runtime.cgroup:
            raise failure(
                "OvercommitUnavailable",
                f"sandbox.overcommit needs a cgroup, and {sandbox.runtime} guests have none here. "
                "Start the agent with --cgroup, use runtime Firecracker, or unset sandbox.overcommit.",
            )
        async with self.images.of(namespace).using(sandbox.image, sandbox.runtime) as image:
            if runtime.uses_templates(sandbox):
                with failing_as("ImageFailed", "An image cannot be read: {}. Restart the agent."):
                    key = TemplateKey.of(sandbox, slot, owner, image.root)
                async with self._snapshots.template(key, make_template) as folder:
                    return await self.launch_from(
                        Snapshot(sandbox, folder, erofs.disks_of(image)), slot, owner
                    )
            async with self._registry.new_guest(sandbox, slot, owner) as guest:
                await self._boot(guest, image)
                return _record_launched(guest)

    @contextlib.asynccontextmanager
    async def freeze(
        self, guest: Guest, disconnected: capture.Disconnected | None = None
    ) -> AsyncIterator[Snapshot]:
        """Yields a snapshot of the guest for `launch_from`, by when the guest runs again. Raises LaunchFailed.

        The guest is paused inside `disconnected`, which must suspend any connection to it. One that is paused
        already is its own snapshot, and stays paused.
        """
        guest.require_snapshot_runtime()
        await self.runtimes.prepared(guest.sandbox.runtime)
        if guest.paused:
            async with guest.change_lock:
                if not guest.paused or guest.destroying:
                    raise failure("SnapshotFailed", "The sandbox was resumed or ended meanwhile.")
                yield _snapshot_of_paused(guest)
            return
        async with self._snapshots.temporary() as folder:
            async with self.room_for_snapshot(guest):
                snapshot = await capture.capture_running(
                    guest, folder, disconnected or contextlib.nullcontext()
                )
            yield snapshot

    async def launch_from(self, snapshot: Snapshot, slot: Slot, owner: Owner) -> Guest:
        """Like `launch`, but restores a snapshot. The copy then needs neither the original nor the snapshot."""
        async with self._launching, self._registry.new_guest(snapshot.sandbox, slot, owner) as guest:
            await launch.restore(guest, snapshot, self.egress, self.recycling)
            return _record_launched(guest)

    @contextlib.asynccontextmanager
    async def room_for_snapshot(self, guest: Guest) -> AsyncIterator[None]:
        """A node is sized for one snapshot at a time. More are taken together only if they leave room for that one."""
        size_bytes = guest.sandbox.snapshot_bytes
        while self.disk.is_claimed and self.disk.spare_bytes() < 2 * size_bytes:
            await asyncio.sleep(_ROOM_POLL_SECONDS)
        with self.disk.claim(size_bytes, _DISK_FULL):
            yield

    async def pause(self, guest: Guest, disconnect: Callable[[], Awaitable[None]]) -> None:
        """Turns a guest into a snapshot, in `room_for_snapshot`. After LaunchFailed it runs on."""
        async with guest.change_lock, self._snapshots.temporary() as folder:
            await capture.capture_for_pause(guest, folder, disconnect)
            await self._registry.strip(guest)

    async def resume(self, guest: Guest, slot: Slot, owner: Owner) -> None:
        """Restores a paused guest under its own id. After a BrinkError it is still paused, and whole."""
        await self.runtimes.prepared(guest.sandbox.runtime)
        async with guest.change_lock, self._launching:
            await self._registry.strip(guest)
            guest.record = guest.record.but(slot=slot, owner=owner)
            try:
                await launch.restore(guest, _snapshot_of_paused(guest), self.egress)
                with failing_as("BootFailed", _NOT_RECORDED):
                    guest.update_record(paused_in=None)
            except LaunchFailed:
                await self._registry.strip(guest)
                raise
            guest.running.set()
            await asyncio.to_thread(shutil.rmtree, guest.paths.paused, ignore_errors=True)

    async def set_network(self, guest: Guest, network: Network) -> None:
        """Changes what a guest that was started with egress may reach. It holds for its copies, and after a pause."""
        async with guest.change_lock, guest.snapshot_lock:
            with failing_as("NetworkUnavailable", _NOT_RECORDED):
                guest.update_record(network=network)
            if not (guest.paused or guest.destroying):
                await launch.narrow(guest, network, self.egress)

    async def move(self, guest: Guest, slot: Slot) -> None:
        """Moves a guest to other CPUs. After LaunchFailed it is in neither slot, and is best destroyed."""

        async def move() -> None:
            guest.update_record(adoptable=False)
            await asyncio.to_thread(launch.move, guest, slot)
            guest.update_record(slot=slot, adoptable=True)

        with failing_as(
            "PinningFailed", "A guest's move cannot be recorded: {}. Check the node's disk space."
        ):
            await uninterrupted(move())

    async def wait(self, guest: Guest) -> str:
        """Returns once the guest is dead, with the cause. It must still be destroyed."""
        while True:  # A pause ends its processes too.
            await guest.running.wait()
            await (child := guest.child).ended.wait()
            if child is guest.child and not guest.paused:
                break
        if not guest.destroying:
            console = guest.console.tail(whole=True) if guest.console else ""
            guest.crashed |= guest.runtime.ended_itself(guest.paths, guest.child.exit_code, console)
        return guest.cause_of_death()

    async def destroy(self, guest: Guest) -> None:
        """Returns when nothing is left of the guest. After a BrinkError it may be called again."""
        async with guest.change_lock:
            with self.recycling.yielding(guest):
                await self._registry.destroy(guest)

    async def recover(self, patience_s: float | None = None) -> list[Guest]:
        """Adopts the guests of earlier agents that are whole and alive, and destroys all else of theirs.

        With `patience_s`, a teardown that takes longer goes on in the background, and a failure is only logged.
        """
        return await self._registry.recover(patience_s)

    async def destroy_all(self) -> None:
        """Destroys the guests, of earlier agents too, their snapshots and their cgroup, and restores the host."""
        try:
            await self._registry.destroy_all()
        finally:
            await self._snapshots.clear()
            await self.host_changes.restore()
        self.egress.remove_table()
        try:
            self.cgroup.remove()
        except OSError as error:
            raise BrinkError(f"The guests' cgroup cannot be removed: {error}. Run this as root.") from error

    async def _boot(self, guest: Guest, image: Image) -> None:
        async with self._launching:
            await launch.boot(guest, image, self.recycling)
        await launch.set_up(guest)


def _snapshot_of_paused(guest: Guest) -> Snapshot:
    folder = guest.paths.paused
    return Snapshot(guest.sandbox, folder, erofs.disks_in(folder), guest.record.network)


def _record_launched(guest: Guest) -> Guest:
    with failing_as("BootFailed", _NOT_RECORDED):
        guest.update_record(adoptable=True)
    return guest
