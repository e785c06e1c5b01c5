"""Real pycondor, unchanged, against a local pool."""

import sys

import pytest

pytestmark = pytest.mark.live

PYCONDOR = """
import pycondor
dag = pycondor.Dagman("flow", submit="submit")
common = dict(executable="/bin/sh", submit="submit", output="out", log="log", dag=dag, getenv=True)
first = pycondor.Job("first", arguments=["note.sh a", "note.sh b"], retry=2, **common)
second = pycondor.Job("second", arguments="note.sh c", request_memory="64MB", **common)
second.add_parent(first)
dag.build_submit(fancyname=False, submit_options="-maxjobs 1")
"""


def test_pycondor(pool):
    pool.write("note.sh", 'echo "$1" >> trace\n')
    pool.run(sys.executable, "-c", PYCONDOR)
    pool.run("condor_wait", "submit/flow.submit.dagman.log")
    assert (pool.work / "trace").read_text().split() == ["a", "b", "c"]
    monitor = "from pycondor.cli import cli; cli()"
    done = pool.run(sys.executable, "-c", monitor, "monitor", "submit/flow.submit")
    assert "100% Done | 3 done, 0 queued, 0 ready, 0 unready, 0 failed" in done.stdout
