"""Runs a program on an image's content, which may be made to fill the disk or to take for ever."""

import asyncio
import contextlib
import math
import os
import re
import signal
import subprocess
import tempfile
import time
from pathlib import Path

from brink.errors import BrinkError
from brink.printable import printable
from brink_agent.tasks import at_most

MAX_FILES = 4_000_000
_WATCH_SECONDS = 0.02
_PROGRESS_BYTES = 64 << 10
_MAX_OUTPUT_BYTES = 4 << 20
_MAX_STDERR_BYTES = 4096
_LOG_LINE = re.compile(r'time="[^"]*" level=fatal msg="(.*)"')


class ProgramFailed(BrinkError):
    """The program failed, and the message is the end of its stderr."""


class WroteTooMuch(BrinkError):
    """The program was stopped at its limit."""


async def run(
    *argv: str | Path,
    max_bytes: int,
    fills: Path | None = None,
    max_files: int = MAX_FILES,
    stall_seconds: float = math.inf,
    env: dict[str, str] | None = None,
) -> bytes:
    """Runs a program and returns its stdout. It ends with this call, even by cancellation, and with the agent.

    An empty file is made without a write, so files are counted on all of the filesystem that it `fills`.
    A program that writes next to nothing for `stall_seconds` is stopped with a ProgramFailed.
    """
    max_files += _files_beside(fills)
    with tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
        process = subprocess.Popen(
            ("setpriv", "--pdeathsig", "KILL", "--", "nice", *argv),  # It shares its CPUs with the workers.
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            stderr=stderr,
            env=os.environ | {"LC_ALL": "C.UTF-8"} | (env or {}),
            start_new_session=True,
            umask=0o022,
        )
        loop, ended, pidfd = asyncio.get_running_loop(), asyncio.Event(), os.pidfd_open(process.pid)
        loop.add_reader(pidfd, ended.set)
        try:
            mark_bytes, marked_at = 0, time.monotonic()
            while process.poll() is None:
                if (written_bytes := _written_bytes(process.pid)) > mark_bytes + _PROGRESS_BYTES:
                    mark_bytes, marked_at = written_bytes, time.monotonic()
                if time.monotonic() - marked_at > stall_seconds:
                    raise ProgramFailed(f"the transfer stalled for {stall_seconds:g} s")
                if written_bytes > max_bytes or _files_beside(fills) > max_files:
                    raise WroteTooMuch(f"{Path(argv[0]).name} was stopped")
                async with at_most(_WATCH_SECONDS):
                    await ended.wait()
        finally:
            loop.remove_reader(pidfd)
            os.close(pidfd)
            if process.returncode is None:
                os.killpg(process.pid, signal.SIGKILL)
                await asyncio.to_thread(process.wait)
        if process.returncode:
            stderr.seek(max(0, stderr.seek(0, os.SEEK_END) - _MAX_STDERR_BYTES))
            raise ProgramFailed(
                _error_message(stderr.read()) or f"{argv[0]} exited with {process.returncode}"
            )
        stdout.seek(0)
        return stdout.read(_MAX_OUTPUT_BYTES)


def _written_bytes(pid: int) -> int:
    """Counts what the kernel writes for it too, as an overlay does when it copies a file up.

    That count is in whole pages, and has the filesystem's own blocks in it, so only half of it is held against it.
    """
    with contextlib.suppress(OSError):
        if counts := re.search(
            rb"wchar: (\d+).*\nwrite_bytes: (\d+)", Path(f"/proc/{pid}/io").read_bytes(), re.S
        ):
            return max(int(counts[1]), int(counts[2]) // 2)
    return 0


def _files_beside(folder: Path | None) -> int:
    if not folder:
        return 0
    status = os.statvfs(folder)
    return status.f_files - status.f_ffree


def _error_message(stderr: bytes) -> str:
    text = stderr.decode(errors="replace").strip()
    words = fatal[1].replace('\\"', '"').replace("\\n", " ") if (fatal := _LOG_LINE.search(text)) else text
    return " ".join(printable(words).split()).strip(" .\N{VECTOR OR CROSS PRODUCT}")[-600:]
