"""The sums that the scheduler keeps are always those that a fresh count would give."""

import random

from brink_gateway.scheduling.rooms import PoolRooms
from tests.support.fake_agents import POOL, FakeAgent, view_of


async def test_rooms_follow_reports_holds_silence_and_nodes_that_come_and_go():
    chance, agents = random.Random(1), []
    spare = [await FakeAgent.create(f"node-{number % 3}") for number in range(6)]
    rooms = PoolRooms(view_of(POOL, agents))
    for step in range(2000):
        agent = chance.choice(spare)
        match chance.randrange(7):
            case 0:
                agents[:] = [*(each for each in agents if each.name != agent.name), agent]
            case 1:
                agents[:] = [each for each in agents if each is not agent]
            case 2:
                agent.slots.hold_opened(str(step % 3), 1)
            case 3:
                agent.slots.hold_closed(str(step % 3))
            case 4:
                agent.slots.clear()
            case _:
                agent.report(free=(free := chance.randrange(5)), warm=chance.randint(0, free))
        if chance.random() < 0.5:
            before, resized = rooms.admitted, rooms.refresh()
            assert rooms.by_node == {each.name: each.slots.room(POOL.uid) for each in agents}
            assert rooms.admitted == sum(each.slots.admitted(POOL.uid) for each in agents)
            assert resized or rooms.admitted == before
