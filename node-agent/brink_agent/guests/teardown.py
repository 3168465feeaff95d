"""Removes all that a guest has on the host, from any state that a crash can leave, and checks the result."""

import asyncio
import contextlib
import errno
import os
import shutil
from collections.abc import Iterable

from brink.errors import BrinkError
from brink_agent.guests import record as records
from brink_agent.guests.process_watch import ProcessWatch
from brink_agent.guests.record import GuestRecord
from brink_agent.host import procfs
from brink_agent.host.cgroups import Cgroup
from brink_agent.host.procfs import ProcessId
from brink_agent.runtimes.runtime import GuestPaths
from brink_agent.tasks import at_most

DEADLINE_S = 120
_RETRY_S = 0.01
_CHILD_GRACE_S = 2


async def tear_down(paths: GuestPaths, record: GuestRecord | None, *, paused: bool = False) -> None:
    """Removes a guest's processes, cgroup and files. The record goes last, so that the next agent can finish.

    A guest that is only `paused` keeps its record and its snapshot.
    """
    try:
        async with asyncio.timeout(DEADLINE_S):
            await _end_processes(paths, record)
            if paths.cgroup:
                await _remove_cgroup(paths.cgroup)
        await asyncio.to_thread(_remove_files, paths, (records.FILE, paths.paused.name) if paused else ())
    except TimeoutError:
        raise BrinkError(
            f"Guest {paths.id} still has a process {DEADLINE_S} s after it was killed. "
            "Look in the node's kernel log for a hung task; the node may need a reboot."
        ) from None
    except OSError as error:
        raise BrinkError(
            f"Guest {paths.id} cannot be removed: {error}. Check the node's state directory."
        ) from error


async def _end_processes(paths: GuestPaths, record: GuestRecord | None) -> None:
    if record and record.main:
        await _kill([record.main])
        # Left alone, the child reaps the main process and exits. Killed first, it would leave that to init.
        await _kill([record.child], grace_s=_CHILD_GRACE_S)
        return
    if record:
        await _kill([record.child])
    while strays := await asyncio.to_thread(_writing_to_console, paths):
        await _kill(strays)


def _writing_to_console(paths: GuestPaths) -> list[ProcessId | None]:
    """Finds the processes that no record names: from the fork on, their stderr is the guest's console."""
    # The path's start depends on the mounts of the agent that opened it. The guest's id is unique enough.
    endings = tuple(f"/{paths.id}/{paths.console.name}{mark}" for mark in ("", " (deleted)"))
    return [procfs.identify(pid) for pid in procfs.pids() if procfs.stderr_of(pid).endswith(endings)]


async def _kill(processes: Iterable[ProcessId | None], grace_s: float = 0) -> None:
    for process in processes:
        with contextlib.closing(ProcessWatch(process)) as watch:
            if grace_s:
                async with at_most(grace_s):
                    await watch.ended.wait()
            watch.kill()
            await watch.ended.wait()


async def _remove_cgroup(cgroup: Cgroup) -> None:
    while True:
        try:
            return await asyncio.to_thread(cgroup.remove)
        except OSError as error:
            if error.errno != errno.EBUSY:
                raise
        await _kill([procfs.identify(pid) for pid in cgroup.pids()])
        await asyncio.sleep(_RETRY_S)


def _remove_files(paths: GuestPaths, but: tuple[str, ...]) -> None:
    if not paths.folder.exists():
        return
    for entry in sorted(os.scandir(paths.folder), key=lambda entry: entry.name == records.FILE):
        if entry.name not in but:
            (shutil.rmtree if entry.is_dir(follow_symlinks=False) else os.unlink)(entry.path)
    if not but:
        paths.folder.rmdir()
