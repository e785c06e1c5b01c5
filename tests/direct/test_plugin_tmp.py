"""A plugin's /tmp in a pod, where it is reached through a descriptor."""

import os
from pathlib import Path
from unittest.mock import Mock

from condorpool.classad import ClassAd
from condorpool.startd.linux.isolation import Isolation
from condorpool.startd.linux.spawn import spawn
from condorpool.startd.sandbox.execute_directory import ExecuteDirectory
from condorpool.startd.sandbox.files import Sandbox
from condorpool.startd.sandbox.workspace import Workspace
from condorpool.startd.starter.direct import Direct
from condorpool.startd.starter.execution import Execution
from tests.harness import wait_for

LINKED = {"/linked": 1009}
"""Not /tmp: unlike a pod's, this test's sandbox may lie there."""


def test_it_counts_as_the_jobs_disk_and_goes_with_the_plugin(tmp_path):
    execute, isolation = ExecuteDirectory(tmp_path / "execute"), Isolation([], wanted=False)
    workspace = Workspace(execute, isolation, ClassAd(), "ann")
    processes = Mock(spawn=lambda _, *arguments: spawn(*arguments))
    direct = Direct(Mock(), Mock(), processes, isolation, Mock(), None, Mock(), LINKED)
    execution = Execution(Mock(job=ClassAd()), Mock(), in_place=False)
    execution.sandbox = Sandbox(f"{workspace.directory}/sandbox")
    execution.plan, here = lambda: Mock(environment={}), os.getcwd()
    try:
        with direct._spawning(execution, workspace, Mock(), "/bin/sh") as start:
            pid = start(["/bin/sh", "-c", f": >/proc/self/fd/{LINKED['/linked']}/left"], [])
            assert os.waitpid(pid, 0)[1] == 0
            assert len([*Path(workspace.directory).rglob("left")]) == 1
    finally:
        os.chdir(here)
    wait_for(lambda: os.listdir(workspace.directory) == ["sandbox"])
    execute.close()
