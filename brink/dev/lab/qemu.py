"""Fetches QEMU, and mends two faults in its emulation of AMD's virtualisation that kill busy microVMs.

Each is one instruction that nothing here needs, so brink's own copy of QEMU does without them. The patterns fit
Debian 12's build.
"""

import re
import shutil
from pathlib import Path

from brink.downloads.programs import fetch
from brink.tools import cache
from brink.tools.programs import QEMU

# When KVM enters a guest with an interrupt, `helper_vmrun` delivers it, and also stores its number as the pending
# exception. If that CPU's thread is asked to stop just then, it delivers the interrupt again, though the guest has
# masked interrupts by now. After the store come three more of the interrupt's details, a check and the delivery.
_SECOND_INTERRUPT = (
    rb"\x89\xb3..\xff\xff"
    rb"(?=\xc7\x83..\0{6}\x48\xc7\x83..\0\0\xff{4}\xf6\x05.{5}\x0f\x85.{4}\xba\x01\0{3}\x48\x89\xdf\xe8)"
)
# Whenever any CPU loads the FPU's state, `cpu_clear_ignne` clears a bit that only DOS sets, in the first CPU's
# `hflags2`, without a lock. That can undo what the first CPU has just written there as it entered or left a guest:
# whether paging is nested, and whether interrupts are held back. A call comes before it, and the return after.
_LOST_FLAGS = rb"(?<=\xe8....)\x81\xa0..\0\0\x7f\xff{3}(?=\x48\x83\xc4\x08\xc3)"
_NO_OPERATION = b"\x90"


def fetch_qemu() -> Path:
    """A QEMU of the machine's own is left as it is, and so is any other build."""
    launcher = fetch(QEMU)
    if launcher.parent == cache.location(QEMU.package):
        with cache.locked(QEMU.package) as folder:
            _mend(folder / "usr/bin" / QEMU.name)
    return launcher


def _mend(program: Path) -> None:
    code = original = program.read_bytes()
    for fault in (_SECOND_INTERRUPT, _LOST_FLAGS):
        without, found = re.subn(fault, lambda match: _NO_OPERATION * len(match[0]), code, flags=re.DOTALL)
        if found == 1:
            code = without
    if code != original:
        mended = program.with_suffix(".mended")
        mended.write_bytes(code)
        shutil.copymode(program, mended)
        mended.replace(program)
