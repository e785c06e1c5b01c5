"""An owner's costly expressions make that owner wait, and no other."""

from types import SimpleNamespace

import pytest

from condorpool.classad import Expr
from condorpool.classad.allowance import SHARE, Allowances
from condorpool.classad.budget import DAEMON_STEPS, METER, STEP_SECONDS, Budget, Meter
from condorpool.job import Status
from condorpool.job.universe import LOCAL_UNIVERSE
from condorpool.schedd.services.commands import Commands
from condorpool.schedd.services.queries import Queries
from condorpool.schedd.state.admission import Admission
from condorpool.schedd.state.local_jobs import MAX_STARTS
from condorpool.wire.connection import Routes
from condorpool.wire.identity import Identity, Role
from condorpool.wire.messages.local import ReportLocalJobs
from condorpool.wire.messages.queue import Act, NewCluster, QueryJobs, Selection, SummarizeJobs
from condorpool.wire.messages.worker import JobEnded
from tests.schedd.test_awkward import Rig

COSTLY = 'regexp("^([a-z]|[a-z][a-z])+$", strcat("%s", ClusterId, ProcId))' % ("ab" * 30)
JOBS = 40


@pytest.fixture
def rig(monkeypatch):
    monkeypatch.setattr(Budget, "steps", DAEMON_STEPS)
    return Rig()


def tick(rig, seconds):
    rig.now += seconds
    list(rig.state.check_claims())
    list(rig.state.sort_backlog())


def in_line(cluster):
    return sum(job.idle_list is not None for job in cluster.jobs.values())


def add_bobs_job(rig, **ad):
    admission = Admission("s", "bob", "example", rig.now, 1)
    list(admission.add(NewCluster(id := next(rig.ids), [{}], ad)))
    rig.queue.add(admission.clusters[id])
    list(rig.state.sort_backlog())
    return rig.queue.find((id, 0))


def test_owners_take_turns_when_their_jobs_are_due(rig):
    soon = int(rig.now) + 10
    cluster = rig.submit({"DeferralTime": soon}, [{}] * JOBS).cluster
    bobs = add_bobs_job(rig, DeferralTime=soon + 1)
    rig.now += 10
    next(work := rig.state.check_claims())
    rig.now += 1
    while not bobs.idle_list:
        next(work)
    assert in_line(cluster) <= 2
    list(work)
    assert in_line(cluster) == JOBS


@pytest.mark.parametrize("late", [0, 1000])
def test_costly_deferral_times_fall_due_at_their_owners_pace(rig, late):
    when = int(rig.now) + 100
    time = Expr(f"{COSTLY} =?= 5 ? 0 : {when}".replace("ab" * 30, "ab" * 10))
    cluster = rig.submit({"DeferralTime": time}, [{}] * JOBS).cluster
    bobs = add_bobs_job(rig, DeferralTime=when + late)
    for _ in range(99):
        tick(rig, 1)
    assert len(rig.queue.autoclusters.timers.times) == JOBS + 1
    before = METER.steps
    tick(rig, 1 + late)
    assert bobs.idle_list
    assert 0 < METER.steps - before <= 3 * DAEMON_STEPS
    for _ in range(99):
        tick(rig, 1)
    assert all(
        job.status == Status.HELD if late else job.idle_list for job in cluster.jobs.values()
    )


@pytest.mark.parametrize("name", ["RequestMemory", "JobPrio", "IsNoopJob"])
@pytest.mark.parametrize("status", [Status.IDLE, Status.HELD])
def test_jobs_that_are_costly_to_sort_get_in_line_at_their_owners_pace(rig, name, status):
    cluster = rig.submit({name: Expr(COSTLY), "JobStatus": int(status)}, [{}] * 10).cluster
    for job in cluster.jobs.values():
        rig.state.act(job, Act("release", Selection()), "ann")
    assert 0 < in_line(cluster) <= 2
    assert add_bobs_job(rig).idle_list
    rig.state.act(cluster.jobs[9], Act("hold", Selection()), "ann")
    for _ in range(10):
        tick(rig, 1)
    assert in_line(cluster) == 9
    assert not rig.queue.autoclusters.backlog.paused


def test_a_job_that_changes_in_a_pause_cannot_start_on_its_old_match(rig):
    job = rig.submit({})
    rig.submit({"RequestMemory": Expr(COSTLY)}, [{}] * 3)
    rig.queue.update(job, {"Requirements": False})
    assert job.idle_list is None
    for _ in range(3):
        tick(rig, 1)
    assert rig.queue.autoclusters.by_id[job.idle_list.autocluster].ad["Requirements"] is False


@pytest.mark.parametrize("name", ["OnExitHold", "OnExitRemove", "LeaveJobInQueue"])
def test_costly_endings_pause_their_owners_starts(rig, name):
    want = rig.run({name: Expr(COSTLY)}, [{}] * JOBS).cluster.jobs[1].idle_list.autocluster
    while rig.state.claims:
        rig.end(exit_code=0)
    left = JOBS - len(rig.starts)
    assert left > 0
    assert rig.state.demand.wanted(want) == 0
    assert rig.state.demand.wanted(add_bobs_job(rig).idle_list.autocluster) == 1
    list(rig.state.demand.take())
    tick(rig, 2)
    (report,) = rig.state.demand.take()
    assert [(each.id, each.idle) for each in report.wants] == [(want, left)]


def test_costly_endings_of_local_jobs_pause_their_owners_starts(rig):
    ad = {"JobUniverse": LOCAL_UNIVERSE, "OnExitHold": Expr(COSTLY)}
    mailbox, ended = rig.submit(ad, [{}] * JOBS).cluster.mailbox, []

    def report():
        report = ReportLocalJobs(mailbox.courier, "laptop", [], [*ended])
        starts = rig.state.local.answer(mailbox, report).start
        ended[:] = (JobEnded(each.attempt, "exited", 1.0, exit_code=0) for each in starts)
        return len(starts)

    assert 0 < sum(report() for _ in range(JOBS)) <= 2 * MAX_STARTS
    tick(rig, 10)
    assert report() == MAX_STARTS


@pytest.mark.parametrize("kind", [QueryJobs, SummarizeJobs, Act])
async def test_a_costly_constraint_has_pauses(rig, monkeypatch, kind):
    async def nothing():
        pass

    async def sleep(seconds):
        rig.now += seconds

    rig.submit({}, [{}] * 20)
    monkeypatch.setattr("condorpool.schedd.pacing.asyncio", SimpleNamespace(sleep=sleep))
    schedd = SimpleNamespace(
        queue=rig.queue,
        state=rig.state,
        committer=SimpleNamespace(flushed=nothing, check=lambda: None),
        allowances=Allowances(lambda: rig.now),
        store=SimpleNamespace(dag_actions=list),
        admissions=set(),
    )
    asker, selection = (
        SimpleNamespace(peer=Identity(Role.USER, "ann")),
        Selection(constraint=COSTLY),
    )
    steps = METER.steps
    if kind is Act:
        assert not (await Commands(schedd, Routes())._act(asker, Act("remove", selection))).counts
    else:
        queries = Queries(schedd, Routes())
        serve = queries._jobs if kind is QueryJobs else queries._summarize
        assert not any([page async for page in serve(asker, kind(selection))])
    assert rig.now > 0.5 * (METER.steps - steps) * STEP_SECONDS / SHARE > 0


@pytest.mark.parametrize(("seconds", "cost"), [(0, 100_000), (0.05, 500_000), (3600, 1_000_000)])
def test_slow_steps_cost_their_time_up_to_a_bound(seconds, cost):
    meter = Meter()
    meter.steps, meter.clock = 100_000, lambda: seconds
    assert meter.cost_since(0, 0.0) == pytest.approx(cost, abs=1)
    assert meter.cost_since(meter.steps, 0.0) == 0
