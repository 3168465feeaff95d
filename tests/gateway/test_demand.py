import contextlib
from dataclasses import replace

import pytest

from brink.errors import CapacityTimeout
from brink.kube.replicas import Demand
from brink.resources.node import AdmissionLimit
from brink_gateway.scheduling.demand import PoolDemand
from brink_gateway.scheduling.shortage import require_large_enough
from tests.support.fake_agents import POOL, FakeAgent, view_of

GROWING = replace(POOL, node_limit=10, scale_down_seconds=60)


def demand_of(agents, pool=GROWING):
    return PoolDemand(view_of(pool, agents))


@contextlib.contextmanager
def waiting(demand, *groups, since=0):
    with contextlib.ExitStack() as stack:
        for count in groups:
            stack.enter_context(demand.waiting(count, None, since))
        yield


@pytest.mark.parametrize(
    ("free", "groups", "nodes"),
    [
        (0, [1], 3),
        (0, [4], 3),
        (0, [3, 3, 3], 5),
        (3, [8], 3),
        (3, [6], 0),
        (0, [41], 0),
        (0, [0], 0),
    ],
)
async def test_waiting_groups_need_as_many_nodes_as_hold_them(free, groups, nodes):
    demand = demand_of([await FakeAgent.create(name, free=free) for name in "ab"])
    with waiting(demand, *groups):
        assert demand.nodes(now=10) == nodes
    assert [demand.nodes(now) for now in (69, 71)] == [nodes, 0]


async def test_a_moments_wait_buys_no_node_and_neither_does_a_pool_without_min_nodes():
    agents = [await FakeAgent.create("a", free=0)]
    for demand, now in ((demand_of(agents), 1), (demand_of(agents, POOL), 10)):
        with waiting(demand, 4):
            assert demand.nodes(now) == 0


async def test_a_node_that_is_starting_is_not_asked_for_again():
    agents = [await FakeAgent.create("a", free=0)]
    with waiting(demand := demand_of(agents), 4):
        agents.append(new := await FakeAgent.create("b"))
        new.slots.clear()
        assert demand.nodes(10) == 2
        new.report(free=4)
        assert demand.nodes(100) == 0


async def test_from_zero_it_asks_for_one_node_until_it_knows_their_size():
    with waiting(demand := demand_of(agents := []), 12):
        assert demand.nodes(0) == 1
        agents.append(await FakeAgent.create("a", free=4))
        assert demand.nodes(10) == 3
        agents.clear()
        assert demand.nodes(100) == 3
    with waiting(demand, 1000):
        assert demand.nodes(200) == 1


async def test_a_node_that_is_short_of_memory_does_not_make_new_ones_seem_small():
    limit = AdmissionLimit(reason="MemoryShort", message="", admits=0)
    with waiting(demand := demand_of([await FakeAgent.create("a", restraint=limit)]), 4, 4):
        assert demand.nodes(10) == 3


async def test_only_a_group_that_outgrows_max_nodes_is_refused_at_once():
    pool, agents = replace(GROWING, settled_capacity=4), [await FakeAgent.create("a")]
    require_large_enough(pool, agents, 40)
    require_large_enough(replace(pool, settled_capacity=0), [], 400)
    with pytest.raises(CapacityTimeout, match="at most 40 sandboxes"):
        require_large_enough(pool, agents, 41)


def test_the_demand_of_gateways_that_have_died_lapses():
    demand = Demand.now({"uid": 3}, 1000)
    assert [demand.believed(now) for now in (1100, 1400)] == [{"uid": 3}, {}]
