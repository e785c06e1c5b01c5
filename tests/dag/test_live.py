"""DAGs on a real local pool."""

import os
import shutil
import signal
import subprocess
import time
from collections import Counter
from contextlib import suppress
from functools import partial
from pathlib import Path

import pytest

import condorpool
from condorpool.classad.formats import read_ads
from condorpool.client import sending, submission
from condorpool.client.agent_state.state_dir import StateDir
from condorpool.client.submission import context_of
from condorpool.dag import audit, runner
from condorpool.dag.facts import Placed
from condorpool.dag.journal import Journal
from condorpool.dag.launch import job_of, launch
from condorpool.dag.nodes import NodeJobs
from condorpool.dag.plan import Options
from condorpool.wire.errors import Unreachable
from tests.harness import DEADLINE, wait_for

pytestmark = pytest.mark.live

EXAMPLES = Path(__file__).parents[2] / "examples"
AGENT, RUNNER = "condorpool.agent", "condorpool.dag"
NOTE = "shell = echo $(JOB) >> trace; $(then:true)\nqueue\n"
UNTIL_GO = "until test -e go; do sleep 0.05; done"


def trace(pool):
    path = pool.work / "trace"
    return path.read_text().split() if path.exists() else []


def start(pool, text, *options):
    pool.write("note.sub", NOTE)
    pool.write("a.dag", text)
    return int(pool.run("condor_submit_dag", *options, "a.dag").stdout.split()[-1].rstrip("."))


def wait(pool, cluster):
    """The DAG's exit code."""
    [ad] = wait_for(lambda: pool.history(f"ClusterId == {cluster}"))
    return ad.get("ExitCode")


def pids_of(pool, module):
    """This pool's processes that run a module."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        try:
            command = (process / "cmdline").read_bytes().split(b"\0")
            ours = os.fsencode(pool.layout.dir) in (process / "environ").read_bytes()
        except OSError:
            continue
        if ours and command[2:3] == [module.encode()]:
            found.append(int(process.name))
    return found


def kill(pool, *modules):
    doomed = {pid for module in modules for pid in wait_for(partial(pids_of, pool, module))}
    for number in (signal.SIGSTOP, signal.SIGKILL):  # or a parent could replace its child in time
        for pid in doomed:
            with suppress(ProcessLookupError):
                os.kill(pid, number)
    wait_for(lambda: all(doomed.isdisjoint(pids_of(pool, module)) for module in modules))


def test_the_dag_example(pool):
    shutil.copytree(EXAMPLES / "dag", pool.work, dirs_exist_ok=True)
    done = pool.run("condor_submit_dag", "-wait", "primes.dag")
    assert ((pool.work / "total.txt").read_text(), done.stderr) == ("3245\n", "")
    assert (pool.work / "primes.dag.dagman.out").read_text().endswith("EXITING WITH STATUS 0\n")
    assert "add -force" in pool.run("condor_submit_dag", "primes.dag", check=False).stderr


def test_the_sweep_example(pool):
    shutil.copytree(EXAMPLES / "sweep", pool.work, dirs_exist_ok=True)
    pool.run("condor_submit", "--wait", "sweep.sub")
    assert len(list(pool.work.glob("results/*.txt"))) == 6
    assert (pool.work / "results/20_45.txt").read_text() == "40.8\n"


def test_transferred_outputs_are_there_for_children(pool):
    pool.write(
        "step.sub",
        """
        shell = cat $(DAG_PARENT_NAMES) > $(JOB); echo $(JOB) >> $(JOB)
        transfer_input_files = $(DAG_PARENT_NAMES)
        should_transfer_files = YES
        queue
        """,
    )
    pool.write("a", "a\n")
    text = "JOB a x DONE\nJOB b step.sub\nJOB c step.sub\nPARENT a CHILD b\nPARENT b CHILD c"
    assert wait(pool, start(pool, text)) == 0
    assert (pool.work / "c").read_text() == "a\nb\nc\n"


def test_scripts_retries_splices_and_subdags(pool):
    pool.write("say.sh", '#!/bin/sh\nIFS=:; echo "$*" >> trace; test "$3" != 3\n', 0o755)
    pool.write("inner.dag", "JOB I note.sub")
    pool.write("splice.dag", "JOB S note.sub")
    text = """
        JOB A note.sub
        VARS A then="test $(RETRY) = 1 || exit 3"
        RETRY A 1
        SCRIPT POST A say.sh post $RETRY $RETURN
        SUBDAG EXTERNAL sub inner.dag
        SCRIPT PRE sub say.sh pre $NODE
        SPLICE part splice.dag
        PARENT A CHILD sub
        PARENT sub CHILD part
        FINAL F note.sub
        NODE_STATUS_FILE status
        DOT graph.dot
        """
    assert wait(pool, cluster := start(pool, text, "-Priority", "4")) == 0
    assert trace(pool) == ["A", "post:0:3", "A", "post:1:0", "pre:sub", "I", "part+S", "F"]
    assert {ad["JobPrio"] for ad in pool.history(f"ClusterId > {cluster}")} == {4}
    assert read_ads((pool.work / "status").read_text())[0]["NodesDone"] == 4
    assert '{"sub"} -> {"part+S"};' in (pool.work / "graph.dot").read_text()


def test_rescue_runs_only_what_is_left(pool):
    text = """
        JOB A note.sub
        JOB B note.sub
        JOB C note.sub
        VARS B then="test -e fixed"
        PARENT A CHILD B
        PARENT B CHILD C
        """
    assert wait(pool, start(pool, text)) == 1
    assert (pool.work / "a.dag.rescue001").read_text().endswith("\nDONE A\n")
    pool.write("fixed", "")
    assert wait(pool, start(pool, text)) == 0
    assert wait(pool, start(pool, text, "-f")) == 0
    assert trace(pool) == [*"AB", *"BC", *"ABC"]
    assert (pool.work / "a.dag.rescue001.old").exists()


def test_a_bad_dag_queues_nothing_and_a_bad_node_says_why(pool):
    pool.write("a.dag", "\ufeffJOB A x\r\nPARENT A CHILD A\r\n")
    done = pool.run("condor_submit_dag", "a.dag", check=False)
    assert (done.returncode, pool.jobs()) == (1, [])
    assert "a.dag, line 2: this closes a cycle: A -> A" in done.stderr

    pool.write("a.dag", "JOB A {\nshell = true\nvm_type = kvm\n}\n")
    done = pool.run("condor_submit_dag", "-wait", "a.dag", check=False)
    assert done.returncode == 1
    for text in (done.stderr, (pool.work / "a.dag.dagman.out").read_text()):
        assert "line 2: vm_type = kvm: this is not supported here" in text


def test_hold_release_and_remove_act_on_the_whole_dag(pool):
    pool.write("inner.dag", f'JOB I note.sub\nVARS I then="{UNTIL_GO}"')
    text = "JOB A note.sub\nSUBDAG EXTERNAL S inner.dag\nPARENT A CHILD S\nFINAL F note.sub"
    cluster = start(pool, text)
    wait_for(lambda: trace(pool) == ["A", "I"])
    assert "running already" in pool.run("condor_submit_dag", "a.dag", check=False).stderr
    wait_for(lambda: pool.jobs(f"ClusterId == {cluster} && DAG_NodesDone == 1"))

    with condorpool.connect(pool.layout.profile) as api:
        api.hold(cluster)
        wait_for(lambda: [ad["JobStatus"] for ad in pool.jobs()] == [5, 5, 5])
        api.release(cluster)
        wait_for(lambda: trace(pool) == ["A", "I", "I"])
        api.remove(cluster)
    wait_for(lambda: not pool.jobs() and not list(pool.work.glob("*.journal")))
    assert trace(pool) == ["A", "I", "I", "F"]
    assert (pool.work / "a.dag.rescue001").read_text().endswith("\nDONE A\n")


def test_abort_removes_running_nodes(pool):
    text = f"""
        JOB A note.sub
        JOB B note.sub
        VARS A then="{UNTIL_GO}"
        VARS B then="exit 9"
        ABORT-DAG-ON B 9 RETURN 2
        """
    assert wait(pool, start(pool, text)) == 2
    wait_for(lambda: not pool.jobs())


def test_no_node_is_submitted_twice_whoever_is_killed(pool):
    names = [f"n{number}" for number in range(60)]
    text = "".join(f"JOB {name} note.sub\n" for name in names)
    text += "".join(f"PARENT {a} CHILD {b}\n" for a, b in zip(names, names[3:], strict=False))
    cluster = start(pool, text + f'VARS {names[-1]} then="{UNTIL_GO}"')
    victims = [
        RUNNER,
        AGENT,
        "schedd-0",
        RUNNER,
    ]
    for round, victim in enumerate(victims):
        wait_for(lambda round=round: len(trace(pool)) > 10 * round)
        if victim == "schedd-0":
            pool.kill(victim)
            pool.start(victim)
        else:
            kill(pool, victim)
        if victim == AGENT:  # its parent has died with it, so it takes a tool
            pool.run("condor_q")
    pool.write("go", "")
    pool.run("condor_wait", "a.dag.dagman.log")
    assert wait(pool, cluster) == 0
    submitted = Counter(ad["DAGNodeName"] for ad in pool.history(f"DAGManJobId == {cluster}"))
    assert submitted == Counter(trace(pool)) == Counter(names)
    assert "Resuming" in (pool.work / "a.dag.dagman.out").read_text()


@pytest.mark.parametrize("was_sent", [False, True])
def test_a_runner_that_died_while_submitting(pool, was_sent):
    """It left a node's cluster id in the journal, and half a line after that."""
    pool.write("note.sub", NOTE)
    pool.write("a.dag", "JOB A note.sub")
    with condorpool.connect(pool.layout.profile) as api:
        context = context_of(api)._replace(cwd=str(pool.work))
        first = submission.reserve(api, 2)
        plan = launch(Options(files=["a.dag"]), context, lambda: first, may_repeat=False)
        with Journal(plan.paths.journal) as journal:
            journal.append([Placed("A", first + 1, 1)])
        with open(plan.paths.journal, "a") as file:
            file.write('[["JobChanged",')
        if was_sent:
            node, jobs = plan.dag.nodes["A"], NodeJobs(plan)
            [cluster] = jobs.expand(node, {}, context, first + 1).clusters
            cluster.ad.update(jobs.marks(node))
            submission.send(api, [cluster])
        submission.send(api, [job_of(plan, context)])
    assert (wait(pool, first), trace(pool)) == (0, ["A"])
    assert [ad["ClusterId"] for ad in pool.history(f"DAGManJobId == {first}")] == [first + 1]


def test_a_node_that_a_dying_runner_sent_after_the_dags_removal_is_removed(pool):
    pool.write("note.sub", NOTE)
    pool.write("a.dag", 'JOB A note.sub\nVARS A hold="true"')
    with condorpool.connect(pool.layout.profile) as api:
        context = context_of(api)._replace(cwd=str(pool.work))
        first = submission.reserve(api, 2)
        plan = launch(Options(files=["a.dag"]), context, lambda: first, may_repeat=False)
        node, jobs = plan.dag.nodes["A"], NodeJobs(plan)
        [cluster] = jobs.expand(node, {}, context, first + 1).clusters
        cluster.ad.update(jobs.marks(node))
        with Journal(plan.paths.journal) as journal:  # while it is open, no runner can start
            journal.append([Placed("A", first + 1, 1)])
            submission.send(api, [job_of(plan, context)])
            api.remove(first)
            submission.send(api, [cluster])
    assert pool.finished(first + 1)["JobStatus"] == 3


def test_a_script_dies_with_its_runner_and_runs_again(pool):
    pool.write("pre.sh", f"#!/bin/sh\necho $$ >> trace\n{UNTIL_GO}\n", 0o755)
    cluster = start(pool, "JOB A x NOOP\nSCRIPT PRE A pre.sh")
    [first] = wait_for(lambda: trace(pool))
    kill(pool, RUNNER)
    wait_for(lambda: len(trace(pool)) == 2)
    wait_for(lambda: not os.path.exists(f"/proc/{first}/cwd"))
    pool.write("go", "")
    assert wait(pool, cluster) == 0


def test_a_node_that_is_refused_for_now_is_submitted_later(make_pool):
    pool = make_pool(config={"MAX_JOBS_PER_OWNER": 2}).start()
    cluster = start(pool, f'JOB A note.sub\nJOB B note.sub\nVARS ALL_NODES then="{UNTIL_GO}"')
    report = pool.work / "a.dag.dagman.out"
    wait_for(lambda: report.exists() and "MAX_JOBS_PER_OWNER" in report.read_text())
    pool.write("go", "")
    assert (wait(pool, cluster), sorted(trace(pool))) == (0, ["A", "B"])


def test_a_dag_whose_nodes_are_refused_for_now_still_reports_its_progress(make_pool):
    pool = make_pool(config={"MAX_JOBS_PER_OWNER": 2}).start()
    pool.submit("shell = true\nhold = true\nqueue")
    cluster = start(pool, "JOB A note.sub")
    wait_for(lambda: pool.jobs(f"ClusterId == {cluster} && DAG_NodesQueued == 1"))
    assert "MAX_JOBS_PER_OWNER" in (pool.work / "a.dag.dagman.out").read_text()


@pytest.mark.parametrize("lost", ["directory", "journal"])
def test_a_dag_outlasts_the_absence_of_its_directory_but_not_of_its_journal(pool, lost):
    cluster = start(pool, f'JOB A note.sub\nVARS A then="{UNTIL_GO}"')
    wait_for(lambda: trace(pool))
    path = pool.work if lost == "directory" else pool.work / "a.dag.dagman.journal"
    away = path.rename(f"{path}-away")
    if lost == "directory":
        path.mkdir()
        pool.write("a.dag.nodes.log", "")  # as a courier does to a bare mount point
    kill(pool, RUNNER)
    if lost == "directory":
        log = pool.layout.dir / "courier/schedd-0/courier.log"
        wait_for(lambda: f"DAG {cluster} will be resumed" in log.read_text())
        shutil.rmtree(path)
        away.rename(path)
        pool.write("go", "")
    assert (wait(pool, cluster), trace(pool)) == (int(lost == "journal"), ["A"])


def test_a_runner_that_is_cut_off_for_long_makes_way_for_another(make_pool, monkeypatch):
    pool = make_pool().start("collector", "schedd-0")
    pool.write("note.sub", NOTE)
    pool.write("a.dag", "JOB A note.sub")
    monkeypatch.setattr(runner, "TIMEOUT", 0)
    monkeypatch.setattr(sending, "TIMEOUT", 0)
    with condorpool.connect(pool.layout.profile) as api:
        context = context_of(api)._replace(cwd=str(pool.work))
        first = submission.reserve(api, 1)
        plan = launch(Options(files=["a.dag"]), context, lambda: first, may_repeat=False)
        pool.kill("schedd-0")
        with Journal(plan.paths.journal) as journal, pytest.raises(Unreachable):
            runner.Runner(api, journal, StateDir(api.profile, api.schedd)).run()


def test_a_runner_outlasts_its_agent_which_comes_back_with_no_tool_run(pool):
    start(pool, f'JOB A note.sub\nJOB B note.sub\nVARS A then="{UNTIL_GO}"\nPARENT A CHILD B')
    wait_for(lambda: trace(pool))
    os.kill(int((pool.layout.dir / "courier/schedd-0/courier.pid").read_text()), signal.SIGKILL)
    pool.write("go", "")
    report = pool.work / "a.dag.dagman.out"
    wait_for(lambda: report.read_text().endswith("STATUS 0\n"))
    assert trace(pool) == ["A", "B"] and "Resuming" not in report.read_text()


def test_a_runner_submits_nodes_and_starts_no_agent(pool):
    pool.write("pre.sh", f"#!/bin/sh\necho pre >> trace\n{UNTIL_GO}\n", 0o755)
    cluster = start(pool, "JOB A note.sub\nSCRIPT PRE A pre.sh")
    wait_for(lambda: trace(pool))
    kill(pool, AGENT)
    pool.write("go", "")
    wait_for(lambda: pool.history(f"DAGManJobId == {cluster}"))
    assert not pids_of(pool, AGENT) and not (pool.work / "a.dag.nodes.log").read_text()
    pool.run("condor_wait", "a.dag.dagman.log")
    assert (wait(pool, cluster), trace(pool)) == (0, ["pre", "A"])


def test_no_post_script_runs_before_its_node_is_logged(pool):
    pool.write("post.sh", "#!/bin/sh\ngrep -q terminated a.dag.nodes.log\n", 0o755)
    cluster = start(pool, f'JOB A note.sub\nVARS A then="{UNTIL_GO}"\nSCRIPT POST A post.sh')
    wait_for(lambda: trace(pool))
    kill(pool, AGENT)
    for events in pool.layout.dir.glob("courier/*/dag-events.*"):
        events.unlink()  # so that the runner audits every second
    pool.write("go", "")
    wait_for(lambda: pool.history(f"DAGManJobId == {cluster}"))
    time.sleep(4 * audit.BRIEFLY)
    assert "failed" not in (pool.work / "a.dag.dagman.out").read_text()
    pool.run("condor_wait", "a.dag.dagman.log")
    assert wait(pool, cluster) == 0


@pytest.mark.parametrize("name", ["DAGNodeName", "DAGManJobId", "DAGManNodesLog"])
def test_a_node_cannot_be_edited_out_of_its_dag(pool, name):
    cluster = start(pool, f'JOB A note.sub\nVARS A then="{UNTIL_GO}"')
    wait_for(lambda: trace(pool))
    node = ("-constraint", f"DAGManJobId == {cluster}")
    assert pool.run("condor_qedit", *node, name, '"z"', check=False).returncode == 1
    pool.write("go", "")
    assert (wait(pool, cluster), trace(pool)) == (0, ["A"])


def test_waiting_again_revives_a_dag_after_a_reboot(pool):
    text = f'JOB A note.sub\nJOB B note.sub\nVARS A then="{UNTIL_GO}"\nPARENT A CHILD B'
    start(pool, text)
    wait_for(lambda: trace(pool))
    kill(pool, AGENT, RUNNER)
    command = ["condor_submit_dag", "-wait", "a.dag"]
    with subprocess.Popen(command, cwd=pool.work, env=pool.env, stdout=subprocess.PIPE) as waiting:
        greeting = waiting.stdout.readline()
        pool.write("go", "")
        assert (waiting.wait(DEADLINE), trace(pool)) == (0, ["A", "B"])
    assert b"running already" in greeting


def test_a_dag_whose_pool_went_away_goes_on_in_another(pool, make_pool):
    doomed = make_pool().start()
    doomed.work = pool.work
    text = f'JOB A note.sub\nJOB B note.sub\nVARS B then="{UNTIL_GO}"\nPARENT A CHILD B'
    start(doomed, text)
    wait_for(lambda: trace(pool) == ["A", "B"])
    doomed.processes.stop()
    doomed.layout.close()
    cluster = start(pool, text)
    wait_for(lambda: len(trace(pool)) == 3)
    pool.write("go", "")
    assert (wait(pool, cluster), trace(pool)) == (0, ["A", "B", "B"])
