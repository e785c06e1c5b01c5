"""The schedd's side of local jobs, in virtual time."""

import pytest

from condorpool.classad import Expr
from condorpool.config import Config, Layer
from condorpool.errors import Error
from condorpool.job import Status
from condorpool.schedd.state.admission import Admission
from condorpool.schedd.state.clock import Clock
from condorpool.schedd.state.file_edits import FileEdit
from condorpool.schedd.state.jobs import Mailbox
from condorpool.schedd.state.journal import Journal
from condorpool.schedd.state.schedd import ScheddState
from condorpool.wire.messages.files import Attempt
from condorpool.wire.messages.local import ReportLocalJobs
from condorpool.wire.messages.queue import Act, NewCluster, Selection
from condorpool.wire.messages.worker import JobEnded, StopJob

FIRST = Attempt(1, 0, 1)


class Schedd:
    def __init__(self, **knobs):
        self.now, self.clusters = 1_800_000_000, 0
        config = Config([Layer("test", knobs=knobs)], "SCHEDD")
        clock = Clock(lambda: self.now, lambda: self.now)
        self.state = ScheddState("s", config, Journal(lambda: None), clock)

    def submit(self, procs=({},), courier="laptop", **ad):
        self.clusters += 1
        admission = Admission("s", "ann", "test", self.now, 10_000)
        list(admission.add(NewCluster(self.clusters, list(procs), {"JobUniverse": 12} | ad)))
        admission.address_to(courier, courier)
        self.state.add(cluster := admission.clusters[self.clusters])
        self.wait(0)
        return cluster.jobs[0]

    def wait(self, seconds):
        self.now += seconds
        for work in (self.state.sort_backlog(), self.state.check_claims()):
            list(work)
        list(self.state.check_leases())

    def report(self, running=(), ended=(), courier="laptop", owner="ann"):
        report = ReportLocalJobs(courier, courier, [(each, self.now) for each in running], [*ended])
        return self.state.local.answer(Mailbox(owner, courier), report)

    def started(self, *arguments, **options):
        return [start.attempt for start in self.report(*arguments, **options).start]

    def act(self, job, action):
        assert self.state.act(job, Act(action, Selection()), "ann")[0] == "done"


def exited(attempt, code=0):
    return JobEnded(attempt, "exited", 1.0, code)


def test_only_its_own_agent_is_given_a_job_or_believed_about_it():
    job = (schedd := Schedd()).submit()
    assert not schedd.state.queue.autoclusters.by_id
    assert schedd.started(courier="desktop") == schedd.started(owner="bob") == []
    assert schedd.started() == [FIRST]
    schedd.report(ended=[exited(FIRST)], courier="desktop")
    schedd.wait(30 * 86400)
    assert job.status == Status.RUNNING
    for _ in range(2):  # the answer was lost
        schedd.report(ended=[exited(FIRST, 3)])
    assert (job.in_queue, job.ad["ExitCode"], job.ad["NumJobCompletions"]) == (False, 3, 1)


def test_a_start_that_never_arrived_is_made_again():
    job = (schedd := Schedd()).submit()
    assert schedd.started() == [FIRST]
    assert schedd.started() == [Attempt(1, 0, 2)]
    assert job.ad["NumJobStarts"] == 0


def test_an_attempt_that_a_restored_queue_does_not_know_ends_before_the_next_starts():
    (schedd := Schedd()).submit()
    orders = schedd.report([FIRST])
    assert (orders.start, orders.stop) == ([], [StopJob(FIRST, "remove", True)])
    assert schedd.started(ended=[JobEnded(FIRST, "evicted")]) == [FIRST]


def test_a_job_that_is_held_and_released_while_its_machine_is_away_is_stopped_first():
    job = (schedd := Schedd()).submit()
    schedd.report()
    schedd.act(job, "hold")
    schedd.act(job, "release")
    orders = schedd.report([FIRST])
    assert (orders.start, orders.stop) == ([], [StopJob(FIRST, "hold")])
    assert schedd.started(ended=[JobEnded(FIRST, "evicted", 1.0)]) == [Attempt(1, 0, 2)]


def test_a_removed_job_stays_until_it_has_stopped_or_is_forced_out():
    job = (schedd := Schedd()).submit()
    schedd.report()
    schedd.act(job, "remove")
    assert (schedd.report([FIRST]).stop, job.in_queue) == ([StopJob(FIRST, "remove")], True)
    schedd.act(job, "force-remove")
    assert not (job.in_queue or schedd.state.local.has_work(Mailbox("ann", "laptop")))
    assert schedd.report([FIRST]).stop == [StopJob(FIRST, "remove", True)]


@pytest.mark.parametrize(("duration", "status"), [(5, Status.COMPLETED), (None, Status.HELD)])
def test_a_time_limit_spares_a_job_that_ended_in_time_while_its_machine_was_away(duration, status):
    schedd = Schedd()
    job = schedd.submit(PeriodicHold=Expr("RemoteWallClockTime > 60"))
    schedd.report()
    schedd.wait(3600)
    schedd.state.local.judge_later(job)
    if duration:
        schedd.report(ended=[JobEnded(FIRST, "exited", 1.0, 0, duration=duration)])
    else:
        assert schedd.report([FIRST]).stop == [StopJob(FIRST, "hold")]
    assert job.status == status


def test_each_machine_and_universe_has_a_bound():
    schedd = Schedd(START_LOCAL_UNIVERSE="TotalLocalJobsRunning < 2")
    waiting = schedd.submit([{}] * 1000).cluster.jobs[2]
    schedd.submit(JobUniverse=7)
    schedd.submit(courier="desktop")
    running = schedd.started()
    assert running == [FIRST, (1, 1, 1), (2, 0, 1)]
    assert schedd.started(running) == []
    assert "START_LOCAL_UNIVERSE" in schedd.state.local.obstacle(waiting)
    assert schedd.started(courier="desktop") == [(3, 0, 1)]
    schedd.submit(JobPrio=5)
    assert schedd.started(running[1:], [exited(FIRST)]) == [(4, 0, 1)]


def test_requirements_can_narrow_the_bound_and_keep_no_other_job_waiting():
    schedd = Schedd()
    schedd.submit([{}] * 1000, Requirements=Expr("TotalLocalJobsRunning < 1"))
    schedd.submit(Requirements=Expr("TARGET.HasGPU"))
    assert schedd.started() == [FIRST, (2, 0, 1)]


def test_a_cron_job_runs_once_for_each_of_its_times():
    schedd = Schedd()
    schedd.submit(CronMinute="*", OnExitRemove=False)
    for number in (1, 2):
        schedd.wait(59)
        assert schedd.started() == []
        schedd.wait(1)
        assert schedd.started() == [attempt := Attempt(1, 0, number)]
        assert schedd.started(ended=[exited(attempt)]) == []
        schedd.wait(0)


@pytest.mark.parametrize("name", ["Cmd", "Arguments", "Environment", "Iwd", "Out"])
def test_an_edit_of_what_runs_is_refused(name):
    job = Schedd().submit(Cmd="/bin/true", Iwd="/home")
    assert "runs only what was submitted" in FileEdit(job, {name: "/x"}).refusal()
    assert not FileEdit(job, {"UserLog": "/x", "JobPrio": 3}).refusal()


def test_a_cluster_is_local_as_a_whole():
    with pytest.raises(Error, match="cannot share a cluster"):
        Schedd().submit([{}, {"JobUniverse": 5}])


def test_a_machine_is_away_once_it_is_silent_even_if_its_connection_stays():
    cluster = (schedd := Schedd()).submit().cluster
    presence, mailbox, vanilla = (
        schedd.state.presence,
        cluster.mailbox,
        schedd.submit(JobUniverse=5),
    )
    assert not presence.away_since(cluster)
    schedd.wait(10)
    presence.connected(mailbox)
    presence.heard(mailbox)
    heard = schedd.now
    schedd.wait(20)
    assert not presence.away_since(cluster)
    schedd.wait(3600)
    assert presence.away_since(cluster) == heard
    presence.disconnected(mailbox)
    assert (presence.away_since(cluster), presence.away_since(vanilla.cluster)) == (heard, 0)
