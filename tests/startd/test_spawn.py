"""Starting processes, also on builds of Python that wrap fewer system calls."""

import errno
import os
import subprocess
import sys

import pytest

from condorpool.startd.linux.spawn import spawn_with_libc
from tests.startd.support import run

LIKE_CONDA = """
import os, runpy

def posix_spawn(*_, **__):
    raise NotImplementedError("posix_spawn: setsid unavailable on this platform")

os.posix_spawn = posix_spawn
for name in ("pidfd_open", "memfd_create"):
    vars(os).pop(name, None)
runpy.run_module("condorpool.startd", run_name="__main__")
"""


@pytest.mark.live
def test_a_worker_needs_no_wrapper_that_conda_lacks(make_pool):
    pool = make_pool()
    ((name, command),) = (each for each in pool.commands.items() if "condorpool.startd" in each[1])
    flags = command[command.index("condorpool.startd") + 1 :]
    pool.commands[name] = [command[0], "-Pc", LIKE_CONDA, *flags]
    pid, session = run(pool.start(), "cut -d' ' -f1,6 /proc/$$/stat").split()
    assert pid == session


@pytest.mark.parametrize("environment", [{}, {"A": "é=1", "EMPTY": ""}])
def test_arguments_and_environment_arrive_whole(tmp_path, environment):
    def output(*argv):
        flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC
        action = (os.POSIX_SPAWN_OPEN, 1, str(tmp_path / "out"), flags, 0o600)
        assert os.waitpid(spawn_with_libc(list(argv), environment, [action]), 0)[1] == 0
        return (tmp_path / "out").read_bytes()

    assert output("/usr/bin/printf", "[%s]", "", "a b", "\udcff") == b"[][a b][\xff]"
    assert output("/usr/bin/env").decode().split() == [f"{n}={v}" for n, v in environment.items()]


@pytest.mark.parametrize(
    ("argument", "environment"), [("a\0b", {}), ("", {"A": "\0"}), ("", {"A=": ""}), ("", {"": ""})]
)
def test_what_c_cannot_hold_is_refused(argument, environment):
    with pytest.raises(ValueError, match=r"null byte|variable name"):
        spawn_with_libc(["/bin/true", argument], environment, [])


def test_a_script_without_an_interpreter_is_not_given_to_a_shell(tmp_path):
    (script := tmp_path / "script").write_text("true\n")
    script.chmod(0o755)
    with pytest.raises(OSError, match=os.strerror(errno.ENOEXEC)):
        spawn_with_libc([str(script)], {}, [])


def test_a_workers_peak_memory_is_not_that_of_whatever_started_it():
    report = "from condorpool.startd.linux.procfs import own_peak_memory; print(own_peak_memory())"
    large = "import os, sys; b'x' * (200 << 20); os.execv(sys.argv[1], sys.argv[1:])"
    peak = int(subprocess.check_output([sys.executable, "-c", large, sys.executable, "-c", report]))
    assert 1 << 10 < peak < 100 << 10
