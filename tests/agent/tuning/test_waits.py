"""What real guests are said to have waited, against the clock. Each check holds however busy the machine is."""

import asyncio
import time

import pytest

from brink_agent.tasks import together
from brink_agent.vsock import Command, GuestConnection
from tests.support.guests import FIRECRACKER, FIRST_CPU, LAST_CPU, PROCESS, TESTS, slot_on
from tests.support.waiting import PATIENCE_S

SPIN = "while :; do :; done"
WORK = {
    "one process": SPIN,
    "its own processes in each other's way": f"for each in 1 2 3; do {SPIN} & done; wait",
    "processes of a millisecond": "while :; do /bin/busybox true; done",
    "asleep": "sleep 60",
}
FLOATING = slot_on(FIRST_CPU).but(
    cpus=(FIRST_CPU, LAST_CPU), vcpus=((FIRST_CPU, LAST_CPU),), vmm_cpus=(FIRST_CPU, LAST_CPU)
)


async def shares_of_time(guest, script, seconds):
    """Returns the shares of the clock's time that the guest ran and waited."""
    async with await GuestConnection.open(guest.address, guest.id, PATIENCE_S) as connection:
        call = connection.start(Command(("/bin/sh", "-c", script), timeout_seconds=PATIENCE_S))
        await connection.run(
            Command(("sleep", "0.1"))
        )  # Starting one is work, above all in a restored guest.
        before, began = guest.times(), time.monotonic()
        for _ in range(seconds):
            await asyncio.sleep(1)
            times, took = guest.times().since(before), time.monotonic() - began
        assert call.awaited
    return times.cpu / took, times.cpu_wait / took


@pytest.mark.slow
@pytest.mark.parametrize(
    ("setting", "slot"),
    [
        pytest.param(PROCESS, slot_on(FIRST_CPU), id="Process"),
        pytest.param(
            FIRECRACKER, slot_on(FIRST_CPU), id="pinned", marks=[pytest.mark.in_lab, pytest.mark.soak]
        ),
        pytest.param(FIRECRACKER, FLOATING, id="floating", marks=[pytest.mark.in_lab, pytest.mark.soak]),
        pytest.param(
            FIRECRACKER,
            slot_on(FIRST_CPU, LAST_CPU),
            id="two vCPUs",
            marks=[pytest.mark.in_lab, pytest.mark.soak],
        ),
    ],
)
async def test_a_busy_guest_either_runs_or_waits_and_a_sleeping_one_does_neither(setting, slot, tmp_path):
    vcpus = len(slot.vcpus)
    async with setting.tidy_manager(tmp_path) as manager:
        sandbox = setting.sandbox(vcpus=vcpus, snapshot=True)
        guests = [await manager.launch(sandbox, slot, TESTS) for _ in WORK]
        found = await together(shares_of_time(*each, 4) for each in zip(guests, WORK.values(), strict=True))
    print(shares := dict(zip(WORK, found, strict=True)))
    assert sum(shares.pop("asleep")) < 0.25 * vcpus
    for name, (ran, waited) in shares.items():
        # A shell and its child overlap for a part of the time, if there are two vCPUs for them.
        least, most = (vcpus if "each other" in name else 1), (1 if name == "one process" else vcpus)
        assert ran / least + waited > 0.8, name
        assert ran / most + waited < 1.2, name
        assert waited > 0.1, name
