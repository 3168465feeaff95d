"""Chooses the nodes that a group of sandboxes goes on."""

from collections.abc import Mapping
from operator import attrgetter, itemgetter

from brink_gateway.cluster.slots import Room

_WARMTH = attrgetter("warm", "free")


def pack(
    count: int, rooms: Mapping[str, Room], warm_only: bool = False, tight: bool = False
) -> dict[str, int] | None:
    """Returns how many sandboxes to take from each node, or None if they are not all there.

    Warm slots are used if they suffice. If they do not, the group waits for a boot wherever it goes, and any
    free slot will do. Either way it goes on the fewest nodes, and on the warmest of those that serve equally.
    If `tight`, it goes on the fullest of those instead, so that the others fall idle and can be given back.
    """
    if rooms and not tight:  # Most leases end here, at a fraction of the cost.
        node = max(zip(map(_WARMTH, rooms.values()), rooms, strict=True), key=itemgetter(0))[1]
        if rooms[node].warm >= count:
            return {node: count}
    offers = {node: room.warm for node, room in rooms.items()}
    if not warm_only and sum(offers.values()) < count:
        offers = {node: room.free for node, room in rooms.items()}
    if sum(offers.values()) < count:
        return None

    def preference(node: str) -> tuple[int, int, int | str]:
        if tight:
            return min(offers[node], count), -rooms[node].free, node
        return min(offers[node], count), rooms[node].warm, rooms[node].free

    shares, missing = {}, count
    for node in sorted(offers, key=preference, reverse=True):
        shares[node] = min(offers[node], missing)
        missing -= shares[node]
        if not missing:
            break
    return shares
