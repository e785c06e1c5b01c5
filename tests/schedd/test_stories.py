"""What the schedd logs and remembers of its decisions, and how little room that takes."""

import logging

import pytest

from condorpool.classad import Expr
from condorpool.daemon.logs import configure_logs
from condorpool.job import HoldCode, Status
from condorpool.schedd import decision_log
from condorpool.schedd.decision_log import DecisionLog
from condorpool.schedd.state.journal import Changes, Decision, StoryEntry
from condorpool.schedd.state.stories import MAX_ENTRIES, tell
from condorpool.schedd.storage.queue_file import open_queue
from condorpool.schedd.storage.stories import StoryStore
from condorpool.schedd.storage.writes import change_writes
from condorpool.wire.messages.files import File
from condorpool.wire.messages.queue import Act, Edit, Selection
from condorpool.wire.messages.stories import STDERR_TAIL, StoryEvent
from condorpool.wire.messages.worker import JobStarted, WorkerHello
from tests.schedd.test_awkward import Rig

JOB = {"Requirements": True, "JobLeaseDuration": 20}


class StoringRig(Rig):
    """It also writes stories to a real queue file."""

    def __init__(self):
        self.db = open_queue(":memory:")
        self.stories = StoryStore(self.db)
        super().__init__()
        self.now = 1000.0
        self.wait(1)

    def commit(self):
        self.store(self.journal.changes.stories)
        super().commit()

    def store(self, entries):
        changes = Changes()
        changes.stories = entries
        self.write(change_writes(changes))

    def write(self, writes):
        for sql, rows in writes:
            self.db.executemany(sql, rows)
        return writes

    def act(self, job, action, reason=""):
        self.state.act(job, Act(action, Selection(), reason), "ann")
        self.commit()

    def story(self, job, has_ad=True):
        stored, ad = self.stories.read(job.id, "ann"), job.ad if has_ad else None
        return tell(job.id, "s", stored, ad, job.run, self.state.disconnected(job))

    def texts(self, job):
        return [event.text.replace("on  ", "") for event in self.story(job).events]

    def kinds(self, job):
        return " ".join(event.kind for event in self.story(job).events)


@pytest.fixture
def rig():
    return StoringRig()


def test_a_job_that_succeeds_at_once_has_a_story_that_takes_no_room(rig):
    job = rig.run(JOB)
    assert [attempt.outcome for attempt in rig.story(job).attempts] == ["running"]
    rig.wait(3)
    rig.end(exit_code=0, usage={"MemoryUsage": 5})
    assert not rig.db.execute("SELECT * FROM story_entries").fetchall()
    (attempt,) = (story := rig.story(job)).attempts
    assert (attempt.ended - attempt.started, attempt.exit_code, attempt.memory) == (3, 0, 5)
    assert (rig.kinds(job), story.gaps) == ("submitted started ended completed", [])


def test_attempts_within_one_second_are_told_in_order(rig):
    job = rig.run(JOB | {"OnExitRemove": Expr("NumJobCompletions > 1")})
    rig.end(exit_code=0)
    rig.end(signal=11, stderr=b"x" * 5000 + b"crashed")
    assert rig.kinds(job) == "submitted started ended requeued started ended completed"
    endings = [(each.exit_code, each.signal) for each in rig.story(job).attempts]
    assert endings == [(0, None), (None, 11)]
    number, stderr = rig.stories.last_stderr(job.id)
    assert (number, len(stderr), stderr[-7:]) == (2, STDERR_TAIL, b"crashed")


def test_a_hold_an_edit_a_release_and_a_removal_have_their_reasons(rig):
    job = rig.run(JOB)
    rig.end("held", reason="too much memory", hold_code=HoldCode.OUT_OF_RESOURCES, signal=9)
    rig.state.edit(job, Edit(Selection(), {"Environment": "TOKEN=secret"}))
    rig.act(job, "release", "mended")
    rig.act(job, "remove", "enough")
    assert rig.texts(job)[2:] == [
        "attempt 1 was stopped: too much memory",
        "held: too much memory",
        "edited: Environment",
        "released: mended (by user ann)",
        "removed: enough (by user ann)",
    ]
    assert rig.story(job).attempts[0].signal is None


def test_an_attempt_that_is_stopped_for_a_removal_says_so(rig):
    job = rig.run(JOB)
    rig.act(job, "remove", "enough")
    rig.wait(2)
    rig.end("evicted", reason="stopped")
    (attempt,) = rig.story(job).attempts
    assert (attempt.outcome, attempt.reason) == ("removed", "enough (by user ann)")
    assert rig.kinds(job) == "submitted started removed ended"


def test_an_attempt_whose_outputs_are_lost_stays_in_the_story(rig):
    job = rig.run(JOB)
    rig.end(exit_code=0, outputs=[File.inline("result", b"42")])
    rig.state.undeliverable(job, "damaged", are_outputs_whole=False)
    rig.commit()
    assert rig.kinds(job) == "submitted started ended held"
    assert [attempt.exit_code for attempt in rig.story(job).attempts] == [0]


def test_a_disconnected_job_reruns_when_it_was_said_to(rig, caplog):
    caplog.set_level(logging.INFO)
    job = rig.run(JOB)
    rig.state.receive(rig, JobStarted(job.attempt, rig.now))
    assert not any(rig.state.lost_workers())
    rig.wait(5)
    rig.state.link_lost(rig)
    (worker,) = rig.state.lost_workers()
    assert (worker.name, worker.since, worker.jobs) == (
        "worker",
        rig.now,
        [rig.story(job).disconnected],
    )
    while job.run:
        assert rig.story(job).attempts[0].outcome == "disconnected"
        rig.wait(1)
    assert 0 < rig.now - worker.jobs[0].lease_ends <= 1
    assert (job.status, list(rig.state.lost_workers())) == (Status.IDLE, [])
    assert rig.kinds(job) == "submitted started disconnected ended"
    assert caplog.messages[-4:] == [
        "lost the link to worker: its 1 job(s) keep their leases",
        "job 1.0 of ann: disconnected from worker",
        "the leases of 1 job(s) on worker ran out",
        "job 1.0 of ann: attempt 1 on  was lost: its worker was silent for the whole lease of 20 s",
    ]


def test_a_worker_that_is_back_is_not_lost_and_a_held_job_does_not_rerun(rig):
    job = rig.run(JOB)
    rig.state.link_lost(rig)
    rig.act(job, "hold")
    assert not rig.state.disconnected(job).reruns
    rig.serial += 1
    rig.state.receive(rig, WorkerHello("worker", "token", attempts=[job.attempt]))
    assert not rig.state.disconnected(job)
    assert not any(rig.state.lost_workers())


def test_a_long_story_shows_its_end_and_says_so(rig):
    job = rig.run(JOB | {"OnExitRemove": False})
    for _ in range(150):
        rig.end(exit_code=1)
    story = rig.story(job)
    assert [attempt.number for attempt in story.attempts] == list(range(51, 152))
    assert story.gaps == [
        "50 of its 151 attempts are not shown.",
        f"Only its last {MAX_ENTRIES} events are shown.",
    ]


def test_a_flood_costs_only_its_owner_the_oldest_stories(rig):
    job = rig.run(JOB)
    rig.end(exit_code=7)
    event = StoryEvent(rig.now + 5, "held", "held: " + "x" * 100)
    rig.store([StoryEntry((9, proc), "bob", event, None, None) for proc in range(5000)])
    while rig.write(rig.stories.trim_writes(50_000)):
        pass
    (size,) = rig.db.execute("SELECT sum(size) FROM story_entries").fetchone()
    assert 49_000 < size <= 50_000
    assert (rig.story(job).attempts[0].exit_code, rig.story(job).gaps) == (7, [])
    assert not rig.stories.owner_of((9, 0))
    assert rig.stories.read((9, 4999), "bob")[1:] == ([(event, None)], False, event.time)
    assert "history no longer has this job" in rig.story(job, has_ad=False).gaps[0]

    while rig.write(rig.stories.trim_writes(0)):
        pass
    assert "may be missing" in rig.story(job).gaps[0]


def test_a_flood_of_decisions_is_counted_and_drowns_no_others(caplog):
    caplog.set_level(logging.INFO)
    now = [0.0]
    log = DecisionLog(lambda: now[0])
    log.write([Decision("bob", True, "started", ())] * 1000)
    log.write([Decision("bob", False, "held", ()), Decision("ann", True, "ann's", ())])
    now[0] += decision_log.INTERVAL
    log.tick()
    assert caplog.messages == [
        *["started"] * 100,
        "held",
        "ann's",
        "900 more decisions about the jobs and claims of bob were too many to log",
    ]


def test_a_reason_cannot_forge_a_line(rig, capsys, monkeypatch):
    monkeypatch.setattr(logging.root, "handlers", [])
    monkeypatch.setattr(logging.root, "level", logging.root.level)
    job = rig.submit(JOB)
    configure_logs("schedd-0")
    rig.act(job, "hold", "%s\n2030-01-01 error schedd-0 forged\r\x1b[2J\u2028")
    logging.root.setLevel(logging.WARNING)
    (line,) = capsys.readouterr().err.splitlines()
    assert line.endswith(r"held: %s\n2030-01-01 error schedd-0 forged\r\x1b[2J\u2028 (by user ann)")
