import os
import signal
import subprocess

import pytest

from condorpool.startd.linux import procfs


@pytest.mark.parametrize("kernel_lists_children", [procfs._LISTS_CHILDREN, False])
def test_a_whole_tree_is_found(monkeypatch, kernel_lists_children):
    monkeypatch.setattr(procfs, "_LISTS_CHILDREN", kernel_lists_children)
    command = ["sh", "-c", "sleep 60 & echo $!; wait"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as shell:
        child = int(shell.stdout.readline())
        try:
            assert shell.pid in procfs.own_children()
            sample = procfs.sample([shell.pid], procfs.child_finder())
            assert sample.pids == [shell.pid, child]
            assert procfs.private_memory(sample.pids) > 0
        finally:
            os.kill(child, signal.SIGKILL)
