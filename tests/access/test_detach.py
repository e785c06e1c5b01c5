"""`--detach`, between a work directory and a real access point's daemon."""

import os
import re
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from condorpool.client.detached import copy as copying
from condorpool.client.detached.copy import Copy
from condorpool.client.pool import connect
from condorpool.client.profile import DirectoryProfile
from condorpool.errors import Error
from tests.harness import wait_for

pytestmark = pytest.mark.live

GATE = "#!/bin/sh\nuntil [ -e $1 ]; do sleep 0.05; done\n"


def run(pool, *command, **options):
    return pool.run(*command, user="alice", **options)


def cluster_of(done):
    return int(re.search(r"to cluster (\d+)", done.stdout)[1])


def copy_of(done):
    return Path(re.search(r"Detached to (\S+)", done.stderr)[1])


def wait_until_home(pool):
    wait_for(lambda: not list(pool.layout.dir.glob("courier-alice/*/retrievals/*")))


def laptops_processes(pool):
    found, state = [], str(pool.layout.dir / "courier-alice").encode()
    for entry in Path("/proc").glob("[0-9]*/cmdline"):
        try:
            found += [int(entry.parent.name)] if state in entry.read_bytes() else []
        except OSError:
            continue
    return found


@pytest.fixture
def copy(alice, pool):
    """Of the work directory, with no jobs and so no retriever."""
    with connect(pool.profile("alice")) as hers:
        yield Copy.of(hers, str(pool.work))


def test_a_dag_outlives_its_submitter_and_its_access_point_and_is_rescued(
    alice, pool, tmp_path_factory
):
    gates = tmp_path_factory.mktemp("gates")
    pool.write("gate.sh", GATE, 0o755)
    pool.write("check.sh", "#!/bin/sh\ngrep -q yes verdict\n", 0o755)
    pool.write("verdict", "no")
    pool.write("node.sub", "shell = echo $(JOB) $ENV(SEED)\noutput = $(JOB).out\nqueue")
    scripts = f"SCRIPT PRE B gate.sh {gates}/open\nSCRIPT POST B check.sh"
    pool.write("two.dag", f"JOB A node.sub\nJOB B node.sub\nPARENT A CHILD B\n{scripts}")
    pool.env |= {"SEED": "7", "TOKEN": "sesame"}
    done = run(pool, "condor_submit_dag", "--detach", pool.work / "two.dag")
    there = copy_of(done)
    assert b"sesame" not in (there / "two.dag.dagman.journal").read_bytes()
    run(pool, "condor_transfer_data", cluster_of(done))
    (pool.work / "below").mkdir()
    for directory, *command in (
        (".", "condor_submit_dag", "--detach", "two.dag"),
        (".", "condor_submit_dag", "two.dag"),
        (".", "condor_submit", "two.dag.condor.sub"),
        ("below", "condor_submit_dag", "../two.dag"),
    ):
        again = run(pool, *command, check=False, cwd=pool.work / directory)
        assert "is running already" in again.stderr

    wait_for((there / "A.out").exists)
    asleep = wait_for(lambda: len(found := laptops_processes(pool)) >= 3 and found)
    for pid in asleep:
        os.kill(pid, signal.SIGSTOP)
    try:
        alice.kill()
        alice.start()
        (gates / "open").touch()
        assert pool.finished(cluster_of(done))["ExitCode"] == 1
        assert not (pool.work / "B.out").exists()
    finally:
        for pid in asleep:
            os.kill(pid, signal.SIGCONT)
    wait_until_home(pool)
    assert (pool.work / "B.out").read_text() == "B 7\n"
    assert "DONE A" in (pool.work / "two.dag.rescue001").read_text()
    assert not [*pool.work.glob("*.journal"), *pool.work.glob("*.lock")]

    pool.write("verdict", "yes")
    rescued = run(pool, "condor_submit_dag", "--detach", "-wait", "two.dag")
    assert "Running rescue DAG" in rescued.stdout
    nodes = pool.history(f"DAGManJobId == {cluster_of(rescued)}")
    assert [(ad["DAGNodeName"], ad["DetachedDirectory"]) for ad in nodes] == [("B", str(there))]
    run(pool, "condor_submit_dag", "--detach", "-wait", "-force", "two.dag")
    assert [path.name for path in pool.work.glob("*.rescue*")] == ["two.dag.rescue001.old"]
    wait_until_home(pool)


def test_a_run_at_home_knows_of_a_detached_one_whose_results_are_still_to_come(copy, pool):
    pool.write("a.dag", "JOB A {\nshell = true\n}")
    copy.update()
    copy.state_dir.mark("retrievals", copy.name)  # and no agent, as after a reboot
    Path(copy.record.root, "a.dag.rescue001").write_text("DONE A\n")
    assert "Running rescue DAG" in run(pool, "condor_submit_dag", "-wait", "a.dag").stdout
    wait_until_home(pool)


def test_a_dag_that_is_detached_twice_at_once_runs_once(alice, pool):
    pool.write("slow.sub", "include command : sleep 1\nshell = sleep 600\nqueue")
    pool.write("a.dag", "JOB A slow.sub")
    env = pool.env | {"CONDORPOOL_POOL": str(pool.profile("alice"))}
    with ThreadPoolExecutor() as threads:
        command = ("condor_submit_dag", "--detach", "a.dag")
        both = [threads.submit(pool.run, *command, env=env, check=False) for _ in range(2)]
    first, second = sorted((each.result() for each in both), key=lambda done: done.returncode)
    assert f"is running already, as job {cluster_of(first)}" in second.stderr
    run(pool, "condor_rm", cluster_of(first))
    wait_until_home(pool)


def test_a_pool_that_is_applied_again_has_the_same_copies(
    copy, pool, monkeypatch, tmp_path_factory
):
    pool.write("sub/a.dag", "")
    copy.update()
    states = [str(tmp_path_factory.mktemp("state")), copy.state_dir.profile.state]
    monkeypatch.setattr(DirectoryProfile, "state", states[0])  # as a new uid makes it
    monkeypatch.setattr(DirectoryProfile, "states", lambda _: states)
    with connect(pool.profile("alice"), start_courier=False) as hers:
        assert Copy.of(hers, str(pool.work)).record.root == copy.record.root
        found = Copy.holding(hers, str(pool.work / "sub/a.dag"))
        assert [(each.name, path) for each, path in found] == [(copy.name, "sub/a.dag")]


def test_results_come_home_of_jobs_that_a_detached_job_has_left_behind(copy, alice, pool):
    pool.write("sub/job.sub", "shell = true\nhold = true\nqueue")
    copy.update()
    assert not copy.has_jobs()
    left = cluster_of(alice.run(f"cd {copy.record.root}/sub && condor_submit job.sub"))
    assert copy.has_jobs()
    run(pool, "condor_rm", left)


def test_a_detached_dag_is_held_and_removed_from_the_laptop(alice, pool):
    pool.write(
        "long.dag", "JOB A {\nshell = sleep 600\n}\nFINAL F {\nshell = echo bye\noutput = f\n}"
    )
    dag = cluster_of(run(pool, "condor_submit_dag", "--detach", "long.dag"))
    wait_for(lambda: pool.jobs(f"DAGManJobId == {dag}"))
    run(pool, "condor_hold", dag)
    pool.job_when(dag, "JobStatus == 5")
    run(pool, "condor_release", dag)
    run(pool, "condor_rm", dag)
    wait_until_home(pool)
    assert (pool.work / "f").read_text() == "bye\n"
    assert (pool.work / "long.dag.rescue001").exists()


def test_jobs_results_come_home_or_to_any_machine(alice, pool, tmp_path_factory):
    pool.write("in", "text")
    text = "shell = cat in\ntransfer_input_files = in\noutput = out.$(Process)\nlog = log"
    done = run(pool, "condor_submit", "--detach", "-", "-queue", "2", input=text)
    wait_until_home(pool)
    assert (pool.work / "out.1").read_text() == "text"
    assert (pool.work / "log").read_text().count("Job terminated") == 2

    (pool.work / "out.0").unlink()
    pool.write("out.1", "mine")
    assert "Fetched 1 file(s)" in run(pool, "condor_transfer_data", cluster_of(done)).stdout
    assert [(pool.work / f"out.{n}").read_text() for n in (0, 1)] == ["text", "mine"]
    elsewhere = tmp_path_factory.mktemp("elsewhere")
    run(pool, "condor_transfer_data", "-directory", elsewhere, cluster_of(done))
    assert (elsewhere / copy_of(done).name / "out.1").read_text() == "text"


@pytest.mark.parametrize(
    ("tool", "text", "named"),
    [
        ("submit", "shell = true\noutput = {work}/out\nqueue", "{work} is not in"),
        ("submit", "shell = true\noutput = $(x)\nqueue x in a, ../b", "{parent} is not in"),
        ("submit", 'shell = :\ntransfer_output_remaps = "a = ../a"\nqueue', "{parent} is not in"),
        ("submit", "shell = true\ntransfer_input_files = ../in\nqueue", "a copy of only {work}"),
        ("submit_dag", "JOB A {{\nexecutable = {work}/nosuch\n}}", "{work}/nosuch is not in"),
        ("submit_dag", "JOB A ../a.sub", "{parent}/a.sub is not in"),
    ],
)
def test_what_would_not_be_there_or_not_come_back_is_refused(alice, pool, tool, text, named):
    places = {"work": pool.work, "parent": pool.work.parent}
    pool.write("file", text.format(**places))
    done = run(pool, f"condor_{tool}", "--detach", "file", check=False)
    assert done.returncode == 1
    assert named.format(**places) in done.stderr
    assert not pool.jobs()


@pytest.mark.parametrize("flags", [["-spool"], ["-remote", "schedd-0"]])
def test_outputs_cannot_be_both_detached_and_spooled(alice, pool, flags):
    done = run(pool, "condor_submit", "--detach", *flags, input="shell = :\nqueue", check=False)
    assert f"cannot go with {flags[0]}" in done.stderr


def test_a_home_directory_is_never_copied(alice, pool):
    env = pool.env | {"HOME": str(pool.work), "CONDORPOOL_POOL": str(pool.profile("alice"))}
    done = pool.run("condor_submit", "--detach", input="shell = true\nqueue", env=env, check=False)
    assert "a directory of its own" in done.stderr


def test_nothing_newer_is_replaced_and_nothing_is_deleted_at_home(copy, pool):
    for name in ("both", "theirs", "mine", "dropped", "cleaned"):
        pool.write(name, "old")
    copy.update()
    there = Path(copy.record.root)
    pool.write("both", "edited")
    pool.write("mine", "edited")
    (pool.work / "dropped").unlink()
    (there / "cleaned").unlink()
    for text in ("first result", "result"):
        for name in ("both", "theirs"):
            (there / name).write_text(text)
        assert copy.fetch().notes == [
            "both has changed here too, and was kept; the access point's is in both.detached"
        ]
    expected = {"both": "edited", "both.detached": "result", "theirs": "result"}
    expected |= {"mine": "edited", "cleaned": "old"}
    assert {path.name: path.read_text() for path in pool.work.iterdir()} == expected
    copy.update()
    assert {path.name: path.read_text() for path in there.iterdir()} == expected
    assert copy.fetch().files == 0


def test_the_copy_keeps_no_outdated_input(copy, pool):
    for name in ("one", "two", "raw"):  # as an archive unpacks them
        os.utime(pool.write(name, name), (1000, 1000))
    shutil.copy2(pool.work / "one", pool.work / "input")
    copy.update()
    there = Path(copy.record.root)
    shutil.copy2(pool.work / "two", pool.work / "input")
    pool.write(".condorignore", "raw\none")
    pool.write("raw", "edited")
    copy.update()
    assert (there / "input").read_text() == "two"
    assert [name for name in ("one", "raw") if (there / name).exists()] == ["one"]

    os.link(pool.work / "two", pool.work / "alias")  # which is no edit
    with (there / "two").open("r+") as held_by_a_job:
        copy.update()
        held_by_a_job.write("result")
    (pool.work / "alias").unlink()
    assert copy.fetch().notes == []
    assert (pool.work / "two").read_text() == "result"


def test_an_ignored_result_stays_in_the_copy_beside_an_older_one_at_home(copy, pool):
    pool.write(".condorignore", "out")
    pool.write("out", "older")
    copy.update()
    (result := Path(copy.record.root, "out")).write_text("result")
    copy.update()
    assert result.read_text() == (pool.work / "out.detached").read_text() == "result"


def test_links_odd_names_and_ignored_files(copy, pool, tmp_path_factory):
    outside = tmp_path_factory.mktemp("outside")
    (outside / "data").write_text("data")
    (outside / "loop").symlink_to(outside)
    pool.write("sub/run", "#!/bin/sh\n", 0o750)
    pool.write(os.fsdecode(b"caf\xe9\n"), "odd")
    pool.write("big/blob", "blob")
    (pool.work / ".condorignore").write_bytes(b"\xef\xbb\xbfbig/\r\n\r\n# *\r\n")
    os.mkfifo(pool.work / "pipe")
    links = {"in": pool.work / "sub/run", "out": outside, "up": "..", "lab": "/nosuch/lab"}
    for name, target in links.items():
        (pool.work / name).symlink_to(target)
    copy.update()
    there = Path(copy.record.root)
    assert [os.readlink(there / name) for name in ("in", "up", "lab")] == [
        "sub/run",
        "..",
        "/nosuch/lab",
    ]
    assert (there / "out/data").read_text() == "data"
    assert not (there / "out").is_symlink()
    assert (there / "sub/run").stat().st_mode & 0o777 == 0o750
    assert (there / os.fsdecode(b"caf\xe9\n")).read_text() == "odd"
    assert not [*(there / "big").iterdir(), *there.glob("pipe")]

    (there / "big/result").write_text("result")
    (there / "out/result").write_text("result")
    made = {"near": "sub/run", "far": outside, "sub/sly": "../sub/../..", "sub/above": "../.."}
    for name, target in made.items():
        (there / name).symlink_to(target)
    assert len(copy.fetch().notes) == 3
    assert [name for name in made if (pool.work / name).is_symlink()] == ["near"]
    assert (pool.work / "big/result").read_text() == (outside / "result").read_text() == "result"


def test_a_copy_that_is_cut_off_leaves_no_part_of_a_file_and_is_taken_up(copy, alice, pool):
    pool.write("a", "first")
    (pool.work / "b").write_bytes(data := os.urandom(6 << 20))

    def cut(done, _):
        if done > 4 << 20:
            raise KeyboardInterrupt

    copy.progress = cut
    with pytest.raises(KeyboardInterrupt):
        copy.update()
    there = Path(copy.record.root)
    assert [path.name for path in there.glob("[a-z]*")] == ["a"]
    copy.progress = lambda *_: None
    (pool.work / "a").rename(pool.work / "c")
    assert copy.update() == []
    assert (there / "b").read_bytes() == data
    assert sorted(os.listdir(there)) == sorted(os.listdir(pool.work)) == ["b", "c"]


def test_a_huge_directory_and_a_full_home_are_refused_before_the_copy(
    copy, alice, pool, monkeypatch
):
    pool.write("small", "")
    with pool.write("raw/frames", "").open("wb") as sparse:
        sparse.truncate(shutil.disk_usage(alice.home).total + (2 << 30))
    with pytest.raises(Error, match=r"GiB, most of it in raw\. Name what"):
        copy.update()
    with pytest.raises(Error, match="the home on your access point has"):
        copy.update(any_size=True)
    assert not os.path.exists(copy.record.root)
    monkeypatch.setattr(copying, "MAX_FILES", 1)
    with pytest.raises(Error, match="over 1 files"):
        copy.update()


def test_a_home_that_fills_up_keeps_the_old_file_and_lets_its_user_in(carol, pool):
    with connect(pool.profile("carol")) as hers:
        copy = Copy.of(hers, str(pool.work))
        pool.write("data", "a" * 1_500_000)
        copy.update()
        pool.write("data", "b" * 1_500_000)
        with pytest.raises(Error, match="nothing was submitted: data: No space left on device"):
            copy.update()
        looked = carol.run(
            f"cd {copy.record.root}; ls -A; head -c 3 data; cat /dev/zero >~/fill; :"
        )
        assert looked.stdout.split() == ["data", "aaa"]
        assert copy.fetch().files == 0
        carol.run("rm -r fill detached")
        copy.update()
        assert carol.run("head -c 3 detached/*/data").stdout == "bbb"


def test_a_dag_that_has_lost_its_submitter_says_so(pool):
    pool.write("a.dag", "JOB A {\nshell = sleep 600\n}")
    dag = cluster_of(run(pool, "condor_submit_dag", "a.dag"))
    wait_for(lambda: pool.jobs(f"DAGManJobId == {dag}"))
    pid = int(next(pool.layout.dir.glob("courier-alice/*/courier.pid")).read_text())
    os.kill(pid, signal.SIGTERM)
    wait_for(lambda: "Submitter away" in pool.run("condor_q").stdout, longest_pause=2)
    assert "submitted with --detach" in pool.run("condor_why", dag).stdout
    run(pool, "condor_rm", dag)
