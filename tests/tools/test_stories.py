"""A job's story, its stderr and lost workers, on a real pool."""

import time

import pytest

from condorpool import Error, connect
from tests.harness import wait_for, workers

pytestmark = pytest.mark.live


def shell_job(script, more=""):
    return f"""
        executable = /bin/sh
        transfer_executable = false
        arguments = "-c '{script}'"
        error = err.$(Cluster)
        {more}
        queue
    """


@pytest.mark.parametrize("more", ["", "should_transfer_files = NO"])
def test_the_stderr_of_a_failed_job_is_for_its_owner_and_admins(pool, more):
    cluster = pool.submit(
        shell_job("seq 9999 >&2; echo SECRET | tr A-Z a-z >&2; exit 7", more), user="ann"
    )
    assert "secret" not in str(pool.finished(cluster))
    for profile in (pool.profile("ann"), pool.layout.profile):
        with connect(profile) as client:
            tail = client.stderr_tail(cluster)
        assert (tail.attempt, len(tail.text), tail.is_running) == (1, 2048, False)
        assert tail.text.endswith("9999\nsecret\n")
    with connect(pool.profile("bob")) as bob:
        assert "secret" not in repr(story := bob.story(cluster))
        assert [(each.worker, each.exit_code) for each in story.attempts] == [
            (pool.ads("Machine")[0]["Machine"], 7)
        ]
        with pytest.raises(Error, match="belongs to ann"):
            bob.stderr_tail(cluster)
        for unknown in (999, 2**63):
            with pytest.raises(Error, match="schedd-0 has no job"):
                bob.story(unknown)


def test_the_stderr_of_a_running_job_comes_from_its_worker(pool):
    cluster = pool.submit(shell_job("echo working >&2; sleep 300"), user="ann")
    pool.job_when(cluster, "NumJobStarts == 1")
    with connect(pool.layout.profile) as admin:
        assert wait_for(lambda: admin.stderr_tail(cluster).text) == "working\n"
        assert admin.stderr_tail(cluster).is_running
    with connect(pool.profile("bob")) as bob, pytest.raises(Error, match="belongs to ann"):
        bob.stderr_tail(cluster)


def test_a_worker_that_is_killed_for_good_is_named(make_pool):
    pool = make_pool(workers={"default": workers()}).start()
    (name,) = [name for name in pool.commands if name.startswith("worker-")]
    machine = pool.ads("Machine")[0]["Machine"]
    failed = pool.submit(shell_job("echo broken >&2; exit 7"))
    cluster = pool.submit(shell_job("sleep 300", "job_lease_duration = 600"))
    pool.job_when(cluster, "NumJobStarts == 1")
    pool.finished(failed)
    pool.kill(name)
    with connect(pool.layout.profile) as client:
        for _ in ("before", "after a restart of the schedd"):
            (worker,) = wait_for(client.lost_workers)
            (job,) = worker.jobs
            assert (worker.name, job.job, job.reruns) == (machine, (cluster, 0), True)
            assert 400 < job.lease_ends - time.time() < 630
            story = client.story(cluster)
            assert (story.disconnected.worker, story.gaps) == (machine, [])
            assert [event.kind for event in story.events][1:] == ["started", "disconnected"]
            assert client.stderr_tail(failed).text == "broken\n"
            with pytest.raises(Error, match=f"{machine}, which is disconnected"):
                client.stderr_tail(cluster)
            pool.kill("schedd-0")
            pool.start("schedd-0")
