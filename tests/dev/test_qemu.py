"""The lab's own copy of QEMU is rid of the faults that killed guests."""

import subprocess
import sys

import pytest

from brink.dev.lab.qemu import fetch_qemu
from brink.downloads.programs import fetch
from brink.tools.programs import QEMU
from brink_agent.vsock import Command, GuestConnection
from tests.support.guests import FIRECRACKER, TESTS, slot_on
from tests.support.waiting import LAB_PATIENCE_S

pytestmark = [pytest.mark.soak, pytest.mark.timeout(2 * LAB_PATIENCE_S)]

LOAD_FPU_STATE = """
import ctypes, mmap, os
os.sched_setaffinity(0, [1])
code = mmap.mmap(-1, 4096, prot=mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC)
code.write(bytes.fromhex("d937 d927 ebfc"))  # fnstenv (%rdi); again: fldenv (%rdi); jmp again
loop = ctypes.CFUNCTYPE(None, ctypes.c_char_p)(ctypes.addressof(ctypes.c_char.from_buffer(code)))
loop(ctypes.create_string_buffer(64))
"""


@pytest.mark.lab
def test_a_downloaded_qemu_loses_two_instructions_once(tmp_path, monkeypatch):
    """It fails when Debian's build has changed. See then whether that still has the fault."""
    monkeypatch.setenv("BRINK_CACHE", str(tmp_path))
    monkeypatch.delenv(QEMU.setting, raising=False)
    monkeypatch.setattr("brink.tools.programs.on_path", lambda _: None)
    program = fetch(QEMU).parent / "usr/bin" / QEMU.name
    original = program.read_bytes()
    for _ in range(2):
        assert b"QEMU" in subprocess.check_output([fetch_qemu(), "--version"])
        changed = [new for old, new in zip(original, program.read_bytes(), strict=True) if old != new]
        assert changed == [0x90] * (6 + 10)


@pytest.mark.in_lab
async def test_a_guest_on_the_first_cpu_survives_another_cpu_that_keeps_loading_its_fpu(tmp_path):
    naps = Command(("/bin/sh", "-c", "while :; do usleep 1; done"), timeout_seconds=20)
    async with FIRECRACKER.tidy_manager(tmp_path) as manager:
        guest = await manager.launch(FIRECRACKER.sandbox(), slot_on(0), TESTS)
        with subprocess.Popen([sys.executable, "-c", LOAD_FPU_STATE]) as neighbour:
            try:
                async with await GuestConnection.open(guest.address, guest.id, LAB_PATIENCE_S) as connection:
                    result = await connection.run(naps)
                assert (result.timed_out, result.stderr, neighbour.poll()) == (True, b"", None)
            finally:
                neighbour.kill()
