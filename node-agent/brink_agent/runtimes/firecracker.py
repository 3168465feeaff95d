"""Guests as Firecracker microVMs, each in a jail with its own uid, cgroup and seccomp filter."""

import contextlib
import os
import platform
import resource
import threading
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from pathlib import Path

from brink.errors import BrinkError
from brink.placement.slot import Slot
from brink.resources.host import RuntimeOffer
from brink.resources.sandbox import RuntimeName, Sandbox
from brink.tools import cpio, firecracker, kernels, programs
from brink.tools.lookup import output_of, version_of
from brink.topology.machine import emulated
from brink_agent.errors import failing_as, failure
from brink_agent.host import procfs, sparse
from brink_agent.host.affinity import Pins
from brink_agent.host.meter import VcpuWaits
from brink_agent.images import erofs
from brink_agent.images.base import base_image
from brink_agent.images.image import Image, ImageFormat
from brink_agent.images.scratch import BlankDisk
from brink_agent.network.guest_link import add_tap
from brink_agent.runtimes import microvm
from brink_agent.runtimes.jail import API, MEMORY, NEXT_MEMORY, VMM, Jail
from brink_agent.runtimes.kvm import require_kvm
from brink_agent.runtimes.runtime import (
    GuestPaths,
    RuntimeContext,
    Snapshot,
    SnapshotRuntime,
    WaitMeter,
    delegate,
)
from brink_agent.runtimes.spawn import PendingProcess
from brink_agent.runtimes.vmm_api import VmmApi
from brink_agent.runtimes.vmm_snapshot import SnapshotWriter
from brink_agent.vsock import VSOCK_PORT, GuestAddress

FIRST_UID = 0x7000_0000
"""A VMM's uid is this plus its pid: unique on the host with no registry, however many agents run there."""

_OPEN_FILES = 2048
_DISK_FULL = (
    "A guest cannot be started: {}. Lower sandbox.disk or --image-cache, or give the node a larger disk."
)
_LIMITS = "A jailed microVM: KVM and a cgroup enforce CPUs and memory, and its disk has a fixed size."


@dataclass(frozen=True)
class _Tools:
    busybox: Path
    jailer: Path
    shared: dict[str, Path]
    """The VMM and what it boots, by their names in a jail."""


class Firecracker(SnapshotRuntime):
    name = RuntimeName.FIRECRACKER
    image_format = ImageFormat.EROFS
    has_own_kernel = True
    vcpu_thread_prefix = "fc_vcpu "
    trial_cure = (
        "Look for KVM's faults in the host's dmesg, and check that BRINK_GUEST_KERNEL"
        " has virtio-mmio, vsock, EROFS, ext4 and overlayfs."
    )

    _tools: _Tools

    def __init__(self, context: RuntimeContext) -> None:
        self.cgroup = context.cgroup
        self._store = context.store
        self._state_dir = context.state_dir
        self._egress = context.egress
        self._disk = context.disk
        self._emulated = emulated()
        self._blank_disks: dict[int, BlankDisk] = {}
        self._formatting = threading.Lock()

    def prepare(self) -> RuntimeOffer:
        assert self.cgroup
        require_kvm()
        self._require_jails()
        delegate(self.cgroup)
        with failing_as("RuntimeMissing"):
            installed, busybox = firecracker.installed(), programs.BUSYBOX.path()
            version = output_of(installed.firecracker, "--version").removeprefix("Firecracker v")
            programs.MKFS_EROFS.path()
            programs.MKFS_EXT4.path()
            kernel = kernels.guest_kernel()
            files = [
                # The jailer names the jail after this file, so the admin's name for it will not do.
                cpio.file(VMM, installed.firecracker.read_bytes(), 0o555),
                cpio.file(microvm.KERNEL, kernel.image.read_bytes(), 0o444),
                cpio.file(microvm.INITRAMFS, microvm.initramfs(kernel), 0o444),
            ]
        boot, image = self._store.tree("boot", files), base_image(self._store)
        shared = {name: boot / name for name in (VMM, microvm.KERNEL, microvm.INITRAMFS)}
        self._tools = _Tools(busybox, installed.jailer, shared)
        return RuntimeOffer(
            name=self.name,
            version=version.partition("\n")[0],
            guest_kernel=kernel.release,
            base_image=image.digest,
            limits=_LIMITS,
        )

    def program_versions(self, offer: RuntimeOffer) -> dict[str, str | None]:
        return {
            "busybox": version_of(self._tools.busybox, "--help"),
            "mkfs.erofs": version_of(programs.MKFS_EROFS.path(), "-V"),
            "mkfs.ext4": version_of(programs.MKFS_EXT4.path(), "-V"),
            "guest kernel": offer.guest_kernel,
        }

    def start(self, paths: GuestPaths, sandbox: Sandbox, slot: Slot, image: Image) -> int:
        files = erofs.disks_of(image)
        config = microvm.config(sandbox, files, platform.machine(), self._emulated)
        disk = self._blank_disk(sandbox.disk_bytes, paths)
        with self._disk.claim(sandbox.disk_bytes, _DISK_FULL):
            Jail(paths).populate_for_boot(self._tools.shared, files, disk, config)
        return self._start_vmm(paths, sandbox, slot, "--config-file", microvm.CONFIG)

    def address(self, paths: GuestPaths) -> GuestAddress:
        return GuestAddress(str(Jail(paths).root / microvm.VSOCK), VSOCK_PORT)

    def main_pid(self, paths: GuestPaths, child_pid: int) -> int:
        """The jailer turns into the VMM."""
        return child_pid

    def ended_itself(self, paths: GuestPaths, exit_code: int | None, console: str) -> bool:
        """A reboot, and so a panic, is the one way in which the VMM ends without an error."""
        return exit_code == 0 or (exit_code is None and console.endswith("exit_code=0"))

    def cpus(self, slot: Slot) -> tuple[int, ...]:
        return slot.all_cpus

    def pins(self, main_pid: int, slot: Slot) -> Pins:
        unseen = {f"{self.vcpu_thread_prefix}{index}": cpus for index, cpus in enumerate(slot.vcpus)}
        pins = {
            thread: unseen.pop(procfs.thread_name(main_pid, thread), slot.vmm_cpus)
            for thread in procfs.threads(main_pid)
        }
        if unseen:
            raise BrinkError(f"the VMM has no thread named {', '.join(unseen)}")
        return pins

    def balloon(self, paths: GuestPaths, sandbox: Sandbox) -> VmmApi | None:
        return VmmApi.of(paths, sandbox) if sandbox.overcommit else None

    def wait_meter(self, paths: GuestPaths) -> WaitMeter:
        return VcpuWaits(self.vcpu_thread_prefix).read

    def written_bytes(self, paths: GuestPaths, main_pid: int) -> int:
        """Counts every block that was ever written. The rest is allocated, but reads as a hole."""
        with (Jail(paths).kept / microvm.SCRATCH).open("rb") as disk:
            size_bytes = os.fstat(disk.fileno()).st_size
            return sum(end - start for start, end in sparse.extents(disk.fileno(), size_bytes))

    def disk_bytes(self, folder: Path) -> int:
        """A file with several links is shared out among them."""
        total, jail = 0, Jail(paths := GuestPaths(folder, None))
        for place in (jail.root, jail.kept, paths.paused):
            for name in (microvm.SCRATCH, MEMORY, NEXT_MEMORY):
                with contextlib.suppress(FileNotFoundError, NotADirectoryError):
                    status = (place / name).lstat()
                    total += status.st_blocks * 512 // max(1, status.st_nlink)
        return total

    async def save_template(self, paths: GuestPaths, sandbox: Sandbox, slot: Slot, folder: Path) -> None:
        await SnapshotWriter(paths, sandbox, slot, folder).save_template()

    async def save_running(
        self,
        paths: GuestPaths,
        sandbox: Sandbox,
        slot: Slot,
        folder: Path,
        pause: AbstractAsyncContextManager[None],
    ) -> Snapshot:
        return await SnapshotWriter(paths, sandbox, slot, folder).save_running(pause)

    async def resume(self, paths: GuestPaths, sandbox: Sandbox) -> None:
        await VmmApi.of(paths, sandbox).resume()

    def start_from(self, paths: GuestPaths, snapshot: Snapshot, slot: Slot) -> int:
        """Starts the very VMM that took the snapshot."""
        with self._disk.claim(snapshot.sandbox.disk_bytes, _DISK_FULL):
            Jail(paths).populate_for_restore(snapshot)
        return self._start_vmm(paths, snapshot.sandbox, slot)

    async def load(self, paths: GuestPaths, sandbox: Sandbox) -> None:
        await VmmApi.of(paths, sandbox).load(track_changes=sandbox.snapshot)

    def _start_vmm(self, paths: GuestPaths, sandbox: Sandbox, slot: Slot, *arguments: str) -> int:
        jail = Jail(paths)
        with (
            self._egress.joined(paths.id, sandbox.network, paths.cgroup, add_tap) as finish_network,
            PendingProcess(self._tools.busybox, paths) as child,
        ):
            # The jailer may close each possible descriptor in turn.
            child.limit(resource.RLIMIT_NOFILE, _OPEN_FILES)
            uid = FIRST_UID + child.pid
            jail.grant_to(uid)
            finish_network(uid)
            argv: tuple[str | Path, ...] = (
                *(self._tools.jailer, "--id", paths.id, "--exec-file", jail.kept / VMM),
                *("--uid", str(uid), "--gid", str(uid), "--chroot-base-dir", paths.folder),
                # So it leaves the VMM in its cgroup. Under 2 it would move it to any that is named firecracker.
                *("--cgroup-version", "1"),
                *("--resource-limit", f"no-file={_OPEN_FILES}"),
                *("--resource-limit", f"fsize={max(sandbox.disk_bytes, sandbox.memory_bytes)}"),
                *("--", "--api-sock", API, *arguments),
            )
            return child.exec(argv, slot.all_cpus)

    def _require_jails(self) -> None:
        if os.geteuid() != 0:
            raise failure("JailUnusable", "Firecracker's jailer needs root. Run the agent as root.")
        if os.statvfs(self._state_dir).f_flag & (os.ST_NODEV | os.ST_NOEXEC):
            raise failure(
                "JailUnusable",
                f"{self._state_dir} is mounted nodev or noexec, and a jail holds both /dev/kvm and the VMM. "
                "Put the state directory on another filesystem.",
            )

    def _blank_disk(self, size_bytes: int, paths: GuestPaths) -> BlankDisk:
        with self._formatting:
            if size_bytes not in self._blank_disks:
                self._blank_disks[size_bytes] = BlankDisk.format(size_bytes, paths.folder)
            return self._blank_disks[size_bytes]
