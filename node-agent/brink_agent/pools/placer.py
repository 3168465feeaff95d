"""Chooses the CPUs of a pool's new guests."""

from collections.abc import Sequence

from brink.placement.load import CpuLoad
from brink.placement.planner import most_vcpus, plan
from brink.placement.slot import Slot
from brink.resources.node import PoolOrder
from brink.resources.sandbox import DEFAULT_PLACEMENT
from brink.topology.model import Topology
from brink_agent.capacity.allocator import NO_SLOT, Allocation
from brink_agent.pools.guests import PoolGuests, State


class Placer:
    """Follows the placement's plan, as a sweep does. While any guest is off that plan, it goes by the CPUs' load."""

    def __init__(self, topology: Topology, guests: PoolGuests) -> None:
        self.slots: Sequence[Slot] = ()
        """The plan for guests of the pool's own size, by index."""
        self.most_vcpus = 0
        """Of one guest."""
        self._topology = topology
        self._guests = guests
        self._placement = DEFAULT_PLACEMENT
        self._is_on_plan = False
        """Whether every guest is known to be. That spares each launch a look at all the others."""

    def follow(self, order: PoolOrder | None) -> None:
        """Plans for a new order. After Unplaceable it has no slots."""
        self.slots, self.most_vcpus, self._is_on_plan = (), 0, False
        if order:
            self.slots = plan(self._topology, order.placement, order.guests, order.sandbox.vcpus)
            self.most_vcpus = most_vcpus(self._topology, order.placement)
            self._placement = order.placement

    def place(self, allocations: Sequence[Allocation], numa_node: int | None = None) -> list[Slot]:
        """Returns a slot for each. Idle guests in the way of a lease are retired, to start again on other CPUs."""
        if not allocations:
            return []
        planned = list(map(self._planned, allocations))
        if all(planned) and self._is_on_plan:
            return list(filter(None, planned))
        living = [member for member in self._guests if member.is_seated and member.state is not State.DYING]
        # A guest beyond the plan is left from a larger one, of which this is the start.
        self._is_on_plan = all(planned) and all(
            each.index >= len(self.slots) or self._planned(each.allocation) == each.slot for each in living
        )
        if self._is_on_plan:
            return list(filter(None, planned))
        load = CpuLoad(self._topology, self._placement, (each.slot for each in living))
        leased = CpuLoad(
            self._topology, self._placement, (each.slot for each in living if each.allocation.reserved)
        )
        slots = []
        for allocation, usual in zip(allocations, planned, strict=True):
            slot = load.best_slot(allocation.size.vcpus, numa_node)
            slot = min(usual or slot, slot, key=load.sharing)
            if allocation.reserved:
                slot = min(slot, leased.best_slot(allocation.size.vcpus, numa_node), key=leased.sharing)
                leased.add(slot)
            load.add(slot)
            slots.append(slot)
        if allocations[0].reserved:
            self._retire_crowded(load)
        return slots

    def _planned(self, allocation: Allocation) -> Slot | None:
        slot = self.slots[allocation.index] if NO_SLOT < allocation.index < len(self.slots) else None
        return slot if slot and len(slot.vcpus) == allocation.size.vcpus else None

    def _retire_crowded(self, load: CpuLoad) -> None:
        vcpus = len(self.slots[0].vcpus)
        elsewhere = load.best_slot(vcpus)
        for member in [*self._guests[State.STARTING], *self._guests[State.WARM]]:
            load.remove(member.slot)
            if load.sharing(elsewhere) < load.sharing(member.slot):
                self._guests.dismiss(member)
                load.add(elsewhere)
                elsewhere = load.best_slot(vcpus)
            else:
                load.add(member.slot)
