"""Job policy, as submit files state it, on a live pool."""

import re

import pytest

from tests.harness import wait_for, workers

pytestmark = pytest.mark.live
HELD, STARTED = "JobStatus == 5", "JobStatus == 2 && NumJobStarts > 0"
CONFIG = {
    "PERIODIC_EXPR_INTERVAL": 1,
    "SYSTEM_PERIODIC_HOLD_NAMES": "greedy",
    "SYSTEM_PERIODIC_HOLD_greedy": "Greedy && NumHolds =?= undefined",
    "SYSTEM_PERIODIC_HOLD_greedy_REASON": 'strcat("too greedy: ", ProcId)',
    "SYSTEM_PERIODIC_HOLD_greedy_SUBCODE": 7,
    "SYSTEM_PERIODIC_RELEASE": "Forgiven",
    "SYSTEM_PERIODIC_REMOVE": "Doomed",
    "STARTD_ATTRS": "Flavour",
    "Flavour": '"mint"',
}


@pytest.fixture(scope="module")
def _default_pool(make_shared_pool):
    return make_shared_pool(config=CONFIG, workers={"default": workers()}).start()


def submit(pool, script, *commands, queue="queue"):
    pool.write("job.sh", f"#!/bin/sh\n{script}\n", 0o755)
    return pool.submit("\n".join(["executable = job.sh", "log = log", *commands, queue]))


def logged(pool):
    """The event numbers in the log once it is complete, but for the reports of size."""
    pool.run("condor_wait", "log")
    numbers = re.findall(r"^(\d{3}) \(", (pool.work / "log").read_text(), re.MULTILINE)
    return [int(number) for number in numbers if number != "006"]


def test_a_finished_job_has_the_usual_attributes(pool):
    ad = pool.finished(submit(pool, "exit 3"))
    assert (ad["JobStatus"], ad["ExitCode"], ad["ExitBySignal"]) == (4, 3, False)
    assert (ad["NumJobStarts"], ad["NumJobCompletions"], ad["CpusProvisioned"]) == (1, 1, 1)
    assert ad["QDate"] <= ad["JobStartDate"] == ad["JobCurrentStartDate"] <= ad["CompletionDate"]
    assert ad["LastRemoteHost"].endswith("@worker-default-0")
    assert "RemoteHost" not in ad
    assert logged(pool) == [0, 1, 5]


def test_a_job_that_dies_of_a_signal(pool):
    ad = pool.finished(submit(pool, "kill -SEGV $$"))
    assert (ad["ExitBySignal"], ad["ExitSignal"], "ExitCode" in ad) == (True, 11, False)


@pytest.mark.parametrize(
    ("commands", "starts", "code"),
    [
        (["max_retries = 2"], 3, 3),
        (["max_retries = 9", "retry_until = 2"], 2, 2),
        (["max_retries = 9", "success_exit_code = 4"], 4, 4),
        (["on_exit_remove = ExitCode == 2"], 2, 2),
        (["on_exit_remove = NoSuchAttribute"], 1, 1),
    ],
)
def test_retries(pool, commands, starts, code):
    ad = pool.finished(submit(pool, "echo >> runs; exit $(wc -l < runs)", *commands))
    assert (ad["NumJobStarts"], ad["ExitCode"]) == (starts, code)
    assert logged(pool) == [0, *[1, 4] * (starts - 1), 1, 5]


def test_on_exit_hold_delivers_the_output_and_periodic_release_runs_it_again(pool):
    cluster = submit(
        pool,
        "echo oops; exit 1",
        "output = out",
        "should_transfer_files = yes",
        "on_exit_hold = ExitCode != 0 && NumJobStarts == 1",
        'on_exit_hold_reason = strcat("exit ", ExitCode)',
        "on_exit_hold_subcode = 42",
        "periodic_release = Mended",
    )
    ad = pool.job_when(cluster, HELD)
    assert (ad["HoldReason"], ad["HoldReasonCode"], ad["HoldReasonSubCode"]) == ("exit 1", 3, 42)
    wait_for(lambda: (pool.work / "out").exists() and (pool.work / "out").read_text() == "oops\n")
    pool.run("condor_qedit", cluster, "Mended", "true")
    assert logged(pool) == [0, 1, 12, 13, 1, 5]
    assert pool.finished(cluster)["LastHoldReason"] == "exit 1"


def test_periodic_expressions_stop_a_running_job(pool):
    cluster = submit(
        pool,
        "exec sleep 600",
        "periodic_vacate = NumJobStarts == 1 && NumShadowStarts == 1",
        "periodic_hold = NumJobStarts == 2",
        "periodic_remove = JobStatus == 5",
    )
    ad = pool.finished(cluster)
    assert ad["JobStatus"] == 3
    assert ad["RemoveReason"] == (
        "The job attribute PeriodicRemove expression 'JobStatus == 5' evaluated to TRUE"
    )
    assert logged(pool) == [0, 1, 4, 1, 12, 9]


def test_the_pools_own_rules(pool):
    cluster = submit(pool, "exec sleep 600", "+Greedy = true")
    ad = pool.job_when(cluster, HELD)
    assert (ad["HoldReason"], ad["HoldReasonCode"], ad["HoldReasonSubCode"]) == (
        "too greedy: 0",
        26,
        7,
    )
    pool.run("condor_qedit", cluster, "Forgiven", "true")
    pool.job_when(cluster, "JobStatus == 2")
    pool.run("condor_qedit", cluster, "Doomed", "true")
    assert "SYSTEM_PERIODIC_REMOVE" in pool.finished(cluster)["RemoveReason"]


def test_no_policy_releases_what_a_person_held(pool):
    by_person = submit(pool, "exec sleep 600", "periodic_release = true")
    pool.run("condor_hold", by_person)
    at_submit = submit(pool, "exec sleep 600", "periodic_release = true", "hold = true")
    assert pool.job_when(at_submit, "JobStatus == 2")["LastHoldReasonCode"] == 15
    assert pool.job_when(by_person, HELD)["HoldReasonCode"] == 1


def test_leave_in_queue(pool):
    cluster = submit(pool, "true", "leave_in_queue = Fetched =!= true", queue="queue 2")
    assert logged(pool).count(5) == 2
    assert [ad["JobStatus"] for ad in pool.jobs(f"ClusterId == {cluster}")] == [4, 4]
    pool.run("condor_qedit", f"{cluster}.0", "Fetched", "true")
    pool.run("condor_rm", f"{cluster}.1")
    assert [ad["JobStatus"] for ad in pool.jobs(f"ClusterId == {cluster}")] == [3]
    pool.run("condor_rm", "-forcex", f"{cluster}.1")
    assert len(pool.history(f"ClusterId == {cluster}")) == 2


def test_priority_orders_a_users_jobs_also_on_a_reused_claim(pool):
    commands = "request_cpus = 4", "arguments = $(p)", "priority = $(p)"
    submit(pool, "echo $1 >> order", *commands, queue="queue p in 1 5 3 9")
    logged(pool)
    assert (pool.work / "order").read_text().split() == ["9", "5", "3", "1"]


@pytest.mark.parametrize("limit", ["max_idle = 1", "max_materialize = 1"])
def test_deferred_jobs_all_run(pool, limit):
    submit(pool, "true", limit, queue="queue 6")
    assert logged(pool).count(5) == 6


def test_max_materialize_bounds_the_jobs_in_the_queue(pool):
    cluster = submit(pool, "exec sleep 600", "max_materialize = 2", queue="queue 6")
    wait_for(lambda: len(pool.jobs(f"ClusterId == {cluster} && {STARTED}")) == 2)
    assert len(pool.jobs(f"ClusterId == {cluster}")) == 2


def test_match_time_values_come_from_the_slot(pool):
    submit(pool, 'echo "$@" > said', "arguments = $$(Flavour) $$(Nothing:plain) $$([Cpus + 1])")
    logged(pool)
    assert (pool.work / "said").read_text() == "mint plain 2\n"
    assert (
        "Nothing" in pool.job_when(submit(pool, "", "arguments = $$(Nothing)"), HELD)["HoldReason"]
    )


def test_an_edit_makes_a_job_match(pool):
    cluster = submit(pool, "true", "request_memory = 1TB")
    pool.run("condor_qedit", cluster, "RequestMemory", "100")
    assert pool.finished(cluster)["JobStatus"] == 4


def test_periodic_expressions_see_the_time_of_the_current_run(pool):
    rule = "periodic_remove = NumJobStarts > 0 && RemoteWallClockTime > 1"
    ad = pool.finished(submit(pool, "sleep 600", rule))
    assert (ad["JobStatus"], ad["NumJobStarts"]) == (3, 1)


def test_holds_are_counted_by_reason(pool):
    rules = (
        "on_exit_hold = true",
        "periodic_release = NumHoldsByReason.JobPolicy < 2",
        "periodic_remove = NumHoldsByReason.JobPolicy == 2",
    )
    ad = pool.finished(submit(pool, "exit 1", *rules))
    assert (ad["JobStatus"], ad["NumHolds"]) == (3, 2)


def test_a_job_is_run_again_with_more_disk(pool):
    script = "head -c 20000000 /dev/zero > big; grep -qx 'Disk = 51200' .machine.ad || sleep 600"
    commands = ("should_transfer_files = YES", 'transfer_output_files = ""', "request_disk = 10MB")
    ad = pool.finished(submit(pool, script, *commands, "+RetryRequestDisk = {51200}"))
    assert (ad["ExitCode"], ad["NumJobStarts"], ad["RequestDisk"]) == (0, 2, 51200)


@pytest.mark.parametrize(
    ("commands", "outcome"),
    [
        ([], {"ExitCode": 0}),
        (["noop_job_exit_signal = 9"], {"ExitSignal": 9}),
        (["noop_job_exit_signal = 9", "noop_job_exit_code = 3"], {"ExitCode": 3}),
    ],
)
def test_a_noop_job_ends_without_running(pool, commands, outcome):
    ad = pool.finished(submit(pool, "exit 1", "noop_job = true", *commands))
    assert {name: ad[name] for name in ("ExitCode", "ExitSignal") if name in ad} == outcome
    assert logged(pool) == [0, 5]


def test_noop_job_is_decided_for_each_job(pool):
    submit(
        pool, "echo $1 >> ran", "arguments = $(Process)", "noop_job = ProcId != 1", queue="queue 3"
    )
    assert logged(pool).count(5) == 3
    assert (pool.work / "ran").read_text() == "1\n"


def test_max_jobs_running_runs_jobs_one_after_another(make_pool):
    pool = make_pool(config={"MAX_JOBS_RUNNING": 1}, workers={"default": workers()}).start()
    submit(pool, "true", "request_memory = 1 + $(Process)", queue="queue 3")
    assert logged(pool) == [0, 0, 0, 1, 5, 1, 5, 1, 5]


def test_a_job_can_avoid_the_machines_that_it_has_failed_on(make_pool):
    pool = make_pool(workers={"default": workers(2)}).start()
    commands = (
        "job_machine_attrs = Machine, Cpus",
        "job_machine_attrs_history_length = 3",
        "requirements = TARGET.Machine =!= MachineAttrMachine0",
        "max_retries = 3",
    )
    ad = pool.finished(submit(pool, "exit 1", *commands))
    last, before, earlier = (ad[f"MachineAttrMachine{age}"] for age in range(3))
    assert last == earlier != before
    assert ad["LastRemoteHost"].endswith(last)
    assert (ad["MachineAttrCpus2"], "MachineAttrCpus3" in ad) == (1, False)
