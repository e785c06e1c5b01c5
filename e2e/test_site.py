"""A worker outside the cluster, behind a real NAT that forgets idle connections."""

import os
import subprocess
import time

import pytest

from e2e.harness import ROOT, run, wait_for

pytestmark = [
    pytest.mark.together,
    pytest.mark.skipif(
        os.environ.get("E2E_DRIVER") != "embedded", reason="the NAT is built on the embedded node"
    ),
]

NODE = "10.244.0.1"
NAT_FORGETS_AFTER = 30


@pytest.fixture(scope="module")
def pool(shared_namespace):
    expose = {"type": "NodePort", "host": NODE}
    return shared_namespace.pool(workers={}, expose=expose, sites=[{"name": "lab"}]).ready()


@pytest.fixture(scope="module")
def site_worker(pool, tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    join_file = folder / "lab.join"
    wait_for(lambda: pool.condor("join-file", "lab", join_file, check=False).returncode == 0)
    assert join_file.stat().st_mode & 0o777 == 0o600
    run(ROOT / "e2e" / "clusters" / "nat-site")
    command = ["condorpool", "worker", "--join", join_file, "--dir", folder / "state"]
    with subprocess.Popen(["ip", "netns", "exec", "site", *command]) as worker:
        try:
            wait_for(pool.machines)
            yield worker
        finally:
            worker.kill()


def run_job(pool, name):
    """Run a job that shows the addresses of its host."""
    pool.submit(f"""
        executable = /bin/cat
        transfer_executable = false
        should_transfer_files = YES
        arguments = /proc/net/fib_trie
        output = {name}.out
        log = {name}.log
        queue
    """)
    pool.wait(f"{name}.log")
    return (pool.work / f"{name}.out").read_text()


def test_it_runs_a_job_after_a_long_quiet_spell(pool, site_worker):
    assert "10.251.0.2" in run_job(pool, "first")
    time.sleep(NAT_FORGETS_AFTER + 10)  # the quiet spell itself
    assert "10.251.0.2" in run_job(pool, "later")


def test_its_jobs_can_be_looked_into(pool, site_worker):
    pool.write("job.sh", "#!/bin/sh\necho started; echo here >mark; sleep 600", 0o755)
    cluster = pool.submit("executable = job.sh\noutput = out\nqueue")
    job = f"{cluster}.0"
    wait_for(lambda: pool.condor("tail", job, check=False).stdout == "started\n")
    wait_for(lambda: pool.condor("ssh_to_job", job, "cat", "mark", check=False).stdout == "here\n")
    pool.condor("rm", job)


def test_it_gets_config_pushes(pool, site_worker):
    pool.patch(sites=[{"name": "lab", "config": {"STARTD_ATTRS": "Room", "Room": 7}}])
    wait_for(lambda: {row[0] for row in pool.table("status", "-af", "Room")} == {"7"})


def test_removing_the_site_revokes_it(pool, site_worker):
    pool.patch(sites=[])
    wait_for(lambda: not pool.machines())
    assert "has no site 'lab'" in pool.condor("join-file", "lab", check=False).stderr
