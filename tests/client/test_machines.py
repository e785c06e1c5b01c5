"""Results go to the machine that submitted, whatever it is called and whoever shares its home."""

import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from condorpool.client.agent_state import machine
from condorpool.client.agent_state.destinations import destinations
from condorpool.client.agent_state.machine import Directory, Machine, are_the_same
from condorpool.client.agent_state.state_dir import StateDir, mailboxes, state_dirs
from condorpool.client.profile import DirectoryProfile
from condorpool.errors import Error
from condorpool.submit import Cluster
from condorpool.util import locks
from tests.client.support import has_courier, is_alive, parent_of, until
from tests.harness import wait_for
from tests.prerequisites import require, require_namespaces

JOB = "should_transfer_files = YES\nlog = log\nshell = {}; echo done > result\nqueue\n"


@pytest.mark.parametrize(
    ("now", "same"),
    [
        ([(None, 5), (7, 9)], True),
        ([(None, 5), (7, None)], True),  # an old directory was deleted
        ([(None, None), (7, None)], False),  # nothing is left to tell by
        ([(None, 5), (7, 10)], False),
        ([(None, 5), (8, 9)], False),  # each host's /scratch has the same inode
        ([(None, 5), (8, None)], False),  # this host's /scratch has no such directory
    ],
)
def test_one_directory_must_match_and_none_differ(now, same):
    then = [Directory("/home/a", None, 5), Directory("/scratch/a", 7, 9)]
    views = [(Directory(old.path, *new), {old}) for old, new in zip(then, now, strict=True)]
    assert are_the_same(views) == same


def test_the_directories_of_a_submit():
    ad = {"Iwd": "/a", "Out": "/b/out", "Err": os.devnull, "UserLog": "/a/log"}
    ad |= {"TransferOutputRemaps": "x = /c/x; y = y2", "OutputDirectory": "results"}
    found = destinations([Cluster(1, ad, [{}, {"Iwd": "/d"}])])
    assert sorted(found) == ["/a", "/a/results", "/b", "/c", "/d"]


class User:
    """One with a state directory of their own, who can run commands on other hosts."""

    def __init__(self, pool, name):
        self.pool, self.name = pool, name
        self.profile = DirectoryProfile(pool.profile(name))
        self.first = Path(self.profile.state, "schedd-0")
        self.go = pool.work / "go"
        self.job = JOB.format(until(self.go))

    def on(self, host, script, machine_id="", **options):
        """A host is a UTS and a mount namespace."""
        require_namespaces()
        if machine_id:
            require(os.path.exists(machine.MACHINE_ID), "a machine id to mount another over")
            file = self.pool.write(f"{host}.id", machine_id)
            script = f"mount --bind {file} {machine.MACHINE_ID}; {script}"
        script = f"hostname {host}; {script}"
        return self.pool.run("unshare", "-Urmu", "sh", "-ec", script, user=self.name, **options)

    def kill_courier(self):
        path = self.first / "courier.pid"
        pid = int(wait_for(lambda: path.exists() and path.read_text()))
        both = (parent_of(pid), pid)
        for each in both:
            os.kill(each, signal.SIGKILL)
        wait_for(lambda: not any(map(is_alive, both)))
        path.unlink()


@pytest.fixture
def user(pool, request):
    return User(pool, f"user{abs(hash(request.node.name))}")


@pytest.mark.live
@pytest.mark.parametrize("machine_id", ["", "b" * 32])
def test_two_hosts_that_share_a_home_each_get_their_own_results(pool, user, machine_id):
    ours = pool.write("scratch/result", "ours")
    pool.submit(user.job, user=user.name)
    script = "mount -t tmpfs none scratch; cd scratch; condor_submit; condor_wait log; cat result"
    done = user.on("b", script, machine_id, input=JOB.format("true"))
    assert done.stdout.endswith("All jobs done.\ndone\n")
    assert ours.read_text() == "ours" and os.listdir(ours.parent) == ["result"]
    assert [post.directory for post in state_dirs(user.profile)] == [str(user.first)]
    assert mailboxes(user.profile, "schedd-0") == {(user.first / "id").read_text()}


@pytest.mark.live
@pytest.mark.parametrize(
    ("machine_id", "setup"), [("b" * 32, "true"), ("", "mount -t tmpfs none scratch")]
)
def test_another_host_leaves_a_dead_couriers_work_alone(pool, user, machine_id, setup):
    (pool.work / "scratch").mkdir()
    pool.submit(user.job, user=user.name)
    pool.submit(f"initialdir = scratch\n{user.job}", user=user.name)
    user.kill_courier()
    (user.first / "unlogged" / "99").touch()
    pool.write("empty.log", "")
    script = f"{setup}; condor_q; condor_wait empty.log"
    assert "does not mention any jobs" in user.on("b", script, machine_id, check=False).stderr
    assert not has_courier(user.first)
    assert machine.machine_of(user.first) == machine.this_machine()
    user.go.touch()
    pool.run("condor_wait", "scratch/log", user=user.name)
    assert (pool.work / "scratch" / "result").read_text() == "done\n"


@pytest.mark.live
def test_a_local_job_waits_for_the_host_that_submitted_it(pool, user):
    job = "universe = local\nshell = hostname >> hosts\nlog = {}\n"
    cluster = pool.submit(job.format("a.log") + "hold = true", user=user.name)
    user.kill_courier()
    script = f"condor_release {cluster}; condor_submit; condor_wait b.log"
    user.on("b", script, "b" * 32, input=job.format("b.log"))
    assert (pool.work / "hosts").read_text() == "b\n"
    pool.run("condor_wait", "a.log", user=user.name)
    assert (pool.work / "hosts").read_text().split() == ["b", os.uname().nodename]


@pytest.mark.live
def test_a_renamed_host_serves_what_it_submitted_under_both_names(pool, user):
    (pool.work / "later").mkdir()
    pool.submit(user.job, user=user.name)
    user.on("new", "cd later; condor_submit", input=user.job)  # the first courier still runs
    assert machine.machine_of(user.first) == machine.this_machine()
    assert len(mailboxes(user.profile, "schedd-0")) == 2
    user.kill_courier()
    user.go.touch()
    done = user.on("new", "condor_wait log; condor_wait later/log; cat result later/result")
    assert done.stdout.endswith("done\ndone\n")
    assert machine.machine_of(user.first).host == "new"


@pytest.mark.live
def test_a_paused_courier_does_not_return_after_a_takeover(pool, user):
    post = StateDir(user.profile, "schedd-0")
    pool.submit(user.job, user=user.name)
    user.kill_courier()
    with open(post.path("courier.lock")) as paused:
        machine.record(post.directory, Machine(machine.this_machine().id, "old"))
        with pytest.raises(Error, match="taken over"), post.submitting(1):
            pass
        post.take_over()
        assert machine.machine_of(post.directory) == machine.this_machine()
        assert not locks.reclaim(paused.fileno())


@pytest.mark.live
@pytest.mark.parametrize("damage", [Path.unlink, lambda record: record.write_text("{")])
def test_a_directory_without_a_record_keeps_its_mailbox(pool, user, damage):
    pool.submit(user.job, user=user.name)
    user.kill_courier()
    damage(user.first / "machine")
    (user.first / "busy").write_text("")
    mailbox = (user.first / "id").read_text()
    user.go.touch()
    pool.run("condor_wait", "log", user=user.name)
    assert (pool.work / "result").read_text() == "done\n"
    assert StateDir(user.profile, "schedd-0").mailbox() == mailbox


@pytest.mark.live
def test_no_job_is_left_to_a_courier_on_an_unknown_host(user):
    old = StateDir(user.profile, "schedd-0")
    mailbox = old.mailbox()
    os.unlink(old.path("machine"))
    with locks.claim(old.path("courier.lock")):
        assert StateDir(user.profile, "schedd-0").mailbox() != mailbox


@pytest.mark.live
def test_looking_makes_nothing_and_of_two_first_submits_each_machine_gets_its_own(user):
    ours, theirs = StateDir(user.profile, "schedd-0"), StateDir(user.profile, "schedd-0")
    theirs._machine = Machine("another", "b")
    assert ours.directory == theirs.directory and not mailboxes(user.profile, "schedd-0")
    assert not os.path.exists(user.profile.state)
    assert theirs.mailbox() != ours.mailbox()
    assert ours.directory == f"{theirs.directory}.1"
    assert mailboxes(user.profile, "schedd-0") == {ours.mailbox()}
    assert not mailboxes(user.profile, "schedd-1")


@pytest.fixture(params=["ascii", "latin-1"])
def locale(request, tmp_path_factory):
    """The environment of a shell whose locale is not UTF-8."""
    if request.param == "ascii":
        return {"LC_ALL": "C", "PYTHONUTF8": "0"}
    path = tmp_path_factory.mktemp("locales")
    command = ["localedef", "-i", "en_US", "-f", "ISO-8859-1", path / "latin"]
    made = shutil.which("localedef") and subprocess.run(command).returncode == 0
    require(made, "localedef, and the sources of locales")
    return {"LC_ALL": "latin", "LOCPATH": str(path)}


@pytest.mark.live
def test_a_courier_takes_no_umask_or_locale_from_the_shell_that_started_it(pool, user, locale):
    env = pool.env | locale | {"CONDORPOOL_POOL": user.profile.directory}
    pool.run("condor_submit", input=user.job, env=env, umask=0o077)
    make = "shell = echo 1 > é雪; chmod 755 é雪\nshould_transfer_files = YES\nlog = é.log\nqueue"
    pool.submit(make, user=user.name)
    pool.run("condor_wait", "-wait", "60", "é.log", user=user.name)
    assert (pool.work / "é雪").stat().st_mode & 0o777 == 0o755
    pid = int((user.first / "courier.pid").read_text())
    assert "Umask:\t0022" in Path(f"/proc/{pid}/status").read_text()


def test_a_directory_that_the_courier_would_spell_otherwise_is_refused(monkeypatch):
    monkeypatch.setattr("sys.getfilesystemencoding", lambda: "iso8859-1")
    with pytest.raises(Error, match="PYTHONUTF8"):
        destinations([Cluster(1, {"Iwd": "/é"}, [{}])])
