"""The submit language on a real local pool."""

import json
import sys

import pytest

pytestmark = pytest.mark.live

SHOW = f"""\
#!{sys.executable}
import json, os, sys
print(json.dumps([sys.argv[1:], [os.environ.get(name) for name in ("A", "B", "C", "D")]]))
"""


@pytest.mark.parametrize("transfer", ["YES", "NO"])
def test_a_job_gets_what_its_file_says(pool, transfer):
    pool.write("show.LINUX", SHOW, 0o755)
    pool.write("site.inc", "request_memory = 1GiB\n+Parts = 4")
    pool.write("rows", "\ufeffoak,1\r\n\r\nelm,2\r\n")
    for tree in ("oak", "elm"):
        (pool.work / tree).mkdir()
    pool.write(
        "job.sub",
        """
        include : site.inc
        if defined transfer
          should_transfer_files = $(transfer)
        endif
        executable  = show.LINUX
        initialdir  = $(tree)
        arguments   = "'$(tree) ''s' $INT(n,%02d) $$(OpSys) $$([MY.RequestMemory / MY.Parts])"
        environment = "A='x ""y""' B=$$(Nothing:none)"
        getenv      = c
        output      = out
        max_idle    = 1
        queue tree, n from rows
        """,
    )
    env = pool.env | {"C": "mine", "D": "secret"}
    pool.run("condor_submit", "--wait", f"transfer={transfer}", "job.sub", env=env)
    assert json.loads((pool.work / "elm/out").read_text()) == [
        ["elm 's", "02", "LINUX", "256"],
        ['x "y"', "none", "mine", None],
    ]


def test_retries_end_as_asked(pool):
    text = "shell = exit $(code)\nmax_retries = 2\nretry_until = 4\nsuccess_exit_code = 5\n"
    pool.run("condor_submit", "--wait", input=text + "queue code in 3 4 5", check=False)
    ads = pool.history("JobMaxRetries == 2")
    assert {ad["ExitCode"]: ad["NumJobCompletions"] for ad in ads} == {3: 3, 4: 1, 5: 1}


def test_a_refused_file_queues_nothing(pool):
    text = "shell = true\nqueue\nvm_type = kvm\nqueue"
    done = pool.run("condor_submit", input=text, check=False)
    assert (done.returncode, pool.jobs()) == (1, [])
    assert "standard input, line 3: vm_type" in done.stderr
    done = pool.run("condor_submit", "-dry-run", "-", input=text, check=False)
    assert (done.returncode, "JobVMType" in done.stdout) == (1, True)


def test_a_job_that_could_run_in_place_gets_a_sandbox_for_its_remaps(pool):
    text = 'shell = echo made > a\ntransfer_output_remaps = "a = results/b"\nqueue'
    done = pool.run("condor_submit", "--wait", input=text)
    assert (pool.work / "results/b").read_text() == "made\n"
    assert "WARNING" not in done.stderr


def test_each_job_can_have_its_own_output_directory(pool):
    text = """
        shell = echo $(Process) | tee a b
        output = out
        output_directory = results/$(Process)
        transfer_output_remaps = "b = c"
        queue 2
        """
    pool.run("condor_submit", "--wait", input=text)
    written = {path.name: path.read_text() for path in (pool.work / "results/1").iterdir()}
    assert written == dict.fromkeys(("a", "c", "out"), "1\n")


@pytest.mark.parametrize("transfer", ["YES", "NO"])
def test_two_spellings_of_one_file_get_both_streams(pool, transfer):
    text = "shell = echo a; echo b >&2\noutput = ./both\nerror = both\nqueue"
    pool.run("condor_submit", "--wait", f"should_transfer_files={transfer}", input=text)
    assert (pool.work / "both").read_text() == "a\nb\n"


@pytest.mark.parametrize("given", [{}, {"LC_CTYPE": "C"}, {"LC_CTYPE": "C.UTF-8"}])
def test_getenv_copies_the_users_locale_and_not_pythons(pool, given):
    env = {name: value for name, value in pool.env.items() if not name.startswith(("LC_", "LANG"))}
    text = "executable = /usr/bin/env\ngetenv = true\noutput = out\nqueue"
    pool.run("condor_submit", "--wait", input=text, env=env | given)
    seen = dict(line.partition("=")[::2] for line in (pool.work / "out").read_text().splitlines())
    assert seen.get("LC_CTYPE") == given.get("LC_CTYPE")


LATER = """
    shell = cat later.txt
    should_transfer_files = YES
    skip_filechecks = true
    transfer_input_files = later.txt
    output = out
    queue
    """


@pytest.mark.parametrize("hold", ["true", "false"])
def test_an_unchecked_input_may_be_made_before_the_release(pool, hold):
    cluster = pool.submit(LATER, f"hold={hold}")
    ad = pool.job_when(cluster, "JobStatus == 5")
    if hold == "false":
        assert ad["HoldReasonCode"] == 13
        assert f"{pool.work}/later.txt: it did not exist at submit" in ad["HoldReason"]
    assert "later.txt" in pool.run("condor_release", cluster, check=False).stderr
    pool.write("later.txt", "made later")
    pool.run("condor_release", cluster)
    pool.finished(cluster)
    assert (pool.work / "out").read_text() == "made later"


def test_harmless_commands_stop_no_job_and_shared_inputs_arrive(pool):
    for name in ("a", "in/b", "in/c"):
        pool.write(name, name[-1])
    text = """
        shell = cat a b c
        transfer_input_files = a
        transfer_common_input = in/b
        public_input_files = in/c
        log_xml = true
        manifest = true
        skip_if_dataflow = true
        output = out
        queue
        """
    done = pool.run("condor_submit", "--wait", input=text)
    assert ((pool.work / "out").read_text(), done.stderr.count("has no effect")) == ("abc", 3)


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        ('+PreCmd = "setup.sh"', "call it from a script"),
        ("input = gone", "does not exist"),
        ("skip_filechecks = true\nlog = gone/log", "cannot write the log"),
        ("should_transfer_files = YES\ntransfer_input_files = a/x, b/x", "would land on one name"),
    ],
)
def test_a_dry_run_fails_as_the_submit_does(pool, lines, cause):
    pool.write("a/x", "a")
    pool.write("b/x", "b")
    for flags in ([], ["-dry-run", "-"]):
        done = pool.run("condor_submit", *flags, input=f"shell = true\n{lines}", check=False)
        assert (done.returncode, cause in done.stderr) == (1, True)


def test_submit_requirements_warn_or_refuse_also_in_a_dry_run(make_pool):
    rules = {
        "NAMES": "Named Small",
        "Named": "Project =!= undefined",
        "Named_REASON": '"Name your project"',
        "Named_IS_WARNING": "true",
        "Small": "RequestCpus < 3",
    }
    pool = make_pool(config={f"SUBMIT_REQUIREMENT_{name}": rule for name, rule in rules.items()})
    pool.start()
    warning = "WARNING: Name your project (SUBMIT_REQUIREMENT_Named)\n"
    for flags in ([], ["-dry-run", "-"]):
        done = pool.run("condor_submit", *flags, input="shell = true\nqueue 3")
        assert done.stderr.count(warning) == 1
        assert (
            warning not in pool.run("condor_submit", *flags, input="shell=true\n+Project=1").stderr
        )
        done = pool.run("condor_submit", *flags, input="shell=true\nrequest_cpus=3", check=False)
        assert (done.returncode, "SUBMIT_REQUIREMENT_Small" in done.stderr) == (1, True)
    pool.write("a.dag", "JOB A {\nshell = true\n}")
    assert warning in pool.run("condor_submit_dag", "-wait", "a.dag").stderr
    assert "Warning: Name your project" in (pool.work / "a.dag.dagman.out").read_text()
