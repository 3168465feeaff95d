from itertools import combinations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from brink_gateway.cluster.slots import Room
from brink_gateway.images.fetcher import FetchCandidate, choose_nodes_to_fetch
from brink_gateway.scheduling.packing import pack

room = st.tuples(st.integers(0, 12), st.integers(0, 12)).map(lambda pair: Room(max(pair), min(pair)))


@given(st.integers(1, 40), st.dictionaries(st.sampled_from("abcdef"), room), st.booleans())
def test_a_group_goes_whole_on_the_fewest_nodes_and_is_warm_if_it_can_be(count, rooms, warm_only):
    warm = warm_only or sum(each.warm for each in rooms.values()) >= count
    offers = {node: each.warm if warm else each.free for node, each in rooms.items()}
    shares = pack(count, rooms, warm_only)
    assert (shares is None) == (sum(offers.values()) < count)
    if shares:
        assert sum(shares.values()) == count
        assert all(0 < share <= offers[node] for node, share in shares.items())
        assert all(sum(fewer) < count for fewer in combinations(offers.values(), len(shares) - 1))


def test_of_the_nodes_that_hold_a_group_the_warmest_takes_it():
    assert pack(1, {"a": Room(9, 2), "b": Room(5, 5)}) == {"b": 1}
    assert pack(6, {"a": Room(20, 0), "b": Room(6, 3), "c": Room(2, 2)}) == {"b": 6}


def test_a_pool_that_gives_nodes_back_fills_the_fullest_and_leaves_the_others_idle():
    rooms = {"a": Room(8, 8), "b": Room(8, 8), "c": Room(8, 8)}
    for _ in range(5):
        for node, share in pack(3, rooms, tight=True).items():
            rooms[node] = Room(rooms[node].free - share, rooms[node].warm - share)
    assert sorted(each.free for each in rooms.values()) == [2, 2, 5]
    assert pack(1, {"a": Room(8, 8), "b": Room(1, 1)}, tight=True) == {"b": 1}


candidate = st.builds(
    lambda free, more, fetches: FetchCandidate(free + more, free, fetches),
    *map(st.integers, (0, 1, 0), (9, 9, 3)),
)


@given(
    st.integers(1, 30),
    st.integers(0, 30),
    st.dictionaries(st.sampled_from("abcdef"), candidate),
    st.sets(st.sampled_from("abc")),
)
def test_an_image_goes_to_enough_nodes_for_all_who_wait_and_then_to_no_more(count, others, nodes, having):
    chosen = choose_nodes_to_fetch(count, count + others, nodes, having)
    assert not having & set(chosen)
    with_image = [node for name, node in nodes.items() if name in having or name in chosen]
    assert sum(node.capacity for node in with_image) >= min(count, sum(n.capacity for n in nodes.values()))
    assert sum(node.free for node in with_image) >= min(count + others, sum(n.free for n in nodes.values()))
    assert choose_nodes_to_fetch(count, count + others, nodes, having | set(chosen)) == []


def test_an_image_is_fetched_where_there_is_room_and_the_fewest_other_fetches():
    nodes = {
        "full": FetchCandidate(8, 0, 0),
        "fetching": FetchCandidate(8, 8, 1),
        "half": FetchCandidate(8, 4, 0),
        "idle": FetchCandidate(8, 8, 0),
    }
    assert [choose_nodes_to_fetch(2, demand, nodes, ()) for demand in (2, 10)] == [["idle"], ["idle", "half"]]


@pytest.mark.parametrize(("free", "fetches", "chosen"), [(2, 2, "has"), (0, 0, "lacks"), (2, 3, "lacks")])
def test_a_node_that_has_the_layers_comes_first_unless_it_is_full_or_the_fetch_would_queue(
    free, fetches, chosen
):
    nodes = {"lacks": FetchCandidate(8, 8, 0), "has": FetchCandidate(8, free, fetches, layers=1)}
    assert choose_nodes_to_fetch(2, 2, nodes, ()) == [chosen]
