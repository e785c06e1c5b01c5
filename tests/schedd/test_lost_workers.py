"""When the jobs of a worker that is gone are requeued, and which of them are blamed for that."""

from collections import Counter

import pytest

from condorpool.job import HoldCode, Status
from condorpool.schedd.state.suspects import ALWAYS_HOLD_AT, CRASHES, HOLD_AT
from condorpool.wire.incarnation import incarnation
from condorpool.wire.messages.negotiator import Proposal, Proposals
from condorpool.wire.messages.queue import Act, Selection
from condorpool.wire.messages.worker import (
    ClaimGranted,
    Goodbye,
    JobEnded,
    Renew,
    Renewed,
    WorkerHello,
)
from tests.schedd.test_awkward import Rig

JOB = {"Requirements": True}


def stall(rig, seconds):
    rig.now += seconds
    list(rig.state.check_leases())


def seconds_until_requeued(rig, job):
    began = rig.now
    while job.run:
        rig.wait(1)
    return rig.now - began


def test_a_stall_gives_a_dead_worker_back_only_the_time_that_it_took():
    rig = Rig()
    job = rig.run({"JobLeaseDuration": 20})
    for _ in range(3):
        rig.wait(5)
        stall(rig, 6)
    assert seconds_until_requeued(rig, job) == 6  # of 22.2, after 15 and half a second for each


@pytest.mark.parametrize("idle", [0, 600])
def test_a_stall_beyond_the_lease_leaves_a_worker_time_to_report(idle):
    rig = Rig()
    rig.wait(idle)
    job = rig.run({"JobLeaseDuration": 20})
    stall(rig, 300)
    rig.wait(20)
    rig.end(exit_code=0)
    assert job.status == Status.COMPLETED


def test_a_lease_counts_from_the_last_renewal_that_a_predecessor_could_give():
    rig = Rig()
    job = rig.run({"JobLeaseDuration": 20})
    rig.state.take_over(lambda: True, 10)
    rig.state.receive(rig, Renew(0))  # it may still go back to the predecessor
    assert seconds_until_requeued(rig, job) == 33


@pytest.mark.parametrize(("is_held", "error"), [(True, ""), (True, "disk is full"), (False, "")])
def test_only_the_holder_of_the_volume_renews_leases(is_held, error):
    rig = Rig()
    rig.run({})
    rig.state.take_over(lambda: is_held, 0)
    rig.journal.error = error
    rig.state.receive(rig, Renew(7))
    sent = [instruction.message for instruction in rig.journal.take_instructions()]
    assert sent == ([Renewed(7)] if is_held else [])


class Node:
    """A worker and its link. It grants every claim for which it has a slot."""

    congested = False

    def __init__(self, rig, name, slots):
        self.rig, self.name, self.slots, self.token = rig, name, slots, ""
        self.crashes = 0
        self.restart()

    def restart(self):
        cleared, self.serial = [self.token] if self.token else [], next(self.rig.ids) + 1
        self.token = f"token-{self.serial}"
        self.rig.state.link_lost(self)
        self.rig.state.receive(self, WorkerHello(self.name, self.token, self.name, [], cleared))

    def send(self, message):
        pass

    def close(self, reason):
        pass

    @property
    def worker(self):
        return self.rig.state.workers[incarnation(self.token)]

    @property
    def jobs(self):
        return [each.job for each in self.worker.attempts.values()]

    def fill(self, wants=()):
        """As the negotiator does: the oldest jobs first, and none that was refused here."""
        state, autoclusters = self.rig.state, self.rig.queue.autoclusters.by_id
        for want in wants or sorted(autoclusters, key=lambda id: autoclusters[id].first.id):
            while state.demand.wanted(want) and len(self.worker.claims) < self.slots:
                claim = str(next(self.rig.ids))
                proposal = Proposal(claim, want, "", self.name, incarnation(self.token), 0, 1.0)
                state.negotiated(Proposals(1, [proposal]))
                if claim not in state.claims:
                    break
        for claim in list(self.worker.claims):
            state.receive(self, ClaimGranted(claim, JOB))
        self.rig.commit()

    def work(self, is_culprit):
        """Until it dies, or the jobs that it has now are done."""
        if any(map(is_culprit, self.jobs)):
            self.crashes += 1
            self.restart()
            return
        for attempt in list(self.worker.attempts):
            self.rig.state.receive(self, JobEnded(attempt, "exited", 1.0, exit_code=0))


def drain(rig, nodes, is_culprit):
    """Run the queue, and return how many rounds that took."""
    for rounds in range(1000):
        if not (rig.queue.autoclusters.by_id or rig.state.claims):
            return rounds
        for node in nodes:
            node.fill()
        for node in nodes:
            node.work(is_culprit)
    raise AssertionError("the queue never drained")


def jobs_of(rig, count):
    return list(rig.submit(JOB, [{}] * count).cluster.jobs.values())


@pytest.mark.parametrize(("workers", "slots"), [(1, 1), (1, 4), (3, 4), (1, 64)])
@pytest.mark.parametrize("culprits", [{0}, {3}, {70}, {1, 2, 50}, set(range(0, 100, 3))], ids=len)
def test_only_the_jobs_that_take_their_workers_down_are_held(workers, slots, culprits):
    rig = Rig()
    nodes, jobs = [Node(rig, f"node-{n}", slots) for n in range(workers)], jobs_of(rig, 100)
    drain(rig, nodes, lambda job: job.proc in culprits)
    assert {job.proc for job in jobs if job.status == Status.HELD} == culprits
    assert {job.status for job in jobs if job.proc not in culprits} == {Status.COMPLETED}
    assert sum(node.crashes for node in nodes) <= ALWAYS_HOLD_AT * len(culprits)


def test_the_search_leaves_a_large_worker_most_of_its_use():
    rig = Rig()
    node, jobs = Node(rig, "node", 64), jobs_of(rig, 640)
    assert drain(rig, [node], lambda job: job.proc == 30) < 30
    assert Counter(job.status for job in jobs) == {Status.COMPLETED: 639, Status.HELD: 1}


def test_the_hold_gives_the_reason_and_a_release_gives_a_fresh_count():
    rig = Rig()
    node, (job,) = Node(rig, "node", 4), jobs_of(rig, 1)
    for holds in (1, 2):
        drain(rig, [node], lambda _: True)
        assert node.crashes == holds * HOLD_AT
        assert (job.ad["HoldReasonCode"], job.ad[CRASHES]) == (HoldCode.OUT_OF_RESOURCES, HOLD_AT)
        assert f"take its worker down: {HOLD_AT} times" in job.ad["HoldReason"]
        rig.state.act(job, Act("release", Selection()), "ann")


def test_a_job_that_never_gets_a_worker_to_itself_is_held_in_the_end():
    rig = Rig()
    node, (job,) = Node(rig, "node", 2), jobs_of(rig, 1)
    for _ in range(ALWAYS_HOLD_AT):
        other = rig.submit(JOB | {"JobPrio": 1, "RequestCpus": 2})
        node.fill([other.idle_list.autocluster])
        node.fill()
        assert node.jobs == [other, job]
        node.restart()
        rig.state.act(other, Act("remove", Selection()), "ann")
    assert job.status == Status.HELD and "no other job" not in job.ad["HoldReason"]


@pytest.mark.parametrize(
    ("death", "crashes"),
    [
        (lambda node: node.restart(), 1),
        (lambda node: list(node.rig.state.workers_died(["node"], "OOMKilled", True)), 1),
        (lambda node: list(node.rig.state.workers_died(["node"], "its node is gone", False)), 0),
        (lambda node: node.rig.state.receive(node, Goodbye()), 0),
        (lambda node: node.rig.wait(1300), 0),
    ],
)
def test_only_a_crash_or_overuse_is_counted_and_only_once(death, crashes):
    rig = Rig()
    node, (job,) = Node(rig, "node", 1), jobs_of(rig, 1)
    node.fill()
    death(node)
    node.restart()
    assert (job.status, job.ad.integer(CRASHES)) == (Status.IDLE, crashes)


def test_a_job_whose_processes_had_ended_is_not_blamed():
    rig = Rig()
    node, (job,) = Node(rig, "node", 1), jobs_of(rig, 1)
    node.fill()
    rig.wait(1)
    rig.state.transferring(job, None, must_wait=False)
    node.restart()
    assert (job.status, job.ad.integer(CRASHES)) == (Status.IDLE, 0)


def test_the_negotiator_is_told_to_leave_a_worker_with_a_suspect_alone():
    rig = Rig()
    node, (first, second) = Node(rig, "node", 4), jobs_of(rig, 2)
    for _ in range(2):
        node.fill()
        node.restart()
    list(rig.state.demand.take())
    node.fill()
    (waiting,) = {first, second} - set(node.jobs)
    assert [ended.why for part in rig.state.demand.take() for ended in part.ended] == ["refused"]
    assert rig.state.kept_from(waiting) == "node"
    rig.wait(20)
    assert rig.state.kept_from(waiting) == ""
