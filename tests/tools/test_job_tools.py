import json
import os
import subprocess

import pytest

from condorpool.views.progress import Bars, Tally
from tests.harness import wait_for

pytestmark = pytest.mark.live

IDLE = "executable = /bin/sleep\narguments = 600\nrequirements = false\n"
SLEEP = "executable = /bin/sleep\narguments = 600\nqueue\n"


def out(pool, *command, **options):
    return pool.run(*command, **options).stdout


def rows(text, first):
    """The words of each line under the heading that starts with `first`."""
    heading = next(line for line in text.splitlines() if line.startswith(first))
    return [line.split() for line in text.split(heading + "\n")[1].split("\n\n")[0].splitlines()]


def failure(pool, *command, **options):
    done = pool.run(*command, check=False, **options)
    assert done.returncode == 1
    return done.stderr.strip()


def test_the_views_of_the_queue(pool):
    idle = pool.submit(IDLE + "batch_name = sweep\nqueue 3", user="ann")
    running = pool.submit(SLEEP, user="ann")
    other = pool.submit(IDLE + "queue", user="bob")
    pool.run("condor_hold", f"{idle}.1", "-reason", "wait \x1b[2J", "-subcode", 7, user="ann")
    wait_for(lambda: pool.jobs(f"ClusterId == {running} && JobStatus == 2"))

    def q(*arguments):
        return out(pool, "condor_q", *arguments, user="ann")

    batches = q()
    assert rows(batches, "OWNER")[0][4:] == ["_", "_", "2", "1", "3", f"{idle}.0-2"]
    assert "Total for ann: 4 jobs; 0 completed, 0 removed, 2 idle, 1 running, 1 held" in batches
    assert "Total for all users: 5 jobs" in batches and "bob" not in batches
    assert "bob" in q("-allusers") and "bob" in q(other)
    # Nextflow looks for this heading, and takes the sixth word for the status.
    assert [row[5] for row in rows(q("-nobatch"), " ID ")] == ["I", "H", "I", "R"]
    [held] = rows(q("-hold"), " ID ")
    assert held[4:7] == ["1/7", "wait", "[2J"]
    assert rows(q("-run"), " ID ")[0][-1].startswith("slot1_")
    assert [row[-1] for row in rows(q("-idle", "-aaf", "ProcId * 2"), " ID ")] == ["0", "4"]
    assert "Total for query: 1 jobs" in q("-totals", "-const", "ProcId == 2")
    # Parsl's question.
    assert q(f"{idle}.1", f"{running}.0", "-af:jr", "JobStatus") == f"{idle}.1 5\n{running}.0 2\n"
    assert [ad["ProcId"] for ad in json.loads(q(idle, "-json", "-limit", 2))] == [0, 1]
    assert q("999", "-af", "Owner") == ""
    assert f"Job {idle}.1 is held" in q("-better-analyze", f"{idle}.1")
    assert "has no schedd 'x'" in failure(pool, "condor_q", "-name", "x")


def test_actions_answer_in_htcondors_words(pool):
    c = pool.submit(IDLE + "queue 2", user="ann")
    assert out(pool, "condor_hold", f"{c}.0") == f"Job {c}.0 held\n"
    assert failure(pool, "condor_hold", f"{c}.0") == f"Job {c}.0 already held"
    assert failure(pool, "condor_release", f"{c}.1") == f"Job {c}.1 not held to be released"
    assert out(pool, "condor_release", "ann") == 'All jobs of user "ann" have been released\n'
    assert failure(pool, "condor_vacate_job", f"{c}.0") == f"Job {c}.0 not running to be vacated"
    assert "not in `X' state" in failure(pool, "condor_rm", "-forcex", f"{c}.0")
    assert failure(pool, "condor_rm", 999, "999.0").splitlines() == [
        "Job 999.0 not found",
        "Couldn't find/remove all jobs in cluster 999",
    ]
    assert "Permission denied" in failure(pool, "condor_rm", f"{c}.0", user="bob")
    assert "Couldn't find/remove all jobs" in failure(pool, "condor_rm", "-all", user="bob")
    assert "Couldn't find" in failure(pool, "condor_rm", "")
    assert "is not UTF-8" in failure(pool, "condor_rm", c, "-reason", os.fsdecode(b"\xff"))
    assert failure(pool, "condor_rm", "-held") == "Couldn't find/remove all held jobs"
    assert len(pool.jobs(f"ClusterId == {c} && JobStatus == 1")) == 2
    assert out(pool, "condor_rm", "-const", f"ClusterId == {c}", "-reason", "typo") == (
        f"All jobs matching constraint (ClusterId == {c}) have been marked for removal\n"
    )
    [ad] = wait_for(lambda: pool.history(f"ClusterId == {c} && ProcId == 1"))
    assert ad["RemoveReason"].startswith("typo")


def test_a_vacated_job_starts_again(pool):
    c = pool.submit(SLEEP)
    wait_for(lambda: pool.jobs(f"ClusterId == {c} && NumJobStarts == 1"))
    assert out(pool, "condor_vacate_job", "-fast", c).endswith("have been fast-vacated\n")
    wait_for(lambda: pool.jobs(f"ClusterId == {c} && NumJobStarts == 2"))


def test_prio_and_qedit(pool):
    c = pool.submit(IDLE + "queue 2", user="ann")
    pool.run("condor_prio", "-p", "-2", c)
    pool.run("condor_prio", "+5", f"{c}.1")
    assert out(pool, "condor_qedit", c, "Next", "ProcId + 1", r'Dir="C:\new"').splitlines() == [
        'Set attribute "Dir" for 2 matching jobs.',
        'Set attribute "Next" for 2 matching jobs.',
    ]
    pool.write("edits", "\ufeffSize = 7\r\n")
    pool.run("condor_qedit", "-owner", "ann", "-const", "ProcId == 0", "-edits", "edits")
    assert "Would set" in out(pool, "condor_qedit", "-dry", c, "Size", "9")
    shown = out(pool, "condor_q", c, "-af", "JobPrio", "Next", "Dir", "Size")
    assert shown == "-2 1 C:\\new 7\n3 2 C:\\new undefined\n"
    pool.run("condor_qedit", f"{c}.0", "RequestMemory", "2GB", "RequestDisk=1M")
    asked = ("RequestMemory", "RequestDisk", "ServerTime >= QDate")
    assert out(pool, "condor_q", f"{c}.0", "-af", *asked) == "2048 1024 true\n"
    assert "cannot be edited" in failure(pool, "condor_qedit", c, "Owner", '"x"')
    assert "permission denied" in failure(pool, "condor_qedit", c, "A", "1", user="bob")
    assert "no job" in failure(pool, "condor_qedit", 999, "A", "1")


def test_history(pool):
    c = pool.submit(IDLE + "queue 4")
    for proc in range(4):
        pool.run("condor_rm", f"{c}.{proc}")
        wait_for(lambda proc=proc: pool.history(f"ClusterId == {c} && ProcId == {proc}"))

    def procs(*arguments):
        return out(pool, "condor_history", *arguments, "-af", "ProcId").split()

    assert procs(c) == ["3", "2", "1", "0"]
    assert procs(c, "-forwards", "-match", 2) == ["0", "1"]
    assert procs("-since", f"{c}.1") == ["3", "2"]
    assert procs(c, "-const", "ProcId != 1", "-since", "ProcId == 1") == ["3", "2"]
    [row] = rows(out(pool, "condor_history", f"{c}.2"), " ID ")
    assert (row[0], row[5], row[-2:]) == (f"{c}.2", "X", ["sleep", "600"])


def test_a_dag_is_shown_with_its_nodes(pool):
    pool.write("true.sub", "executable = /bin/true\nqueue")
    pool.write("idle.sub", IDLE + "queue")
    pool.write("a.dag", "JOB A true.sub\nJOB B idle.sub\nPARENT A CHILD B\n")
    pool.run("condor_submit_dag", "a.dag")
    [dag] = wait_for(lambda: pool.jobs("DAG_NodesDone == 1 && DAG_NodesQueued == 1"))
    id = dag["ClusterId"]
    wait_for(lambda: pool.jobs('DAGNodeName == "B"'))
    assert [row[1] for row in rows(out(pool, "condor_q", "-dag", id), " ID ")][1:] == ["|-B"]
    [batch] = rows(out(pool, "condor_q", id), "OWNER")
    assert (batch[1], batch[4:8]) == (f"a.dag+{id}", ["1", "_", "1", "2"])
    assert "1 of 2 done, 1 idle" in out(pool, "condor_watch_q", id, "-exit", "any,idle")


def test_watch_q_is_plain_in_a_pipe(pool):
    c = pool.submit("executable = /bin/sleep\narguments = 0.3\nhold = true\nlog = log\nqueue 3")
    held = pool.run("condor_watch_q", "-clusters", c, "-exit", "any,held,4", check=False)
    assert (held.returncode, held.stdout) == (4, f"ID: {c}: 0 of 3 done, 3 held\n")
    command = ["condor_watch_q", "-clusters", str(c), "-interval", "0.1"]
    with subprocess.Popen(command, env=pool.env, stdout=subprocess.PIPE, text=True) as watch:
        watch.stdout.readline()
        pool.run("condor_release", c)
        assert watch.communicate(timeout=60)[0].endswith(f"ID: {c}: 3 of 3 done\n")
    assert watch.returncode == 0
    wait_for((pool.work / "log").read_text)
    assert out(pool, "condor_watch_q", "-files", "log").endswith("log: 3 of 3 done\n")


def test_watch_q_tells_failed_and_removed_jobs_from_those_that_are_done(pool):
    c = pool.submit(
        "shell = exit $(Process)\nsuccess_exit_code = 1\nmax_retries = 0\nhold = true\n"
        "log = log\nqueue 4"
    )
    command = ["condor_watch_q", str(c), "-interval", "0.1", "-exit", "all,done,3"]
    with subprocess.Popen(command, env=pool.env, stdout=subprocess.PIPE, text=True) as watch:
        watch.stdout.readline()
        pool.run("condor_rm", f"{c}.3")
        pool.run("condor_release", c)
        assert watch.communicate(timeout=60)[0].endswith("1 of 4 done, 2 failed, 1 removed\n")
    assert watch.returncode == 3
    by_log = out(pool, "condor_watch_q", "-files", "log")
    assert by_log.endswith("3 of 4 done, 1 removed, 2 did not exit with 0\n")


def test_batches_of_one_name_have_a_bar_each(capsys):
    with Bars() as bars:
        bars.show([Tally("fit", 2, 1), Tally("fit", 2, 1)])
    assert capsys.readouterr().out == "fit: 1 of 2 done\nfit (2): 1 of 2 done\n"


def test_watch_q_draws_bars_on_a_terminal(pool):
    c = pool.submit(IDLE + "batch_name = [red]sweep\nqueue 7")
    with pool.on_terminal("condor_watch_q", c, "-exit", "all,idle") as shows:
        for part in ("[red]sweep", "0/7", "\x1b["):
            shows(part)
