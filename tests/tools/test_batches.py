"""A batch as a whole: exactly its jobs, why they failed, and what they should have requested."""

import pytest

import condorpool
from condorpool.classad import ClassAd, Expr
from condorpool.views.advice import advice_for
from condorpool.views.batch_report import BatchId, batch_report, report_of
from tests.harness import wait_for

GIB = 1 << 20


def job(**attrs):
    """One that has succeeded after a minute, and fits its requests."""
    requests = {"RequestMemory": 512, "RequestDisk": GIB, "RequestCpus": 1}
    used = {"MemoryUsage": 400, "DiskUsage": GIB // 2, "CpusUsage": 0.98}
    run = {"JobStatus": 4, "ExitCode": 0, "NumJobStarts": 1, "ActivationExecutionDuration": 60}
    return ClassAd({"ClusterId": 1, "JobSubmitFile": "/w/a.sub", **requests, **used, **run} | attrs)


OUTGROWN = {"JobStatus": 5, "HoldReasonCode": 34, "HoldReasonSubCode": 102, "MemoryUsage": 530}
OUTGROWN |= {"MemoryProvisioned": 512, "ActivationExecutionDuration": 0}
HUGE = {"RequestMemory": 8192}


@pytest.mark.parametrize(
    ("jobs", "expected"),
    [
        ([{}], []),
        ([HUGE], ["wasteful request_memory = 512MB"]),
        ([HUGE | {"ActivationExecutionDuration": 2}], []),
        ([HUGE | {"ExitCode": 1}], []),
        ([HUGE | {"ExitCode": 1, "JobSuccessExitCode": 1}], ["wasteful request_memory = 512MB"]),
        ([HUGE | {"JobStatus": 2}], []),
        ([HUGE, HUGE | {"JobStatus": 2, "MemoryUsage": 7000}], []),
        ([HUGE, HUGE | {"MemoryUsage": 1600}], ["wasteful request_memory = 2GB"]),
        (
            [HUGE, HUGE | {"MemoryUsage": 7000, "JobSubmitFile": "b.sub"}],
            ["wasteful request_memory = 512MB"],
        ),
        ([{"RequestMemory": 256, "MemoryUsage": 2}], []),
        ([{"RequestMemory": 128}], ["too small request_memory = 512MB"]),
        ([{}, OUTGROWN], ["too small request_memory = 1152MB"]),
        ([OUTGROWN | {"RequestMemory": 2048}], []),
        ([{"RequestDisk": 50 * GIB}], ["wasteful request_disk = 640MB"]),
        ([{"DiskUsage": 8 * GIB}], ["too small request_disk = 10GB"]),
        ([{"RequestDisk": Expr("DiskUsage")}], []),
        ([{"RequestCpus": 8}], ["wasteful request_cpus = 1"]),
        ([{"RequestCpus": 8, "CpusUsage": 5.5}], []),
        ([{"CpusUsage": 3.7}], ["too small request_cpus = 4"]),
        ([{"CpusUsage": 3.7, "ActivationExecutionDuration": 1}], []),
        ([{"RequestMemory": float("inf"), "DiskUsage": float("nan"), "CpusUsage": "x"}], []),
        ([{"NumJobStarts": 0, "DiskUsage": 8 * GIB}], []),
    ],
)
def test_advice(jobs, expected):
    advice = advice_for(job(**attrs) for attrs in jobs)
    assert [f"{each.verdict} {each.command}" for each in advice] == expected


def test_failures_are_grouped_by_cause():
    held = {"JobStatus": 5, "HoldReasonCode": 34}
    endings = [
        {},
        {"ExitCode": 3, "JobSuccessExitCode": 3},
        {"ExitCode": 0, "JobSuccessExitCode": 3},
        *[{"ExitCode": 7}] * 3,
        {"ExitBySignal": True, "ExitSignal": 9},
        held | {"HoldReason": "The job used 300 MB"},
        held | {"HoldReason": "The job used 1400 MB"},
        {"JobStatus": 3, "RemoveReason": "by ann", "ExitCode": 7},
        {"JobStatus": 1, "ExitCode": 7},
    ]
    report = report_of(job(ProcId=n, **attrs) for n, attrs in enumerate(endings))
    assert [(str(cause), [proc for _, proc in jobs]) for cause, jobs in report.failures] == [
        ("exited with code 7", [3, 4, 5]),
        ("held: The job used 300 MB", [7, 8]),
        ("exited with code 0", [2]),
        ("killed by signal 9 (SIGKILL)", [6]),
        ("removed: by ann", [9]),
    ]
    assert report.counts == {"succeeded": 2, "failed": 5, "held": 2, "removed": 1, "idle": 1}


@pytest.mark.live
def test_a_batch_has_exactly_its_jobs_in_queue_and_history(make_pool):
    pool = make_pool(schedd={"replicas": 2}).start()
    names = ["run 3", "2026", "run1", "run10", "RUN1", 'a "b" \\ || true']
    held, found = {"shell": "true", "hold": "true"}, {}
    for schedd, user in (("schedd-0", "ann"), ("schedd-0", "bob"), ("schedd-1", "ann")):
        with condorpool.connect(pool.profile(user), schedd=schedd) as api:
            for name in names if not found else ["run1"]:
                [cluster] = api.submit(held | {"batch_name": name}, count=2).clusters
                api.remove((cluster, 1))
                [ad] = api.jobs((cluster, 0))
                assert BatchId.of(schedd, ad) == BatchId(schedd, user, name)
                found[BatchId.of(schedd, ad)] = cluster
    with condorpool.connect(pool.layout.profile) as api:
        for batch, cluster in found.items():
            jobs = [(job.id, job.state) for job in batch_report(api, batch).jobs]
            assert jobs == [((cluster, 0), "held"), ((cluster, 1), "removed")]
        assert not batch_report(api, BatchId("schedd-0", "bob", cluster=1)).jobs
        waiting = {"shell": "true", "requirements": "false", "max_idle": "2"}
        many = api.at("schedd-0").submit(waiting, count=5)
        report = batch_report(api, BatchId("schedd-0", api.user, cluster=many.clusters[0]))
        assert (len(report.jobs), report.deferred) == (2, 3)

    pool.write(
        "job.py",
        "import sys, time\nif sys.argv[1] == '0':\n x = b'x' * 2**28\n time.sleep(99)\nexit(7)",
    )
    text = "shell = python3 job.py $(Process)\nrequest_memory = 100\nbatch_name = 2026\nqueue 3"
    cluster = pool.submit(text, "-name", "schedd-0")
    pool.job_when(cluster, "JobStatus == 5")
    wait_for(lambda: len(pool.history(f"ClusterId == {cluster}")) == 2)
    for arguments in ([cluster], ["-batch", "2026"]):
        why = pool.run("condor_why", "-name", "schedd-0", *arguments).stdout
        assert "3 job(s); 1 held, 2 failed." in why
        assert f"2 exited with code 7 [{cluster}.1, {cluster}.2]" in why
        assert "request_memory is too small: 1 job(s)" in why
    assert (
        "Try request_memory = "
        in pool.run("condor_why", "-name", "schedd-0", f"{cluster}.0").stdout
    )
    assert "has no batch" in pool.run("condor_why", "-batch", "run", check=False).stderr


@pytest.mark.live
def test_a_batch_that_the_history_has_dropped_in_part_says_so(make_pool):
    pool = make_pool(config={"MAX_HISTORY_JOBS": 1}).start("collector", "schedd-0")
    cluster = pool.submit("shell = true\nhold = true\nbatch_name = a\nqueue 5")
    pool.run("condor_qedit", f"{cluster}.4", "JobBatchName", '"b"')
    pool.run("condor_rm", *(f"{cluster}.{proc}" for proc in range(3)))
    wait_for(lambda: len(pool.history("true")) == 1)
    gone = "1 removed, 2 no longer in the history."
    assert f"5 job(s); 2 held, {gone}" in pool.run("condor_why", cluster).stdout
    assert f"4 job(s); 1 held, {gone}" in pool.run("condor_why", "-batch", "a").stdout


@pytest.mark.live
def test_advice_on_a_wasteful_request_allows_for_a_short_peak(pool):
    pool.write("job.py", "import time\ntime.sleep(5)\nb'x' * (350 << 20)\ntime.sleep(6)")
    cluster = pool.submit(
        "shell = python3 job.py\ntransfer_input_files = job.py\n"
        "request_memory = 1GB\nrequest_cpus = 2\nqueue"
    )
    pool.finished(cluster)
    why = pool.run("condor_why", cluster).stdout
    assert "request_memory is wasteful" in why and "request_memory = 512MB" in why
    assert "This would have fitted: request_cpus = 1" in why


@pytest.mark.live
def test_a_search_for_later_clusters_finds_them_in_whichever_order_they_ended(pool):
    a, b, c = (pool.submit("shell = true\nhold = true\nqueue") for _ in range(3))
    with condorpool.connect(pool.layout.profile) as api:
        for cluster in (b, a, c):
            api.remove(cluster)
            pool.finished(cluster)

        def found(constraint, **options):
            return [ad["ClusterId"] for ad in api.history(constraint=constraint, **options)]

        assert found(f"ClusterId > {a}") == [c, b]
        assert found(f"true && (ClusterId > {a} && ProcId > -1)", forwards=True) == [b, c]
        assert found(f"ClusterId > {b} || ClusterId == {a}") == [c, a]
        assert found(f"ClusterId > {c}") == found(f"ClusterId > {2**63 - 1}") == []
