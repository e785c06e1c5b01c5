"""`kubectl condor shell`, through a real collector to a real access point's daemon."""

import os
import shutil
import subprocess

import msgspec
import pytest

from condorpool.cli.commands.shell import _split
from condorpool.client.pool import connect
from condorpool.wire.errors import Refused
from condorpool.wire.identity import Identity, Role
from condorpool.wire.messages.access import Open, Relay, RetireAccessPoint, StartAccessPoint
from tests.harness import DEADLINE, wait_for
from tests.prerequisites import require

live = pytest.mark.live


def retires(alice):
    with alice.pool.connect("collector") as collector:
        return collector.call(RetireAccessPoint("alice", alice.instance))


@pytest.mark.parametrize(
    ("argv", "options", "line"),
    [
        ("", "", ""),
        ("-t -- top", "-t", "top"),
        ("-- echo a;b -t", "", "echo 'a;b' -t"),
        ("-- jupyter lab --server", "", "jupyter lab --server"),
        ("-- rsync --server . $x", "", "rsync --server . '$x'"),
        ("pool rsync --server -a . ~/x", "", "rsync --server -a . ~/x"),
        ("-- pool rsync --server . -- x", "", "rsync --server . -- x"),
        ("-image a -l bob pool /bin/rsync --server", "-image a", "/bin/rsync --server"),
    ],
)
def test_a_command_is_quoted_unless_rsync_has_done_that(argv, options, line):
    assert _split(argv.split()) == (options.split(), line)


@live
def test_a_command_can_name_a_file_that_is_not_utf8(alice):
    alice.run("touch", name := os.fsdecode(b"caf\xe9"))
    assert (alice.home / name).exists()


@live
def test_a_command_runs_in_the_home_as_its_owner_with_the_tools(alice, pool):
    job = "printf 'shell = echo hi\\noutput = hi\\nqueue' | condor_submit -wait >&2; cat hi"
    done = alice.run(f"pwd; {job}; condor_history -af Owner; exit 7", check=False)
    assert (done.returncode, done.stdout.split()) == (7, [str(alice.home), "hi", "alice"])
    assert "1 job(s) submitted" in done.stderr
    assert alice.run("kill -9 $$", check=False).returncode == 137
    with pool.on_terminal("env", f"CONDORPOOL_POOL={pool.profile('alice')}", *TTY) as shows:
        shows("/dev/pts/")


TTY = "condorpool", "shell", "-t", "--", "tty"


@live
def test_rsync_copies_both_ways(alice, pool):
    require(shutil.which("rsync"), "rsync")
    data = os.urandom(5 << 20)
    (pool.work / "a b").write_bytes(data)
    pool.run("rsync", "-a", "-e", "condorpool shell", "a b", "pool:there/", user="alice")
    assert (alice.home / "there" / "a b").read_bytes() == data
    pool.run("rsync", "-a", "-e", "condorpool shell", "pool:there/", "back/", user="alice")
    assert (pool.work / "back" / "a b").read_bytes() == data


@live
def test_a_stream_stays_whole_while_the_collector_restarts(alice, pool):
    data = os.urandom(6 << 20)
    (pool.work / "in").write_bytes(data)
    env = pool.env | {"CONDORPOOL_POOL": str(pool.profile("alice"))}
    with (
        (pool.work / "in").open("rb") as source,
        subprocess.Popen(
            ["condorpool", "shell", "--", "cat"], stdin=source, stdout=subprocess.PIPE, env=env
        ) as tool,
    ):
        first = tool.stdout.read(1000)
        pool.kill("collector")
        pool.start("collector")
        assert first + tool.stdout.read() == data
        assert tool.wait(DEADLINE) == 0


@live
def test_nobody_else_reaches_it(alice, pool):
    opening = Relay(msgspec.msgpack.encode(Open("mine", b"touch entered")))
    for other in (Identity(Role.USER, "bob"), Identity(Role.ADMIN, "carol")):
        with (
            pool.connect("collector", other) as collector,
            pytest.raises(Refused, match="not conn"),
        ):
            collector.call(opening)
    assert not (alice.home / "entered").exists()
    done = pool.run("condorpool", "shell", "--", "true", user="bob", check=False)
    assert done.returncode == 255
    assert "this pool has no access points" in done.stderr
    listed = pool.run("condorpool", "shell", "-list", user="bob").stdout
    assert listed.splitlines()[1].split()[:2] == ["alice", "Running"]


@live
@pytest.mark.parametrize("image", ["--privileged", "a b", "A/B:c:d"])
def test_what_is_no_image_is_refused(alice, pool, image):
    with (
        pool.connect("collector", Identity(Role.USER, "alice")) as collector,
        pytest.raises(Refused, match="not the name of an image"),
    ):
        collector.call(StartAccessPoint(image))


@live
def test_it_agrees_to_stop_only_when_nothing_runs(alice, pool):
    with connect(pool.profile("alice")) as hers, hers.access_point.shell("cat"):
        assert not retires(alice)
    alice.run("mkfifo go; setsid nohup cat go >/dev/null 2>&1 &")
    wait_for(lambda: alice.seen().busy == ["background processes"])
    assert not retires(alice)
    (alice.home / "go").write_text("")
    alice.run("printf 'shell = true\\nhold = true\\nqueue' | condor_submit")
    alice.kill()
    assert alice.start().seen().busy == ["jobs or DAGs"]
    assert not retires(alice)
    pool.clear()
    wait_for(lambda: retires(alice))
    assert alice.seen().state == "Stopping"
    with (
        pool.connect("collector", Identity(Role.USER, "alice")) as collector,
        pytest.raises(Refused, match="is stopping"),
    ):
        collector.call(Relay(msgspec.msgpack.encode(Open("late"))))
    alice.kill()
    alice.start()
