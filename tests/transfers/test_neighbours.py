"""One job's stalled or large transfer delays no other job, and its sandbox leaves nothing."""

import os
import re
import socket
from contextlib import contextmanager
from functools import partial
from threading import Event

import pytest

from condorpool.agent.courier import background
from condorpool.agent.courier.background import Background
from condorpool.agent.courier.delivery import Delivery
from condorpool.wire.messages.delivery import FetchEvents
from tests.client.support import count_of, courier_away, post, undelivered
from tests.harness import wait_for, workers
from tests.results.support import SANDBOX, blobs, has, printing

pytestmark = pytest.mark.live

SIZE = 300_000
TWO_FILES = f"shell = {printing(1, SIZE)} > large; echo first > both"


def test_a_silent_server_holds_up_only_the_jobs_that_name_it(make_pool):
    pool = make_pool(workers={"default": workers(cpu=24, memory="16Gi")}).start()
    with (
        socket.create_server(("127.0.0.1", 0), backlog=300) as silent,
        socket.create_server(("127.0.0.1", 0)) as quick,
    ):
        silent.settimeout(30), quick.settimeout(30)
        urls = ",".join(f"http://127.0.0.1:{silent.getsockname()[1]}/{n}" for n in range(8))
        pool.submit(f"shell = true\nrequest_memory = 32\ntransfer_input_files = {urls}\nqueue 20")
        stalled = [silent.accept()[0] for _ in range(20 + 64)]
        url = f"http://127.0.0.1:{quick.getsockname()[1]}/f"
        cluster = pool.submit(f"shell = test -s f\ntransfer_input_files = {url}\nqueue")
        with quick.accept()[0] as request:
            request.recv(4096)
            request.sendall(b"HTTP/1.0 200 OK\r\nContent-Length: 1\r\n\r\nx")
        assert pool.finished(cluster)["ExitCode"] == 0
        silent.setblocking(False)
        with pytest.raises(BlockingIOError):
            silent.accept()
        pool.run("condor_rm", "-all")
        for each in stalled:
            each.close()


MEDDLING = {
    "sandbox": "os.setxattr('.', 'user.a', b'1')",
    "acl": "os.setxattr('.', 'system.posix_acl_default', "
    "struct.pack('<I' + 'HHi' * 3, 2, 1, 7, -1, 4, 0, -1, 32, 0, -1))",
    "input": "os.setxattr('in', 'user.a', b'1')",
    "content": "open('in', 'a').write('more')",
    "ad": "os.setxattr('.machine.ad', 'user.a', b'1')",
    "modes": "os.chmod('.job.ad', 0o600)",
    "flags": "fcntl.ioctl(os.open('in', 0), 0x40086602, struct.pack('l', flags('in') | 0x40))",
}


def test_a_reused_sandbox_carries_nothing_over(pool):
    script = f"""
        #!/usr/bin/python3
        import contextlib, fcntl, os, struct, sys
        def flags(name):
            with contextlib.suppress(OSError):
                return struct.unpack("l", fcntl.ioctl(os.open(name, 0), 0x80086601, bytes(8)))[0]
            return 0
        open("made", "w").close()
        for name in [".", *sorted(os.listdir())]:
            print(name, os.listxattr(name), os.stat(name).st_mode, flags(name))
        print(open("in").read())
        with contextlib.suppress(OSError):
            exec({[*MEDDLING.values(), ""]!r}[int(sys.argv[1])])
    """
    pool.write("job.py", script, 0o755)
    pool.write("in", "input")
    job = f"{SANDBOX}executable = job.py\narguments = $(Process)\ntransfer_input_files = in\n"
    job += 'transfer_output_files = ""\nrequest_cpus = 4\noutput = out.$(Process)\n'
    pool.submit(f"{job}queue {len(MEDDLING) + 1}")
    pool.run("condor_wait", "log")
    first, *later = ((pool.work / f"out.{n}").read_text() for n in range(len(MEDDLING) + 1))
    assert "input" in first
    assert dict(zip(MEDDLING, later, strict=True)) == dict.fromkeys(MEDDLING, first)


class Courier:
    """The agent's steps, with large deliveries stalled until `go` is set."""

    def __init__(self, pool, connection):
        self.go, self.connection, mine = Event(), connection, post(pool)
        self.background = Background(lambda: self.go.wait(60) and pool.connect("schedd-0"))
        self.mailbox = mine.mailbox()
        journal = mine.path("journal")
        self.delivery = Delivery(self.mailbox, "schedd-0", journal, print, self.background)

    def run_until(self, condition):
        def step():
            batch = self.connection.call(FetchEvents(self.mailbox, 0, self.background.to_skip()))
            if self.background.review(batch) and batch.events:
                self.delivery.deliver(batch, self.connection)
            return condition()

        wait_for(step)


@pytest.fixture
def stalled(pool, monkeypatch):
    """Yields a courier that has put off a job's delivery, and the job's cluster."""
    monkeypatch.setattr(background, "LARGE_BATCH", SIZE // 2)
    monkeypatch.setattr(background, "LARGE_EVENT", SIZE // 2)

    @contextmanager
    def stall(commands=TWO_FILES):
        with courier_away(pool), pool.connect("schedd-0") as connection:
            courier = Courier(pool, connection)
            cluster = pool.submit(f"{SANDBOX}{commands}\nqueue")
            courier.run_until(lambda: courier.background)
            try:
                yield courier, cluster
            finally:
                courier.go.set()
                courier.background.abandon_all()

    return stall


def ended(pool, cluster, kind="JOB_TERMINATED"):
    return count_of(kind, pool.work / "log")[cluster, 0]


def test_a_large_delivery_delays_no_other_jobs_events(pool, stalled):
    with stalled() as (courier, large):
        small = pool.submit(f"{SANDBOX}shell = echo later > both\nqueue")
        courier.run_until(partial(ended, pool, small))
        assert undelivered(pool, large) and not ended(pool, large)
        courier.go.set()
        courier.run_until(partial(ended, pool, large))
    assert has(pool.work / "large", 1, SIZE) and ended(pool, large) == ended(pool, small) == 1
    assert (pool.work / "both").read_text() == "later\n"
    assert sorted(os.listdir(pool.work)) == ["both", "large", "log"]


def test_a_held_jobs_outputs_delay_only_its_own_later_events(pool, stalled):
    job = f"shell = {printing(1, SIZE)} > large\non_exit_hold = true"
    with stalled(job) as (courier, large):
        small = pool.submit(f"{SANDBOX}shell = true\nqueue")
        courier.run_until(partial(ended, pool, small))
        assert not ended(pool, large, "JOB_HELD")
        courier.go.set()
        courier.run_until(partial(ended, pool, large, "JOB_HELD"))
        assert has(pool.work / "large", 1, SIZE)
        pool.run("condor_rm", large)
        courier.run_until(partial(ended, pool, large, "JOB_ABORTED"))
    assert ended(pool, large, "JOB_HELD") == 1


def test_a_job_that_runs_again_meanwhile_keeps_its_events_in_order(pool, stalled):
    job = f"shell = if [ -e {pool.work}/again ]; then echo new; else {printing(1, SIZE)}; fi"
    job += "\noutput = large\non_exit_hold = NumJobStarts < 2"
    with stalled(job) as (courier, large):
        pool.write("again", "")
        pool.run("condor_release", large)
        wait_for(lambda: undelivered(pool, large))
        small = pool.submit(f"{SANDBOX}shell = true\nqueue")
        courier.run_until(partial(ended, pool, small))
        courier.go.set()
        courier.run_until(partial(ended, pool, large))
    logged = re.findall(rf"^(\d+) \(0*{large}\.", (pool.work / "log").read_text(), re.M)
    assert [n for n in logged if n != "006"] == ["000", "001", "012", "013", "001", "005"]
    assert (pool.work / "large").read_text() == "new\n"


STREAMING = "output = large\nstream_output = true\nshell = "


def test_a_streamed_output_is_written_in_place_by_the_thread(pool, stalled):
    inode = pool.write("large", "").stat().st_ino
    with stalled(STREAMING + printing(1, SIZE)) as (courier, large):
        courier.go.set()
        wait_for(lambda: not courier.background.to_skip())
        assert has(pool.work / "large", 1, SIZE) and not ended(pool, large)
        courier.run_until(partial(ended, pool, large))
    assert has(pool.work / "large", 1, SIZE) and (pool.work / "large").stat().st_ino == inode


def test_a_streamed_output_does_not_replace_a_later_jobs(pool, stalled):
    with stalled(STREAMING + printing(1, SIZE)) as (courier, large):
        small = pool.submit(f"{SANDBOX}{STREAMING}echo later\nqueue")
        courier.run_until(partial(ended, pool, small))
        courier.go.set()
        courier.run_until(partial(ended, pool, large))
    assert (pool.work / "large").read_text() == "later\n"


def test_few_streamed_pieces_get_ahead_of_a_slow_couriers_other_events(pool):
    with courier_away(pool), pool.connect("schedd-0") as connection:
        connection.call(FetchEvents(post(pool).mailbox()))
        script = f"head -c 40M /dev/urandom; touch {pool.work}/printed; sleep 300"
        streaming = pool.submit(f"{SANDBOX}{STREAMING}{script}\nqueue")

        def spooled():
            return sum(blob.stat().st_size for blob in blobs(pool))

        wait_for(lambda: (pool.work / "printed").exists() and spooled() > 7 << 20)
        pool.finished(pool.submit("shell = sleep 1\nqueue"))
        assert spooled() < 9 << 20
    pool.run("condor_q")  # which starts the courier
    wait_for(lambda: (out := pool.work / "large").exists() and out.stat().st_size == 40 << 20)
    pool.run("condor_rm", streaming)


def test_a_job_that_is_removed_during_a_large_delivery_leaves_nothing(pool, stalled):
    with stalled() as (courier, large):
        courier.go.set()
        wait_for(lambda: not courier.background.to_skip())
        pool.run("condor_rm", large)
        courier.run_until(partial(ended, pool, large, "JOB_ABORTED"))
        assert os.listdir(pool.work) == ["log"] and not ended(pool, large)


def test_a_delivery_that_was_put_off_outlasts_its_courier(pool, stalled):
    with stalled() as (courier, large):
        small = pool.submit(f"{SANDBOX}shell = true\nqueue")
        courier.run_until(partial(ended, pool, small))
    pool.run("condor_wait", "log")
    assert has(pool.work / "large", 1, SIZE) and ended(pool, large) == ended(pool, small) == 1


def test_the_agent_delivers_large_outputs_whole(pool):
    pool.submit(f"{SANDBOX}shell = {printing(2, 17 << 20)} > large\nqueue")
    pool.run("condor_wait", "log")
    assert has(pool.work / "large", 2, 17 << 20)
