"""Has the work that no trainer waits for yield the CPUs to running rollouts.

A guest's processes are one process group, so one call sets the nice value of all their threads. It counts where guests
share a scheduling group, as they do under a kubelet's cgroups. With autogroups, as on a desktop, it changes nothing.
"""

import asyncio
import contextlib
import functools
import os
import threading
from collections.abc import Iterator

from brink_agent.guests.guest import Guest

RECYCLING_NICE = 19
"""Beside one busy rollout, that is 1.4% of a CPU."""
BUILD_NICE = 10
"""That is 10%, so that a builder's daemon still answers in time."""
_PATIENCE_SECONDS = 20


class Recycling:
    """Lowers the priority of guests that start or end, unless somebody waits for one."""

    def __init__(self) -> None:
        self._is_urgent = True
        self._lowered: set[Guest] = set()

    def set_urgent(self, is_urgent: bool) -> None:
        self._is_urgent = is_urgent
        for guest in list(self._lowered) if is_urgent else ():
            self._restore(guest)

    @contextlib.contextmanager
    def yielding(self, guest: Guest) -> Iterator[None]:
        """On CPUs that are never idle, the guest gets its usual share after a while."""
        if self._is_urgent or not _may_restore():
            yield
            return
        self._lowered.add(guest)
        set_nice(guest, RECYCLING_NICE)
        timer = asyncio.get_running_loop().call_later(_PATIENCE_SECONDS, self._restore, guest)
        try:
            yield
        finally:
            timer.cancel()
            self._lowered.add(guest)  # A thread that began just as it was restored may have been missed.
            self._restore(guest)

    def _restore(self, guest: Guest) -> None:
        if guest in self._lowered:
            self._lowered.remove(guest)
            set_nice(guest, os.getpriority(os.PRIO_PROCESS, 0))


def set_nice(guest: Guest, nice: int) -> None:
    if guest.record.child and not guest.child.ended.is_set():  # Later, the number may be another's.
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.setpriority(os.PRIO_PGRP, guest.record.child.pid, nice)


@functools.cache
def _may_restore() -> bool:
    """Anybody may lower a priority, but to raise it takes CAP_SYS_NICE."""
    thread = threading.get_native_id()
    usual = os.getpriority(os.PRIO_PROCESS, thread)
    try:
        os.setpriority(os.PRIO_PROCESS, thread, usual - 1)
    except PermissionError:
        return False
    os.setpriority(os.PRIO_PROCESS, thread, usual)
    return True
