"""What /proc says of processes. Any of them may end between two reads, which is never an error here."""

import contextlib
import functools
import os
import time
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from brink.resources.model import Model

_PROC = Path("/proc")
_PARENT, _FLAGS, _TIMES, _START_TICKS, _CPU = 1, 6, slice(11, 15), 19, 36
_KERNEL_THREAD = 0x200000
_EXITING = 0x4
HELD_UP = frozenset("DTt")
"""The states of a thread that waits for the host's disk, or has been stopped."""
TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")


class ProcessId(Model):
    """Names one process for ever, which a pid alone does not."""

    pid: int
    start_ticks: int
    boot_id: str


class ProcessTimes(NamedTuple):
    """One process's CPU time, and what tells whose it is."""

    pid: int
    name: str
    parent: int
    of_the_kernel: bool
    start_ticks: int
    cpu: int
    """Where it last ran."""
    own_ticks: int
    reaped_ticks: int
    """Of the children that it has waited for, and of theirs."""

    @property
    def ticks(self) -> int:
        return self.own_ticks + self.reaped_ticks


def ticks_since_boot() -> int:
    return int(time.clock_gettime(time.CLOCK_BOOTTIME) * TICKS_PER_SECOND)


def process_times(inside: int | None = None) -> dict[int, ProcessTimes]:
    """Returns the times of the host's processes, or of those in the container of the process `inside`."""
    proc, found = f"{inside}/root/proc" if inside else ".", {}
    for pid in pids(_PROC / proc):
        head, _, tail = _read(f"{proc}/{pid}/stat").rpartition(")")
        if len(fields := tail.split()) > _CPU:
            user, system, reaped_user, reaped_system = map(int, fields[_TIMES])
            found[pid] = ProcessTimes(
                pid=pid,
                name=head.partition("(")[2],
                parent=int(fields[_PARENT]),
                of_the_kernel=bool(int(fields[_FLAGS]) & _KERNEL_THREAD),
                start_ticks=int(fields[_START_TICKS]),
                cpu=int(fields[_CPU]),
                own_ticks=user + system,
                reaped_ticks=reaped_user + reaped_system,
            )
    return found


def identify(pid: int) -> ProcessId | None:
    if not (fields := _stat(pid)):
        return None
    return ProcessId(pid=pid, start_ticks=int(fields[_START_TICKS]), boot_id=boot_id())


def pids(proc: Path = _PROC) -> list[int]:
    try:
        return [int(name) for name in os.listdir(proc) if name.isdigit()]  # noqa: PTH208
    except (FileNotFoundError, ProcessLookupError, PermissionError):
        return []


def threads(pid: int) -> list[int]:
    return pids(_PROC / f"{pid}/task")


def thread_states(pid: int) -> set[str]:
    """Returns the states of the process's threads, or none once it has begun to exit."""
    stats = [fields for thread in threads(pid) if (fields := _stat(f"{pid}/task/{thread}"))]
    return set() if any(int(each[_FLAGS]) & _EXITING for each in stats) else {each[0] for each in stats}


def thread_name(pid: int, thread: int) -> str:
    return _read(f"{pid}/task/{thread}/comm").strip()


def family(ancestor: int) -> list[int]:
    """Returns a process and its descendants. It reads every process, since not all kernels list children."""
    return family_in({pid: int(fields[_PARENT]) for pid in pids() if (fields := _stat(pid))}, ancestor)


def family_in(parents: Mapping[int, int], ancestor: int) -> list[int]:
    children = defaultdict(list)
    for pid, parent in parents.items():
        children[parent].append(pid)
    found = [ancestor]
    for pid in found:
        found.extend(children.pop(pid, ()))
    return found


def in_container(main_pid: int) -> list[str]:
    """Returns the folders, below /proc, of the processes in a container."""
    return [f"{main_pid}/root/proc/{pid}" for pid in pids(_PROC / f"{main_pid}/root/proc")]


def ran_and_queued_seconds(pid: int, thread: int) -> tuple[float, float]:
    """Returns how long a thread has run, and how long it has been ready with no CPU to run on."""
    ran_ns, queued_ns, *_ = _read(f"{pid}/task/{thread}/schedstat").split() or ("0", "0")
    return int(ran_ns) / 1e9, int(queued_ns) / 1e9


def status_number(pid: int | str, field: str) -> int:
    """Returns the first number of a line in a process's status, such as Uid or VmRSS, or 0."""
    words = _read(f"{pid}/status").partition(f"\n{field}:")[2].split(maxsplit=1)
    return int(words[0]) if words else 0


def stderr_of(pid: int) -> str:
    with contextlib.suppress(OSError):
        return os.readlink(f"{_PROC}/{pid}/fd/2")  # noqa: PTH115
    return ""


def _stat(pid: int | str) -> list[str]:
    """The fields after the process's name, which may itself hold spaces and brackets."""
    return _read(f"{pid}/stat").rpartition(")")[2].split()


def _read(name: str) -> str:
    try:
        with open(f"/proc/{name}", "rb", buffering=0) as file:  # noqa: PTH123  # pathlib would double the cost.
            return file.read().decode(errors="replace")
    except (FileNotFoundError, ProcessLookupError, PermissionError):
        return ""


@functools.cache
def boot_id() -> str:
    return _read("sys/kernel/random/boot_id").strip()
