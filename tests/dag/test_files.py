"""The files and the ad that a DAG leaves for programs, and its knobs, as with DAGMan 25.14."""

import json
import re

import pytest

from condorpool.classad.formats import read_ads
from tests.dag.test_live import NOTE, UNTIL_GO, start, trace, wait
from tests.harness import wait_for

pytestmark = pytest.mark.live


def read(pool, name):
    return (pool.work / name).read_text()


def statuses(pool):
    return read_ads(read(pool, "status")) if (pool.work / "status").exists() else []


def test_a_running_dag_has_a_lock_a_submit_file_and_a_full_ad(pool):
    text = f"""
        JOB A note.sub
        JOB B note.sub
        VARS ALL_NODES then="{UNTIL_GO}"
        NODE_STATUS_FILE status 1 ALWAYS-UPDATE
        """
    cluster = start(pool, text, "-maxjobs", "1", "-insert_env", "COLOUR=red")
    assert "COLOUR=red" in read(pool, "a.dag.condor.sub")
    [ad] = pool.jobs(f"ClusterId == {cluster}")
    assert ad["DAG_AdUpdateTime"] >= ad["JobStartDate"] > 0
    assert (ad["DAG_NodesTotal"], ad["DAG_NodesDone"], ad["DAGMan_MaxJobs"]) == (2, 0, 1)
    wait_for(lambda: [each.get("StatusDetails") for each in statuses(pool)[1:2]] == ["not_idle"])
    _, node, _, end = statuses(pool)
    assert (node["JobProcsQueued"], end["NextUpdate"] - end["EndTime"]) == (1, 1)
    assert read(pool, "a.dag.lock") == f"{cluster}\n"
    assert "running already" in pool.run("condor_submit", "a.dag.condor.sub", check=False).stderr
    wait_for(lambda: statuses(pool)[-1]["EndTime"] > end["EndTime"])

    pool.run("condor_qedit", cluster, "DAGMan_MaxJobs", "2")
    wait_for(lambda: trace(pool) == ["A", "B"])
    pool.write("go", "")
    assert wait(pool, cluster) == 0
    assert not (pool.work / "a.dag.lock").exists()
    assert "All jobs Completed!" in read(pool, "a.dag.dagman.out")


def test_a_failed_dag_says_what_became_of_each_node(pool):
    pool.write("inner.dag", "JOB I note.sub")
    text = """
        JOB fails note.sub
        VARS fails then="false"
        RETRY fails 1
        JOB below note.sub
        PARENT fails CHILD below
        JOB pre note.sub
        SCRIPT PRE pre /bin/false
        SUBDAG EXTERNAL sub inner.dag
        NODE_STATUS_FILE status
        """
    cluster = start(pool, text)
    assert wait(pool, cluster) == 1
    whole, *nodes, end = statuses(pool)
    assert (whole["DagStatus"], whole["NodesFutile"], end["NextUpdate"]) == (6, 1, 0)
    assert [re.sub(r"\(\d+\.", "(N.", node["StatusDetails"]) for node in nodes] == [
        "Job proc (N.0.0) failed with status 1 (after 1 node retries)",
        "Had an ancestor node fail",
        "PRE Script failed with status 1",
        "",
    ]
    assert 'NodeStatus = 7; /* "STATUS_FUTILE" */' in read(pool, "status")

    metrics = json.loads(read(pool, "a.dag.metrics"))
    wanted = {"exitcode": 1, "DagStatus": 2, "dagman_id": str(cluster), "rescue_dag_number": 0}
    wanted |= {"nodes": 3, "nodes_failed": 2, "dag_nodes_succeeded": 1, "total_nodes_run": 3}
    wanted |= {"jobs_submitted": 3, "jobs_succeeded": 1, "jobs_failed": 2}
    assert {name: metrics[name] for name in wanted} == wanted
    assert json.loads(read(pool, "inner.dag.metrics"))["parent_dagman_id"] == str(cluster)

    lines = [line[18:] for line in read(pool, "a.dag.dagman.out").splitlines()]
    before_tables = [lines[i - 1] for i, line in enumerate(lines) if line == "Of 4 nodes total:"]
    assert all(line.startswith("DAG status: ") for line in before_tables)
    assert before_tables[-1] == "DAG status: 2 (DAG_STATUS_NODE_FAILED)"
    assert re.fullmatch(r"\*{4} condor_dagman \(\w+\) pid \d+ EXITING WITH STATUS 1", lines[-1])
    assert not list(pool.work.glob("*.lock"))


def test_a_nodes_file_ends_at_its_first_queue_statement(pool):
    pool.write("twice.sub", NOTE + "\nshell = echo second >> trace\nqueue 2")
    pool.write("a.dag", "JOB A twice.sub")
    done = pool.run("condor_submit_dag", "-wait", "a.dag")
    assert trace(pool) == ["A"]
    assert "twice.sub, line 2: a node's description ends at its first queue" in done.stderr


def test_knobs_work_or_get_a_warning(pool):
    pool.write("own.sub", "word = default\nshell = echo $(word) >> trace\nlog = own.log\nqueue")
    pool.write("two.sub", "shell = true\nqueue 2")
    pool.write(
        "a.config",
        """
        YES = true
        dagman_default_append_vars = $(YES)
        DAGMAN_SUPPRESS_JOB_LOGS = true
        DAGMAN_PROHIBIT_MULTI_JOBS = true
        DAGMAN_MAX_RESCUE_NUM = 1
        DAGMAN_USE_STRICT = 0
        DAGMAN_MAX_JOB_IDLE = 5
        """,
    )
    pool.write("a.dag", 'CONFIG a.config\nJOB A own.sub\nVARS A word="mine"\nJOB B two.sub')
    pool.write("a.dag.rescue001", "DONE A\nDONE B\n")
    knobs = {"AUTO_RESCUE": "false", "DEFAULT_APPEND_VARS": "false", "VERBOSITY": "7"}
    env = pool.env | {f"_CONDOR_DAGMAN_{name}": value for name, value in knobs.items()}
    done = pool.run("condor_submit_dag", "-wait", "a.dag", env=env, check=False)
    assert (done.returncode, trace(pool)) == (1, ["mine"])
    assert re.findall(r"(\w+) has no effect", done.stderr) == [
        "DAGMAN_VERBOSITY",
        "DAGMAN_USE_STRICT",
        "DAGMAN_MAX_JOB_IDLE",
    ]
    assert "Did you mean DAGMAN_MAX_JOBS_IDLE?" in done.stderr
    assert "against DAGMAN_PROHIBIT_MULTI_JOBS" in read(pool, "a.dag.dagman.out")
    assert "DONE B" not in read(pool, "a.dag.rescue001")
    assert not (pool.work / "own.log").exists()


def test_nodes_get_the_knobs_of_their_dags_shell_and_not_of_the_agents(pool):
    pool.write("note.sub", NOTE)
    pool.write("a.dag", "JOB A note.sub")
    for memory in (77, 88):
        env = pool.env | {"_CONDOR_JOB_DEFAULT_REQUESTMEMORY": str(memory)}
        pool.run("condor_submit_dag", "-force", "-wait", "a.dag", env=env)
        assert len(pool.history(f'DAGNodeName == "A" && RequestMemory == {memory}')) == 1


def test_the_submit_file_of_a_dag_starts_it(pool):
    pool.write("note.sub", NOTE)
    pool.write("pre.sh", '#!/bin/sh\necho "$COLOUR" > seen\n', 0o755)
    pool.write("my $(x).dag", "JOB A note.sub\nSCRIPT PRE A pre.sh")
    flags = ("-no_submit", "-priority", "3", "-insert_env", "COLOUR=dark 'red';B=1")
    pool.run("condor_submit_dag", *flags, "my $(x).dag")
    pool.run("condor_submit", "-dry-run", "-", "my $(x).dag.condor.sub")
    done = pool.run("condor_submit", "-terse", "-wait", "-a", "+Mine=7", "my $(x).dag.condor.sub")
    [ad] = pool.history(f"ClusterId == {done.stdout.partition('.')[0]}")
    assert (ad["ExitCode"], ad["JobPrio"], ad["Mine"]) == (0, 3, 7)
    assert (trace(pool), read(pool, "seen")) == (["A"], "dark 'red'\n")


def test_force_in_a_submit_file_holds_for_one_run(pool):
    pool.write("note.sub", NOTE)
    pool.write("a.dag", "JOB A note.sub\nJOB B {\nshell = false\n}\nPARENT A CHILD B")
    pool.write("a.dag.rescue001", "DONE A")
    pool.run("condor_submit_dag", "-force", "-no_submit", "-usedagdir", "a.dag")
    for _ in range(2):
        assert pool.run("condor_submit", "-wait", "a.dag.condor.sub", check=False).returncode
        assert trace(pool) == ["A"]


def test_a_submit_file_that_htcondor_wrote_starts_the_dag_too(pool):
    pool.write("note.sub", NOTE)
    pool.write("a.dag", "JOB A note.sub")
    text = """
        universe    = scheduler
        executable  = /usr/bin/condor_dagman
        log         = a.dag.dagman.log
        My.OtherJobRemoveRequirements = "DAGManJobId =?= $(cluster)"
        on_exit_remove = (ExitSignal =?= 11 || ExitCode <= 2)
        arguments = "-p 0 -f -l . -Lockfile a.dag.lock -AutoRescue 1 -DoRescueFrom 0 -Dag a.dag \\
            -Suppress_notification -CsdVersion $CondorVersion:' '25.14.1' '$ -dagman /usr/bin/x"
        queue
        """
    assert (wait(pool, pool.submit(text)), trace(pool)) == (0, ["A"])
