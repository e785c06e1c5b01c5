"""What a detached submit takes with it, and what it refuses. These need no pool."""

import os

import pytest

from condorpool.cli.submitting import detached
from condorpool.cli.submitting.detached_environment import named_variables
from condorpool.client.submission import context_without_pool
from condorpool.dag import launch
from condorpool.dag.plan import Options
from condorpool.submit import Description


@pytest.fixture
def context(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return context_without_pool()._replace(shared_volumes={"/lab": True}, check_files=False)


def test_variables_go_along_wherever_they_are_named(context, tmp_path, monkeypatch):
    files = {
        "flow": "#" * (2 << 20) + "\nJOB A node.jdl DIR a\nENV GET LAST",
        "a/node.jdl": "include : ../common.inc\ngetenv = omp_*, !TOKEN, *\nqueue",
        "common.inc": "arguments = $ENV(SEED) $ENV(HOME)",
        "README": "$ENV(TOKEN)",
    }
    (tmp_path / "a").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    taken = ["LAST", "OMP_NUM_THREADS", "SEED", "_CONDOR_DAGMAN_MAX_JOBS_IDLE"]
    left = ["TOKEN", "HOME", "_CONDOR_FILESYSTEM_DOMAIN", "_condor_shared_volumes"]
    monkeypatch.setattr(os, "environ", dict.fromkeys(taken + left, "1"))
    assert named_variables(["flow"], files) == [f"{name}=1" for name in taken]


@pytest.mark.parametrize("line", ["output = /lab/me/out", "transfer_input_files = /lab/me/in"])
def test_the_users_directory_is_not_the_shared_volume_of_its_name(context, line):
    description = Description.parse(f"shell = true\n{line}\nqueue", "job.sub")
    clusters = description.expand(context, lambda: 1).clusters
    detached.check_jobs(clusters, context, "/home/me")
    with pytest.raises(detached.NotCopied, match="by a relative path"):
        detached.check_jobs(clusters, context, "/lab/me")


def test_a_path_or_url_that_only_contains_the_directorys_name_is_taken(context, tmp_path):
    def check(value):
        (tmp_path / "a.dag").write_text(f'JOB A {{\nshell = true\n}}\nVARS A x="{value}"')
        plan = launch.launch(Options(files=["a.dag"]), context, lambda: 1, may_repeat=True)
        detached.check_dag(plan, context, "/work")

    check("s3://bucket/work/a /lab/work/a /workshop")
    with pytest.raises(detached.NotCopied, match=r"^/work/a is not"):
        check("--in=/work/a")
