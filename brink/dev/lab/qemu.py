"""Fetches QEMU, and mends a fault in its emulation of AMD's virtualisation that kills busy microVMs.

When KVM enters a guest with an interrupt, QEMU's `helper_vmrun` delivers it, and also stores its number as the
pending exception. If that CPU's thread is asked to stop just then, it delivers the interrupt a second time, though
the guest has masked interrupts by now. Nothing needs the store, so brink's own copy of QEMU does without it.
"""

import re
import shutil
from pathlib import Path

from brink.downloads.programs import fetch
from brink.tools import cache
from brink.tools.programs import QEMU

# In Debian 12's build: the store, three more of the interrupt's details, a check for logging, and the delivery.
_STORE = re.compile(
    rb"\x89\xb3..\xff\xff(?=\xc7\x83..\0{6}\x48\xc7\x83..\0\0\xff{4}\xf6\x05.{5}\x0f\x85.{4}\xba\x01\0{3}\x48\x89\xdf\xe8)",
    re.DOTALL,
)
_NO_OPERATIONS = b"\x90" * 6


def fetch_qemu() -> Path:
    """A QEMU of the machine's own is left as it is, and so is any other build."""
    launcher = fetch(QEMU)
    if launcher.parent == cache.location(QEMU.package):
        with cache.locked(QEMU.package) as folder:
            _mend(folder / "usr/bin" / QEMU.name)
    return launcher


def _mend(program: Path) -> None:
    code, found = _STORE.subn(_NO_OPERATIONS, program.read_bytes())
    if found == 1:
        mended = program.with_suffix(".mended")
        mended.write_bytes(code)
        shutil.copymode(program, mended)
        mended.replace(program)
