"""What one owner's careless jobs cost the others, in counts of work."""

import pytest

from condorpool.classad import Expr
from condorpool.classad.allowance import SHARE
from condorpool.classad.budget import DAEMON_STEPS, METER, STEP_SECONDS, Budget
from condorpool.negotiator.accounting.accountant import Accountant
from condorpool.negotiator.matching.cycle import negotiate
from condorpool.negotiator.matching.screening import RECHECK_AFTER
from condorpool.negotiator.slots.matcher import Matcher
from condorpool.negotiator.state.owners import UNSCREENED
from tests.negotiator.support import World, job

TOO_COSTLY = 'regexp("(a{999}){999}", "x")'
"""It is charged all steps before it is compiled, so it costs the test nothing."""
COSTLY = 'regexp("a{3000}|w-29", TARGET.Machine)'


@pytest.fixture(autouse=True)
def _daemon_budget(monkeypatch):
    monkeypatch.setattr(Budget, "steps", DAEMON_STEPS)


@pytest.mark.parametrize("other", ["bob", "ann"])
@pytest.mark.parametrize("name", ["Requirements", "RequestMemory"])
def test_costly_jobs_get_a_share_of_the_time_and_are_held(name, other):
    world, before = World().worker(), METER.steps
    costly = {name: Expr(TOO_COSTLY)}
    careless = [
        world.submit(job("ann", requirements="Memory < 0", N=n) | costly) for n in range(60)
    ]
    world.submit(job(other))
    assert world.run().cores() == {other: 1} and not world.held
    world.run(1.75)
    assert (METER.steps - before) * STEP_SECONDS <= 2 * SHARE
    assert world.run(40).held.keys() == {batch.id for batch in careless}
    assert all(f"{name} takes too long" in reason for reason in world.held.values())


def test_owners_of_costly_jobs_divide_one_share():
    world, before = World().worker(), METER.steps
    for owner in ("ann", "bob", "cyd", "dee", "eve"):
        for number in range(60):
            world.submit(job(owner, N=number) | {"Requirements": Expr(TOO_COSTLY)})
    assert world.run(5).held
    assert (METER.steps - before) * STEP_SECONDS <= 5 * SHARE + 0.2


def test_autoclusters_that_wait_for_a_limit_cost_a_round_as_much_as_one(monkeypatch):
    world, looks = World(SAMPLES_LIMIT=2).worker(cpus=8), []
    batches = [
        world.submit(job("ann", N=n, ConcurrencyLimits="samples"), 1, priority=n)
        for n in range(300)
    ]
    world.submit(job("ann"), 1, priority=-1)
    assert world.run(2).cores() == {"ann": 3}
    spent_limit = Accountant.spent_limit
    monkeypatch.setattr(Accountant, "spent_limit", lambda *a: looks.append(1) or spent_limit(*a))
    assert not [match for match in negotiate(world.pool, world.now) if match]
    assert len(looks) == 1 and sum(bool(each.started) for each in batches) == 2


def test_nobody_is_held_for_the_pools_own_expression():
    world = World().worker(START=f"TARGET.N >= 0 && {TOO_COSTLY}")
    for number in range(40):
        world.submit(job(N=number))
    assert not world.run(20).held and world.pool.owners["alice"].allowance.keeps_on


def test_a_search_that_had_to_pause_goes_on_from_there():
    world, before = World(), METER.steps
    for _ in range(30):
        world.worker()
    world.submit(job(requirements=COSTLY))
    assert not world.run().running and METER.steps > before
    assert [run.slot.partition("@")[2] for run in world.run(5).running.values()] == ["w-29"]


def test_jobs_that_match_nothing_cost_other_matches_nothing(monkeypatch):
    world, looks = World().worker(cpus=8), []
    for number in range(300):
        world.submit(job("ann", memory=5000 + number))
    assert len(list(world.run(2).pool.wants())) == UNSCREENED
    may_fit = Matcher.may_fit
    monkeypatch.setattr(Matcher, "may_fit", lambda *each: looks.append(1) or may_fit(*each))
    world.submit(job("ann", memory=100))
    world.submit(job("bob"))
    assert len(world.round()) == 2 and len(looks) <= 2 * UNSCREENED


@pytest.mark.parametrize("joins", [True, False])
def test_parked_jobs_start_once_a_worker_suits_them(joins):
    world = World().worker(cpus=50, memory=99_000)
    for number in range(50):
        world.submit(job(memory=100 + number, requirements="HasData =?= true"))
    assert not world.run(1).running and world.pool.owners["alice"].parked
    if joins:
        world.worker(cpus=50, memory=99_000, attrs={"HasData": True})
    else:
        (name,) = world.slots
        world.slots[name]["HasData"] = True
        world.change(name, changed={"HasData": True})
    assert len(world.run(0.5 if joins else RECHECK_AFTER).running) == 50


def test_jobs_are_parked_when_their_workers_have_left():
    world = World().worker(cpus=1, memory=9000).worker(memory=100)
    for number in range(60):
        world.submit(job(memory=5000 + number))
    assert len(list(world.run(1).pool.wants())) == 59
    world.change(next(iter(world.slots)), gone=True)
    assert len(list(world.run(1).pool.wants())) <= UNSCREENED


def test_jobs_that_were_set_aside_come_back_by_their_priority():
    world = World()
    batches = [world.submit(job(memory=100 + n), 1, priority=n) for n in range(300)]
    world.run(5)
    world.worker(cpus=4)
    world.run(20)
    assert [each.priority for each in batches if each.started] == [296, 297, 298, 299]
