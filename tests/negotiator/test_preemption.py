import pytest

from tests.negotiator.support import World, job

PREFERS_BOB = 'TARGET.Owner == "bob"'


def full_pool(worker={}, alice={}, **knobs):  # noqa: B006
    world = World(PRIORITY_HALFLIFE=1000, **knobs).worker(cpus=8, **worker)
    first = world.submit(job("alice", **alice), 100)
    return world.run(2), first


@pytest.mark.parametrize(
    "knobs",
    [
        {},
        {"PREEMPTION_REQUIREMENTS": "false"},
        {"PREEMPTION_REQUIREMENTS": "true", "NEGOTIATOR_CONSIDER_PREEMPTION": "false"},
    ],
)
def test_nothing_is_preempted_unless_asked_for(knobs):
    world, _ = full_pool({"RANK": PREFERS_BOB}, **knobs)
    world.submit(job("bob"), 100)
    assert world.run(10).cores() == {"alice": 8}


@pytest.mark.parametrize("cpus", [1, 2, 4])
def test_priority_preempts_up_to_the_fair_share_and_no_further(cpus):
    world, alice = full_pool(PREEMPTION_REQUIREMENTS="true")
    bob = world.submit(job("bob", cpus), 100)
    assert world.run(10).cores() == {"alice": 4, "bob": 4}
    assert (alice.evicted, bob.evicted) == (4, 0)


def test_no_more_is_preempted_than_is_wanted():
    world, alice = full_pool(PREEMPTION_REQUIREMENTS="true")
    world.submit(job("bob"), 1)
    assert world.run(10).cores() == {"alice": 7, "bob": 1}
    assert alice.evicted == 1


def test_the_requirements_see_both_priorities():
    world, _ = full_pool(PREEMPTION_REQUIREMENTS="RemoteUserPrio > TARGET.SubmitterUserPrio * 1.2")
    world.submit(job("bob"), 1)
    assert "bob" not in world.run(15).cores()
    assert "bob" in world.run(5).cores()


@pytest.mark.parametrize(
    "knobs", [{"PREEMPTION_REQUIREMENTS": "true"}, {"NEGOTIATOR_CONSIDER_PREEMPTION": "true"}]
)
def test_rank_preempts_whatever_the_shares(knobs):
    world, _ = full_pool({"RANK": PREFERS_BOB}, **knobs)
    bob = world.submit(job("bob"), 1000, duration=1)
    assert world.run(20).cores() == {"bob": 8}
    assert (world.batches[1].evicted, bob.evicted) == (8, 0)


def test_priority_does_not_preempt_a_job_that_the_slot_prefers():
    world, _ = full_pool({"RANK": 'TARGET.Owner == "alice"'}, PREEMPTION_REQUIREMENTS="true")
    world.submit(job("bob"), 100)
    assert world.run(5).cores() == {"alice": 8}


@pytest.mark.parametrize(("own", "seconds"), [({}, 10), ({"MaxJobRetirementTime": 5}, 5)])
def test_a_job_gets_its_retirement_time(own, seconds):
    world, alice = full_pool({"MAXJOBRETIREMENTTIME": 10}, own, PREEMPTION_REQUIREMENTS="true")
    world.submit(job("bob"), 1)
    world.run(seconds - 2)
    assert not alice.evicted
    assert world.run(0.5).cores() == {"alice": 7, "bob": 1}


def test_a_preemption_is_called_off_when_its_job_goes():
    world, alice = full_pool({"MAXJOBRETIREMENTTIME": 10}, PREEMPTION_REQUIREMENTS="true")
    bob = world.submit(job("bob"), 1)
    world.run(2)
    bob.idle = 0
    world.tell(bob)
    world.run(20)
    assert not alice.evicted


def test_preemption_rank_chooses_the_victim():
    world = World(PREEMPTION_REQUIREMENTS="true", PREEMPTION_RANK="Memory").worker(cpus=4)
    small, large = world.submit(job(memory=128), 3), world.submit(job(memory=512), 1)
    world.run(1).submit(job("bob"), 1)
    world.run(2)
    assert (small.evicted, large.evicted) == (0, 1)


def test_only_the_jobs_that_hold_what_is_needed_are_preempted():
    world = World(PREEMPTION_REQUIREMENTS="true", PREEMPTION_RANK="-GPUs").worker(gpus=1)
    plain, on_gpu = world.submit(job(), 3), world.submit(job(RequestGPUs=1))
    bob = world.run(1).submit(job("bob", RequestGPUs=1))
    world.run(2)
    assert (plain.evicted, on_gpu.evicted, bob.started) == (0, 1, 1)
