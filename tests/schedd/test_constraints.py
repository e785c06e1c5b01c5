"""A constraint that names jobs selects the same ones, and looks at no others."""

import pytest

from condorpool.schedd.services.access import compile_constraint
from condorpool.schedd.state.constraints import narrowed
from condorpool.wire.messages.queue import Selection
from tests.schedd.test_awkward import Rig


@pytest.mark.parametrize("owners", [[], ["ann"], ["ANN", 'b"ob']])
@pytest.mark.parametrize(
    ("constraint", "most"),
    [
        ("(ClusterId == 2)", 3),
        ("2 =?= MY.clusterid || ClusterId is 3", 6),
        ("ClusterId == 1 && ProcId == 2 || (ProcId == 0 && ClusterId == 4)", 2),
        ("(ClusterId == 1 || ClusterId == 2) && (ProcId == 0 || ProcId == 9)", 2),
        ("member(ClusterId, {1, 3, 99}) && ProcId > 0", 6),
        ("ClusterId == 1 && ProcId == -1", 3),
        ("ClusterId == 1 && ClusterId == 2", 0),
        ("(ClusterId == 1 && error) || ClusterId == 2", 6),
        ("ClusterId == 1 || ProcId == 2", 12),
        ("ClusterId == 1 || JobStatus == 1", 12),
        ("TARGET.ClusterId == 1", 12),
        ("!(ClusterId == 1)", 12),
        ("ClusterId == 1 == false", 12),
        ("ClusterId == 2.0", 12),
    ],
)
def test_the_same_jobs_are_found_among_fewer(constraint, most, owners):
    rig = Rig()
    for _ in range(4):
        rig.submit({}, [{}] * 3)

    def found(selection):
        accepts = compile_constraint(selection.constraint)
        return [job.id for job in rig.queue.candidates(selection, "ann") if accepts(job.ad)]

    selection = Selection(owners=owners, constraint=constraint)
    assert found(narrowed(selection)) == found(selection)
    assert len(list(rig.queue.candidates(narrowed(selection), "ann"))) <= most


@pytest.mark.parametrize(
    ("constraint", "most"),
    [
        ('Owner == "bob"', 0),
        ('Owner == "ANN" && ProcId > 0', 12),
        ('Owner =?= "ann" && (DAGManJobId == 7 && ProcId < 2)', 3),
        ("DAGManJobId =?= 8", 3),
        ("DAGManJobId == 7.0", 12),
        ("DAGManJobId == true", 6),
        ("DAGManJobId =?= undefined", 12),
        ("DAGManJobId == 7 || ProcId == 1", 12),
        ("JobUniverse == 7 && DAGManJournal =?= undefined", 0),
    ],
)
def test_clusters_of_other_owners_universes_and_dags_are_passed_over(constraint, most):
    rig = Rig()
    for ad in ({}, {}, {"DAGManJobId": 7}, {"DAGManJobId": 8}):
        rig.submit(ad, [{}] * 3)
    accepts = compile_constraint(constraint)
    every, some = (
        list(rig.queue.candidates(Selection(constraint=text), "ann")) for text in ("", constraint)
    )
    assert [job for job in some if accepts(job.ad)] == [job for job in every if accepts(job.ad)]
    assert len(some) <= most


def test_a_long_list_of_ids_is_not_evaluated_for_each_job():
    ids = [(cluster, 0) for cluster in range(1, 1000)]
    constraint = " || ".join(f"(ClusterId == {cluster} && ProcId == 0)" for cluster, _ in ids)
    assert narrowed(Selection(constraint=constraint)) == Selection(jobs=ids)
