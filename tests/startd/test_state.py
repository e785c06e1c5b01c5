"""The worker's decisions, in virtual time."""

import math
from collections import Counter
from signal import SIGINT, SIGKILL, SIGTERM

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from condorpool.classad import ClassAd, Expr
from condorpool.errors import Error
from condorpool.job.slots import new_worker_slots, verify_worker
from condorpool.spec import PoolSpec, pool_layers
from condorpool.startd import events
from condorpool.startd.events import Usage, Wanted
from condorpool.wire.messages import worker as wire
from condorpool.wire.messages.collector import Drain
from condorpool.wire.messages.files import File
from tests.startd.virtual import HOST, SCHEDD, Worker, configured, kinds


def signals(instructions):
    return [each.signal for each in instructions if isinstance(each, events.Signal)]


def test_a_result_is_repeated_until_it_is_stored():
    worker = Worker()
    key = worker.run()
    *_, report = worker.end(key, code=3)
    assert (report.ended.outcome, report.ended.exit_code) == ("exited", 3)
    worker.feed(events.Unlinked(SCHEDD))
    assert worker.state.needs_link(SCHEDD)
    hello, ended, again = worker.link()
    assert (hello.attempts, ended.claim, again) == ([key.attempt], "c", report)
    assert worker.hear(wire.ResultStored(key.attempt)) == [events.Forget(key)]
    assert not worker.state.needs_link(SCHEDD)


@pytest.mark.parametrize("answered", [True, False])
def test_after_a_long_rest_a_job_waits_for_a_fresh_lease_and_no_longer_than_that(answered):
    worker = Worker()
    worker.wait(5000)
    worker.claim()
    key, _ = worker.offer(lease=100)
    [renewal] = worker.wait(0.2)
    assert "Spawn" not in kinds(worker.feed(events.Staged(key)))
    if answered:
        assert worker.hear(wire.Renewed(renewal.sent)) == [events.Spawn(key, renewal.sent + 100)]
    else:
        assert signals(worker.wait(99)) == [SIGKILL]


def test_disk_usage_is_the_most_that_a_job_had():
    worker = Worker()
    key = worker.run()
    for disk in (900, 20):
        worker.feed(events.Measured({key: Usage(disk=disk)}))
    assert worker.end(key)[-1].ended.usage["DiskUsage"] == 900


def test_a_grant_carries_the_machines_ad_whenever_that_has_changed():
    worker = Worker()
    assert [worker.claim(name).machine is None for name in "ab"] == [False, True]
    worker.feed(events.StatusUpdated({"LoadAvg": 0.5}, False))
    assert worker.claim("c").machine["LoadAvg"] == 0.5


def test_a_lease_counts_from_the_sending_of_the_last_renewal_that_was_answered():
    worker = Worker()
    key = worker.run(lease=100)
    [renewal] = worker.wait(30)
    worker.now += 20
    assert worker.hear(wire.Renewed(renewal.sent)) == [events.Extend(key, 1130)]
    assert not signals(worker.wait(78))
    assert signals(worker.wait(1.5)) == [SIGKILL]
    assert worker.end(key, signal=SIGKILL)[-1].ended.outcome == "evicted"


def test_a_start_that_waited_out_a_freeze_needs_a_fresh_lease():
    worker = Worker()
    worker.claim()
    worker.now += 60
    key, _ = worker.offer(lease=100)
    [renewal] = worker.feed(events.Staged(key))
    assert worker.hear(wire.Renewed(renewal.sent)) == [events.Spawn(key, 1160)]


def test_a_kill_by_the_watchdog_is_not_the_jobs_outcome():
    worker = Worker()
    assert worker.end(worker.run(), signal=SIGKILL, lapsed=True)[-1].ended.outcome == "evicted"


def test_a_stale_attempt_is_killed_and_never_reported():
    worker = Worker()
    key = worker.run()
    assert signals(worker.link(discard=[key.attempt])) == [SIGKILL]
    assert kinds(worker.end(key, signal=SIGKILL)) == ["Collect", "Release", "Forget"]
    assert list(worker.ads) == ["slot1@w"]


def test_a_stop_that_comes_after_the_exit_changes_nothing():
    worker = Worker()
    key = worker.run()
    worker.feed(events.Exited(key, code=0))
    assert worker.hear(wire.StopJob(key.attempt, "vacate")) == []
    assert worker.feed(events.Collected(key))[-1].ended.outcome == "exited"


@pytest.mark.parametrize(
    ("why", "wanted"), [("vacate", Wanted.CHECKPOINT), ("remove", Wanted.NOTHING)]
)
def test_a_job_may_checkpoint_on_its_kill_signal(why, wanted):
    worker = Worker()
    key = worker.run(KillSig="SIGINT", SuccessCheckpointExitCode=85)
    assert signals(worker.hear(wire.StopJob(key.attempt, why))) == [SIGINT]
    assert worker.feed(events.Exited(key, code=85)) == [events.Collect(key, wanted)]


def test_a_removal_ends_the_upload_of_outputs():
    worker = Worker()
    key = worker.run()
    worker.feed(events.Exited(key, code=0))
    [report] = worker.feed(events.Collected(key, [File("large", digest="0" * 64)]))
    [again] = worker.hear(wire.StopJob(key.attempt, "remove"))
    assert (len(report.ended.outputs), len(again.ended.outputs)) == (1, 0)


def test_jobs_on_a_reused_claim_cost_the_collector_nothing():
    worker = Worker()
    key = worker.run()
    for proc in range(1, 4):
        worker.end(key, code=0)
        before = dict(worker.ads)
        key, _ = worker.offer(proc=proc)
        worker.feed(events.Staged(key))
        assert worker.feed(events.Spawned(key)) == []
        assert worker.ads == before
    assert kinds(worker.wait(1)) == ["JobStarted"]
    assert worker.ads["slot1_1@w"]["JobId"] == "1.3"


def test_a_claim_ends_with_its_work_life_or_when_start_turns_false():
    worker = Worker(CLAIM_WORKLIFE=10, START="Colour =!= 1")
    key = worker.run()
    worker.wait(10)
    assert kinds(worker.end(key, code=0)) == ["Collect", "ClaimEnded", "Release", "Report"]
    worker.claim("d")
    assert kinds(worker.offer("d", proc=1, Colour=1)[1]) == ["ClaimEnded", "Release", "JobEnded"]


def test_preempt_vacates():
    worker = Worker(PREEMPT="TARGET.Unwanted")
    worker.run("c", 0), worker.run("d", 1, Unwanted=True)
    assert [each.key.attempt.proc for each in worker.wait(1) if signals([each])] == [1]


def test_the_operator_cannot_undo_an_admins_drain():
    worker = Worker()
    for request in (
        Drain("w", "admin"),
        Drain("w", "operator"),
        Drain("w", "operator", cancel=True),
    ):
        worker.feed(request)
    assert (worker.ads["slot1@w"]["State"], worker.state.drain_state().by) == ("Drained", "admin")
    assert worker.claim().reason == "the worker is draining"
    worker.feed(Drain("w", "admin", cancel=True))
    assert isinstance(worker.claim(), wire.ClaimGranted)


def test_a_drained_worker_is_empty_only_once_its_results_are_stored():
    worker = Worker()
    key = worker.run()
    worker.feed(Drain("w", "admin", resume=True))
    worker.end(key, code=0)
    assert not worker.state.drain_state().empty
    worker.hear(wire.ResultStored(key.attempt))
    assert worker.ads["slot1@w"]["State"] == "Unclaimed"


def test_a_shutdown_vacates_at_the_timeout_and_ends_though_nobody_answers():
    worker = Worker(DRAIN_TIMEOUT=60)
    key = worker.run()
    worker.feed(events.Shutdown())
    assert [signals(worker.wait(step)) for step in (59, 1, 14, 1)] == [[], [SIGTERM], [], [SIGKILL]]
    assert worker.end(key, signal=SIGKILL)[-1].ended.outcome == "evicted"
    assert kinds(worker.wait(10))[-2:] == ["Goodbye", "Exit"]


def test_a_timeout_for_a_drain_that_had_none_counts_from_its_order():
    worker = Worker(DRAIN_TIMEOUT=60)
    worker.run()
    worker.feed(Drain("w", "operator", vacate_after=math.inf))
    worker.wait(1000)
    assert signals(worker.feed(Drain("w", "operator")) + worker.wait(59)) == []
    assert signals(worker.feed(Drain("w", "operator")) + worker.wait(1)) == [SIGTERM]


def test_a_cramped_worker_refuses_jobs_as_large_for_longer_while_the_trouble_lasts():
    worker = Worker()

    def takes(disk):
        answer = worker.claim(RequestDisk=disk)
        worker.hear(wire.ReleaseClaim("c"))
        return isinstance(answer, wire.ClaimGranted)

    for proc, (calm, pause) in enumerate([(0, 5), (0, 10), (0, 20), (1000, 5)]):
        worker.wait(calm)
        worker.claim(RequestDisk=5000)
        key, _ = worker.offer(proc=proc, RequestDisk=5000)
        worker.feed(events.Failed(key, events.DISK_PRESSURE))
        worker.feed(events.Collected(key))
        worker.hear(wire.ReleaseClaim("c"))
        worker.wait(pause - 1)
        assert takes(4000) and not takes(5000)
        worker.wait(1)
        assert takes(5000)


@pytest.mark.parametrize(
    ("users", "isolation", "knobs", "is_refused"),
    [
        ("alice bob", "none", {}, True),
        ("alice bob", "files", {}, False),
        ("alice", "none", {}, False),
        ("alice bob", "none", {"REQUIRE_LANDLOCK": "false"}, False),
        ("alice bob", "none", {"ISOLATE_JOBS": "false"}, False),
        ("alice bob", "none", {"WORKER_OWNER": "alice"}, False),
    ],
)
def test_several_users_share_no_worker_without_landlock(users, isolation, knobs, is_refused):
    spec = PoolSpec(users=[{"name": name} for name in users.split()], config=knobs)
    knobs = {name: value for layer in pool_layers(spec) for name, value in layer.knobs.items()}
    worker = Worker(HOST._replace(facts={"JobIsolation": isolation}), **knobs)
    assert ("Landlock" in (worker.ads["slot1@w"].get("WorkerProblem") or "")) == is_refused


def test_an_unfit_worker_says_why_and_takes_nothing():
    assert "isolation is 'files'" in Worker(REQUIRE_JOB_ISOLATION=True).claim().reason
    worker = Worker()
    worker.feed(events.StatusUpdated(disk_full=True))
    assert worker.ads["slot1@w"]["WorkerProblem"] == worker.claim().reason
    worker.feed(events.StatusUpdated(disk_full=False))
    assert isinstance(worker.claim(), wire.ClaimGranted)


def test_a_job_that_stated_no_request_may_use_what_is_spare():
    worker = Worker()
    modest, greedy = (
        worker.run("c", 0, RequestMemory=2048),
        worker.run("d", 1, RequestMemory=Expr("128")),
    )
    usage = {modest: Usage(memory=1000 << 10), greedy: Usage(memory=3000 << 10)}
    assert not signals(worker.feed(events.Measured(usage)))
    usage[modest] = Usage(memory=2000 << 10)
    assert worker.feed(events.Measured(usage))[2:] == [events.Signal(greedy, SIGKILL)]
    reason = worker.end(greedy, signal=SIGKILL)[-1].ended.reason
    assert "3000 MB of memory, against a limit of 128 MB, and its worker had no more" in reason


def test_static_slots():
    knobs = {"SLOT_TYPE_1": "cpus=2, mem=50%, gpus=2", "NUM_SLOTS_TYPE_1": 1, "NUM_SLOTS_TYPE_2": 2}
    worker = Worker(**knobs)
    shapes = [(ad["Cpus"], ad["Memory"], ad["AssignedGPUs"]) for ad in worker.ads.values()]
    assert shapes == [(2, 2048, "GPU-a,GPU-b"), (1, 1024, "GPU-c"), (1, 1024, "")]
    assert kinds(worker.claim(id) for id in "abcd") == ["ClaimGranted"] * 3 + ["ClaimEnded"]
    worker.hear(wire.ReleaseClaim("b"))
    assert [ad.get("ClaimId") for ad in worker.ads.values()] == ["a", None, "c"]


@pytest.mark.parametrize(
    ("knobs", "cause"),
    [
        ({"NUM_CPUS": 4, "NUM_SLOTS": 5}, "need more Cpus"),
        ({"NUM_SLOTS_TYPE_1": 1, "SLOT_TYPE_1": "cpus=two"}, "cannot read 'two'"),
        ({"NUM_SLOTS_TYPE_1": 1, "SLOT_TYPE_1": "cpus=-1"}, "cannot read '-1'"),
        ({"STARTER_JOB_ENVIRONMENT": '"A=1'}, "STARTER_JOB_ENVIRONMENT"),
    ],
)
def test_a_configuration_that_no_worker_could_start_with(knobs, cause):
    verify_worker(configured(NUM_SLOTS=64))
    with pytest.raises(Error, match=cause):
        verify_worker(configured(**knobs))


def test_the_autoscaler_sees_the_slot_that_a_worker_would_offer():
    [slot] = new_worker_slots(configured(NUM_CPUS=8, START="TARGET.RequestGPUs > 0"), gpus=1)
    jobs = [{"RequestGPUs": 1, "RequestCpus": 8}, {"RequestGPUs": 2}, {"RequestCpus": 1}]
    assert [ClassAd(slot).holds("Requirements", ClassAd(job)) for job in jobs] == [
        True,
        False,
        False,
    ]


REQUESTS = st.fixed_dictionaries(
    {},
    optional={
        "RequestCpus": st.sampled_from([-1, 0.5, 1, 2, "many"]),
        "RequestMemory": st.integers(-1, 3000),
        "RequestDisk": st.integers(0, 700_000),
        "RequestGPUs": st.integers(0, 3),
        "RequireGPUs": st.just(Expr("Capability >= 8")),
        "RequestLicences": st.integers(0, 3),
    },
)


@settings(max_examples=150)
@given(st.lists(st.tuples(st.sampled_from("abcdef"), st.none() | REQUESTS), max_size=20))
def test_nothing_is_granted_twice_and_nothing_leaks(steps):
    worker = Worker(MACHINE_RESOURCE_Licences=4)
    whole = {"Cpus": 4, "Memory": 4096, "Disk": 1 << 20, "GPUs": 3, "Licences": 4}
    for claim, job in steps:
        answers = worker.hear(
            wire.ReleaseClaim(claim) if job is None else wire.RequestClaim(claim, job)
        )
        if kinds(answers) == ["ClaimGranted"]:
            slot = answers[0].slot
            assert all(slot[n] >= job.get(f"Request{n}", 0) for n in whole if n != "Cpus")
            assert not ("RequireGPUs" in job and "GPU-a" in (slot["AssignedGPUs"] or ""))
        for name, total in whole.items():
            amounts = [ad[name] for ad in worker.ads.values()]
            assert (sum(amounts), min(amounts) >= 0) == (total, True)
        held = (ad["AssignedGPUs"] for ad in worker.ads.values() if ad.get("DynamicSlot"))
        assert set(Counter(",".join(filter(None, held)).split(",")).values()) == {1}
