"""The tools borrow the agent's connections, and work the same when they cannot."""

import os
import shutil
import signal
import stat
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from msgspec.structs import replace

import condorpool
from condorpool.agent import relay as agents_end
from condorpool.client import relay
from condorpool.client.agent_state.state_dir import StateDir
from condorpool.client.links import Links
from condorpool.client.relay import Borrow, RelayedConnection
from condorpool.util import locks
from condorpool.wire import codec
from condorpool.wire.authority import Authority
from condorpool.wire.errors import Unreachable
from condorpool.wire.identity import CERTIFICATE, KEY, TRUST, Identity, Role
from condorpool.wire.messages.negotiator import CheckJobs
from condorpool.wire.messages.queue import (
    CountJobs,
    NewCluster,
    QueryJobs,
    ReserveClusters,
    Selection,
    Stage,
    Submit,
)
from tests.client.spy import spied
from tests.client.support import client, courier_pid, is_alive, kinds, post, until
from tests.harness import wait_for

pytestmark = pytest.mark.live

HELD = "executable = script\ntransfer_input_files = input\nshould_transfer_files = YES\n"
HELD += "log = log\nhold = true\nqueue"
HELD_SHELL = "shell = true\nhold = true\nqueue"
LISTING = ["CountJobs", "QueryLostWorkers", "SummarizeJobs", "SummarizeJobs"]


def borrowed(profile, peer="schedd-0"):
    return wait_for(lambda: relay.borrow(profile, peer))


def hold_a_job(pool, user=None):
    """So that the user's agent runs, and has a connection to spare for a submit's two daemons."""
    pool.write("script", "#!/bin/sh\n", 0o755)
    pool.write("input", os.urandom(100).hex())
    pool.write("held.sub", HELD)
    pool.run("condor_submit", "held.sub", user=user)
    profile = condorpool.connect(pool.profile(user) if user else pool.layout.profile).profile
    for peer in ("schedd-0", "negotiator"):
        with borrowed(profile, peer):
            borrowed(profile, peer).close()  # a second, as this one is given back a moment late
    return profile


@contextmanager
def own_relay(pool, user):
    """A relay in this process, for a user who has no agent."""
    profile = condorpool.connect(pool.profile(user)).profile
    (state_dir := StateDir(profile, "schedd-0")).mailbox()
    with agents_end.Relay(state_dir, pytest.fail) as lender:
        lender.start()
        yield profile


def test_beside_an_agent_the_tools_wait_once_and_twice_and_load_no_tls(pool):
    hold_a_job(pool, "alice")
    pool.write("input", "new")
    done, writes, modules = spied(pool, "submit", "held.sub", user="alice")
    assert "1 job(s) submitted" in done.stdout
    assert writes == [["ReserveClusters"], ["CheckJobs"], ["Submit"]]
    assert not modules & {"ssl", "hashlib", "threading", "condorpool.userlog"}
    done, writes, modules = spied(pool, "q", user="alice")
    assert "Total for alice: 2 jobs" in done.stdout
    assert writes == [LISTING]
    assert not modules & {"ssl", "hashlib", "threading", "condorpool.config"}
    assert len(spied(pool, "q", "-nobatch", user="alice")[1]) == 2
    assert wait_for(lambda: kinds(pool.work / "log").count("SUBMIT") == 2)


@pytest.mark.parametrize(("size", "is_relayed"), [(600_000, True), (2 << 20, False)])
def test_only_a_small_upload_goes_through_the_agent(pool, size, is_relayed):
    hold_a_job(pool)
    (pool.work / "data").write_bytes(data := os.urandom(size))
    job = "shell = cp data copy\ntransfer_input_files = data\nshould_transfer_files = YES\nqueue"
    done, _, modules = spied(pool, "submit", "-terse", input=job)
    assert ("ssl" not in modules) == is_relayed
    pool.finished(int(done.stdout.partition(".")[0]))
    assert (pool.work / "copy").read_bytes() == data


def test_the_negotiators_warning_comes_through_the_agent(pool):
    hold_a_job(pool)
    pool.write("large.sub", "shell = true\nrequest_cpus = 999\nqueue")
    done, _, modules = spied(pool, "submit", "large.sub")
    assert "999" in done.stderr and "ssl" not in modules


def test_without_an_agent_a_listing_is_still_asked_for_at_once(pool):
    done, writes, modules = spied(pool, "q", user="nobody-yet")
    assert "Total for nobody-yet: 0 jobs" in done.stdout
    assert writes == [LISTING] and "ssl" in modules


def test_a_stopped_agent_stops_no_tool(pool):
    hold_a_job(pool)
    os.kill(agent := courier_pid(pool), signal.SIGSTOP)
    try:
        pool.run("condor_submit", "held.sub")
        assert "Total for all users: 2 jobs" in pool.run("condor_q").stdout
    finally:
        os.kill(agent, signal.SIGCONT)


def test_an_agent_that_is_stopped_during_a_loan_stops_no_submit(pool, monkeypatch):
    monkeypatch.setattr(relay, "PATIENCE", 0.2)
    profile = hold_a_job(pool)
    with client(pool) as mine:
        mine._links.asks_agent = True
        mine._links._relayed["schedd-0"] = [borrowed(profile)]
        os.kill(agent := courier_pid(pool), signal.SIGSTOP)
        waits = []
        monkeypatch.setattr(RelayedConnection, "read", _noting(waits))
        try:
            mine.submit({"shell": "true", "hold": "true"})
        finally:
            os.kill(agent, signal.SIGCONT)
    assert waits == [0.2]
    assert len(pool.jobs()) == 2


def _noting(timeouts, read=RelayedConnection.read):
    return lambda connection, timeout: timeouts.append(timeout) or read(connection, min(timeout, 1))


CRASHING_AGENT = """
import os, sys
from condorpool.agent import __main__, loop

def deliver_next(self, connection, wait, deliver_next=loop.Agent._deliver_next):
    if os.path.exists("crash"):
        os.unlink("crash")
        raise MemoryError
    return deliver_next(self, connection, min(wait, 0.05))

loop.Agent._deliver_next, loop.LINGER = deliver_next, 600
__main__.main("schedd-0", sys.argv[1], int(sys.argv[2]))
"""


def test_an_agent_that_crashes_is_restarted_though_a_tool_has_a_loan(pool):
    """`condor_submit --wait` keeps the connection of its upload, until the agent has delivered."""
    profile = condorpool.connect(pool.profile("hal")).profile
    (state_dir := StateDir(profile, "schedd-0")).mailbox()
    pid = Path(state_dir.path("courier.pid"))
    with locks.claim(state_dir.path("courier.lock")) as lock, open(pool.work / "err", "w") as log:
        command = [sys.executable, "-c", CRASHING_AGENT, state_dir.directory, str(lock)]
        env = pool.env | {"CONDORPOOL_POOL": profile.directory}
        options = {"cwd": pool.work, "env": env, "stderr": log, "start_new_session": True}
        parent = subprocess.Popen(command, pass_fds=[lock], **options)
    try:
        with borrowed(profile) as connection:
            connection.call(Stage([NewCluster(connection.call(ReserveClusters()), [{}], {})]))
            first = pid.read_text()
            pool.write("crash", "")
            wait_for(lambda: pid.read_text() not in ("", first))
    finally:
        os.killpg(parent.pid, signal.SIGKILL)
        parent.wait()
    assert "MemoryError" in (pool.work / "err").read_text()


def test_an_agent_that_dies_with_the_answer_to_a_submit_leaves_the_job_queued_once(pool):
    hold_a_job(pool)
    env = pool.env | {"KILL_AT_SUBMIT": str(courier_pid(pool))}
    done, writes, _ = spied(pool, "submit", "held.sub", env=env)
    assert writes.count(["Submit"]) == 2 and "1 job(s) submitted" in done.stdout
    assert len(pool.jobs()) == 2
    assert wait_for(lambda: kinds(pool.work / "log").count("SUBMIT") == 2)


def test_a_loan_outlasts_its_agents_work(pool):
    profile, agent = hold_a_job(pool), courier_pid(pool)
    socket = Path(post(pool).path(relay.SOCKET))
    assert stat.S_IMODE(socket.stat().st_mode) == 0o600
    with borrowed(profile) as connection:
        cluster = connection.call(ReserveClusters())
        connection.call(Stage([NewCluster(cluster, [{}], {"Cmd": "/bin/true"})]))
        pool.clear()
        wait_for(lambda: not socket.exists())
        assert not any(connection.call(CountJobs()).values())
    wait_for(lambda: not is_alive(agent))


def test_only_a_tool_with_the_same_credential_and_release_gets_a_connection(pool, monkeypatch):
    with own_relay(pool, "bob") as profile:
        directory, route = StateDir(profile, "schedd-0").directory, profile.route(Role.COLLECTOR)
        for request in (Borrow("schedd-0", b""), Borrow("schedd-0", route), Borrow("x", route)):
            borrowed(profile).close()
            with pytest.raises(Unreachable, match="closed"):
                RelayedConnection(directory, request)
        borrowed(profile).close()
        monkeypatch.setattr(codec, "GREETING", codec.frame(codec.HELLO, 0, (codec.VERSION + 1, 1)))
        assert relay.borrow(profile, "schedd-0") is None


def test_a_credential_that_is_replaced_is_not_used_again(pool):
    with own_relay(pool, "carol") as profile:
        borrowed(profile).close()
        for name in (KEY, CERTIFICATE):
            shutil.copy(pool.profile("dave") / name, profile.directory)
        with borrowed(profile) as connection:
            cluster = connection.call(ReserveClusters())
            connection.call(Submit([NewCluster(cluster, [{}], {"Cmd": "/x", "JobStatus": 5})]))
    assert [job["Owner"] for job in pool.jobs()] == ["dave"]


@pytest.mark.parametrize("end", ["revoked", "expired", "of a retired CA"])
def test_a_credential_that_has_lapsed_does_not_live_on_in_the_agent(pool, end):
    layout, user, now = pool.layout, end.split()[-1].lower(), datetime.now(UTC)
    authority, trust = Authority.create(now, timedelta(1)), layout.dir / "credentials"
    trust /= f"schedd-schedd/{TRUST}"
    own, directory = trust.read_text(), pool.profile(user)

    def publish(**changes):
        layout.publish(
            replace(layout.settings, generation=layout.settings.generation + 1, **changes)
        )

    trust.write_text(own + authority.pair.certificate)
    publish(valid_credentials=["g1"])
    wait_for(lambda: f"generation {layout.settings.generation} " in pool.log("schedd-0"))

    def has_lent(lifetime):
        """On a loaded machine, a short life may be over before that."""
        who = Identity(Role.USER, user, "g1")
        authority.issue(who, datetime.now(UTC), timedelta(seconds=lifetime)).save(directory, own)
        with suppress(Unreachable):
            for _ in range(10):
                if connection := relay.borrow(profile, "schedd-0"):
                    with connection:
                        return connection.call(CountJobs()) == {}
                time.sleep(0.1)
        return False

    with own_relay(pool, user) as profile:
        wait_for(lambda: has_lent(3 if end == "expired" else 3600))
        if end == "revoked":
            publish(valid_credentials=[])
        elif end != "expired":
            trust.write_text(own)
        wait_for(lambda: pool.run("condor_q", user=user, check=False).returncode, longest_pause=1)
        assert pool.run("condor_submit", input=HELD_SHELL, user=user, check=False).returncode
    trust.write_text(own)
    assert not pool.jobs()


def test_a_negotiator_that_was_silent_just_now_is_not_asked_through_the_agent_either(pool):
    with own_relay(pool, "ida") as profile:
        borrowed(profile, "negotiator").close()
        links = Links(profile)
        links.asks_agent = True
        links.memory.keep_silent("negotiator")
        links.preconnect("negotiator", optional=True)
        assert links.begin_briefly("negotiator", CheckJobs([]))() is None


def test_what_a_tool_left_unfinished_does_not_reach_the_next(pool, monkeypatch):
    monkeypatch.setattr(agents_end, "MAX_CONNECTIONS", 1)
    client(pool).submit({"shell": "true", "hold": "true", "transfer_output_files": ""}, count=2000)
    with own_relay(pool, "erin") as profile:
        with borrowed(profile) as connection:
            cluster = connection.call(ReserveClusters())
            connection.call(Stage([NewCluster(cluster, [{}], {"Cmd": "/x", "JobStatus": 5})]))
        with borrowed(profile) as connection:
            connection.call(Submit([]))
            next(connection.stream(QueryJobs(Selection())))
        with borrowed(profile) as connection:
            assert [sum(connection.call(CountJobs()).values()) for _ in range(2)] == [2000, 2000]


def test_a_connection_is_lent_again_and_again(pool, monkeypatch):
    monkeypatch.setattr(agents_end, "MAX_CONNECTIONS", 1)
    monkeypatch.setattr(agents_end, "PROBE_INTERVAL", 0.01)
    with own_relay(pool, "fay") as profile:
        borrowed(profile).close()
        monkeypatch.setattr(profile, "dial", lambda *_: pytest.fail("it dialled again"))
        for _ in range(10):
            with borrowed(profile) as connection:
                assert not any(connection.call(CountJobs()).values())


def test_a_silent_daemon_ends_the_loan(pool, monkeypatch):
    with own_relay(pool, "gus") as profile:
        with borrowed(profile) as connection:
            connection.call(CountJobs())
        pool.signal("schedd-0", signal.SIGSTOP)
        try:
            monkeypatch.setattr(agents_end, "PING_TIMEOUT", 0.2)
            with borrowed(profile) as connection, pytest.raises(Unreachable, match="closed"):
                connection.call(CountJobs())
        finally:
            pool.signal("schedd-0", signal.SIGCONT)


def test_a_submit_outlasts_a_restart_of_the_schedd_under_the_agents_connection(pool):
    hold_a_job(pool)
    pool.write("pause", f"#!/bin/sh\ntouch paused\n{until('back')}\n", 0o755)
    pool.write("slow.sub", f"include command : ./pause\n{HELD}")
    with pool.on_terminal("condor_submit", "slow.sub") as shows:
        wait_for((pool.work / "paused").exists)
        pool.kill("schedd-0")
        pool.start("schedd-0")
        pool.write("back", "")
        shows("1 job(s) submitted")
    assert len(pool.jobs()) == 2
