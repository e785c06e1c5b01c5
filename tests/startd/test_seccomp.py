"""A descriptor that seccomp keeps open, and a link that leads to it, outlast what programs do."""

import shutil
import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="seccomp is Linux's")
WORKER = """
import os, subprocess, sys
from condorpool.startd.linux import seccomp

os.mkdir("own")
os.symlink("/proc/thread-self/fd/1009", "tmp")
os.dup2(os.open("own", os.O_RDONLY), 1009)
seccomp.keep_open(range(1009, 1011))
sys.exit(subprocess.call(sys.argv[1:]))
"""
TOUCH = "touch tmp/made"
PYTHON = f"""
import ctypes, fcntl, multiprocessing, os, subprocess
libc = ctypes.CDLL(None)
ours, theirs = os.pipe()
os.set_inheritable(theirs, True)
{{}}
os.execlp("sh", "sh", "-c", f"{TOUCH}; test ! -e /proc/self/fd/{{{{theirs}}}}")
"""


def keeps_it(directory, *command):
    subprocess.run([sys.executable, "-c", WORKER, *command], cwd=directory, check=True, timeout=60)
    return (directory / "own/made").exists()


@pytest.mark.parametrize(
    "closing",
    [
        "os.closerange(3, 4096)",
        "os.closerange(3, 2**31 - 1)",
        "libc.closefrom(3)",
        "[os.set_inheritable(number, False) for number in (theirs, 1009)]",
        "[fcntl.fcntl(number, fcntl.F_SETFD, fcntl.FD_CLOEXEC) for number in (theirs, 1009)]",
        "assert libc.syscall(436, 3, -1, 4) == -1; os.close(theirs)",  # CLOSE_RANGE_CLOEXEC
        "assert libc.syscall(436, 3, 1008, 0) == 0",
    ],
)
def test_a_program_closes_all_its_other_descriptors(tmp_path, closing):
    assert keeps_it(tmp_path, sys.executable, "-c", PYTHON.format(closing))


def test_closefrom_lets_go_of_a_pipe_at_once(tmp_path):
    closing = "libc.closefrom(theirs); assert os.read(ours, 1) == b''"
    assert keeps_it(tmp_path, sys.executable, "-c", PYTHON.format(closing))


JAVA = f"""class Job {{ public static void main(String[] a) throws Exception {{
    new ProcessBuilder("sh", "-c", "{TOUCH}").start().waitFor(); }} }}"""
SPAWNED = f"""import multiprocessing, os
child = multiprocessing.get_context("spawn").Process(target=os.system, args=["{TOUCH}"])
child.start(); child.join()"""


@pytest.mark.parametrize(
    "command",
    [
        ("bash", "-c", f"exec 1009<&-; (setsid --wait {TOUCH})"),
        (sys.executable, "-c", f"import subprocess; subprocess.run('{TOUCH}', shell=True)"),
        (sys.executable, "-c", SPAWNED),
        ("perl", "-MPOSIX", "-e", f"POSIX::close($_) for 0..2000; system '{TOUCH}'"),
        ("node", "-e", f"require('child_process').execSync('{TOUCH}')"),
        ("java", "Job.java"),
        ("busybox", "sh", "-c", TOUCH),
    ],
    ids=["bash", "subprocess", "multiprocessing", "perl", "node", "java", "busybox"],
)
def test_a_programs_children_have_it(tmp_path, command):
    if not shutil.which(command[0]):
        pytest.skip(f"needs {command[0]}")
    (tmp_path / "Job.java").write_text(JAVA)
    assert keeps_it(tmp_path, *command)
