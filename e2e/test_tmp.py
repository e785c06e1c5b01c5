"""In a restricted pod, each job has its own /tmp and /var/tmp, and leaves nothing in /dev/shm."""

import pytest

from e2e.admin import HeldOpen
from e2e.harness import FLAGS, wait_for, workers

pytestmark = pytest.mark.together
WORKER = "test-worker-default-0"
WRITER = f"""
    #!/bin/bash
    echo $1 >/tmp/x; echo $1 >/var/tmp/y; echo ready
    until [ -e {FLAGS}/open ]; do sleep 0.2; done
    python -c 'import subprocess; subprocess.run(["cat", "/tmp/x"])'
    python -c 'import ctypes, os; ctypes.CDLL(None).closefrom(3); os.system("cat /var/tmp/y")'
    cat "$(realpath /tmp)/x"
    df /tmp >/dev/null && mv /tmp/x moved && cat moved
    ln -sfn /dev/shm /var/lib/condorpool-links/tmp 2>/dev/null || echo refused
"""


@pytest.fixture(scope="module")
def pool(shared_namespace):
    return shared_namespace.pool(workers={"default": workers(cpu=4, memory="1Gi")}).ready()


def test_four_jobs_write_one_name_at_once(pool):
    pool.write("writer.sh", WRITER, 0o755)
    cluster = pool.submit("""
        executable = writer.sh
        arguments = $(Process)
        request_memory = 64
        output = out.$(Process)
        stream_output = true
        log = log
        queue 4
    """)
    outputs = [pool.work / f"out.{number}" for number in range(4)]
    wait_for(lambda: all(each.exists() and each.read_text() for each in outputs))
    assert pool.condor("ssh_to_job", f"{cluster}.2", "cat /tmp/x").stdout == "2\n"
    pool.namespace.kubectl("exec", WORKER, "--", "touch", f"{FLAGS}/open")
    pool.wait("log")
    for number, output in enumerate(outputs):
        assert output.read_text().split() == ["ready", *[str(number)] * 4, "refused"]


def test_nothing_reaches_the_next_job(pool):
    script = "#!/bin/sh\nset -Ce; for d in /tmp /var/tmp /dev/shm; do ls -A $d; : >$d/lock; done"
    pool.write("locks.sh", script, 0o755)
    more = "request_cpus = 4\noutput = locks.$(Process)\nlog = locks"
    cluster = pool.submit(f"executable = locks.sh\n{more}\nqueue 10")
    pool.wait("locks")
    assert pool.table("history", cluster, "-af", "ExitCode") == [["0"]] * 10
    assert {each.read_text() for each in pool.work.glob("locks.?")} == {""}


def test_tmp_counts_as_disk(pool):
    neighbour = HeldOpen(pool)
    script = "head -c 60M /dev/zero >/var/tmp/large; sleep 600"
    cluster = pool.submit(f"shell = {script}\nrequest_disk = 10MB\nqueue")
    held = ("-constraint", f"ClusterId == {cluster} && JobStatus == 5", "-af", "HoldReasonSubCode")
    assert wait_for(lambda: pool.table("q", *held)) == [["104"]]
    assert neighbour.finish() == [1]


def test_an_admins_shell_has_the_pods_tmp(pool):
    shell = ("exec", WORKER, "--", "bash", "-ic", "echo word >/tmp/note; cat /pod/tmp/note")
    assert pool.namespace.kubectl(*shell).stdout == "word\n"
    pool.namespace.kubectl("exec", "test-schedd-0", "--", "touch", "/tmp/note")
