"""The dashboard's parts that need no pool."""

import threading

from condorpool.classad import ClassAd
from condorpool.client.dags import DagDependency, DagNode
from condorpool.dashboard import source
from condorpool.dashboard.graph import levels
from condorpool.dashboard.index import Index
from condorpool.dashboard.recorder import MAX_SAMPLES, thinned
from condorpool.dashboard.rows import row_of
from condorpool.dashboard.search import search
from condorpool.dashboard.source import Source
from condorpool.views.batch_report import BatchId
from tests.harness import wait_for

FIRST = BatchId("s", "ann", cluster=1)


def job(cluster, proc=0, status=4, **attrs):
    """A row and its ad. A completed job is in the history."""
    ids = {"ClusterId": cluster, "ProcId": proc, "QDate": cluster}
    ad = ClassAd({**ids, "JobStatus": status, "Owner": "ann", **attrs})
    return row_of(ad, "s", status != 4), ad


def test_an_answer_is_overdue_before_any_timeout_and_a_pause_delays_no_later_one(monkeypatch):
    monkeypatch.setattr(source, "INTERVAL", 0.001)
    monkeypatch.setattr(source, "TIMEOUT", 0.2)
    monkeypatch.setattr(source, "REST", 10**6)
    monkeypatch.setattr(source, "LONGEST_REST", 10**6)
    answers, thawed = iter(range(10**9)), threading.Event()
    asking = Source("it", lambda: thawed.wait() and next(answers), is_costly=True)
    assert wait_for(lambda: asking.silence).error == "" and asking.current is None
    thawed.set()
    wait_for(lambda: asking.current)  # the second answer
    asking.stop()


def test_a_number_finds_its_cluster_first_and_then_itself_as_a_whole():
    jobs = [job(3, 0), job(3, 1), job(4, Args="-n 30"), job(5, Args="-n=3"), job(6, Args="a3.csv")]
    found = search([row for row, _ in jobs], "3")
    assert [row.id for row in found.rows] == [(3, 0), (3, 1), (6, 0), (5, 0)]


def test_the_index_forgets_what_the_schedd_forgets_and_says_when_it_has_less():
    index = Index()
    index.add([job(4), job(3), job(2), job(1)], are_older=True)
    index.add([job(5), job(6, status=1)])
    index.keep_finished(4)
    index.drop_finished_before((1, 0))
    assert index.is_cut_short and len(index) == 5 and not index.batch(FIRST)
    index.drop_finished_before((4, 0))
    assert not index.is_cut_short and sorted(row.id[0] for row in index.rows()) == [4, 5, 6]
    assert (index.count("completed"), len(index.batches())) == (2, 3)


def test_an_edit_moves_a_job_to_another_batch():
    index = Index()
    index.add([job(1, proc, 1, JobBatchName="a", TotalSubmitProcs=3) for proc in (0, 1)])
    assert index.batch(BatchId("s", "ann", "a")).unlisted == 1
    index.add([job(1, proc, 1, JobBatchName="b") for proc in (0, 1)])
    assert [id.name for id, _, _ in index.batches()] == ["b"]


def test_a_sub_dag_is_a_batch_and_a_job_of_its_parent():
    index, dag = Index(), {"JobUniverse": 7, "DAG_NodesTotal": 1}
    index.add([job(3, DAGManJobId=2), job(2, DAGManJobId=1, **dag), job(1, status=2, **dag)])
    outer, inner = index.batch(FIRST), index.batch(FIRST._replace(cluster=2))
    assert (outer.dag.id, [row.id for row in outer.rows]) == ((1, 0), [(2, 0)])
    assert (inner.dag.id, [row.id for row in inner.rows]) == ((2, 0), [(3, 0)])
    index.drop([(1, 0), (2, 0), (3, 0)])
    assert not index.batches()


def test_advice_counts_each_job_once_as_it_goes_from_the_queue_to_the_history():
    index, used = Index(), {"NumJobStarts": 1, "RequestMemory": 100, "MemoryUsage": 300}
    for status in (2, 2, 4, 4):
        index.add([job(1, 0, status, **used)])
        assert [(each.verdict, each.jobs) for each in index.advice(FIRST)] == [("too small", 1)]


def test_a_node_s_level_is_its_longest_path():
    nodes = [*map(DagNode, "abcde"), DagNode("end", kind="final")]
    edges = [([0], [3]), ([2], [3]), ([0, 4], [1]), ([1], [2])]
    assert levels(nodes, [DagDependency(*edge) for edge in edges]) == [0, 1, 2, 3, 0, 4]


def test_the_timeline_is_bounded_and_keeps_both_ends():
    samples = []
    for sample in range(10 * MAX_SAMPLES):
        samples = thinned([*samples, sample])
        assert len(samples) <= MAX_SAMPLES
    assert samples[0] == 0 and samples[-100:] == list(range(sample - 99, sample + 1))
