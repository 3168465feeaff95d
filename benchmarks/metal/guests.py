"""Times guests from the node itself. The gateway and the network are `make bench`'s affair."""

import os
import re
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

from brink.cli.output import progress
from brink.downloads.agent import prefetch
from brink.errors import BrinkError
from brink.placement.planner import plan
from brink.resources.sandbox import Placement
from brink_agent.guests import Owner, OwnerKind, destroy_all, open_manager
from brink_agent.tasks import together
from brink_agent.vsock import Command, GuestConnection

OWNER = Owner(OwnerKind.SWEEP, "bench")
NOTHING = Command(("/bin/true",), timeout_seconds=120)
CONNECT_SECONDS = 120


@dataclass(frozen=True)
class Effort:
    rounds: int
    copies: int
    commands: int


@dataclass
class Samples:
    cold_boot_ms: list = field(default_factory=list)
    template_ms: list = field(default_factory=list)
    restore_ms: list = field(default_factory=list)
    fork_one_ms: list = field(default_factory=list)
    fork_group_ms: list = field(default_factory=list)
    pause_ms: list = field(default_factory=list)
    command_ms: list = field(default_factory=list)
    booted_pss_mib: list = field(default_factory=list)
    restored_pss_mib: list = field(default_factory=list)
    restored_private_mib: list = field(default_factory=list)
    restore_faults: list = field(default_factory=list)
    pause_kib: list = field(default_factory=list)


class Stopwatch:
    def __init__(self, samples):
        self._samples = samples

    async def __aenter__(self):
        self._began = time.perf_counter()

    async def __aexit__(self, *_):
        self._samples.append((time.perf_counter() - self._began) * 1000)


async def run_nothing(connection):
    if (result := await connection.run(NOTHING)).exit_code:
        raise BrinkError(f"/bin/true exited with {result.exit_code} in a guest")


async def first_command(launch):
    guest = await launch
    async with await GuestConnection.open(guest.address, guest.id, CONNECT_SECONDS) as connection:
        await run_nothing(connection)
    return guest


def _number(guest, file, name):
    return int(re.search(rf"^{name}:\s+(\d+)", Path(f"/proc/{guest.pid}/{file}").read_text(), re.M)[1])


def pss_mib(guest):
    return _number(guest, "smaps_rollup", "Pss") / 1024


def page_faults(guest):
    """Minor and major, of the VMM on the host."""
    return sum(map(int, Path(f"/proc/{guest.pid}/stat").read_text().rpartition(")")[2].split()[7:10:2]))


class Trial:
    def __init__(self, manager, sandbox, slots, effort):
        self.manager, self.sandbox, self.slots, self.effort = manager, sandbox, slots, effort
        self.samples = Samples()

    def launch(self, slot, *, snapshot=True):
        return first_command(self.manager.launch(self.sandbox.but(snapshot=snapshot), slot, OWNER))

    async def destroy(self, guests):
        await together(map(self.manager.destroy, guests))

    async def starts(self):
        """Boots and restores take turns, so that whatever else the host does falls on both."""
        progress("Measuring boots and restores")
        samples, slot = self.samples, self.slots[0]
        await self.destroy([await self.launch(slot, snapshot=False)])  # Builds what all guests share.
        async with Stopwatch(samples.template_ms):
            guest = await self.launch(slot)
        await self.destroy([guest])
        for _ in range(self.effort.rounds):
            async with Stopwatch(samples.cold_boot_ms):
                guest = await self.launch(slot, snapshot=False)
            samples.booted_pss_mib.append(pss_mib(guest))
            await self.destroy([guest])
            async with Stopwatch(samples.restore_ms):
                guest = await self.launch(slot)
            samples.restore_faults.append(page_faults(guest))
            await self.destroy([guest])

    async def memory(self):
        progress("Measuring memory")
        guests = await together(map(self.launch, self.slots[1:]))
        self.samples.restored_pss_mib += map(pss_mib, guests)
        self.samples.restored_private_mib += (_number(each, "status", "RssAnon") / 1024 for each in guests)
        await self.destroy(guests)

    async def commands(self):
        progress("Measuring commands")
        guest = await self.launch(self.slots[0])
        async with await GuestConnection.open(guest.address, guest.id, CONNECT_SECONDS) as connection:
            for _ in range(self.effort.commands):
                async with Stopwatch(self.samples.command_ms):
                    await run_nothing(connection)
        await self.destroy([guest])

    async def forks(self):
        """Each of a new guest, since a guest's first fork costs the most."""
        progress("Measuring forks")
        for _ in range(self.effort.rounds):
            for slots, took in (
                (self.slots[1:2], self.samples.fork_one_ms),
                (self.slots[1:], self.samples.fork_group_ms),
            ):
                guest = await self.launch(self.slots[0])
                written = _number(guest, "io", "wchar")
                async with (
                    Stopwatch(took),
                    self.manager.freeze(guest, Stopwatch(self.samples.pause_ms)) as snapshot,
                ):
                    copies = await together(
                        first_command(self.manager.launch_from(snapshot, slot, OWNER)) for slot in slots
                    )
                self.samples.pause_kib.append((_number(guest, "io", "wchar") - written) / 1024)
                await self.destroy([guest, *copies])


async def measure(machine, sandbox, effort):
    """Returns the runtime's offer and the samples."""
    prefetch([sandbox.runtime])
    # All on one NUMA node, so that they share one template.
    slots = plan(machine.sandboxes, Placement.THREAD, (effort.copies + 1) * machine.host.numa_nodes * 2)
    slots = [slot for slot in slots if slot.numa_node == slots[0].numa_node][: effort.copies + 1]
    # /tmp is often mounted nodev, and a jail needs its own /dev/kvm.
    parent = os.environ.get("TMPDIR", "/var/tmp")
    with tempfile.TemporaryDirectory(prefix="brink-bench-", dir=parent) as folder:
        try:
            async with open_manager(Path(folder), allow_process=False) as manager:
                offer = await manager.offer(sandbox.runtime)
                if offer.problem:
                    raise BrinkError(f"{offer.problem.message} To try it emulated, add ARGS=--lab.")
                trial = Trial(manager, sandbox, slots, effort)
                for part in (trial.starts, trial.memory, trial.commands, trial.forks):
                    await part()
                return offer, trial.samples
        finally:
            await destroy_all(Path(folder))
