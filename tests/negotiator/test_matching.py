from collections import deque

import pytest

from condorpool.classad import Expr
from condorpool.negotiator.accounting.shares import Node
from condorpool.negotiator.slots.health import LONGEST_MEMORY
from condorpool.negotiator.state.demand import MAX_SLOW_WORKERS, WINDOW
from condorpool.wire.messages.negotiator import ClaimStatus, EndedClaim
from tests.harness import no_cycles_of
from tests.negotiator.support import World, job


def machines(proposals):
    return [proposal.machine for proposal in proposals]


def grant(proposal, state):
    return ClaimStatus(proposal.claim, state, proposal.machine, proposal.weight, {})


@pytest.fixture
def evaluations(monkeypatch):
    """A list that grows with each evaluation of an expression."""
    calls, evaluate = [], Expr.evaluate
    monkeypatch.setattr(Expr, "evaluate", lambda *args: calls.append(1) or evaluate(*args))
    return calls


def test_low_ordinals_fill_first():
    world = World()
    for name in ("w-10", "w-2", "w-1"):
        world.worker(name, cpus=2)
    world.submit(job(), 5)
    assert machines(world.round()) == ["w-1", "w-1", "w-2", "w-2", "w-10"]


def test_both_sides_requirements_count():
    world = World().worker("w-0", START='TARGET.Owner == "bob"').worker("w-1")
    world.worker("w-2", attrs={"Site": "north"})
    world.submit(job(), 1)
    world.submit(job(requirements='Site == "NORTH"'), 9)
    assert machines(world.round()) == ["w-1", *["w-2"] * 4]


@pytest.mark.parametrize(
    ("knobs", "rank", "first"),
    [
        ({}, "Memory", "w-1"),
        ({"NEGOTIATOR_PRE_JOB_RANK": "Speed"}, "Memory", "w-2"),
        ({"NEGOTIATOR_POST_JOB_RANK": "Speed"}, "Memory", "w-1"),
        ({"NEGOTIATOR_POST_JOB_RANK": "Speed"}, "0", "w-2"),
        ({}, "Speed > 5", "w-2"),
        ({}, 'Speed / "text"', "w-0"),
    ],
)
def test_ranks_apply_in_order(knobs, rank, first):
    world = World(**knobs).worker().worker(memory=9000).worker(attrs={"Speed": 7})
    world.submit(job(Rank=Expr(rank)))
    assert machines(world.round()) == [first]


def test_a_slot_is_ranked_anew_after_each_match():
    world = World(NEGOTIATOR_POST_JOB_RANK="Cpus").worker().worker()
    world.submit(job(), 4)
    assert machines(world.round()) == ["w-0", "w-1", "w-0", "w-1"]


def test_jobs_go_first_where_the_slot_prefers_them():
    world = World().worker().worker(RANK='TARGET.Owner == "bob"')
    world.submit(job("alice"))
    world.submit(job("bob"))
    assert {p.want: p.machine for p in world.round()} == {1: "w-0", 2: "w-1"}


def test_job_priority_then_age_orders_a_submitters_jobs():
    world = World().worker(cpus=3)
    old = world.submit(job(memory=100))
    world.now += 1
    new, urgent = world.submit(job(memory=101), 5), world.submit(job(memory=102), priority=5)
    assert [p.want for p in world.round()] == [urgent.id, old.id, new.id]


def test_a_static_slot_takes_one_job_and_weighs_all_its_cores():
    world = World().worker(cpus=4, NUM_SLOTS=2)
    world.submit(job(), 5)
    assert [(p.slot, p.weight) for p in world.round()] == [("slot1@w-0", 2), ("slot2@w-0", 2)]


@pytest.mark.parametrize(
    "needs", [{"RequestGPUs": 1}, {"RequestDisk": 10**15}, {"RequestDisk": Expr("TARGET.Disk + 1")}]
)
def test_a_static_slot_gets_no_job_that_asks_for_more_whatever_it_says(needs):
    world = World().worker(NUM_SLOTS=1, attrs={"Requirements": True})
    world.submit(job(**needs))
    assert world.round() == []


def test_slots_whose_values_only_python_takes_for_equal_are_told_apart():
    world = World()
    for name, flag in {"a": 1, "b": 1.0, "c": "1", "d": True}.items():
        world.worker(name, cpus=1, attrs={"Flag": flag})
    world.submit(job(requirements="TARGET.Flag =?= true"), 4)
    assert [proposal.machine for proposal in world.round()] == ["d"]


def test_an_advertised_slot_is_never_proposed():
    world = World()
    world.change("x", shard=-1, whole=True, changed={"Cpus": 1, "Memory": 999, "Disk": 9})
    world.submit(job())
    assert world.round() == []


def test_a_waiting_job_sees_a_changed_slot():
    world = World().worker(attrs={"Site": "south"})
    world.submit(job(requirements='Site == "north"'))
    assert world.round() == []
    world.change("slot1@w-0", changed={"Site": "north"})
    assert machines(world.round()) == ["w-0"]


def test_a_waiting_job_sees_a_start_that_names_new_attributes():
    world = World().worker(START="false")
    world.submit(job())
    world.round()
    world.change("slot1@w-0", changed={"Start": Expr("Open"), "Open": False})
    assert world.round() == []
    world.change("slot1@w-0", changed={"Open": True})
    assert machines(world.round()) == ["w-0"]


def test_a_requirement_on_the_time_is_tried_again(monkeypatch):
    world = World().worker()
    monkeypatch.setattr("time.time", lambda: world.now)
    world.submit(job(requirements="time() > 1002"))
    assert world.round() == []
    assert machines(world.round(after=5)) == ["w-0"]


def test_significant_attributes_come_from_slots_groups_and_policy():
    world = World(NEGOTIATOR_POST_JOB_RANK="TARGET.Haste")
    world.worker(START="Friendly", STARTD_ATTRS="Friendly", Friendly='TARGET.Project == "x"')
    world.worker(MACHINE_RESOURCE_Tokens=2)
    world.change("big", "WorkerGroup", whole=True, changed={"Start": Expr("TARGET.WantBig")})
    names = world.pool.inventory.significant_attrs.significant(world.pool.policy.slot_expressions())
    assert {"haste", "project", "wantbig", "requesttokens"} <= names
    assert not {"procid", "cmd"} & names


def test_a_round_costs_only_what_changed(evaluations):
    world = World()
    for number in range(200):
        world.worker(attrs={"Speed": number})
    for number in range(5):
        world.submit(job(requirements=f"Speed > {1000 + number}"))
    world.round()
    evaluations.clear()
    world.round()
    assert not evaluations
    world.change("slot1@w-7", changed={"Speed": 500})
    world.round()
    assert 0 < len(evaluations) < 10


def test_a_clause_is_evaluated_once_for_alike_slots(evaluations):
    world = World(NEGOTIATOR_PRE_JOB_RANK="0")
    for number in range(200):
        world.worker(memory=1000 + number, attrs={"Site": f"s{number % 3}"})
    world.submit(job(requirements='Site == "warm-up"'))
    world.round()
    evaluations.clear()
    world.submit(job(requirements='Site == "nowhere"'))
    world.round()
    assert len(evaluations) < 10


def test_a_proposal_holds_its_share_until_the_schedd_ends_it():
    world = World().worker(cpus=1)
    batch = world.submit(job(), 2)
    (proposal,) = world.round()
    batch.idle = 1
    world.tell(batch, answering=True, grants=[grant(proposal, "pending")])
    assert world.round(after=5) == []
    world.report(ended=[EndedClaim(proposal.claim, "released")])
    assert len(world.round()) == 1


def test_a_hold_that_nothing_ends_has_a_deadline():
    world = World().worker(cpus=1)
    world.submit(job(), 2)
    (proposal,) = world.round()
    world.report(answering=True, grants=[grant(proposal, "active")])
    assert len(world.round(after=31)) == 1


def test_jobs_are_not_proposed_twice_before_the_schedd_has_answered():
    world = World().worker()
    batch = world.submit(job(), 2)
    assert len(world.round()) == 2
    batch.idle = 3
    world.tell(batch)
    assert len(world.round()) == 1


def test_a_schedd_is_not_flooded_with_claims_to_ask_for():
    world = World().worker(cpus=2 * WINDOW, memory=10**6)
    world.submit(job(), 2 * WINDOW)
    first = world.round()
    world.submit(job("bob"), schedd="other")
    assert (len(first), len(world.round())) == (WINDOW, 1)
    world.report(grants=[grant(proposal, "active") for proposal in first[:5]])
    assert len(world.round()) == 5


@pytest.mark.parametrize("outcome", ["granted", "given up"])
def test_a_schedd_that_many_workers_keep_waiting_gets_no_more_until_one_is_settled(outcome):
    world = World()
    for _ in range(MAX_SLOW_WORKERS + 1):
        world.worker(cpus=1)
    world.submit(job(), MAX_SLOW_WORKERS)
    first = world.round()
    world.report(grants=[grant(proposal, "slow") for proposal in first])
    world.submit(job("bob"))
    assert not world.round()
    if outcome == "granted":
        world.report(grants=[grant(first[0], "active")])
    else:
        world.report(ended=[EndedClaim(first[0].claim, "unreachable")])
    assert machines(world.round()) == [f"w-{MAX_SLOW_WORKERS}"]


def test_a_large_site_that_the_schedd_cannot_reach_does_not_hide_the_other_workers():
    """They come first, and trying them all takes longer than one is usually remembered."""
    world, asked = World(), deque()
    for _ in range(800):
        world.worker(cpus=8)
    world.worker("w-9999")
    world.submit(job(), 10_000)
    for _ in range(240):
        if "w-9999" in machines(proposals := world.round(after=0.5)):
            break
        asked.append(proposals)
        world.report(answering=True)
        slow = [grant(each, "slow") for each in proposals]
        given_up = asked.popleft() if len(asked) == 12 else []
        world.report(grants=slow, ended=[EndedClaim(p.claim, "unreachable") for p in given_up])
    assert "w-9999" in machines(proposals)
    world.pool.advance(world.now + 2 * LONGEST_MEMORY)
    assert all(outage.slow for outage in world.pool.inventory.health.outages.values())


def test_one_frozen_worker_with_many_cores_does_not_keep_a_schedd_waiting():
    world = World().worker(cpus=WINDOW, memory=10**6).worker()
    world.submit(job(), WINDOW + 1)
    world.report(grants=[grant(proposal, "slow") for proposal in world.round()])
    assert machines(world.round()) == ["w-1"]


@pytest.mark.parametrize("speed", ["TARGET[Wanted]", "(TARGET).Mips", "[a = TARGET].a.Mips"])
@pytest.mark.parametrize("use", ["rank", "requirements"])
def test_slots_are_told_apart_by_an_attribute_that_is_reached_indirectly(speed, use):
    world = World()
    for mips in (1, 9, 1):
        world.worker(attrs={"Mips": mips})
    wish = {"Rank": Expr(speed)} if use == "rank" else {"requirements": f"{speed} > 1"}
    world.submit(job(Wanted="Mips", **wish))
    assert machines(world.round()) == ["w-1"]


def test_a_round_is_freed_without_the_garbage_collector():
    world = World(GROUP_NAMES="a", GROUP_QUOTA_a=1).worker(cpus=2)
    world.submit(job(), 5), world.submit(job("bob", AccountingGroup="a.bob"), 5)
    with no_cycles_of(Node):
        assert len(world.round()) == 2


def test_a_worker_that_always_refuses_starves_nobody_and_is_not_hammered():
    world = World().worker().worker(cpus=2)
    world.refusing.add("w-0")
    world.submit(job(), 3)
    assert world.run(1).cores() == {"alice": 2}
    assert world.run(60).refused < 20
    world.refusing.clear()
    assert world.run(11).cores() == {"alice": 3}


def test_a_job_waits_for_only_one_of_many_frozen_workers():
    world = World()
    for _ in range(5):
        world.worker()
    world.submit(job())
    (first,) = world.round()
    world.report(answering=True, grants=[grant(first, "slow")])
    again = world.round()
    assert machines(again) == ["w-1", "w-2", "w-3", "w-4"]
    assert [proposal.spare for proposal in again] == [False, True, True, True]


def test_an_unreachable_worker_backs_off_and_is_used_again():
    world = World().worker()
    world.submit(job())
    tries = []
    for _ in range(160):
        for proposal in world.round(after=0.25):
            tries.append(world.now - 1000.25)
            world.report(answering=True, ended=[EndedClaim(proposal.claim, "unreachable")])
    assert tries == [0, 1, 3, 7, 15, 23, 31, 39]
    assert list(world.pool.inventory.health.outages) == ["w-0"]
    assert world.run(9).cores() == {"alice": 1}
    assert not world.pool.inventory.health.outages


def test_a_worker_that_failed_is_tried_last():
    world = World().worker().worker(cpus=1)
    world.submit(job(), 1)
    (proposal,) = world.round()
    world.report(answering=True, ended=[EndedClaim(proposal.claim, "unreachable")])
    assert machines(world.round(after=2))[0] == "w-1"


def test_a_silent_schedd_frees_its_slots_but_not_its_limits():
    world = World(DB_LIMIT=2).worker(cpus=2)
    frozen = world.submit(job(ConcurrencyLimits="db"), 9, schedd="frozen")
    unanswered = world.round()
    world.submit(job("bob", ConcurrencyLimits="db"))
    plain = world.submit(job("bob"))
    assert world.round(after=0.1) == []
    assert [proposal.want for proposal in world.round(after=0.3)] == [plain.id]
    ended = [EndedClaim(proposal.claim, "refused") for proposal in unanswered]
    world.tell(frozen, answering=True, ended=ended)
    assert not world.pool.schedds["frozen"].silent
    assert not world.pool.accountant.limits_used


def test_a_lost_schedd_holds_its_grants_until_it_says_otherwise():
    world = World(DB_LIMIT=2).worker()
    world.submit(job(ConcurrencyLimits="db"), 2, schedd="lost")
    kept = next(iter(world.run().running))
    world.pool.disconnect("lost", world.now)
    world.submit(job("bob", ConcurrencyLimits="db"), 2)
    assert world.round(after=600) == []
    world.report("lost", whole=True, grants=[ClaimStatus(kept, "active", "w-0", 1, {})])
    assert len(world.round()) == 1


def test_a_schedd_that_left_the_pool_holds_nothing():
    world = World().worker()
    world.submit(job(), 2, schedd="gone")
    world.run().pool.configure(world.pool.policy, ["s0"], world.now)
    assert not world.pool.accountant.usage
    world.report("gone")  # its link closes only when its pod goes
    world.pool.disconnect("gone", world.now)
    assert not world.pool.schedds


def test_a_lost_schedds_slow_claim_does_not_bar_the_worker_from_others():
    world = World().worker()
    world.submit(job(), schedd="lost")
    (proposal,) = world.round()
    world.report("lost", answering=True, grants=[grant(proposal, "slow")])
    world.pool.disconnect("lost", world.now)
    world.submit(job("bob"))
    assert machines(world.round(after=2)) == ["w-0"]
