"""Starts and stops a lab."""

import contextlib
import json
import os
import secrets
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

from brink.dev.credentials import write_secret
from brink.dev.lab import boot, bytecode, client, machine, server
from brink.dev.lab.machine import Shape
from brink.dev.lab.qemu import fetch_qemu
from brink.dev.ports import free_ports
from brink.dev.processes import Processes
from brink.downloads import firecracker
from brink.downloads.kernels import fetch_guest_kernel, fetch_lab_kernel
from brink.downloads.programs import fetch
from brink.errors import BadInput, BrinkError
from brink.tools import cache, programs

BOOT_TIMEOUT_S = 300
DISK_BYTES = 64 << 30
# /run/lab has the modprobe that can read the lab kernel's index.
_SYSTEM_PATH = "/run/lab:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


class Lab:
    """A running lab for the length of a `with` block.

    It sees this machine's files, and keeps to itself what it writes there. Only `share`, by default
    `dir/share`, is written and seen afresh by both sides, under the same path. /var/lib/brink and /scratch
    (its TMPDIR) are on a disk of its own. `forward` maps ports of 127.0.0.1 to ports of the lab, on which
    a server must listen at 0.0.0.0. From inside, this machine's loopback is 10.0.2.2.
    """

    def __init__(
        self,
        dir: Path,
        shape: Shape | None = None,
        *,
        share: Path | None = None,
        forward: Mapping[int, int] | None = None,
    ) -> None:
        self.dir = dir.resolve()
        self.shape = shape or Shape()
        self.share = (share or self.dir / "share").resolve()
        self._forward = dict(forward or {})
        self._private = (self.dir / client.ACCESS_FILE).parent
        self._cleanup = contextlib.ExitStack()

    def __enter__(self) -> Self:
        processes = Processes(self.dir)
        if processes.is_running("lab"):
            raise BrinkError(f"A lab already runs in {self.dir}. Choose another folder.")
        with contextlib.ExitStack() as cleanup:
            cleanup.callback(shutil.rmtree, self._private, ignore_errors=True)
            cleanup.callback(processes.stop, "lab")
            self.start(processes)
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def start(self, processes: Processes) -> None:
        """Starts it without `with`, for a caller that owns the processes."""
        if os.uname().machine != "x86_64":
            raise BadInput("The lab runs this machine's programs on an emulated x86_64. Use such a machine.")
        qemu, kernel, env = fetch_qemu(), fetch_lab_kernel(), _environment()
        bytecode.compile_agent()
        access = client.ServerAccess(port=free_ports(1)[0], secret=secrets.token_hex(32))
        settings = json.dumps({"secret": access.secret, "cwd": str(self.share), "env": env})

        self.share.mkdir(parents=True, exist_ok=True)
        self._private.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_secret(self.dir / client.ACCESS_FILE, access.model_dump_json().encode())
        initramfs = boot.initramfs(kernel, fetch(programs.BUSYBOX), self.share, settings)
        write_secret(self._private / machine.INITRAMFS, initramfs)
        _format(write_secret(self._private / machine.DISK, b""))

        forward = self._forward | {access.port: server.PORT}
        arguments = machine.qemu_arguments(self.shape, kernel.image, self.share, forward)
        processes.start("lab", [qemu, *arguments], cwd=self._private)
        processes.wait_until(
            lambda: server.READY.encode() in processes.log("lab").read_bytes(),
            name="lab",
            timeout_s=BOOT_TIMEOUT_S,
        )

    def run(
        self,
        argv: Sequence[str | Path],
        *,
        env: Mapping[str, str] | None = None,
        cwd: Path | None = None,
        timeout_s: float | None = None,
    ) -> subprocess.CompletedProcess[str]:
        return client.run_in(self.dir, argv, env=env, cwd=cwd, timeout_s=timeout_s)


def _environment() -> dict[str, str]:
    """Fetches every tool now, so that nothing is downloaded from inside."""
    vmm = firecracker.for_lab()
    return {
        "PATH": f"{Path(sys.executable).parent}:{_SYSTEM_PATH}",
        "HOME": str(Path.home()),
        "LANG": "C.UTF-8",
        "TMPDIR": "/scratch",
        "PYTHONPATH": os.environ.get("PYTHONPATH", ""),
        "PYTHONPYCACHEPREFIX": str(bytecode.folder()),
        "PYTHONUNBUFFERED": "1",
        # pydantic would look for them in every installed package, at each start of Python.
        "PYDANTIC_DISABLE_PLUGINS": "__all__",
        # Else numpy starts a thread for each CPU, and they spin.
        "OPENBLAS_NUM_THREADS": "1",
        "BRINK_CACHE": str(cache.root()),
        "BRINK_FIRECRACKER": str(vmm.firecracker),
        "BRINK_JAILER": str(vmm.jailer),
        "BRINK_GUEST_KERNEL": str(fetch_guest_kernel().image.parent),
        **{program.setting: str(fetch(program)) for program in programs.FOR_AGENT},
    }


def _format(disk: Path) -> None:
    os.truncate(disk, DISK_BYTES)
    lazily = "lazy_itable_init=1,lazy_journal_init=1"
    with tempfile.TemporaryDirectory(dir=disk.parent) as content:
        Path(content, "python").mkdir()
        bytecode.copy_with_sources(Path(content, "python"))
        argv = [fetch(programs.MKFS_EXT4), "-qF", "-E", lazily, "-d", content, disk]
        done = subprocess.run(list(map(str, argv)), capture_output=True, text=True)
    if done.returncode:
        raise BrinkError(
            f"Cannot format the lab's disk: {done.stderr.strip()}. Check that {disk.parent} has room."
        )
