"""Jobs that are sent ahead, between the real state machines of a schedd and a worker."""

from collections import deque

import pytest

from condorpool.classad import Expr
from condorpool.config import Config
from condorpool.job import Status
from condorpool.schedd.state.claims import PIPELINE_TIME
from condorpool.schedd.state.schedd import ScheddState
from condorpool.schedd.state.suspects import CRASHES
from condorpool.startd import events
from condorpool.startd.state.attempts import MAX_QUEUE_TIME
from condorpool.wire.incarnation import incarnation
from condorpool.wire.messages import worker as wire
from condorpool.wire.messages.files import MAX_INLINE, MAX_INLINE_TOTAL, File
from condorpool.wire.messages.negotiator import Proposal, Proposals, RetireClaims
from condorpool.wire.messages.queue import Act, Edit, Selection
from tests.schedd.test_awkward import Rig
from tests.startd.virtual import SCHEDD, Worker, configured

JOB = {"Requirements": True, "JobLeaseDuration": 20, "UserLog": "/log", "Args": "old"}


class Pair(Rig):
    """A schedd with one claim on a worker. Messages wait until `exchange`."""

    def __init__(self, ad=JOB, procs=({},) * 40):
        self.down, self.up, self.began, self.events = deque(), deque(), [], []
        super().__init__()
        self.worker = Worker()
        self.now = self.worker.now
        self.wait(1)
        self.down.clear()
        self.jobs = list(self.submit(ad, procs).cluster.jobs.values())
        self.propose()

    def propose(self):
        self.claim, (want,) = str(next(self.ids)), self.queue.autoclusters.by_id
        proposal = Proposal(self.claim, want, "", "w", incarnation("token"), 0, 1.0)
        self.state.negotiated(Proposals(1, [proposal]))
        self.exchange()

    def send(self, message):
        self.down.append(message)

    def commit(self):
        self.events += [
            (each.event.job, each.event.kind.name) for each in self.journal.changes.events
        ]
        super().commit()

    def carry_out(self, instructions):
        for each in instructions:
            match each:
                case events.Stage(key, _, job):
                    self.began.append(job)
                    self.carry_out(self.worker.feed(events.Staged(key)))
                case events.Spawn(key):
                    self.running = key
                    self.carry_out(self.worker.feed(events.Spawned(key)))
                case events.Signal(key, number):
                    self.carry_out(self.worker.end(key, signal=number))
                case events.Report(_, ended):
                    self.up.append(ended)
                case wire.Message():
                    self.up.append(each)

    def exchange(self):
        self.commit()
        while self.up or self.down:
            while self.up:
                self.state.receive(self, self.up.popleft())
            self.commit()
            while self.down:
                self.carry_out(self.worker.hear(self.down.popleft()))

    def finish(self, seconds=0.01, files=()):
        self.worker.now += seconds
        key = self.running
        self.worker.feed(events.Exited(key, code=0))
        self.carry_out(self.worker.feed(events.Collected(key, list(files))))

    def run_jobs(self, count, seconds=0.01):
        for _ in range(count):
            self.finish(seconds)
            self.exchange()

    def reconnect(self):
        self.up.clear()
        self.down.clear()
        self.state.link_lost(self)
        self.serial += 1
        self.carry_out(self.worker.feed(events.Linked(SCHEDD)))
        self.exchange()

    def act(self, job, action):
        assert self.state.act(job, Act(action, Selection()), "ann")[0] == "done"

    def kinds(self, job):
        return [kind for id, kind in self.events if id == job.id]

    @property
    def ahead(self):
        return [job for job in self.jobs if job.is_ahead]

    @property
    def procs_begun(self):
        return [job["ProcId"] for job in self.began]


@pytest.fixture
def pair():
    """Jobs 0 to 2 have ended, 3 runs, and 4 to 6 wait behind it."""
    (pair := Pair()).run_jobs(3)
    assert pair.ahead == pair.jobs[4:7]
    return pair


def is_untouched(job):
    return (job.status, job.run, set(job.own())) == (
        Status.IDLE,
        None,
        {"ProcId", "JobStatus", "GlobalJobId"},
    )


def test_queued_jobs_run_in_order_without_a_word_from_the_schedd(pair):
    for _ in range(3):
        pair.finish()
    assert pair.procs_begun == list(range(7))
    pair.exchange()
    pair.run_jobs(34)
    assert pair.procs_begun == list(range(40))
    assert not pair.state.claims
    assert all(pair.kinds(job) == ["EXECUTE", "TERMINATED"] for job in pair.jobs)


def test_a_job_is_idle_until_its_turn_and_then_like_any_other(pair):
    assert [job.status for job in pair.jobs[3:5]] == [Status.RUNNING, Status.IDLE]
    assert "RemoteHost" not in pair.jobs[4].ad
    pair.run_jobs(2)
    own = {"ProcId": 0, "GlobalJobId": ""}
    assert pair.began[4].flat() | own == pair.began[0].flat() | own
    assert pair.jobs[4].own() | own == pair.jobs[0].own() | own


@pytest.mark.parametrize(("seconds", "ahead"), [(1, 0), (0.15, 1), (PIPELINE_TIME / 4.5, 4)])
def test_only_a_moments_work_is_sent_ahead(seconds, ahead):
    (pair := Pair()).run_jobs(10, seconds)
    assert len(pair.ahead) == ahead


def test_nothing_is_sent_ahead_to_a_worker_that_keeps_no_queue():
    rig = Rig()
    rig.run(JOB, [{}] * 9)
    for _ in range(3):
        rig.end(exit_code=0, duration=0.01)
    assert [start.is_ahead for start in rig.starts] == [False] * 4


def test_large_outputs_end_the_sending_ahead(pair):
    pair.finish(files=[File("big", size=1 << 20, digest="0" * 64)])
    pair.exchange()
    assert pair.ahead == pair.jobs[5:7]


def test_results_with_many_small_files_do_not_pile_up_on_a_slow_link():
    pair, files = Pair(), [File(str(n), data=bytes(MAX_INLINE)) for n in range(6)]
    for _ in range(15):
        pair.finish(files=files)
        pair.exchange()
    assert 0 < len(pair.ahead) * len(files) * MAX_INLINE <= MAX_INLINE_TOTAL


def test_nothing_is_added_to_a_link_that_is_behind_but_what_a_free_slot_needs(pair):
    pair.congested = True
    pair.run_jobs(6)
    assert (pair.procs_begun, pair.ahead) == (list(range(10)), [])


@pytest.mark.parametrize(("max_idle", "ahead"), [(1, 0), (5, 2)])
def test_one_claim_does_not_take_the_few_idle_jobs_that_others_need(max_idle, ahead):
    pair = Pair(JOB | {"JobMaterializeMaxIdle": max_idle})
    pair.propose()
    claims = list(pair.worker.state.machine.claims.values())
    for turn in range(20):
        pair.running = claims[turn % 2].running
        pair.run_jobs(1)
        assert len(pair.state.claims) == 2
    assert len(pair.ahead) == ahead


@pytest.mark.parametrize("own", [{"Args": "$$(Name)"}, {"DeferralTime": 1, "DeferralWindow": 9999}])
def test_a_job_that_depends_on_its_slot_or_its_time_waits_for_a_free_claim(own):
    pair = Pair(procs=[{}, {}, {}, own, {}])
    pair.run_jobs(2)
    assert not pair.ahead
    pair.run_jobs(1)
    assert pair.procs_begun == [0, 1, 2, 3]


def test_a_job_of_another_cluster_is_not_sent_ahead():
    pair = Pair(procs=[{}] * 3)
    other = pair.submit(JOB | {"Args": "other"})
    pair.run_jobs(2)
    assert not other.run
    pair.run_jobs(1)
    assert pair.began[-1]["Args"] == "other"


def long_job(pair):
    pair.carry_out(pair.worker.wait(MAX_QUEUE_TIME))


def drain(pair):
    pair.carry_out(pair.worker.feed(events.Shutdown()))


def lost_link(pair):
    pair.reconnect()


def start_is_false(pair):
    pair.worker.feed(events.Reconfigured(configured(START="false")))
    pair.finish()


def preemption(pair):
    pair.state.negotiated(RetireClaims([pair.claim], 0))
    list(pair.state.check_claims())


@pytest.mark.parametrize("cause", [long_job, drain, lost_link, start_is_false, preemption])
def test_jobs_that_come_back_show_no_trace_and_keep_their_place(pair, cause):
    waiting = pair.ahead
    cause(pair)
    pair.exchange()
    assert pair.procs_begun == [0, 1, 2, 3]
    assert all(is_untouched(job) and not pair.kinds(job) for job in waiting)
    (autocluster,) = pair.queue.autoclusters.by_id.values()
    line = [autocluster.first]
    while line[-1].next:
        line.append(line[-1].next)
    assert line == pair.jobs[-len(line) :]


@pytest.mark.parametrize(("action", "logged"), [("hold", "HELD"), ("remove", "ABORTED")])
def test_a_queued_job_that_is_held_or_removed_does_not_run(pair, action, logged):
    pair.act(job := pair.jobs[5], action)
    pair.exchange()
    pair.run_jobs(4)
    assert 5 not in pair.procs_begun
    assert (pair.kinds(job), job.run, job.ad.integer("NumShadowStarts")) == ([logged], None, 0)


@pytest.mark.parametrize(("action", "status"), [("hold", Status.HELD), ("remove", Status.REMOVED)])
def test_one_that_has_just_had_its_turn_is_stopped(pair, action, status):
    pair.finish()
    pair.act(job := pair.jobs[4], action)
    pair.exchange()
    assert (job.status, job.run, job.ad["NumShadowStarts"]) == (status, None, 1)


@pytest.mark.parametrize("is_too_late", [False, True])
def test_an_edit_of_a_job_that_shows_as_idle_takes_effect(pair, is_too_late):
    job = pair.jobs[4]
    for _ in range(2 * is_too_late):
        pair.finish()
    assert pair.state.edit(job, Edit(Selection(), {"Args": "new"})) == "done"
    pair.exchange()
    while job.in_queue:
        pair.run_jobs(1) if pair.state.claims else pair.propose()
    ran_with = [each["Args"] for each in pair.began if each["ProcId"] == 4]
    assert ran_with == ["old"] * is_too_late + ["new"]


def test_a_job_that_had_its_turn_unreported_is_timed_from_then(pair):
    pair.finish()
    began, job = pair.now, pair.jobs[4]
    pair.wait(10)
    pair.reconnect()
    assert (job.status, job.ad["JobCurrentStartDate"]) == (Status.RUNNING, began)


def test_a_schedd_that_reads_late_does_not_shorten_a_job(pair):
    pair.finish()
    began, job = pair.now, pair.jobs[4]
    pair.finish(10)
    pair.now += 15
    pair.exchange()
    times = "JobCurrentStartDate", "RemoteWallClockTime", "CompletionDate"
    assert [job.ad[name] for name in times] == [began, 10, began + 10]


def test_a_job_does_not_execute_before_its_start(pair):
    pair.worker.now = pair.now + 0.98
    for _ in range(2):
        pair.finish()
    pair.now += 1
    pair.exchange()
    assert pair.jobs[4].ad["JobCurrentStartExecutingDate"] == pair.jobs[4].ad["JobCurrentStartDate"]


def test_a_hold_of_a_queued_job_is_told_as_part_of_no_attempt(pair):
    pair.act(pair.jobs[5], "hold")
    assert [(each.event.kind, each.event.attempt) for each in pair.journal.changes.stories] == [
        ("held", 0)
    ]


def test_an_attempt_with_old_arguments_is_stopped_even_after_a_restart(pair):
    pair.finish()
    job = pair.jobs[4]
    pair.state.edit(job, Edit(Selection(), {"Args": "new"}))
    pair.commit()
    pair.state = ScheddState("s", Config([]), pair.journal, pair.queue.clock)
    pair.state.recover([(job.cluster, [each for each in pair.jobs if each.run])], [])
    pair.reconnect()
    assert (job.status, job.run, job.ad["NumShadowStarts"]) == (Status.IDLE, None, 1)


def test_queued_jobs_of_a_silent_worker_wait_out_the_lease_and_count_as_tried(pair):
    waiting = pair.ahead
    pair.state.link_lost(pair)
    pair.wait(20)
    assert pair.ahead == waiting
    pair.wait(5)
    found = [
        (j.status, j.run, j.ad["NumShadowStarts"], j.ad["RemoteWallClockTime"]) for j in waiting
    ]
    assert found == [(Status.IDLE, None, 1, 0)] * 3
    assert not pair.state.claims


def test_a_crash_is_blamed_on_no_job_that_only_waited(pair):
    pair.state.link_lost(pair)
    pair.serial += 1
    pair.state.receive(pair, wire.WorkerHello("w", "successor", cleared=["token"]))
    assert [job.ad.integer(CRASHES) for job in pair.jobs[3:7]] == [1, 0, 0, 0]


def test_a_claim_lasts_while_a_job_runs_behind_one_whose_outputs_wait(pair):
    pair.finish()
    pair.state.transferring(pair.jobs[3], 0.01, must_wait=True)
    assert pair.claim in pair.state.claims


def test_a_retired_claim_runs_what_it_has_and_ends(pair):
    pair.state.negotiated(RetireClaims([pair.claim], None))
    pair.run_jobs(4)
    assert (pair.procs_begun, pair.state.claims) == (list(range(7)), {})


def test_a_job_that_is_to_run_again_waits_for_a_free_claim():
    pair = Pair(JOB | {"OnExitRemove": Expr("ProcId != 1 || NumJobCompletions > 1")}, [{}] * 4)
    pair.run_jobs(5)
    assert sorted(pair.procs_begun) == [0, 1, 1, 2, 3]
    assert not pair.queue.clusters
