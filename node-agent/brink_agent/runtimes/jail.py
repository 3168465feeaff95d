"""A microVM's files on the host.

The VMM owns its jail, and may put anything under any name there. So each file that the agent needs again has a
second name, a hard link outside the jail, and the agent opens only that one.
"""

import json
import os
from collections.abc import Mapping
from pathlib import Path

from brink.resources.sandbox import Sandbox
from brink_agent.host import sparse
from brink_agent.images.scratch import BlankDisk
from brink_agent.runtimes.microvm import CONFIG, SCRATCH
from brink_agent.runtimes.runtime import SNAPSHOT_MEMORY, GuestPaths, Snapshot

VMM = "firecracker"
API = "api"
STATE, MEMORY = "state", SNAPSHOT_MEMORY
"""The snapshot that the guest was restored from."""
NEXT_STATE, NEXT_MEMORY = "next-state", "next-memory"
"""Where the VMM writes a snapshot."""

_MAX_STATE_BYTES = 10 << 20  # Firecracker loads no more.
_WRITABLE = (SCRATCH, NEXT_STATE, NEXT_MEMORY)


class Jail:
    """The VMM's chroot, `root`, and the agent's own hard links to files in it, `kept`. All methods block.

    A snapshot is a folder with STATE, MEMORY, SCRATCH and the VMM that made them.
    """

    def __init__(self, paths: GuestPaths) -> None:
        self.root = paths.folder / VMM / paths.id / "root"
        self.kept = paths.folder / "kept"

    def populate_for_boot(
        self,
        shared: Mapping[str, Path],
        image: Mapping[str, Path],
        disk: BlankDisk,
        config: Mapping[str, object],
    ) -> None:
        """Fills a new jail. `shared` has the VMM, and the read-only files that it boots."""
        self._create(shared[VMM], image)
        for name in shared.keys() - {VMM}:
            (self.root / name).hardlink_to(shared[name])
        disk.write(self.kept / SCRATCH)
        _allocate(self.kept / SCRATCH)
        (self.root / CONFIG).write_text(json.dumps(config))
        (self.root / CONFIG).chmod(0o444)

    def populate_for_restore(self, snapshot: Snapshot) -> None:
        folder = snapshot.folder
        self._create(folder / VMM, snapshot.image)
        for name in (STATE, MEMORY):
            (self.root / name).hardlink_to(folder / name)
        if snapshot.sandbox.snapshot:
            (self.kept / MEMORY).hardlink_to(folder / MEMORY)
        _copy_disk(folder / SCRATCH, self.kept / SCRATCH, snapshot.sandbox.disk_bytes)
        _allocate(self.kept / SCRATCH)

    def grant_to(self, uid: int) -> None:
        """Gives the VMM's user the files that it may write."""
        for name in _WRITABLE:
            (self.kept / name).touch()
            os.chown(self.kept / name, uid, uid)
            (self.root / name).hardlink_to(self.kept / name)

    def prepare_to_save(self, sandbox: Sandbox) -> None:
        """Puts the old memory in place, since the VMM writes only what changed since it last saved or loaded.

        Laying a sparse file of changes over the old memory would trust the filesystem to keep each hole.
        """
        if (self.kept / MEMORY).exists():
            _clone(self.kept / MEMORY, self.kept / NEXT_MEMORY, sandbox.memory_bytes)
            with (self.kept / NEXT_MEMORY).open("rb") as file:
                os.fsync(file.fileno())  # Else the VMM does it, while the guest is paused.
            (self.kept / MEMORY).unlink()

    def copy_all_but_memory(self, snapshot: Path, sandbox: Sandbox) -> None:
        """Copies the disk and the state. The guest must be paused, so that the disk matches its memory."""
        (snapshot / VMM).hardlink_to(self.kept / VMM)
        _copy_disk(self.kept / SCRATCH, snapshot / SCRATCH, sandbox.disk_bytes)
        state_bytes = min(_MAX_STATE_BYTES, (self.kept / NEXT_STATE).stat().st_size)
        _clone(self.kept / NEXT_STATE, snapshot / STATE, state_bytes)
        (snapshot / STATE).chmod(0o444)

    def tidy_after_saving(self, sandbox: Sandbox) -> None:
        with (self.kept / NEXT_MEMORY).open("r+b") as file:
            if sandbox.snapshot:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            else:
                file.truncate(0)

    def _create(self, vmm: Path, image: Mapping[str, Path]) -> None:
        self.root.mkdir(parents=True)
        self.kept.mkdir()
        (self.kept / VMM).hardlink_to(vmm)
        for folder in (self.root, self.kept):
            for name, file in image.items():
                (folder / name).hardlink_to(file)


def _allocate(disk: Path) -> None:
    with disk.open("r+b") as file:
        os.posix_fallocate(file.fileno(), 0, disk.stat().st_size)


def _copy_disk(source: Path, target: Path, size_bytes: int) -> None:
    """No clone: to overwrite a shared block takes a new one, which a full host would refuse the guest."""
    with source.open("rb") as old, target.open("wb") as new:
        sparse.copy(old.fileno(), new.fileno(), size_bytes)


def _clone(source: Path, target: Path, size_bytes: int) -> None:
    with source.open("rb") as old, target.open("wb") as new:
        sparse.clone(old.fileno(), new.fileno(), size_bytes)
