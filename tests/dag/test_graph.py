"""The graph that a runner keeps in the schedd, and what the tools make of it."""

from contextlib import closing
from types import SimpleNamespace

import pytest

import condorpool
from condorpool.client import dags
from condorpool.client.dags import DagHeader, DagNode, NodeFailure
from condorpool.dag import publisher
from condorpool.dag.facts import DagChanged, Forgotten, ScriptEnded, Unplaceable
from condorpool.dag.publisher import Publisher
from condorpool.schedd.storage.dag_graphs import DagGraphs, drop_writes, update_writes
from condorpool.schedd.storage.queue_file import open_queue
from condorpool.views.batch_report import BatchId, batch_report
from condorpool.views.failures import node_cause
from condorpool.wire.codec import pack
from condorpool.wire.errors import Code, Refused, Unreachable
from condorpool.wire.messages.dags import DagPart
from tests.dag.support import jobs
from tests.dag.test_scheduler import Run
from tests.harness import wait_for


class Published(Run):
    """Also plays the schedd that keeps the graph."""

    def __init__(self, text, **limits):
        super().__init__(text, **limits)
        self.parts, self.header, self.sent, self.error, self.warnings = {}, None, 0, None, []
        plan = SimpleNamespace(dag=self.dag, rescued_from="")
        self.publisher = Publisher(plan, self.scheduler, self.store, self.warnings.append)

    def store(self, header, parts):
        if self.error:
            raise self.error
        before, self.header = self.header, header
        self.parts |= {part.number: part for part in parts}
        self.sent += len(pack(parts))
        return before.updated if before else 0.0

    def nodes(self):
        self.publisher.publish_if_due()
        return {node.name: node for _, part in sorted(self.parts.items()) for node in part.nodes}

    def causes(self):
        return {name: node_cause(node) for name, node in self.nodes().items() if node.failures}


@pytest.fixture(autouse=True)
def _no_pauses(monkeypatch):
    monkeypatch.setattr(publisher, "INTERVAL", 0)
    monkeypatch.setattr(publisher, "REFUSED_INTERVAL", 0)


def test_each_failed_node_has_its_reason():
    run = Published(
        jobs("exit signal removed submit pre post both forgiven next")
        + "SCRIPT PRE pre x\nSCRIPT POST post x\nSCRIPT POST both x\nSCRIPT POST forgiven x\n"
        + "PARENT exit CHILD next"
    )
    run.tell(Unplaceable("submit", "no such file"))
    run.submit()
    for name, code in {"exit": 7, "signal": -11, "post": 0, "both": 2, "forgiven": 2}.items():
        run.end(name, code)
    run.job("removed", "removed")
    run.tell(ScriptEnded("pre", "PRE", 127, 0, "x is missing"))
    for name, code in {"post": -9, "both": 3, "forgiven": 0}.items():
        run.tell(ScriptEnded(name, "POST", code, 0))
    assert run.causes() == {
        "exit": "job exited with code 7",
        "signal": "job was killed by signal 11 (SIGSEGV)",
        "removed": "job was removed",
        "submit": "job could not be submitted: no such file",
        "pre": "PRE script could not be started: x is missing",
        "post": "POST script was killed by signal 9 (SIGKILL)",
        "both": "job exited with code 2, and then POST script exited with code 3",
    }
    assert [run.nodes()[name].state for name in ("forgiven", "next")] == ["done", "futile"]


def test_a_node_shows_its_tries_and_its_jobs():
    run = Published(jobs("A") + "RETRY A 20")
    run.submit()
    run.tell(Forgotten(run.clusters["A"]))
    run.submit()
    first = run.clusters["A"]
    run.end("A", 1)
    run.submit(3)
    run.job("A", "held", proc=1)
    failure = NodeFailure("job", "exit", 1, (first, 0))
    clusters = [first, run.clusters["A"]]
    assert run.nodes()["A"] == DagNode(
        "A", "queued", "job", clusters, {"idle": 2, "held": 1}, 1, [failure]
    )
    for proc in range(3):
        run.job("A", "exited", proc=proc)
    assert run.nodes()["A"] == DagNode("A", "done", "job", clusters, {"exited": 3}, 1)


@pytest.mark.parametrize("aborted_by", ["A", ""])
def test_nodes_that_were_only_stopped_say_so(aborted_by):
    run = Published(jobs("A B") + "SERVICE S x.sub\nABORT-DAG-ON A 5")
    run.submit()
    run.end("A", 5) if aborted_by else run.tell(DagChanged("removed"))
    assert (run.causes()["B"], run.nodes()["S"].state) == ("job was stopped with the DAG", "done")
    assert run.header.aborted_by == aborted_by


def test_traffic_grows_with_the_nodes_and_not_with_their_square():
    def bytes_per_node(count):
        names = [f"n{n:05}" for n in range(count)]
        halves = " ".join(names[: count // 2]), " ".join(names[count // 2 :])
        run = Published(jobs(" ".join(names)) + "PARENT {} CHILD {}".format(*halves), jobs=10)
        while taken := run.submit().split():
            run.publisher.publish_if_due()
            for name in taken:
                run.end(name)
        assert {node.state for node in run.nodes().values()} == {"done"}
        return run.sent / count

    assert bytes_per_node(4000) < 1.2 * bytes_per_node(400) < 1000


def test_what_was_refused_or_lost_is_sent_again():
    run = Published(jobs(" ".join(f"n{n}" for n in range(100))))
    run.nodes()
    backup = dict(run.parts), run.header
    run.submit()
    run.error = Unreachable("down")
    with pytest.raises(Unreachable):
        run.nodes()
    run.error = Refused("full", Code.TRY_LATER)
    assert run.nodes()["n0"].state == "ready"
    assert "no room" in run.warnings[0]
    run.error = None
    assert run.nodes()["n0"].state == "queued"
    run.parts, run.header = backup
    run.end("n99")
    run.publisher.publish_end(0, "")
    assert (run.parts[0].nodes[0].state, run.header.exit_code) == ("queued", 0)


def test_graphs_count_for_their_owners_until_they_go(tmp_path):
    def write(writes):
        for sql, rows in writes:
            db.executemany(sql, rows)

    def usage():
        return dict(db.execute("SELECT owner, bytes FROM usage WHERE bytes"))

    with closing(open_queue(tmp_path / "queue.db")) as db:
        for id, owner, is_open in ((1, "bob", 0), (2, "ann", 0), (3, "ann", 0), (4, "ann", 1)):
            db.execute("INSERT INTO clusters VALUES (?, ?, ?, '', '', 0)", (id, owner, is_open))
            write(update_writes(id, b"h", [(0, False, b"x" * 500), (1, False, b"y" * 40)]))
            write(update_writes(id, b"h" * 10, [(0, True, b"x" * 50)]))
        write(update_writes(9, b"h", [(0, False, b"x")]))
        graphs = DagGraphs(db)
        assert usage() == {"bob": 100, "ann": 300}
        assert list(graphs.parts(1, only_failed=True)) == [b"x" * 50]
        assert (graphs.excess(300), graphs.excess(299), len(graphs.excess(0))) == ([], [2], 3)
        write(drop_writes(2))
        db.execute("DELETE FROM clusters WHERE id = 1")
        assert usage() == {"ann": 200}
        assert db.execute("SELECT DISTINCT dag FROM dag_parts").fetchall() == [(3,), (4,)]


FAILING = """
JOB good ok.sub
JOB bad bad.sub
JOB pre ok.sub
JOB unsent missing.sub
JOB after ok.sub
JOB last wait.sub
SPLICE part inner.dag
SUBDAG EXTERNAL sub inner.dag
RETRY bad 1
SCRIPT PRE pre /bin/false
PARENT good bad CHILD after
"""


def start(pool, *options):
    return int(pool.run("condor_submit_dag", *options, "a.dag").stdout.split()[-1].rstrip("."))


@pytest.mark.live
def test_a_failed_dag_is_explained_while_it_runs_and_afterwards(pool):
    pool.write("ok.sub", "shell = true\nqueue")
    pool.write("bad.sub", "shell = test -e mended || exit 7\nqueue")
    pool.write("wait.sub", "shell = until test -e go; do sleep 0.1; done\nqueue")
    pool.write("inner.dag", "JOB deep bad.sub")
    pool.write("a.dag", FAILING)
    dag = start(pool)
    pool.job_when(dag, "DAG_NodesFailed == 5")
    assert f"DAG {dag} has 5 failed node(s)" in pool.run("condor_q").stdout
    with condorpool.connect(pool.profile("stranger"), start_courier=False) as other:
        wait_for(lambda: len(other.dag_graph(dag).failed) == 5)
        assert "Node pre: PRE script exited with code 1" in pool.run("condor_why").stdout
        pool.kill("schedd-0")
        pool.start("schedd-0")
        with pool.on_terminal("condor_watch_q", dag) as shows:
            shows("5 failed")
            pool.write("go", "")
            shows("has failed")
        graph = other.dag_graph(dag)
        assert (graph.is_whole, graph.header.exit_code) == (True, 1)
        [edge] = graph.dependencies
        names = [graph.nodes[n].name for n in (*edge.parents, *edge.children)]
        assert names == ["good", "bad", "after"]
        assert [n.failures for n in graph.nodes if n.name == "unsent"] == [
            [NodeFailure("submit", "error")]
        ]
        own = pool.finished(dag)
        with pytest.raises(Refused, match="not this DAG's"):
            dags.update(other, dag, own["DAGManJournal"], graph.header, [])
        report = batch_report(other, BatchId("schedd-0", own["Owner"], cluster=dag))
        assert report.counts == {"succeeded": 2, "failed": 4}
    assert "[FAILED: 5 node(s) failed] condor_dagman" in pool.run("condor_history", dag).stdout
    why = pool.run("condor_why", dag).stdout
    for text in (
        "has failed, with exit code 1: 2 of 8 node(s) done, 5 failed, 1 cannot run.",
        ", 2 tries), part+deep (job ",
        "Node unsent: job could not be submitted: ",
        "missing.sub",
        "sub-DAG exited with code 1",
        "Node sub/deep (job ",
        "a.dag.rescue001",
        "4 exited with code 7",
    ):
        assert text in why
    pool.write("mended", "")
    again = pool.run("condor_submit_dag", "-wait", "a.dag", check=False)
    assert "Node pre: PRE script exited with code 1" in again.stderr
    with condorpool.connect(pool.layout.profile) as api:
        [last] = api.history(limit=1)
        graph = api.dag_graph(last["ClusterId"])
    assert graph.header.rescued_from.endswith("rescue001")
    assert [node.name for node in graph.nodes if node.was_done] == ["good", "last"]
    assert [node.name for node in graph.failed] == ["pre", "unsent"]


@pytest.mark.live
def test_a_removed_dag_keeps_its_graph_within_the_owners_share(make_pool):
    pool = (
        make_pool(workers={}, config={"SCHEDD_RESERVED_DISK": 4})
        .mount_volume("schedd-0", "48m")
        .start()
    )
    pool.write("x.sub", "shell = true\nqueue")
    pool.write("a.dag", jobs("A B") + "PARENT A CHILD B")
    dag = start(pool)
    with condorpool.connect(pool.layout.profile) as api:
        wait_for(lambda: (graph := api.dag_graph(dag)) and graph.nodes[0].state == "queued")
        api.remove(dag)
        wait_for(lambda: api.dag_graph(dag).header.exit_code == 1)
        assert "Node A: job was stopped with the DAG" in pool.run("condor_why", dag).stdout
        journal, header = pool.finished(dag)["DAGManJournal"], DagHeader(1, 1)
        with pytest.raises(Refused, match="not this DAG's"):
            dags.update(api, dag, "another", header, [])
        large = [DagNode("x" * (2 << 20))]
        with pytest.raises(Refused, match="MiB"):
            for number in range(24):
                dags.update(api, dag, journal, header, [DagPart(number, large)])
        assert api.dag_graph(2**63) is api.dag_graph(dag + 1) is None
        wait_for(lambda: api.dag_graph(dag, only_failed=True) is None)
