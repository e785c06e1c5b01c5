"""What the schedd counts for Prometheus, in virtual time."""

from collections import Counter

import pytest

from condorpool.config import Config
from condorpool.layer import Layer
from condorpool.schedd.state import counters
from condorpool.schedd.state.counters import TOTAL
from condorpool.schedd.state.journal import Subject
from condorpool.wire.messages.queue import Act, Selection
from tests.schedd.test_awkward import Rig

ANN = Subject("user", "ann")


class Counting(Rig):
    def __init__(self):
        self.counted, self.uncounted = Counter(), []
        super().__init__()

    def commit(self):
        self.counted.update(self.journal.changes.counted)
        self.uncounted += self.journal.changes.uncounted
        super().commit()

    def act(self, job, action):
        self.state.act(job, Act(action, Selection()), "ann")
        self.commit()

    def of(self, subject, prefix=""):
        counted = self.counted.items()
        return {name: n for (whose, name), n in counted if whose == subject and prefix in name}


@pytest.mark.parametrize(
    ("ad", "ending", "outcome"),
    [
        ({}, {"exit_code": 0}, "succeeded"),
        ({}, {"exit_code": 7}, "failed"),
        ({}, {"signal": 9}, "killed"),
        ({"JobSuccessExitCode": 7}, {"exit_code": 7}, "succeeded"),
    ],
)
def test_a_job_has_one_outcome_even_if_it_is_removed_afterwards(ad, ending, outcome):
    rig = Counting()
    job = rig.run(ad | {"LeaveJobInQueue": True})
    rig.end(**ending)
    rig.act(job, "remove")
    assert rig.of(TOTAL, "finished") == rig.of(ANN, "finished") == {f"finished:{outcome}": 1}


def test_holds_and_removals_are_counted():
    rig = Counting()
    job = rig.submit({})
    rig.act(job, "hold")
    rig.act(job, "remove")
    assert rig.of(TOTAL) == {"held:1": 1, "finished:removed": 1}


def test_a_wait_is_the_time_spent_idle_and_use_is_added_when_a_run_ends():
    rig = Counting()
    rig.now = 1000
    first = rig.submit({})
    rig.now = 1100
    rig.run({})
    first.set({"CpusProvisioned": 4})
    rig.now = 1110
    rig.end(exit_code=0, usage={"RemoteUserCpu": 7.0, "RemoteSysCpu": 1.5})
    assert rig.of(TOTAL, "wait:300") == {"wait:300": 1}
    assert rig.of(ANN, "cpu") == {"allocated_cpu_seconds": 40, "used_cpu_seconds": 8.5}


@pytest.mark.parametrize("amount", [float("nan"), float("inf"), -5.0, 1e300])
def test_no_report_can_spoil_a_counter(amount):
    rig = Counting()
    rig.run({})
    rig.end(exit_code=0, usage={"RemoteUserCpu": amount})
    assert rig.of(TOTAL, "used_cpu") == {}


def test_only_configured_groups_are_counted_and_no_accounting_user():
    rig = Counting()
    rig.state.configure(Config([Layer("test", "GROUP_NAMES = physics\nACCOUNTING_PORTALS = *")]))
    for named in ("Physics.anyone", "made-up.other", "free text"):
        rig.act(rig.submit({"AccountingGroup": named}), "remove")
    assert {whose for whose, _ in rig.counted} == {TOTAL, ANN, Subject("group", "physics")}


@pytest.mark.parametrize(("days", "name"), [(1, "<others>"), (31, "ann")])
def test_names_are_bounded_and_unused_ones_make_way(days, name):
    rig = Counting()
    rig.queue.counters.recover((Subject("user", f"u{n}"), n) for n in range(counters.MAX_NAMES))
    rig.now = days * 86400
    rig.act(rig.submit({}), "remove")
    assert rig.of(Subject("user", name)) == {"finished:removed": 1}
    assert rig.uncounted == [Subject("user", "u0")] * (name == "ann")
