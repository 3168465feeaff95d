"""The gateway's choices for leases that name an image."""

import pytest

from brink.api.holds import DigestList, ImageAnswer, LayeredImage, image_key
from brink.api.leases import LeaseRequest
from brink.errors import ImageError
from brink.resources.meta import Problem
from brink_gateway.cluster.slots import Room
from brink_gateway.common.tasks import BackgroundTasks
from brink_gateway.images.fetcher import ImageFetcher
from brink_gateway.images.pool_images import PoolImages
from brink_gateway.images.resolver import TagResolver
from brink_gateway.scheduling.scheduler import PoolScheduler
from tests.support.fake_agents import FakeAgent, pool_of
from tests.support.waiting import until

NAME = "docker.io/library/task:1"
IMAGE = LayeredImage(name=NAME, digest=f"sha256:{'a' * 64}", architectures=["amd64"], resolved_at="1")
DISK_FULL = Problem(reason="SnapshotFailed", message="The disk is full.")


@pytest.fixture
async def tasks():
    async with BackgroundTasks() as tasks:
        yield tasks


async def node_with_image(name, architecture="x86_64", free=4, proven=()):
    agent = await FakeAgent.create(name, architecture, free=free, warm=free, images=[image_key(IMAGE.digest)])
    agent.digests = DigestList(pins=[IMAGE], proven=proven)
    return agent


async def image_on(names, tasks):
    pool = pool_of(*[await node_with_image(name) for name in names])
    return await PoolImages(pool, tasks).prepare(NAME, 1)


async def test_a_node_that_fails_to_start_a_guest_is_passed_over_until_three_have(tasks):
    image, rooms = await image_on("abcd", tasks), dict.fromkeys("abcd", Room(4, 4))
    for name in "ab":
        image.start_failed(name, DISK_FULL)
    assert list(image.usable_rooms(rooms)) == ["c", "d"]
    with pytest.raises(ImageError, match="disk is full"):
        image.start_failed("c", DISK_FULL)


async def test_the_only_node_gets_a_second_chance(tasks):
    image = await image_on("a", tasks)
    image.start_failed("a", DISK_FULL)
    assert image.is_on_enough_nodes()
    with pytest.raises(ImageError):
        image.start_failed("a", DISK_FULL)


async def test_an_image_that_no_node_can_run_is_refused(tasks):
    pool = pool_of(await node_with_image("a", "riscv64"), await node_with_image("b", "aarch64"))
    with pytest.raises(ImageError, match="is for amd64, and not for aarch64 or riscv64"):
        await PoolImages(pool, tasks).prepare(NAME, 1)


@pytest.mark.parametrize(("proven", "afterwards"), [([], None), ([NAME], IMAGE)])
async def test_a_new_leader_drops_a_digest_that_fails_only_if_no_lease_has_run_it(tasks, proven, afterwards):
    agent = await node_with_image("a", proven=proven)
    resolver = TagResolver(pool_of(agent), tasks)
    resolver.mark_failed(await resolver.resolve(NAME), lost=False)
    agent.slots.clear()  # So that no node can resolve the name anew.
    assert await resolver.resolve(NAME) == afterwards


async def test_a_fetch_is_not_taken_for_that_of_a_shorter_tag(tasks):
    fetcher, image = ImageFetcher("uid", tasks), IMAGE.but(name=f"{NAME}0")
    fetcher.start(await FakeAgent.create("a"), image)
    assert [fetcher.is_fetching(name) for name in (image.name, image.reference, NAME)] == [True, True, False]


async def resolve_with(answers, tasks):
    """Resolves NAME on four nodes. Whichever is asked takes the next of `answers`."""
    agents = [await FakeAgent.create(name) for name in "abcd"]
    for agent in agents:
        agent.resolutions = answers
    return await TagResolver(pool_of(*agents), tasks).resolve(NAME)


async def test_a_node_that_fails_to_resolve_a_tag_brings_in_another_up_to_three(tasks):
    failed, found = ImageAnswer(problem=DISK_FULL), ImageAnswer(image=IMAGE)
    assert await resolve_with([failed, failed, found], tasks) == IMAGE
    with pytest.raises(ImageError, match="disk is full"):
        await resolve_with([failed, failed, failed, found], tasks)


async def test_no_second_node_is_asked_for_a_tag_that_does_not_exist(tasks):
    missing = ImageAnswer(problem=Problem(reason="ImageNotFound", message="No such tag."))
    with pytest.raises(ImageError, match="No such tag"):
        await resolve_with([missing, ImageAnswer(image=IMAGE)], tasks)


async def test_the_first_in_line_keeps_the_nodes_that_it_could_use_and_no_others(tasks):
    intel, arm = await node_with_image("intel", free=1), await node_with_image("arm", "aarch64")
    scheduler = PoolScheduler(pool_of(intel, arm), tasks)
    await scheduler.images.prepare(NAME, 2)  # So that the first request joins the queue before the others.
    requests = [LeaseRequest(count=2, image=NAME), LeaseRequest(count=4), LeaseRequest(count=1)]
    for number, request in enumerate(requests):
        tasks.start(scheduler.lease(str(number), "alice", request))

    await until(lambda: arm.holds)
    assert (intel.holds, arm.holds) == ([], [4])
    intel.report(free=2, warm=2)
    scheduler.dispatch()
    await until(lambda: intel.holds)
    assert (intel.holds, arm.holds) == ([2], [4])
    scheduler.close()
