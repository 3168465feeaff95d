"""The node's side of leases, with real guests."""

import asyncio
import contextlib
import json
import os
import secrets
import signal
from collections import Counter
from functools import partial

import pytest

from brink.api.holds import HoldRequest, LayeredImage
from brink.api.leases import ForkRequest, Terms
from brink.errors import BadInput, BrinkError, SandboxCrashed, SandboxLost
from brink.resources.host import Allowance
from brink.resources.node import PoolOrder
from brink.resources.sandbox import Placement
from brink.resources.tuning import LearnedSize, TuningOrder
from brink_agent.guests import OwnerKind, destroy_all, launch, registry
from brink_agent.leases.holds import Refused
from brink_agent.main import build_agent
from brink_agent.parts import Settings, open_parts
from brink_agent.pools.guests import State
from brink_agent.pools.launch_request import LaunchRequest
from brink_agent.tasks import background
from brink_agent.vsock import Command
from tests.support.guests import PROCESS, guest_ids, status
from tests.support.waiting import until

pytestmark = pytest.mark.slow

CPUS = len(os.sched_getaffinity(0))


def order(guests=4, warm=None, uid="pool", name=None, **sandbox):
    fields = {
        "namespace": "n",
        "name": name or uid,
        "placement": Placement.THREAD,
        "sandbox": PROCESS.sandbox(**sandbox),
    }
    return PoolOrder(uid=uid, guests=guests, warm=guests if warm is None else warm, **fields)


class Node:
    def __init__(self, parts, agent):
        self.parts, self.pool, self.holds = parts, agent.pool, agent.holds
        self.leases, self.forks, self.tuner = agent.leases, agent.forks, agent.tuner
        self.most_guests = 0

    async def hold(self, name, count, wait_seconds=60, uid="pool", overrides=None):
        asked = HoldRequest(pool_uid=uid, count=count, wait_seconds=wait_seconds, overrides=overrides)
        await self.holds.place(name, asked)

    async def lease(self, name, count=1, ttl_seconds=600, uid="pool", overrides=None, **more):
        await self.hold(name, count, uid=uid, overrides=overrides)
        terms = Terms(id=name, owner="me", ttl_seconds=ttl_seconds, queue_seconds=0, **more)
        return self.leases.commit(name, terms)[0].sandboxes

    async def filled(self):
        await until(lambda: self.pool.report().filled)

    @property
    def guests(self):
        return guest_ids(self.parts.settings.state_dir)

    def guest(self, guest_id):
        return next(each.guest for each in self.pool.guests if each.guest and each.id == guest_id)

    async def watch(self):
        while True:
            self.most_guests = max(self.most_guests, len(self.guests))
            await asyncio.sleep(0)


@pytest.fixture
async def agent(tmp_path):
    @contextlib.asynccontextmanager
    async def agent(served, **flags):
        async with open_parts(
            Settings("node", tmp_path, allow_process=True, reserve_cores=0, **flags)
        ) as parts:
            node = Node(parts, await build_agent(parts, "https://127.0.0.1:1"))
            node.pool.serve(served)
            adopted = await node.leases.recover(await parts.manager.recover(patience_s=60))
            async with background(node.pool.run(adopted), node.leases.run(), node.tuner.run()):
                await node.pool.adopted(patience_seconds=60)
                yield node

    yield agent
    await destroy_all(tmp_path)


async def test_a_pool_never_holds_more_than_its_size_counting_guests_that_boot_and_die(agent):
    async with agent(order(guests=3)) as node, background(node.watch()):
        seen = []
        for turn in range(10):
            seen += (sandboxes := await node.lease(f"lease-{turn}", 1 + turn % 3))
            node.leases.release(sandboxes)
    assert node.most_guests == 3
    assert len(set(seen)) == len(seen), "a sandbox serves once"


async def test_a_guest_starts_at_the_lowest_priority_beside_a_lease_until_somebody_waits_for_it(
    agent, monkeypatch
):
    def nice(guest):
        return os.getpriority(os.PRIO_PROCESS, guest.record.child.pid)

    async def held_up(guest):
        starting.append(guest)
        await go.wait()
        await await_answer(guest)

    starting, go, await_answer, usual = [], asyncio.Event(), launch.await_answer, os.nice(0)
    async with agent(order(guests=2)) as node:
        _, released = await node.lease("both", 2)
        monkeypatch.setattr(launch, "await_answer", held_up)
        node.leases.release([released])
        (guest,) = await until(lambda: starting)
        assert nice(guest) == (19 if os.geteuid() == 0 else usual)
        waiting = asyncio.create_task(node.lease("next"))
        await until(lambda: node.pool.awaited)
        assert nice(guest) == usual
        go.set()
        await waiting
        stat = await node.parts.workers.run(guest, Command(("cat", "/proc/self/stat")))
        assert int(stat.stdout.split()[18]) == usual


def tuned(guests, max_slowdown, first_density=None):
    tuning = TuningOrder(
        max_slowdown=max_slowdown, group_size=8, scope="s", ceiling="Max", first_density=first_density
    )
    return order(guests=guests).but(tuning=tuning)


async def step(node, count, script):
    """Runs a group through, and returns how many the node admits once its guests are gone."""
    leased = await node.lease(secrets.token_hex(4), count)
    await asyncio.gather(
        *(node.parts.workers.run(node.guest(each), Command(("sh", "-c", script))) for each in leased)
    )
    node.leases.release(leased)
    await until(lambda: not set(leased) & set(node.guests))
    return node.pool.report().tuning.guests


async def test_a_guarded_node_that_waits_for_cpus_admits_fewer_and_ends_no_lease(agent):
    size = 4 * CPUS + 1
    async with agent(tuned(size, 1.25)) as node:
        (kept,) = await node.lease("kept")
        while not (restraint := node.pool.report().restraint):
            await step(node, min(size - 1, node.pool.available), "timeout 1.6 sh -c 'while :; do :; done'")
        assert (restraint.reason, node.pool.withheld) == ("RunQueueDelay", size - restraint.admits)
        assert (restraint.admits <= size // 2, node.leases.renew([kept])) == (True, {})
        with pytest.raises(Refused, match="too few free slots"):
            await node.hold("one too many", restraint.admits)


async def test_a_node_keeps_what_it_has_learned_through_a_restart_and_a_sweep_and_takes_news_once(
    agent, tmp_path
):
    auto = tuned(6, 1000, first_density=0.01)
    async with agent(auto) as node:
        await node.filled()
        assert (len(node.guests), node.pool.report().tuning.bound_by) == (1, "Demand")
        while await step(node, 1, "sleep 1") == 1:
            pass
        await until(lambda: json.loads((tmp_path / "tuning.json").read_text())["state"]["vcpus"] == 3)
    async with agent(auto) as node:
        node.pool.serve(None)
        node.pool.serve(auto)
        assert node.pool.report().tuning.guests == 3
        news = LearnedSize(node_class="c", scope="s", density=1000, learned_at=1)
        node.tuner.share(news.but(scope="another pool's"))
        assert node.pool.report().tuning.guests == 3
        node.tuner.share(news)
        tuning = node.pool.report().tuning
        assert (tuning.guests, tuning.bound_by, tuning.last_change.reason) == (6, "Max", "Shared")


async def test_a_hold_is_all_or_none_and_counts_against_the_free_slots(agent):
    async with agent(order(guests=4, warm=0)) as node:
        await node.hold("three", 3)
        assert (node.holds.slots().free, node.holds.slots().holds) == (1, ["three"])
        assert node.pool.report().warm == 0, "else the pool would say that it is resizing"
        with pytest.raises(Refused, match="too few free slots"):
            await node.hold("two", 2)
        node.leases.withdraw("three")
        await until(lambda: not node.guests)
        assert node.holds.slots().free == 4


async def test_a_hold_that_is_not_committed_expires_and_its_guests_stay_warm(agent):
    async with agent(order()) as node:
        await node.filled()
        before = node.guests
        await node.hold("forgotten", 4, wait_seconds=0)
        node.holds.expire(asyncio.get_running_loop().time() + 11)
        with pytest.raises(Refused, match="expired"):
            node.leases.commit("forgotten", Terms(id="l", owner="me", ttl_seconds=1, queue_seconds=0))
        assert sorted(await node.lease("next", 4)) == before


async def test_a_withdrawal_that_overtakes_its_hold_still_ends_it(agent):
    async with agent(order()) as node:
        node.leases.withdraw("late")
        with pytest.raises(Refused, match="ended before"):
            await node.hold("late", 1)


async def test_a_cancelled_hold_frees_its_slots(agent):
    async with agent(order(warm=0, setup=["sleep 600"])) as node:
        waiting = asyncio.create_task(node.hold("impatient", 4))
        await until(lambda: node.guests)
        waiting.cancel()
        await until(lambda: not node.guests)
        assert node.holds.slots().free == 4


async def test_the_agent_itself_refuses_an_image_that_is_not_allowed_or_not_there(agent):
    async with agent(order(warm=0, allowed_images=["tasks/*"])) as node:
        for name, refusal in (("other/a:1", "allowedImages"), ("tasks/a:1", "does not have")):
            image = LayeredImage(name=name, digest=f"sha256:{'a' * 64}", architectures=[], resolved_at="")
            with pytest.raises(Refused, match=refusal):
                await node.holds.place(
                    "h", HoldRequest(pool_uid="pool", count=1, wait_seconds=9, image=image)
                )
        assert node.holds.slots().free == 4


def request_launch(node, count, kind=OwnerKind.POOL, template=None, **sandbox):
    sandbox = node.pool.order.sandbox.but(**sandbox)
    launch = partial(node.parts.manager.launch, sandbox)
    made = LaunchRequest(node.pool.order, sandbox, count, launch, kind, template=template)
    node.pool.launches.submit(made, node.pool.allocator.reserve(node.pool.budget.size_of(sandbox), count))
    return made


async def test_guests_made_for_one_lease_displace_idle_ones_and_their_failure_is_not_the_nodes(agent):
    async with agent(order(guests=3)) as node, background(node.watch()):
        await node.filled()
        for _ in range(2):
            made = request_launch(node, 3, setup=["false"])
            assert (await made.outcome).reason == "SetupFailed"
            node.pool.launches.recall(made)
            assert (node.pool.problem, node.holds.slots().free) == (None, 3)
        made = request_launch(node, 2)
        assert await made.outcome is None
        assert (len(node.pool.launches.guests_of(made)), node.holds.slots().free) == (2, 1)
    assert node.most_guests == 3


async def test_an_abandoned_template_goes_on_for_the_next_attempt_and_yields_to_other_requests(agent):
    async def abandon(count, template):
        made = request_launch(node, count, template=template)
        await until(lambda: made not in node.pool.launches.waiting())
        members = node.pool.launches.guests_of(made)
        node.pool.launches.recall(made)
        return members[0]

    async with agent(order(warm=0)) as node:
        gate, launch = asyncio.Event(), node.parts.manager.launch

        async def slowly(*arguments):
            await gate.wait()
            return await launch(*arguments)

        node.parts.manager.launch = slowly
        builder = await abandon(2, "a")
        assert (node.pool.guests.count(State.DEDICATED), node.holds.slots().free) == (1, 4)
        assert await abandon(4, "a") is builder
        assert builder.state is State.DEDICATED
        node.parts.manager.launch = launch
        assert len(await node.lease("all", 4)) == 4
        assert builder.state is State.DYING


async def test_at_most_a_quarter_of_the_slots_go_on_building_templates(agent):
    async with agent(order(guests=8, warm=0)) as node:
        for template in "aabc":
            made = LaunchRequest(
                node.pool.order, node.pool.order.sandbox, 2, lambda *_: asyncio.Future(), template=template
            )
            node.pool.launches.submit(made, node.pool.allocator.reserve(node.pool.size, 2))
            await until(lambda: not node.pool.launches.waiting())
            node.pool.launches.recall(made)
        assert [builder.request.template for builder in node.pool.launches.builders()] == ["a", "b"]


async def test_a_large_sandbox_displaces_idle_ones_evenly_and_the_next_agent_counts_it_at_its_size(agent):
    def vcpus_on_each_cpu():
        return set(
            Counter(
                cpu for each in node.guests for cpu in os.sched_getaffinity(node.guest(each).pid)
            ).values()
        )

    served = order(guests=2 * CPUS, allowed_size={"vcpus": 2})
    async with agent(served) as node:
        await node.filled()
        small = await node.lease("small")
        large = await node.lease("large", overrides={"vcpus": 2, "memory": "64Mi"})
        await until(lambda: len(node.pool.guests) == node.pool.guests.count(State.WARM) + 2 == 2 * CPUS - 1)
        assert (len(os.sched_getaffinity(node.guest(large[0]).pid)), vcpus_on_each_cpu()) == (2, {2})
    async with agent(served) as node:
        assert (node.leases.renew(small + large), node.holds.slots().free) == ({}, 2 * CPUS - 3)
        assert node.leases.living(large[0])[1].overrides.vcpus == 2
        node.leases.release(large)
        await until(lambda: node.pool.guests.count(State.WARM) == 2 * CPUS - 1)
        assert vcpus_on_each_cpu() == {2}


async def test_smaller_sandboxes_outnumber_the_slots_and_the_agent_itself_refuses_larger_ones(agent):
    async with agent(order(guests=1, vcpus=2).but(vcpus=3)) as node:
        for overrides, field in (
            ({"memory": "1Gi"}, "allowedSize"),
            ({"network": {"mode": "Egress"}}, "mode"),
        ):
            with pytest.raises(Refused, match=field):
                await node.hold(field, 1, overrides=overrides)
        with pytest.raises(Refused, match="too few free slots"):
            await node.hold("four", 4, overrides={"vcpus": 1})
        assert len(await node.lease("three", 3, overrides={"vcpus": 1})) == len(node.guests) == 3


async def test_small_leases_do_not_take_the_room_that_a_large_request_waits_for_on_the_node(agent):
    async with agent(order(guests=3, allowed_size={"vcpus": 2})) as node:
        first, second, _ = await node.lease("small", 3)
        made = request_launch(node, 1, kind=OwnerKind.FORK, vcpus=2)
        node.leases.release([first])
        for overrides in (None, {"memory": "64Mi"}):
            with pytest.raises(Refused, match="too few free slots"):
                await node.hold(str(overrides), 1, overrides=overrides)
        node.leases.release([second])
        assert await made.outcome is None


async def test_leases_of_an_earlier_larger_sandbox_count_by_their_bytes(agent):
    async with agent(order(guests=2, disk="64Mi"), allowance=Allowance(disk_bytes=128 << 20)) as node:
        large = await node.lease("large")
        node.pool.serve(order(guests=4, disk="32Mi"))
        await node.filled()
        assert (node.holds.slots().free, len(node.guests)) == (2, 3)
        node.leases.release(large)
        await until(lambda: node.pool.guests.count(State.WARM) == 4)


async def test_the_next_agent_keeps_leased_copies_and_gives_a_repeated_fork_the_same(agent):
    async with agent(order(guests=3, warm=0)) as node:
        (original,) = await node.lease("original")
        made = request_launch(node, 2, kind=OwnerKind.FORK)
        await made.outcome
        members = node.pool.launches.guests_of(made)
        lease = node.leases.living(original)[1].but(id="twice", sandboxes=[member.id for member in members])
        _, access = node.leases.grant(f"fork-{original}-twice", lease, members)
    async with agent(order(guests=3, warm=0)) as node:
        forks = node.forks
        assert (await forks.fork(original, "twice", ForkRequest(count=2))).access == access
        assert (node.leases.renew(lease.sandboxes), node.holds.slots().free) == ({}, 0)
        with pytest.raises(BadInput, match="count of 2"):
            await forks.fork(original, "twice", ForkRequest(count=1))
        forks.withdraw(original, "twice")
        await until(lambda: node.guests == [original] and node.holds.slots().free == 2)
        await until(lambda: not node.pool.guests.count(State.DYING))
        with pytest.raises(SandboxLost, match="has ended"):
            await forks.fork(original, "twice", ForkRequest(count=2))


async def test_the_next_agent_takes_no_copy_for_a_fresh_guest(agent):
    async with agent(order(guests=1)) as node:
        assert await request_launch(node, 1, kind=OwnerKind.FORK).outcome is None
        copies = node.guests
    async with agent(order(guests=1)) as node:
        assert await node.lease("next") != copies


async def test_shrinking_never_retires_a_leased_sandbox(agent):
    async with agent(order(guests=4)) as node:
        await node.filled()
        kept, released = await node.lease("kept", 2), await node.lease("released")
        node.pool.serve(order(guests=1))
        node.leases.release(released)
        await until(lambda: node.guests == sorted(kept))
        assert (node.leases.renew(kept), node.holds.slots().free) == ({}, 0)


async def test_a_new_lease_never_gets_a_guest_of_the_old_template(agent):
    async with agent(order()) as node:
        await node.filled()
        old = node.guests
        await node.hold("early", 1)
        node.pool.serve(order(setup=["true"]))
        with pytest.raises(Refused):
            node.leases.commit("early", Terms(id="l", owner="me", ttl_seconds=1, queue_seconds=0))
        assert not set(await node.lease("late", 4)) & set(old)


async def test_a_node_changes_pool_only_once_its_leases_have_ended(agent):
    async with agent(order()) as node:
        held = await node.lease("old")
        node.pool.serve(order(uid="other"))
        await until(lambda: node.guests == held)
        assert (node.pool.report().uid, node.holds.slots().free) == ("pool", 0)
        node.leases.release(held)
        await until(lambda: node.pool.report().filled)
        assert len(await node.lease("new", 4, uid="other")) == 4


async def test_a_pool_that_is_applied_again_takes_over_its_leases_and_so_does_the_next_agent(agent):
    again = order(uid="again", name="pool")
    async with agent(order()) as node:
        held = await node.lease("old")
        node.pool.serve(None)
        assert node.pool.report().key == "n/pool"
        node.pool.serve(again)
        await node.filled()
        new = await node.lease("new", 3, uid="again")
    async with agent(again) as node:
        assert sorted(lease.sandboxes for lease in node.leases.leases("again")) == sorted([held, new])
        assert node.pool.report().leased == 4


async def test_a_guest_that_its_host_holds_up_has_not_crashed(agent):
    async with agent(order()) as node:
        guests = [node.leases.living(each)[0].guest for each in await node.lease("two", 2)]
        os.kill(guests[0].pid, signal.SIGSTOP)
        await until(lambda: status(guests[0].pid)["State"].startswith("T"))
        for guest in guests:
            node.parts.workers.note_failure(guest.id, "The guest is silent.")
        await until(lambda: len(node.leases.renew(guest.id for guest in guests)) == 2)
        assert list(map(type, node.leases.renew(guest.id for guest in guests).values())) == [
            SandboxLost,
            SandboxCrashed,
        ]


async def test_each_way_to_end_is_told_to_the_holder(agent):
    async with agent(order()) as node:
        (idle,), (dead,), (freed,) = [
            await node.lease(name, ttl_seconds=ttl) for name, ttl in (("a", 0.1), ("b", 600), ("c", 600))
        ]
        os.kill(node.guest(dead).pid, signal.SIGKILL)
        assert node.leases.revoke("pool", {"c"}, "another owner", "no") == []
        assert [lease.id for lease in node.leases.revoke("pool", {"c"}, None, "an admin freed it")] == ["c"]
        await until(lambda: not {idle, dead, freed} & set(node.guests))
        lost = {name: str(ending) for name, ending in node.leases.renew([idle, dead, freed]).items()}
        assert ("not renewed" in lost[idle], "process" in lost[dead], lost[freed]) == (
            True,
            True,
            "an admin freed it",
        )
        await until(lambda: not list((node.parts.settings.state_dir / "leases").iterdir()))


async def test_renewing_does_not_carry_a_lease_past_its_max_lifetime(agent):
    async with agent(order(max_lifetime="1s")) as node:
        sandboxes = await node.lease("long")
        lost = await until(lambda: node.leases.renew(sandboxes))
        assert "maxLifetime" in str(lost[sandboxes[0]])


async def test_a_detached_lease_needs_no_renewal_and_the_next_agent_keeps_each_of_its_lifetimes(agent):
    async with agent(order(max_lifetime="1h")) as node:
        group = await node.lease("detached", 3, ttl_seconds=0.01, lifetime_seconds=900, detached=True)
        longer, longest, untouched = group
        ends = [node.leases.set_lifetime(longer, 1800), node.leases.set_lifetime(longest, 7200)]
        ends.append(node.leases.living(untouched)[1])
        assert [each.ends_at - each.granted_at for each in ends[1:]] == pytest.approx([3600, 900])
        assert ends[2].ends_at < ends[0].ends_at < ends[1].ends_at
    async with agent(order(max_lifetime="1h")) as node:
        (renewed_by_nobody,) = await node.lease("plain", ttl_seconds=0.01)
        await until(lambda: renewed_by_nobody not in node.guests)
        assert [node.leases.living(sandbox)[1] for sandbox in group] == ends

        node.leases.set_lifetime(longest, 0.01)
        lost = await until(lambda: node.leases.renew(group))
        assert {name: str(why) for name, why in lost.items()} == {
            longest: "it reached the end of its lifetime"
        }
        assert node.leases.leases("pool")[0].ends_at == ends[0].ends_at
        with pytest.raises(SandboxLost, match="end of its lifetime"):
            node.leases.set_lifetime(longest, 60)


async def test_a_lifetime_that_cannot_be_recorded_changes_nothing(agent, tmp_path):
    async with agent(order()) as node:
        (sandbox,) = await node.lease("lease")
        before = node.leases.living(sandbox)[1], (tmp_path / "leases/lease").read_text()
        (tmp_path / ".leases.new").mkdir()
        with pytest.raises(BrinkError, match="cannot record a change"):
            node.leases.set_lifetime(sandbox, 60)
        assert (node.leases.living(sandbox)[1], (tmp_path / "leases/lease").read_text()) == before


async def test_a_node_whose_boots_keep_failing_takes_no_leases_and_says_why(agent):
    async with agent(order(warm=0, setup=["echo broken >&2; false"])) as node:
        with pytest.raises(Refused, match=r"(?s)SetupFailed.*broken"):
            await node.hold("hopeless", 1)
        assert (node.holds.slots().free, node.holds.slots().problem.reason) == (0, "SetupFailed")


async def test_a_node_that_keeps_none_warm_finds_out_that_its_boots_work_again(agent):
    async with agent(order(warm=0)) as node:
        launch, node.parts.manager.launch = (
            node.parts.manager.launch,
            lambda sandbox, *rest: launch(sandbox.but(setup=["false"]), *rest),
        )
        with pytest.raises(Refused):
            await node.hold("hopeless", 1)
        node.parts.manager.launch = launch
        await until(lambda: node.holds.slots().free == 4)


async def test_the_next_agent_keeps_leases_and_takes_no_used_guest_for_a_fresh_one(agent):
    async with agent(order()) as node:
        await node.filled()
        used, before = await node.lease("survivor", 2), node.guests
    async with agent(order()) as node:
        assert [lease.sandboxes for lease in node.leases.leases("pool")] == [used]
        assert sorted(used + await node.lease("next", 2)) == before


async def test_a_sandbox_that_ended_just_before_a_crash_does_not_come_back(agent, monkeypatch):
    async def too_late(*_):
        raise BrinkError("the agent dies first")

    with monkeypatch.context() as patch:
        patch.setattr(registry, "tear_down", too_late)
        async with agent(order(warm=0)) as node:
            ended, kept = await node.lease("halved", 2)
            node.leases.release([ended])
    async with agent(order(warm=0)) as node:
        assert (list(node.leases.renew([ended, kept])), node.guests) == ([ended], [kept])


@pytest.mark.parametrize("allowance", [Allowance(disk_bytes=150 << 20), Allowance(max_density=2 / CPUS)])
async def test_no_order_gains_more_than_the_admin_allows(agent, allowance):
    async with agent(order(guests=4), allowance=allowance) as node, background(node.watch()):
        await node.lease("all", 2)
        with pytest.raises(Refused, match="too few free slots"):
            await node.hold("more", 1)
    assert node.most_guests == 2


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        ({}, "NotAllowed"),
        ({"reserve_memory_bytes": 1 << 50}, "SandboxTooLarge"),
    ],
)
async def test_a_sandbox_that_the_admin_rules_out_is_refused_with_the_reason(agent, flags, reason):
    async with agent(order(isolated=True), **flags) as node:
        with pytest.raises(Refused, match=reason):
            await node.hold("any", 1)
        assert (node.pool.report().problem.reason, node.guests) == (reason, [])


async def test_overcommit_is_refused_to_guests_without_a_cgroup(agent):
    async with agent(order(overcommit={})) as node:
        assert (await until(lambda: node.pool.problem)).reason == "OvercommitUnavailable"


async def test_after_a_damaged_record_no_guest_is_taken_for_fresh(agent, tmp_path):
    async with agent(order()) as node:
        await node.filled()
        await node.lease("damaged")
        before = node.guests
    (tmp_path / "leases/damaged").write_text('{"version": 2}')
    async with agent(order()) as node:
        await node.filled()
        assert (set(node.guests) & set(before), node.pool.guests.count(State.LEASED)) == (set(), 0)


async def test_guests_that_die_young_stop_the_node_until_one_lives(agent):
    async with agent(order(guests=1)) as node:
        killed = set()
        while not node.pool.problem:
            await until(lambda: node.pool.guests.count(State.WARM) and set(node.guests) - killed)
            killed.update(node.guests)
            os.kill(node.guest(node.guests[0]).pid, signal.SIGKILL)
            await until(lambda: not killed & set(node.guests))
        assert ("just after they boot" in node.pool.problem.message, node.holds.slots().free) == (
            True,
            0,
        )
        await until(lambda: node.holds.slots().free == 1)


async def test_a_guest_that_cannot_be_torn_down_stops_neither_this_agent_nor_the_next(agent, monkeypatch):
    async def stuck(*_):
        raise BrinkError("it hangs")

    with monkeypatch.context() as patch:
        patch.setattr(registry, "tear_down", stuck)
        async with agent(order(guests=1, setup=["false"])) as node:
            assert (await until(lambda: node.pool.problem)).reason == "SetupFailed"
        async with agent(order(guests=1)) as node:
            assert len(await node.lease("served")) == 1
