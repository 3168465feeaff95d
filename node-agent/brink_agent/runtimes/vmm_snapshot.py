"""Takes a snapshot of a microVM into a folder, as files that no VMM can write."""

import asyncio
import contextlib
import sys
from collections.abc import Iterator
from pathlib import Path

from brink.errors import BrinkError
from brink.placement.slot import Slot
from brink.resources.sandbox import Sandbox
from brink_agent.host import sparse
from brink_agent.host.cgroups import Cgroup
from brink_agent.images import erofs
from brink_agent.runtimes.jail import MEMORY, NEXT_MEMORY, Jail
from brink_agent.runtimes.runtime import GuestPaths, Snapshot
from brink_agent.runtimes.vmm_api import VmmApi
from brink_agent.tasks import uninterrupted


class SnapshotWriter:
    def __init__(self, paths: GuestPaths, sandbox: Sandbox, slot: Slot, folder: Path) -> None:
        assert paths.cgroup
        self._cgroup = paths.cgroup
        self._jail = Jail(paths)
        self._api = VmmApi.of(paths, sandbox)
        self._sandbox = sandbox
        self._slot = slot
        self._folder = folder

    async def save_template(self) -> None:
        with self._memory_limit_raised():
            await uninterrupted(self._pause_and_save())
            await uninterrupted(self._copy_memory())

    async def save_running(self, pause: contextlib.AbstractAsyncContextManager[None]) -> Snapshot:
        jail = self._jail

        async def save() -> None:
            async with pause:
                await self._pause_and_save()

        with self._memory_limit_raised():
            try:
                for name, file in erofs.disks_in(jail.kept).items():
                    (self._folder / name).hardlink_to(file)
                await uninterrupted(asyncio.to_thread(jail.prepare_to_save, self._sandbox))
                await uninterrupted(save())
                await uninterrupted(self._copy_memory())
            finally:
                await uninterrupted(asyncio.to_thread(jail.tidy_after_saving, self._sandbox))
        return Snapshot(self._sandbox, self._folder, erofs.disks_in(self._folder))

    async def _pause_and_save(self) -> None:
        await self._api.pause()
        await self._api.save(changes_only=self._sandbox.snapshot)
        await asyncio.to_thread(self._jail.copy_all_but_memory, self._folder, self._sandbox)

    @contextlib.contextmanager
    def _memory_limit_raised(self) -> Iterator[None]:
        """The file's page cache is charged to the VMM. It must not get a guest that uses all its memory killed."""
        usual_bytes = self._sandbox.footprint_bytes
        self._cgroup.write("memory.max", usual_bytes + self._sandbox.memory_bytes)
        try:
            yield
        finally:
            with contextlib.suppress(OSError):  # It has been destroyed.
                self._cgroup.write("memory.max", usual_bytes)

    async def _copy_memory(self) -> None:
        """Copies on the guest's CPUs and NUMA node, in a cgroup beside its own. Their parent then has the charge."""
        cgroup = Cgroup(self._cgroup.path.with_name(self._folder.name))
        source, target = self._jail.kept / NEXT_MEMORY, self._folder / MEMORY
        cgroup.path.mkdir()
        try:
            cgroup.confine(self._slot.all_cpus, self._slot.numa_node if self._sandbox.binds_memory else None)
            copier = await asyncio.create_subprocess_exec(
                *(sys.executable, "-I", "-S", sparse.__file__, cgroup.path, source, target),
                str(self._sandbox.memory_bytes),
                stdin=asyncio.subprocess.DEVNULL,
                stderr=asyncio.subprocess.PIPE,
            )
            _, stderr = await copier.communicate()
        finally:
            cgroup.remove()
        if copier.returncode:
            raise BrinkError(stderr.decode(errors="replace").strip() or "the copy was killed")
        target.chmod(0o444)
