"""The collector among the real daemons."""

import signal
from pathlib import Path

import pytest

from tests.collector.support import start_loadgen, udp_sockets
from tests.harness import wait_for

pytestmark = pytest.mark.live
TYPES = ("Collector", "Negotiator", "Scheduler", "Machine")


@pytest.fixture(scope="module")
def tcp_only(make_shared_pool):
    config = {"UPDATE_COLLECTOR_WITH_TCP": True, "WANT_UDP_COMMAND_SOCKET": False}
    return make_shared_pool(config=config, collector={"shards": 2}).start()


def family(pid):
    children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    return [pid, *(each for child in children for each in family(int(child)))]


def test_f2_no_process_has_a_udp_socket_and_every_address_says_so(tcp_only):
    pids = [pid for name in tcp_only.commands for pid in family(tcp_only.pid(name))]
    assert len(pids) >= 6 and not any(map(udp_sockets, pids))
    for kind in TYPES:
        assert {"noUDP" in ad["MyAddress"] for ad in tcp_only.ads(kind)} == {True}, kind


def test_f5_every_daemon_publishes_its_duty_cycle(tcp_only):
    for kind in TYPES:
        assert {0 <= ad["RecentDaemonCoreDutyCycle"] <= 1 for ad in tcp_only.ads(kind)} == {True}


@pytest.mark.parametrize("shape", [[], ["--static", "--unlike"]])
def test_simulated_workers_run_a_real_schedds_jobs(tcp_only, shape):
    start_loadgen(tcp_only, "--workers=10", "--job-seconds=0.2", *shape)
    wait_for(lambda: len(tcp_only.ads("Machine", "Simulated && SlotID == 1")) == 10)
    cluster = tcp_only.submit("""
        executable = /bin/false
        should_transfer_files = yes
        worker = $(Process) % 10
        requirements = TARGET.Simulated && TARGET.Machine == "sim-$INT(worker)"
        queue 100
    """)
    done = f"ClusterId == {cluster} && ExitCode == 0 && NumJobStarts == 1"
    wait_for(lambda: len(tcp_only.history(done)) == 100)
    assert len({ad["LastRemoteHost"].partition("@")[2] for ad in tcp_only.history(done)}) == 10
    wait_for(lambda: not tcp_only.ads("Machine", 'State == "Claimed"'))
    assert tcp_only.kill("loadgen", signal.SIGTERM) == 0
