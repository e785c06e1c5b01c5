"""Jobs and timings that the schedd's state machine must take in its stride.

Whatever it decides has to fit a frame and the queue file: if not, the schedd would die of the same
job after each restart.
"""

from itertools import count

import pytest

from condorpool.classad import Expr
from condorpool.config import Config
from condorpool.job import HoldCode, Status
from condorpool.job.events import DETAILS, ROUTING, EventKind
from condorpool.schedd.effects import Effects
from condorpool.schedd.state.admission import Admission
from condorpool.schedd.state.claims import Worker
from condorpool.schedd.state.clock import Clock
from condorpool.schedd.state.jobs import DEFERRED
from condorpool.schedd.state.journal import Journal
from condorpool.schedd.state.schedd import ScheddState
from condorpool.schedd.state.starts import MIN_LEASE
from condorpool.schedd.storage.writes import admission_writes, change_writes
from condorpool.wire.codec import frame
from condorpool.wire.incarnation import incarnation
from condorpool.wire.messages.files import File
from condorpool.wire.messages.negotiator import Proposal, Proposals
from condorpool.wire.messages.queue import Act, NewCluster, Selection
from condorpool.wire.messages.worker import ClaimGranted, JobEnded, StartJob, WorkerHello

HALF_A_LETTER = 'substr("é", 0, 1)'


class Rig:
    """A schedd's state, its disk, and its link to one worker."""

    serial, congested = 1, False

    def __init__(self):
        self.now, self.ids, self.manifests, self.starts, self.closed = 0.0, count(1), {}, [], ""
        self.journal, clock = Journal(lambda: None), Clock(lambda: self.now, lambda: self.now)
        self.state = ScheddState("s", Config([]), self.journal, clock)
        self.queue, self.effects = self.state.queue, Effects(self.state, self.journal, self, print)
        self.journal.on_instruction = lambda: None
        self.state.receive(self, WorkerHello("worker", "token"))

    def send(self, message):
        frame("", 0, message)
        if isinstance(message, StartJob):
            self.starts.append(message)

    def close(self, reason):
        self.closed = reason

    def manifest(self, name):
        return manifest.files if (manifest := self.manifests.get(name)) else []

    def commit(self):
        changes = self.queue.journal.take()
        change_writes(changes)
        for pending in changes.events:
            frame("", 0, pending.event)
        self.manifests |= changes.manifests
        self.journal.release(changes)
        self.effects.send(changes)

    def wait(self, seconds):
        for _ in range(seconds):
            self.now += 1
            list(self.state.check_leases())
        self.commit()

    def submit(self, ad, procs=({},), **files):
        admission = Admission("s", "ann", "example", self.now, 10_000)
        list(admission.add(NewCluster(id := next(self.ids), list(procs), ad, **files)))
        admission.address_to("laptop")
        for write in admission_writes(admission):
            list(write.rows)
        self.manifests |= admission.manifests[id]
        self.queue.add(admission.clusters[id])
        job = self.queue.find((id, 0))
        list(self.state.sort_backlog())
        return job

    def run(self, ad, procs=({},), **files):
        job, claim = self.submit(ad, procs, **files), str(next(self.ids))
        want = max(self.queue.autoclusters.by_id)
        proposal = Proposal(claim, want, "slot1", "worker", incarnation("token"), 0, 1.0)
        self.state.negotiated(Proposals(1, [proposal]))
        self.state.receive(self, ClaimGranted(claim, {"Requirements": True}))
        self.commit()
        return job

    def end(self, outcome="exited", **details):
        self.state.receive(self, JobEnded(self.starts[-1].attempt, outcome, 1.0, **details))
        self.commit()


@pytest.fixture
def rig():
    return Rig()


@pytest.mark.parametrize(
    "ad",
    [
        {"NumJobStarts": 2**64 - 1},
        {"SubmitEventNotes": Expr(HALF_A_LETTER)},
        {"RequestGPUs": Expr(HALF_A_LETTER)},
        {"Arguments": f"$$([{HALF_A_LETTER}])"},
        {"Long": "x" * 1_000_000}
        | dict.fromkeys((*ROUTING, *DETAILS[EventKind.TERMINATED]), Expr("Long")),
    ],
)
def test_odd_values_do_not_keep_a_job_from_completing(rig, ad):
    job = rig.run(ad)
    rig.end(exit_code=0)
    assert (job.status, job.in_queue) == (Status.COMPLETED, False)


@pytest.mark.parametrize("status", [Status.TRANSFERRING_OUTPUT, Status.COMPLETED, Status.HELD])
def test_a_jobs_own_time_limit_spares_results_that_wait_for_delivery(rig, status):
    job = rig.run({"PeriodicRemove": Expr("JobStatus != 2")})
    rig.end(exit_code=0, outputs=[File("result")])
    policy = rig.state.policy
    assert policy.periodic(job.ad, status, bool(job.undelivered)) is None
    assert policy.periodic(job.ad, Status.HELD, undelivered=False).verb == "remove"


@pytest.mark.parametrize("steps", ["{1e30}", '{real("inf")}'])
def test_more_memory_than_can_be_counted_is_no_retry(rig, steps):
    job = rig.run({"RequestMemory": 1, "RetryRequestMemory": Expr(steps)})
    rig.end("held", hold_code=HoldCode.OUT_OF_RESOURCES, hold_subcode=102)
    assert job.status == Status.HELD


def test_a_job_too_large_to_send_is_held(rig):
    names = [File(f"{number:0300}") for number in range(30_000)]
    job = rig.run({}, inputs=names, proc_inputs={0: names})
    assert (job.status, rig.starts) == (Status.HELD, [])
    assert "too long to send" in job.ad["HoldReason"]


@pytest.mark.parametrize(("reference", "times"), [("$$([Long])", 40), ("$$([1])", 10_000)])
def test_a_job_whose_references_swell_is_held(rig, reference, times):
    job = rig.run({"Long": "x" * 500_000, "Arguments": reference * times})
    assert job.status == Status.HELD
    assert "$$(" in job.ad["HoldReason"]


def test_a_long_report_of_demand_comes_in_parts_that_fit(rig):
    for number in range(40):
        rig.submit({"Rank": f"{number:0500000}"})
    rig.state.demand.restart([])
    parts = list(rig.state.demand.take())
    for part in parts:
        rig.send(part)
    assert sum(len(part.wants) for part in parts) == 40
    assert [part.whole for part in parts] == [True] + [False] * (len(parts) - 1)
    assert [part.more for part in parts] == [True] * (len(parts) - 1) + [False]


def test_a_lease_runs_from_the_start_on_a_link_that_was_long_idle(rig):
    rig.wait(60)
    job = rig.run({"JobLeaseDuration": MIN_LEASE})
    rig.wait(5)
    assert (job.status, rig.closed) == (Status.RUNNING, "")
    rig.wait(5)
    assert (job.status, rig.closed) == (Status.IDLE, "its leases ran out")


def test_every_lease_ends(rig):
    rig.run({"JobLeaseDuration": 1e300})
    assert rig.starts[0].lease == 14 * 86400


def test_a_rerun_gets_a_checkpoint_that_is_not_yet_on_disk(rig):
    job = rig.run({"Requirements": True, "OnExitRemove": False})
    rig.state.checkpointed(job, [File("old")])
    rig.commit()
    rig.state.checkpointed(job, [File("new")])
    rig.end(exit_code=0)
    assert rig.starts[-1].checkpoint == [File("new")]


def test_jobs_start_in_order_of_priority(rig):
    rig.run({}, [{"JobPrio": priority} for priority in (3, 9, -1, 9, 4)])
    for _ in range(5):
        rig.end(exit_code=0)
    assert [start.attempt.proc for start in rig.starts] == [1, 3, 4, 0, 2]


def test_the_jobs_that_max_idle_lets_in_at_once_are_written_once(rig):
    job = rig.submit({"JobMaterializeMaxIdle": 900}, [{}] * 1000)
    assert job.cluster.counts == {Status.IDLE: 900, DEFERRED: 100}
    assert not rig.queue.journal.take().saved


def test_holding_deferred_jobs_leaves_nothing_to_wade_through(rig):
    cluster = rig.submit({"JobMaterializeMaxIdle": 1}, [{}] * 100).cluster
    for job in cluster.jobs.values():
        rig.state.act(job, Act("hold", Selection()), "ann")
    assert not cluster.deferred


def test_leases_that_end_together_are_dealt_with_a_worker_at_a_time(rig):
    rig.run({"JobLeaseDuration": MIN_LEASE})
    for name in "abc":
        rig.state.workers[name] = Worker(name, name, rig.now)
    left = [len(rig.state.workers) for _ in rig.state.check_leases()]
    assert left == [4, 3, 2, 1]


def test_a_job_is_found_under_its_dag_until_it_leaves(rig):
    job = rig.run({"DAGManJobId": 7})
    assert rig.queue.nodes == {("ann", 7): {job.cluster.id}}
    rig.end(exit_code=0)
    assert not rig.queue.nodes


def reported(rig):
    return [want.idle for part in rig.state.demand.take() for want in part.wants]


def test_a_schedd_that_cannot_commit_claims_nothing_until_it_can(rig):
    rig.queue.journal.error = "database or disk is full"
    rig.run({"Requirements": True}, [{}] * 3)
    assert (rig.state.claims, reported(rig)) == ({}, [])
    rig.queue.journal.error = ""
    assert reported(rig) == [3]


def test_max_jobs_running_caps_demand_and_claims(rig):
    policy = rig.state.policy
    policy.max_running = 1
    rig.run({"Requirements": True}, [{}] * 9)
    rig.run({"Requirements": True})
    assert (len(rig.starts), reported(rig)) == (1, [])
    policy.max_running = 4
    assert reported(rig) == [3]
    policy.max_running = 0
    rig.end(exit_code=0)
    assert (len(rig.starts), rig.state.claims) == (1, {})
