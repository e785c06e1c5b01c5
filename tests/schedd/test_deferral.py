"""Jobs that start at a set time: the schedule, the schedd's state in virtual time, and a pool."""

import time
from calendar import timegm

import pytest

from condorpool.classad import Expr
from condorpool.config import Config
from condorpool.job import Status
from condorpool.job.crontab import next_time, read_crontab
from condorpool.schedd.state.admission import Admission
from condorpool.schedd.state.clock import Clock
from condorpool.schedd.state.deferrals import delay_of, explain_wait
from condorpool.schedd.state.journal import Journal
from condorpool.schedd.state.schedd import ScheddState
from condorpool.startd import events
from condorpool.wire.messages.files import Attempt
from condorpool.wire.messages.queue import Act, Edit, NewCluster, Selection
from condorpool.wire.messages.worker import SharedJob, StartJob
from tests.harness import wait_for
from tests.startd.virtual import SCHEDD, Worker, kinds


def at(text):
    return timegm(time.strptime(text, "%Y-%m-%d %H:%M"))


NOW = at("2026-12-31 06:34") + 44


@pytest.fixture(autouse=True)
def zone():
    def enter(name):
        patch.setenv("TZ", name)
        time.tzset()

    with pytest.MonkeyPatch.context() as patch:
        enter("UTC")
        yield enter
    time.tzset()


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        # HTCondor 25.14.1's answers.
        ("* * * * *", "2026-12-31 06:35"),
        ("0 0 15 * 1", "2027-01-04 00:00"),
        ("0 0 */10 * 3", "2027-01-06 00:00"),
        ("5-50/20 3 * * *", "2027-01-01 03:20"),
        # By its manual.
        ("34 6 * * *", "2027-01-01 06:34"),
        ("15,20 0-3,9-12 * * 7", "2027-01-03 00:15"),
        ("0 0 29 2 *", "2028-02-29 00:00"),
    ],
)
def test_the_next_time_of_a_schedule(fields, expected):
    assert next_time(read_crontab(*fields.split()), NOW) == at(expected)


def test_a_daily_job_runs_once_on_the_days_that_the_clocks_change(zone):
    zone("CET-1CEST,M3.5.0,M10.5.0/3")
    nightly = read_crontab("30", "2", "*", "*", "*")
    for eve, morrow in (("2027-03-27", "2027-03-29 00:30"), ("2027-10-30", "2027-11-01 01:30")):
        first = next_time(nightly, at(f"{eve} 12:00"))
        assert first - at(f"{eve} 12:00") < 86400
        assert next_time(nightly, first) == at(morrow)


def test_a_skipped_time_is_kept_and_a_repeated_one_is_not_run_again(zone):
    zone("CET-1CEST,M3.5.0,M10.5.0/3")
    nightly = read_crontab("30", "2", "*", "*", "*")
    for asked in ("00:00", "00:59", "01:00", "01:25"):
        assert next_time(nightly, at(f"2027-03-28 {asked}")) == at("2027-03-28 01:30")
    # It began at 02:30 in summer time, and has ended at 02:10 in winter time.
    time.mktime((2027, 12, 1, 0, 0, 0, 0, 0, -1))
    assert next_time(nightly, at("2027-10-31 01:10")) == at("2027-11-01 01:30")


class Schedd:
    def __init__(self, **ad):
        self.now = NOW
        clock = Clock(lambda: self.now, lambda: self.now)
        self.state = ScheddState("s", Config([], "SCHEDD"), Journal(lambda: None), clock)
        admission = Admission("s", "ann", "test", NOW, 10)
        list(admission.add(NewCluster(1, [{}], ad)))
        self.state.add(admission.clusters[1])
        self.job = admission.clusters[1].jobs[0]
        self.wait(0)

    def wait(self, seconds):
        """Whether the negotiator would then be asked for a slot."""
        self.now += seconds
        list(self.state.sort_backlog())
        list(self.state.check_claims())
        return bool(self.state.queue.autoclusters.by_id)

    def act(self, action):
        assert self.state.act(self.job, Act(action, Selection()), "ann")[0] == "done"


@pytest.mark.parametrize("when", [NOW + 60, Expr("QDate + 60"), Expr("time() + 60")])
def test_no_slot_is_asked_for_before_the_time(when):
    schedd = Schedd(DeferralTime=when)
    assert not schedd.wait(59)
    [line] = explain_wait(schedd.job.ad, schedd.now)
    assert line.endswith("will run at 2026-12-31 06:35:44 UTC, in 0+00:00:01.")
    assert schedd.wait(1)
    assert explain_wait(schedd.job.ad, schedd.now) == []


@pytest.mark.parametrize(("ad", "late"), [({}, 300), ({"DeferralWindow": 20}, 20)])
def test_a_job_that_finds_no_slot_within_its_window_is_held(ad, late):
    schedd = Schedd(DeferralTime=NOW + 60, **ad)
    assert schedd.wait(60 + late)
    assert not schedd.wait(1)
    assert schedd.job.ad["HoldReasonCode"] == 20
    schedd.state.edit(schedd.job, Edit(Selection(), {"DeferralWindow": 1000}))
    schedd.act("release")
    assert schedd.wait(0)


def test_a_time_that_has_passed_needs_a_window():
    assert Schedd(DeferralTime=NOW - 100).job.status == Status.HELD
    assert Schedd(DeferralTime=NOW - 100, DeferralWindow=500).wait(0)


@pytest.mark.parametrize(
    "ad", [{"DeferralTime": Expr("Foo")}, {"CronMinute": "7/20"}, {"CronHour": Expr("random(9)")}]
)
def test_a_job_without_a_valid_time_is_held(ad):
    assert Schedd(**ad).job.ad["HoldReasonCode"] == 25


def test_edits_holds_and_removals_move_or_drop_the_timer():
    schedd = Schedd(DeferralTime=NOW + 10)
    assert schedd.wait(10)
    schedd.state.edit(schedd.job, Edit(Selection(), {"DeferralTime": NOW + 50}))
    assert not schedd.wait(39)
    schedd.act("hold")
    assert not schedd.wait(1)
    schedd.act("release")
    assert schedd.wait(0)
    schedd.act("remove")
    assert not schedd.state.queue.autoclusters.timers.times


def test_a_cron_job_that_misses_a_time_waits_for_the_next():
    schedd, seven = Schedd(CronMinute="0", DeferralTime=NOW + 5), at("2026-12-31 07:00")
    assert schedd.job.ad["DeferralTime"] == seven
    assert schedd.wait(seven - NOW + 300)
    assert not schedd.wait(1)
    assert (schedd.job.status, schedd.job.ad["DeferralTime"]) == (Status.IDLE, seven + 3600)
    assert not schedd.wait(86400)
    assert schedd.job.ad["DeferralTime"] == seven + 3600 + 86400


def test_a_job_with_a_prep_time_takes_its_slot_early_and_waits_there():
    schedd = Schedd(DeferralTime=NOW + 100, DeferralPrepTime=30)
    assert not schedd.wait(69)
    assert schedd.wait(1)
    worker, attempt = Worker(), Attempt(1, 0, 1)
    worker.claim()
    delay = delay_of(schedd.job.ad, schedd.now)
    worker.hear(StartJob("c", attempt, 1000, {}, SharedJob({}), delay=delay))
    early = worker.feed(events.Staged(events.Key(SCHEDD, attempt))) + worker.wait(29)
    assert "Spawn" not in kinds(early)
    assert "Spawn" in kinds(worker.wait(1))


@pytest.mark.live
def test_jobs_keep_their_times_across_a_restart(pool):
    soon = "shell = date +%s > $(Cluster)\ndeferral_time = QDate + 4\n"
    texts = (soon, soon + "deferral_prep_time = 100\n", soon + "universe = local\n")
    yearly = pool.submit("shell = true\ncron_minute = 0\ncron_hour = 0\ncron_day_of_month = 1")
    planned = pool.job_when(yearly, "DeferralTime > QDate")["DeferralTime"]
    clusters = [pool.submit(text) for text in texts]
    pool.kill("schedd-0")
    pool.start()
    for cluster in clusters:
        queued = pool.finished(cluster)["QDate"]
        assert int((pool.work / str(cluster)).read_text()) >= queued + 4
    assert pool.job_when(yearly, "JobStatus == 1")["DeferralTime"] == planned
    assert "By its cron schedule, it will run at" in pool.run("condor_why", yearly).stdout
    wait_for(lambda: not pool.ads("Machine", 'State == "Claimed"'))
