"""Starts a guest's first process so that it outlives the agent, and never runs unconfined.

The child begins as a shell that waits for one line on stdin. That gives the agent its pid, and the time to
set its limits and CPUs, before it turns into the guest. If the agent dies first, the shell reads the end of
the file and exits.

The shell is born in the guest's cgroup. To move it there would take a lock that holds up every fork on the host,
and migrate its memory.
"""

import contextlib
import functools
import os
import resource
import shlex
import signal
import subprocess
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import IO, Any, Self

from brink.errors import BrinkError
from brink.topology import cpulist
from brink_agent.errors import failing_as
from brink_agent.host.cgroups import Cgroup
from brink_agent.runtimes.runtime import GuestPaths
from brink_agent.vsock.programs import program

# A host that runs out of memory should lose a guest rather than the agent, whose own score is inherited.
_OOM_SCORE_ADJUSTMENT = 1000


class PendingProcess:
    """A child that waits for `exec`. It is killed if the block ends before that."""

    def __init__(self, busybox: Path, paths: GuestPaths, pass_fds: Collection[int] = ()) -> None:
        # As a reader of its own console the guest never gets SIGPIPE, and it drops what does not fit.
        console = os.open(paths.console, os.O_RDWR | os.O_NONBLOCK)
        start: Callable[..., subprocess.Popen[Any]] = functools.partial(
            subprocess.Popen,
            stdin=subprocess.PIPE,
            stdout=console,
            stderr=console,
            cwd="/",
            env={},
            start_new_session=True,
        )
        try:
            if paths.cgroup:
                self._script, self.pid = _start_in(paths.cgroup, start, busybox, pass_fds)
            else:
                child = start(["sh"], executable=busybox, pass_fds=pass_fds)
                # Popen reaps, at a time of its own, any child that it believes to be running.
                child.returncode = 0
                assert child.stdin
                self._script, self.pid = child.stdin, child.pid
        finally:
            os.close(console)
        self._is_guest = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if not self._is_guest:
            os.kill(self.pid, signal.SIGKILL)
            os.waitpid(self.pid, 0)
            with contextlib.suppress(BrokenPipeError):
                self._script.close()

    def limit(self, limit: int, value: int) -> None:
        """Sets an rlimit for good: to `value`, or to as much of it as the agent may give."""
        try:
            resource.prlimit(self.pid, limit, (value, value))
        except PermissionError:
            _, hard = resource.prlimit(self.pid, limit)
            resource.prlimit(self.pid, limit, (hard, hard))

    def exec(self, argv: Sequence[str | Path], cpus: Collection[int]) -> int:
        """Confines the child and lets it become `argv`. Returns its pid, which the caller must reap."""
        self.limit(resource.RLIMIT_CORE, 0)
        Path(f"/proc/{self.pid}/oom_score_adj").write_text(str(_OOM_SCORE_ADJUSTMENT))
        with failing_as("PinningFailed", pinning_failed(cpus)):
            os.sched_setaffinity(self.pid, cpus)
        with self._script:
            self._script.write(os.fsencode(f"exec {' '.join(map(_quoted, argv))} </dev/null\n"))
        self._is_guest = True
        return self.pid


@functools.lru_cache(maxsize=512)
def _quoted(word: str | Path) -> str:
    return shlex.quote(str(word))


def _start_in(
    cgroup: Cgroup, start: Callable[..., subprocess.Popen[bytes]], shell: Path, pass_fds: Collection[int]
) -> tuple[IO[bytes], int]:
    """Returns the shell's stdin and its pid. It is this process's child, though a helper makes it."""
    ours, theirs = os.pipe()
    with os.fdopen(ours) as report:
        try:
            argv = [program("brinkd"), "--sibling", cgroup.path, str(theirs), shell]
            helper = start(argv, pass_fds=[*pass_fds, theirs])
        finally:
            os.close(theirs)
        helper.wait()
        assert helper.stdin
        if not (said := report.read()).isdecimal():
            helper.stdin.close()
            raise BrinkError(f"no process can be started in {cgroup.path}: {said or 'its helper was killed'}")
    return helper.stdin, int(said)


def pinning_failed(cpus: Collection[int]) -> str:
    """Returns the message of a PinningFailed, with `{}` for its cause."""
    return (
        f"A guest cannot be pinned to the CPUs {cpulist.render(cpus)}: {{}}. "
        "Check that they are online, and that no cpuset keeps the agent's guests from them."
    )
