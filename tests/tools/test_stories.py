"""A job's story, its stderr and lost workers, on a real pool."""

import re
import time
from signal import SIGCONT, SIGSTOP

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

    why = pool.run("condor_why", cluster).stdout
    assert why.startswith(f"Job {cluster}.0 is disconnected: the schedd lost touch with {machine}")
    assert re.search(r"reruns at [\d:]+ \(in \d+ min\)", why)
    warning = rf"lost touch with {machine} .* Disconnected.* job {cluster}\.0\. To rerun at \d"
    assert re.search(warning, pool.run("condor_q").stderr)
    doubt = "1 running, 0 held, 0 suspended (1 disconnected, and perhaps not running)"
    for view in ("-batch", "-nobatch", "-totals"):
        assert pool.run("condor_q", view).stdout.count(doubt) == 3
    assert " [disconnected] sh " in pool.run("condor_q", "-nobatch").stdout
    assert " [disconnected] slot" in pool.run("condor_q", "-run").stdout
    assert pool.run("condor_q", user="bob").stdout.count("disconnected") == 1  # of all users
    assert not pool.run("condor_q", "-allusers", "-constraint", "false").stderr
    assert not pool.run("condor_q", user="bob").stderr
    assert re.search(warning, pool.run("condor_watch_q", "-exit", "any,running").stdout)
    assert re.search(warning, pool.run("condorpool", "doctor", "-wait", 0, check=False).stdout)
    wait_for(lambda: f"disconnected: {machine}" in pool.run("condor_status").stdout)

    pool.start(name)  # on its disk, which proves the job gone
    pool.job_when(cluster, "NumJobStarts == 2")
    why = pool.run("condor_why", cluster).stdout
    assert f"attempt 1 on {machine} was lost: its worker restarted" in why
    assert f"{machine} is gone with 1 job(s): its worker restarted" in pool.log("schedd-0")
    pool.run("condor_rm", cluster)
    killing = f"sending SIGTERM to job {cluster}.0 of schedd-0 (attempt 2, of "
    wait_for(lambda: killing in pool.log(name))


def test_why_tells_the_story_of_a_finished_job_and_leaves_out_none_that_was_named(pool):
    script = "printf \\\\033[2Joops >&2; exit 7"
    cluster = pool.submit(shell_job(script, "max_retries = 1"), user="ann")
    pool.finished(cluster)
    lines = pool.run("condor_why", f"{cluster}.0", user="ann").stdout.splitlines()
    assert [line.split()[2:4] for line in lines[2:-2]] == [
        ["submitted", "by"],
        *[["attempt", "1"]] * 2,
        ["requeued:", "The"],
        *[["attempt", "2"]] * 2,
        ["completed"],
    ]
    assert lines[-2:] == ["  The stderr of attempt 2 ends with:", "  |  [2Joops"]
    assert "oops" not in pool.run("condor_why", cluster, user="bob").stdout
    held = pool.submit(shell_job("true", "hold = true"))
    answers = pool.run("condor_why", f"{held}.0", f"{cluster}.0", "999.0").stdout
    for words in ("is held", "with exit code 7", "999.0 is in neither"):
        assert words in answers


def test_no_tool_is_mute_or_sure_while_a_daemon_is_silent(make_pool):
    pool = make_pool(schedd={"replicas": 2}, workers={}).start()
    for schedd in ("schedd-0", "schedd-1"):
        assert pool.submit(shell_job("true", "hold = true"), "-name", schedd) == 1
    why = pool.run("condor_q", "-global", "-better-analyze", "1.0").stdout
    for schedd in ("schedd-0", "schedd-1"):
        assert f"Job 1.0 of {schedd} is held" in why
        assert f"condor_release -name {schedd} 1.0" in why
    assert "schedd-1" in pool.run("condor_history", "-name", "schedd-1").stderr

    watch = ("condor_watch_q", "-name", "schedd-1")
    with pool.on_terminal(*watch) as shows:
        shows("1 held")
        pool.signal("schedd-1", SIGSTOP)
        try:
            with pool.on_terminal("sh", "-c", "condor_q -name schedd-1 2>&1 || true") as q_shows:
                q_shows("Waiting for schedd-1 to answer")
                shows("Waiting for schedd-1: it does not answer. The figures are from")
                pool.signal("schedd-1", SIGCONT)
        finally:
            pool.signal("schedd-1", SIGCONT)
        shows("The figures are current")
        pool.run("condor_rm", "-name", "schedd-1", 1)

    pool.kill("schedd-1")
    wait_for(lambda: "no word from schedd-1," in pool.run("condor_userprio").stderr)
    wait_for(lambda: "no ad of schedd-1" in pool.run("condor_status", "-submitters").stderr)
    idle = pool.submit(shell_job("true"), "-name", "schedd-0")
    pool.kill("collector")
    why = ("condor_why", "-name", "schedd-0", idle)
    wait_for(lambda: "whether another could is unknown" in pool.run(*why).stdout)
    pool.start("collector")
    assert "has just started" in pool.run("condor_status").stderr
