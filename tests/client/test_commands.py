"""condor_submit and condor_wait, as people and their scripts use them."""

import os
import re

import pytest

from condorpool.job import Status
from tests.client.support import client, events, kinds, until
from tests.harness import wait_for

pytestmark = pytest.mark.live

TRUE = "executable = /bin/true\ntransfer_executable = false\n"


def test_files_travel_both_ways_and_wait_returns_only_after_them(pool):
    pool.write(
        "count.sh",
        """
        #!/bin/sh
        wc -w < "$1" > count.txt
        mkdir -p made/deep && cp tools/lib/* made/deep
        tr a-z A-Z
        cmp large.bin large.bin && cp large.bin copy.bin
        echo complaint >&2
        """,
    )
    pool.write("texts/0.txt", "one two three\n")
    pool.write("texts/1.txt", "one\n")
    pool.write("tools/lib/helper", "#!/bin/sh\n", 0o755)
    pool.write("stdin.txt", "shout\n")
    (pool.work / "large.bin").write_bytes(large := os.urandom(3_000_000))
    cluster = pool.submit("""
        executable = count.sh
        arguments = $(Process).txt
        input = stdin.txt
        output = out.$(Process)
        error = err.$(Process)
        log = job.log
        should_transfer_files = YES
        transfer_input_files = texts/$(Process).txt, tools, large.bin
        transfer_output_files = count.txt, made, copy.bin
        transfer_output_remaps = "count.txt = counts/$(Process)"
        queue 2
    """)
    assert pool.run("condor_wait", "job.log").stdout == "All jobs done.\n"
    assert not pool.jobs(f"ClusterId == {cluster}")
    assert len(pool.history(f"ClusterId == {cluster}")) == 2
    names = ("counts/0", "counts/1", "out.0", "err.1")
    texts = [(pool.work / name).read_text() for name in names]
    assert texts == ["3\n", "1\n", "SHOUT\n", "complaint\n"]
    assert (pool.work / "copy.bin").read_bytes() == large
    assert os.access(pool.work / "made/deep/helper", os.X_OK)
    last = events(pool.work / "job.log")[-1]
    assert (last.type.name, last["ReturnValue"], last["RequestCpus"]) == ("JOB_TERMINATED", 0, 1)


def test_streamed_output_arrives_while_the_job_runs(pool):
    pool.submit(f"""
        shell = echo early; {until(pool.work / "go")}; echo late
        output = out
        stream_output = true
        should_transfer_files = YES
        log = log
        queue
    """)
    out = pool.work / "out"
    wait_for(lambda: out.exists() and out.read_text() == "early\n")
    (pool.work / "go").touch()
    pool.run("condor_wait", "log")
    assert out.read_text() == "early\nlate\n"


def test_what_submit_prints(pool):
    pool.write("job.sub", f"{TRUE}hold = true\n+Seed = $(seed:0)\n")
    plain = pool.run("condor_submit", "job.sub", "-queue", "2").stdout
    first = int(
        re.fullmatch(r"Submitting job\(s\)\.\.\n2 job\(s\) submitted to cluster (\d+)\.\n", plain)[
            1
        ]
    )
    flags = ["--terse", "seed=7", "-a", "+Late = 1", "-batch-name", "my run"]
    terse = pool.run("condor_submit", *flags, "job.sub", "-q", "3").stdout
    assert terse == f"{first + 1}.0 - {first + 1}.2\n"
    ad = pool.jobs(f"ClusterId == {first + 1}")[2]
    assert (ad["Seed"], ad["Late"], ad["JobBatchName"]) == (7, 1, "my run")
    verbose = pool.run("condor_submit", "-verbose", "job.sub").stdout
    assert f"** Proc {first + 2}.0:\n" in verbose and '\nCmd = "/bin/true"\n' in verbose


def test_standard_input_may_have_a_bom_and_crlf(pool):
    cluster = pool.submit(
        "\ufeff" + f"{TRUE}hold = true\narguments = a\nqueue\n".replace("\n", "\r\n")
    )
    assert [ad["Cmd"] for ad in pool.jobs(f"ClusterId == {cluster}")] == ["/bin/true"]


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        (f"{TRUE}queue 3", ["-maxjobs", "2"], "line 3"),
        (f"{TRUE}queue\nexecutable = /bin/false\nqueue", ["-single-cluster"], "2 clusters"),
        (f"{TRUE}queue\ninput = absent\nqueue", [], "absent"),
        (f"{TRUE}input = absent\nqueue", ["-disable", "-spool"], "absent: No such file"),
        (f"{TRUE}queue", ["-name", "schedd-7"], "no schedd 'schedd-7'"),
        (f"{TRUE}queue", ["-trese"], "did you mean -terse"),
        ("", ["a.sub", "b.sub"], "one submit file"),
    ],
)
def test_an_error_queues_nothing(pool, text, flags, message):
    before = len(pool.jobs()) + len(pool.history())
    done = pool.run("condor_submit", *flags, input=text, check=False)
    assert (done.returncode, done.stdout) == (1, "")
    assert message in done.stderr
    assert len(pool.jobs()) + len(pool.history()) == before


def test_a_dry_run_needs_no_pool_and_changes_nothing(pool, tmp_path):
    env = pool.env | {"CONDORPOOL_POOL": "", "XDG_STATE_HOME": str(tmp_path / "state")}
    text = f"{TRUE}log = log\nlog_xml = true\nqueue 2"
    done = pool.run("condor_submit", "-dry-run:full", "-", input=text, env=env)
    assert done.stdout.count('Cmd = "/bin/true"') == 2
    assert done.stdout.endswith("2 job(s) dry-run to cluster 1.\n")
    assert "WARNING" in done.stderr
    assert not list(pool.work.iterdir())
    refused = pool.run("condor_submit", input=text, env=env, check=False)
    assert "no pool was found" in refused.stderr


def test_submit_warns_of_a_job_that_could_never_match(pool):
    warning = pool.warning_of(f"{TRUE}request_cpus = 999\nqueue")
    assert "WARNING" in warning and "Cpus" in warning
    assert pool.jobs("RequestCpus == 999")
    assert not pool.run("condor_submit", input=f"{TRUE}queue").stderr


def test_a_cluster_too_large_for_one_message(pool):
    text = f'{TRUE}hold = true\n+Padding = "$(Process){"x" * 1500}"\nqueue 12001'
    cluster = pool.submit(text)
    [summary] = client(pool).summaries(cluster)
    assert summary.counts == {Status.HELD: 12001}
    [last] = client(pool).jobs((cluster, 12000))
    assert last.text("Padding").startswith("12000x")


def test_submit_wait_is_plain_when_piped_and_tells_of_failures(pool):
    done = pool.run(
        "condor_submit",
        "--wait",
        input="shell = exit $(Process)\nmax_materialize = 1\nqueue 2",
        check=False,
    )
    assert done.returncode == 1
    assert done.stdout.endswith(": 1 of 2 done, 1 failed\n") and "\x1b" not in done.stdout
    assert ".1 exited with status 1.\n1 of 2 job(s) did not succeed." in done.stderr


def test_submit_wait_draws_a_bar_on_a_terminal(pool):
    pool.write(
        "job.sub", f"shell = {until('go.$(Process)')}\nlog = log\nleave_in_queue = true\nqueue 3"
    )
    with pool.on_terminal("condor_submit", "--wait", "job.sub") as shows:
        for done in range(3):
            shows(f"{done}/3")
            pool.write(f"go.{done}", "")
        for part in ("━", "3/3", "jobs/"):
            shows(part)
    assert kinds(pool.work / "log").count("JOB_TERMINATED") == 3


def test_interactive_gives_a_shell_and_then_removes_the_job(pool):
    pool.write("data", "in the sandbox\n")
    flags = ["transfer_input_files=data", "should_transfer_files=YES"]
    done = pool.run("condor_submit", "-i", *flags, input="cat data; exit 3\n", check=False)
    assert (done.returncode, done.stdout.splitlines()[-1]) == (3, "in the sandbox")
    wait_for(lambda: not pool.jobs("InteractiveJob"))


def test_wait_by_number_by_job_and_with_a_time_limit(pool):
    cluster = pool.submit(f"{TRUE}log = log\nqueue\nhold = true\nqueue")
    assert "(1) done" in pool.run("condor_wait", "-num", "1", "log").stdout
    status = pool.run("condor_wait", "-status", "log", f"{cluster}.0").stdout.splitlines()
    assert [line.split()[1] for line in status] == ["submitted", "executing", "completed", "jobs"]
    late = pool.run("condor_wait", "-wait", "0.2", "log", cluster, check=False)
    assert (late.returncode, late.stdout) == (1, "Time expired.\n")
    assert "that job" in pool.run("condor_wait", "log", cluster + 1, check=False).stderr
    assert "no log" in pool.run("condor_wait", "absent", check=False).stderr
    client(pool).remove(cluster)
    pool.run("condor_wait", "log")
    echoed = pool.run("condor_wait", "-allevents", "-echo", "log").stdout
    assert echoed == (pool.work / "log").read_text()


def test_wait_covers_jobs_that_are_not_materialized_yet(pool):
    pool.submit("shell = touch ran.$(Process)\nlog = log\nmax_materialize = 1\nqueue 4")
    pool.run("condor_wait", "log")
    assert len(list(pool.work.glob("ran.*"))) == 4
