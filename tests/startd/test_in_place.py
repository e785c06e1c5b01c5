"""A job whose inputs were not uploaded runs in its submit directory, or not at all."""

import json
import shutil

import pytest

from condorpool.job import HoldCode
from condorpool.wire.messages.queue import NewCluster, ReserveClusters, Submit
from tests.harness import Pool, workers
from tests.startd.support import SANDBOXED, outcome, read, run, start

pytestmark = pytest.mark.live


def test_another_domain_is_not_matched(pool):
    cluster = start(pool, "", '+FileSystemDomain = "elsewhere"')
    run(pool, "", name="later")
    assert pool.job_when(cluster, "JobStatus == 1")["NumJobStarts"] == 0


@pytest.mark.parametrize(
    ("attrs", "cause"),
    [
        ({"FileSystemDomain": "elsewhere"}, 'FileSystemDomain "elsewhere"'),
        ({"ShouldTransferFiles": "NO", "RequiredVolumes": "/data"}, "shared volume /data"),
        ({"FileSystemDomain": ""}, "job.sh was not uploaded"),
        ({"ShouldTransferFiles": "YES"}, "job.sh was not uploaded"),
    ],
)
def test_a_worker_that_cannot_reach_the_inputs_holds_the_job(pool, attrs, cause):
    """Such jobs come from older tools, or from edits."""
    script = pool.write("job.sh", "#!/bin/sh\n", 0o755)
    ad = {"Cmd": str(script), "Iwd": str(pool.work), "Requirements": True, "JobUniverse": 5}
    ad |= {"RequestCpus": 1, "RequestMemory": 32, "RequestDisk": 1024} | attrs
    with pool.connect("schedd-0") as schedd:
        cluster = schedd.call(ReserveClusters(1))
        schedd.call(Submit([NewCluster(cluster, [{}], ad)]))
    ad = pool.job_when(cluster, "JobStatus == 5")
    assert ad["HoldReasonCode"] == HoldCode.TRANSFER_INPUT_ERROR
    assert cause in ad["HoldReason"]


def test_domains_are_compared_as_requirements_compare_them(pool):
    domain = f'+FileSystemDomain = "{pool.layout.domain.upper()}"'
    assert run(pool, "pwd", domain) == f"{pool.work}\n"


def test_a_job_without_a_domain_takes_its_inputs_along(pool):
    pool.write("data", "sent\n")
    commands = '+FileSystemDomain = ""\ntransfer_input_files = data'
    said, where = run(pool, "cat data; pwd", commands).split()
    assert (said, where != str(pool.work)) == ("sent", True)


def test_an_empty_directory_is_input_enough(pool):
    (pool.work / "empty").mkdir()
    cluster = pool.submit(f"shell = true\ntransfer_input_files = empty/\n{SANDBOXED}\nqueue")
    assert outcome(pool, cluster)["ExitCode"] == 0


def test_a_local_pool_may_name_its_domain(make_pool):
    pool = make_pool(config={"FILESYSTEM_DOMAIN": "lab"}).start()
    assert run(pool, "pwd") == f"{pool.work}\n"


def test_queued_jobs_run_after_the_host_is_renamed(tmp_path, monkeypatch):
    pool = Pool(tmp_path)
    try:
        cluster = start(pool.start("collector", "schedd-0"), "pwd")
    finally:
        pool.close()
    monkeypatch.setattr("socket.gethostname", lambda: "renamed")
    pool.work.rename(aside := tmp_path / "aside")
    pool = Pool(tmp_path)
    aside.rename(pool.work)
    try:
        pool.start().run("condor_wait", "job.log")
        assert outcome(pool, cluster)["ExitCode"] == 0
        assert read(pool, "job.out") == f"{pool.work}\n"
    finally:
        pool.close()


@pytest.mark.parametrize("transfer", ["YES", "NO", "NO\nuniverse = local"])
def test_remote_initialdir_moves_only_the_working_directory(pool, transfer):
    """As for vanilla jobs on HTCondor 25.14."""
    pool.write("in", "of the job\n")
    there = pool.write("there/in", "of that directory\n").parent
    commands = f"remote_initialdir = {there}\ninput = in\nshould_transfer_files = {transfer}"
    said = run(pool, "pwd; echo $_CONDOR_JOB_IWD; cat - in; touch made", commands)
    assert said.splitlines() == [str(there), str(there), "of the job", "of that directory"]
    assert sorted(path.name for path in there.iterdir()) == ["in", "made"]
    ad = outcome(pool, start(pool, "", f"remote_initialdir = {there}/gone"))
    assert ad["HoldReasonCode"] == HoldCode.IWD_ERROR


def test_submitters_that_are_not_the_pools_own_machine(make_pool, tmp_path):
    (data := tmp_path / "data").mkdir()
    groups = {
        name: workers(config={"SHARED_VOLUMES": volumes})
        for name, volumes in (("a", f"{data}:ro"), ("b", str(data)))
    }
    pool = make_pool(config={"FILESYSTEM_DOMAIN": "lab"}, workers=groups).start()
    profile = shutil.copytree(pool.layout.profile, tmp_path / "profile")
    (profile / "profile.json").write_text(json.dumps({"state": str(pool.layout.dir / "courier")}))

    def where(commands="", **variables):
        env = pool.env | {"CONDORPOOL_POOL": str(profile)} | variables
        text = f"shell = echo $PWD $$(WorkerGroup)\noutput = out\nlog = log\n{commands}\nqueue"
        pool.run("condor_submit", input=text, env=env, cwd=data)
        pool.run("condor_wait", "log", env=env, cwd=data)
        return (data / "out").read_text().split()

    assert where()[0] != str(data)
    assert where("should_transfer_files = NO")[0] == str(data)
    assert where(_CONDOR_FILESYSTEM_DOMAIN="lab")[0] == str(data)
    prefers_a = 'rank = WorkerGroup == "a"'
    assert where(prefers_a, _CONDOR_SHARED_VOLUMES=str(data)) == [str(data), "b"]
