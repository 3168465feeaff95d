"""The interface of a runtime.

The guests' manager owns all that outlasts a call: records, cgroups, processes and teardown. A runtime only says
what to run, and where its threads belong. Its synchronous methods may block, and are then called from a thread.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Protocol

from brink.placement.slot import Slot
from brink.resources.host import RuntimeOffer
from brink.resources.network import Network
from brink.resources.sandbox import RuntimeName, Sandbox
from brink_agent.errors import failing_as
from brink_agent.host.affinity import Pins
from brink_agent.host.cgroups import Cgroup
from brink_agent.host.disk import Disk
from brink_agent.images.image import Image, ImageFormat
from brink_agent.images.store import Store
from brink_agent.network.egress import Egress
from brink_agent.vsock import GuestAddress

SNAPSHOT_MEMORY = "memory"
"""The file in a snapshot's folder to which each restored guest keeps a hard link."""

WaitMeter = Callable[[int], float]
"""Takes a guest's main pid, and returns the seconds by which waiting for CPUs has delayed it since that started."""


@dataclass(frozen=True)
class RuntimeContext:
    """What the node gives to every runtime."""

    state_dir: Path
    store: Store
    disk: Disk
    egress: Egress
    cgroup: Cgroup
    """The parent of the guests' cgroups. It need not exist yet."""
    cgroup_requested: bool
    """Whether the admin named one. If not, a runtime that can do without a cgroup uses none."""
    allow_process: bool


@dataclass(frozen=True)
class GuestPaths:
    """One guest's folder and cgroup: all that it has on the host, besides its processes."""

    folder: Path
    cgroup: Cgroup | None

    @property
    def id(self) -> str:
        return self.folder.name

    @property
    def console(self) -> Path:
        return self.folder / "console"

    @property
    def paused(self) -> Path:
        """The folder of its snapshot, while it is paused."""
        return self.folder / "paused"


@dataclass(frozen=True)
class Snapshot:
    """All that it takes to restore a guest."""

    sandbox: Sandbox
    folder: Path
    image: Mapping[str, Path]
    """Its image's files, by name. Those of a running guest's snapshot are in `folder`."""
    network: Network | None = None
    """What the sandbox's network had been narrowed to."""


class Balloon(Protocol):
    """A device that takes memory from a guest's kernel and gives it to the host."""

    async def resize_balloon(self, mib: int) -> None: ...


class Runtime(ABC):
    name: ClassVar[RuntimeName]
    image_format: ClassVar[ImageFormat]
    has_own_kernel: ClassVar[bool]
    """Whether a guest's kernel counters, such as its OOM kills, are its own rather than the host's."""
    vcpu_thread_prefix: ClassVar[str | None]
    """How the names begin of the host threads that run its vCPUs. If None, all its processes do its work."""
    trial_cure: ClassVar[str]
    """What the doctor advises when a trial guest fails."""

    cgroup: Cgroup | None
    """The parent of its guests' cgroups, if they have any."""

    @abstractmethod
    def __init__(self, context: RuntimeContext) -> None: ...

    @abstractmethod
    def prepare(self) -> RuntimeOffer:
        """Checks the host and builds what guests share, or raises LaunchFailed. It comes before `start`."""

    @abstractmethod
    def program_versions(self, offer: RuntimeOffer) -> dict[str, str | None]:
        """Returns the versions of the programs that a prepared runtime uses, for the doctor."""

    @abstractmethod
    def start(self, paths: GuestPaths, sandbox: Sandbox, slot: Slot, image: Image) -> int:
        """Starts a guest through a `PendingProcess`, and returns the pid of the child, which lives as long."""

    @abstractmethod
    def address(self, paths: GuestPaths) -> GuestAddress:
        """Returns where the guest's daemon listens once it is up."""

    @abstractmethod
    def main_pid(self, paths: GuestPaths, child_pid: int) -> int:
        """Returns the process whose death ends the guest. It is known once the daemon has answered."""

    @abstractmethod
    def ended_itself(self, paths: GuestPaths, exit_code: int | None, console: str) -> bool:
        """Says whether what ran in a dead guest ended it. Only the agent that started it has an `exit_code`."""

    @abstractmethod
    def cpus(self, slot: Slot) -> tuple[int, ...]:
        """Returns every CPU that a guest in this slot uses."""

    @abstractmethod
    def pins(self, main_pid: int, slot: Slot) -> Pins:
        """Returns the threads that the guest has now, with the CPUs on which each belongs."""

    @abstractmethod
    def written_bytes(self, paths: GuestPaths, main_pid: int) -> int:
        """Returns how much of its writable layer a guest has taken, as the host sees it."""

    @abstractmethod
    def wait_meter(self, paths: GuestPaths) -> WaitMeter: ...

    def uses_templates(self, sandbox: Sandbox) -> bool:
        """Says whether such guests are restored from a shared snapshot, which the first of them makes."""
        return False

    def balloon(self, paths: GuestPaths, sandbox: Sandbox) -> Balloon | None:
        return None

    def disk_bytes(self, folder: Path) -> int:
        """Returns how much of the node's disk is allocated to the guest in that folder, if it is one of ours."""
        return 0


class SnapshotRuntime(Runtime):
    """A runtime that can save and restore guests, and so has templates and forks.

    Its coroutines raise BrinkError or OSError. A snapshot's files are such that no guest can write them.
    """

    def uses_templates(self, sandbox: Sandbox) -> bool:
        return sandbox.snapshot

    @abstractmethod
    async def save_template(self, paths: GuestPaths, sandbox: Sandbox, slot: Slot, folder: Path) -> None:
        """Saves a guest that will never run again into `folder`."""

    @abstractmethod
    async def save_running(
        self,
        paths: GuestPaths,
        sandbox: Sandbox,
        slot: Slot,
        folder: Path,
        pause: AbstractAsyncContextManager[None],
    ) -> Snapshot:
        """Saves a guest that is to go on. It is stopped only inside `pause`, whose exit must call `resume`."""

    @abstractmethod
    async def resume(self, paths: GuestPaths, sandbox: Sandbox) -> None:
        """Lets a guest run again after `save_running` has stopped it."""

    @abstractmethod
    def start_from(self, paths: GuestPaths, snapshot: Snapshot, slot: Slot) -> int:
        """Like `start`, but the guest runs only after `load`."""

    @abstractmethod
    async def load(self, paths: GuestPaths, sandbox: Sandbox) -> None:
        """Loads the snapshot that `start_from` was given, and leaves the guest running."""


def delegate(cgroup: Cgroup) -> None:
    """Makes the parent of the guests' cgroups, or raises LaunchFailed."""
    with failing_as(
        "CgroupUnusable",
        f"Guests cannot have cgroups under {cgroup.path.parent}: {{}}. Boot the node with cgroup v2, and let "
        "the agent write there, in the host's cgroup namespace.",
    ):
        cgroup.delegate()
