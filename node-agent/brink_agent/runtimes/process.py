"""Guests as bubblewrap containers: quick, with real timings and no need for root, but no security boundary."""

import contextlib
import json
import os
import resource
import shutil
import socket
from dataclasses import dataclass
from pathlib import Path

from brink.errors import BrinkError
from brink.image_names import BUILDER
from brink.placement.slot import Slot
from brink.resources.host import RuntimeOffer
from brink.resources.sandbox import RuntimeName, Sandbox
from brink.tools import cpio, programs
from brink.tools.lookup import output_of, version_of
from brink_agent.errors import failing_as, failure
from brink_agent.host import procfs
from brink_agent.host.affinity import Pins
from brink_agent.host.cgroups import MAX_TASKS
from brink_agent.images.base import base_image
from brink_agent.images.image import Image, ImageFormat
from brink_agent.network.devices import RESOLV_CONF
from brink_agent.network.guest_link import add_veth
from brink_agent.runtimes.runtime import GuestPaths, Runtime, RuntimeContext, WaitMeter, delegate
from brink_agent.runtimes.spawn import PendingProcess
from brink_agent.runtimes.users import UserMapping, as_one_user
from brink_agent.vsock import GuestAddress
from brink_agent.vsock.programs import program, tools

_SOCKET = "socket"
_INFO = "bubblewrap.json"
_WAITS = "waits"
_OPEN_FILES = 1 << 20  # as under Docker
_LIMITS_WITH_CGROUP = f"A cgroup enforces CPUs, memory and {MAX_TASKS} tasks."
_LIMITS_WITHOUT = (
    "No cgroup, only affinity: a process that uses more than the sandbox's memory is killed, "
    "and nothing bounds their sum or number."
)
_LAYER_OF_ROOT = "The writable layer is in memory, and as large as the sandbox's disk."
_LAYER_OF_A_USER = (
    "The writable layer is in memory, and no file in it can exceed the sandbox's disk. "
    "The image's folders cannot be renamed, since the agent may not mount."
)


@dataclass(frozen=True)
class _Tools:
    busybox: Path
    bubblewrap: Path
    guest_programs: Path
    """The folder that a guest sees as /.brink."""


class Process(Runtime):
    name = RuntimeName.PROCESS
    image_format = ImageFormat.TREE
    has_own_kernel = False
    vcpu_thread_prefix = None
    trial_cure = (
        "Check that BRINK_BWRAP is bubblewrap 0.10 or later, and that no AppArmor, SELinux"
        " or seccomp policy confines it."
    )

    _tools: _Tools
    _may_mount = False

    def __init__(self, context: RuntimeContext) -> None:
        self.cgroup = context.cgroup if context.cgroup_requested else None
        self._store = context.store
        self._egress = context.egress
        self._allowed = context.allow_process

    def prepare(self) -> RuntimeOffer:
        if not self._allowed:
            raise failure(
                "RuntimeNotAllowed",
                "The Process runtime is no security boundary, and this node's admin has not allowed it. "
                "Use runtime Firecracker, or ask the admin to allow Process.",
            )
        if self.cgroup:
            delegate(self.cgroup)
        with failing_as("RuntimeMissing"):
            bubblewrap, busybox = programs.BUBBLEWRAP.path(), programs.BUSYBOX.path()
            version = output_of(bubblewrap, "--version").removeprefix("bubblewrap").strip()
            ours = [cpio.file(path.name, path.read_bytes(), 0o755) for path in (program("brinkd"), *tools())]
        image = base_image(self._store)
        self._tools = _Tools(busybox, bubblewrap, self._store.tree("programs", ours))
        with contextlib.suppress(BrinkError):
            output_of(*self._overlay(image, Sandbox()), busybox, "true")
            self._may_mount = True
        with failing_as(
            "NamespacesUnusable",
            "bubblewrap cannot make a container here: {}. It needs Linux 5.11 or later, and the right to "
            "make user namespaces: check sysctl user.max_user_namespaces, AppArmor and seccomp.",
        ):
            output_of(*self._container(image, Sandbox()), *as_one_user(image), "/bin/true")
        limits = _LIMITS_WITH_CGROUP if self.cgroup else _LIMITS_WITHOUT
        limits += f" {_LAYER_OF_ROOT if self._may_mount else _LAYER_OF_A_USER}"
        return RuntimeOffer(name=self.name, version=version, base_image=image.digest, limits=limits)

    def program_versions(self, offer: RuntimeOffer) -> dict[str, str | None]:
        return {"busybox": version_of(self._tools.busybox, "--help"), "bubblewrap": offer.version}

    def start(self, paths: GuestPaths, sandbox: Sandbox, slot: Slot, image: Image) -> int:
        (paths.folder / "image").hardlink_to(image.anchor)
        (paths.folder / "programs").hardlink_to(self._store.anchor(self._tools.guest_programs))
        with (
            socket.socket(socket.AF_UNIX) as listener,
            (paths.folder / _WAITS).open("wb") as waits,
            UserMapping(image) as users,
            self._egress.joined(paths.id, sandbox.network, paths.cgroup, add_veth) as finish_network,
        ):
            _listen(listener, paths.folder)
            fds = listener.fileno(), waits.fileno()
            with PendingProcess(self._tools.busybox, paths, (*fds, *users.fds)) as child:
                child.limit(resource.RLIMIT_NOFILE, _OPEN_FILES)
                if not self._may_mount:
                    child.limit(resource.RLIMIT_FSIZE, sandbox.disk_bytes)
                own = ["--hostname", paths.id, *users.arguments]
                daemon = ["/.brink/brinkd", "--listen-fd", str(fds[0]), "--waits-fd", str(fds[1])]
                if sandbox.network.resolves:
                    (resolvers := paths.folder / "resolv.conf").write_text(RESOLV_CONF)
                    resolvers.chmod(0o644)
                    own += ["--ro-bind", str(resolvers), "/etc/resolv.conf"]
                if sandbox.image == BUILDER:  # buildah mounts, and gives this to no step.
                    own += ["--cap-add", "CAP_SYS_ADMIN", "--cap-add", "CAP_SYS_CHROOT"]
                if paths.cgroup:
                    own += ["--ro-bind", str(paths.cgroup.path), "/sys/fs/cgroup"]
                else:
                    daemon += ["--process-bytes", str(sandbox.memory_bytes)]
                child_pid = child.exec((*self._container(image, sandbox), *own, *daemon), slot.cpus)
            (paths.folder / _INFO).write_bytes(info := users.apply())
            if info:
                finish_network(self.main_pid(paths, child_pid))
        return child_pid

    def address(self, paths: GuestPaths) -> GuestAddress:
        return GuestAddress(str(paths.folder / _SOCKET))

    def main_pid(self, paths: GuestPaths, child_pid: int) -> int:
        """Returns the daemon. The child is bubblewrap's monitor, which stays outside and only waits for it."""
        return int(json.loads((paths.folder / _INFO).read_bytes())["child-pid"])

    def ended_itself(self, paths: GuestPaths, exit_code: int | None, console: str) -> bool:
        """No command can signal the daemon. But one can starve it, by an rlimit or with files that fill the memory."""
        return bool(paths.cgroup and paths.cgroup.killed_at_own_limit()) or "brinkd: cannot" in console

    def cpus(self, slot: Slot) -> tuple[int, ...]:
        return slot.cpus

    def pins(self, main_pid: int, slot: Slot) -> Pins:
        # The guest's own /proc shows that it is idle, which spares most calls a walk over the whole host.
        idle = procfs.pids(Path(f"/proc/{main_pid}/root/proc")) == [1]
        members = [main_pid] if idle else procfs.family(main_pid)
        return {thread: slot.cpus for pid in members for thread in procfs.threads(pid)}

    def written_bytes(self, paths: GuestPaths, main_pid: int) -> int:
        return shutil.disk_usage(f"/proc/{main_pid}/root").used

    def wait_meter(self, paths: GuestPaths) -> WaitMeter:
        """The daemon measures it: see guest/waits.h."""

        def read(_: int) -> float:
            with contextlib.suppress(OSError):
                return (
                    max(0, int.from_bytes((paths.folder / _WAITS).read_bytes(), "little", signed=True)) / 1e9
                )
            return 0

        return read

    def _overlay(self, image: Image, sandbox: Sandbox) -> tuple[str | Path, ...]:
        brinkd = self._tools.guest_programs / "brinkd"
        return brinkd, "--overlay", str(sandbox.disk_bytes), image.root, *image.lowers, "--"

    def _container(self, image: Image, sandbox: Sandbox) -> tuple[str | Path, ...]:
        # Both keep the upper layer in memory. On disk it would sync the host's filesystem whenever a guest ends.
        sources = (word for tree in (*reversed(image.lowers), image.root) for word in ("--overlay-src", tree))
        root = ("--bind", image.root) if self._may_mount else (*sources, "--tmp-overlay")
        return (
            *(self._overlay(image, sandbox) if self._may_mount else ()),
            *(self._tools.bubblewrap, "--unshare-all", "--unshare-user", "--cap-drop", "ALL"),
            *("--as-pid-1", "--clearenv", "--chdir", "/"),
            *(*root, "/"),
            *("--ro-bind", self._tools.guest_programs, "/.brink", "--dev", "/dev", "--proc", "/proc"),
            *("--perms", "1777", "--tmpfs", "/dev/shm", "--mqueue", "/dev/mqueue"),
            *("--ro-bind", "/sys/devices/system", "/sys/devices/system"),
            # Under an agent that is root, many of the host's sysctls are writable with no capability.
            *("--ro-bind", "/proc/sys", "/proc/sys"),
        )


def _listen(listener: socket.socket, folder: Path) -> None:
    # A socket's path holds only 107 bytes, whatever the length of the state directory's.
    folder_fd = os.open(folder, os.O_PATH)
    try:
        listener.bind(f"/proc/self/fd/{folder_fd}/{_SOCKET}")
    finally:
        os.close(folder_fd)
    listener.listen()
