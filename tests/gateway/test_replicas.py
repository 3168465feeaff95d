"""Which replica leads a pool, and what the operator reads from them all."""

from collections import Counter

from brink.kube.replicas import Demand, Replica, annotation_of
from brink_gateway.leader.election import leader_among

POOLS = [f"uid-{number}" for number in range(1000)]
FOUR = frozenset(f"10.0.0.{number}:8443" for number in range(4))


def test_pools_spread_evenly_and_only_those_of_a_replica_that_goes_move():
    leaders, gone = [leader_among(FOUR, uid) for uid in POOLS], min(FOUR)
    assert all(200 < count < 300 for count in Counter(leaders).values())
    moved = [
        leader
        for leader, uid in zip(leaders, POOLS, strict=True)
        if leader_among(FOUR - {gone}, uid) != leader
    ]
    assert moved == [gone] * leaders.count(gone)


def test_the_demand_of_all_replicas_counts_and_a_beat_is_no_change():
    def lease(beat):
        needs = {"a": {"one": 5, "moved": 4}, "b": {"two": 1, "moved": 2}, "c": {}}
        replicas = [
            Replica(address=name, beat=beat, demand=Demand.now(each, 600)) for name, each in needs.items()
        ]
        notes = {annotation_of(each.address): each.model_dump_json() for each in replicas}
        return {"metadata": {"annotations": notes | {annotation_of("damaged"): "{", "other": "{}"}}}

    assert (
        Demand.of(lease(1)) == Demand.of(lease(2)) == Demand(nodes={"one": 5, "two": 1, "moved": 4}, at=600)
    )
