import json
import os
import signal

import pytest

from tests.harness import wait_for, workers

pytestmark = pytest.mark.live


@pytest.fixture(scope="module")
def _default_pool(make_shared_pool):
    return make_shared_pool(
        collector={"shards": 2},
        schedd={"replicas": 2},
        workers={"default": workers(), "big": workers(cpu=16, config={"CLAIM_WORKLIFE": 7})},
        config={"BASE": 30, "CLAIM_WORKLIFE": "$(BASE) * 2", "DAEMON_LIST": "MASTER"},
        configText="SCHEDD.COLOR = blue\nCOLOR = red",
    ).start()


def out(pool, *command):
    return pool.run(*command).stdout


def rows(pool, *command):
    return [line.split() for line in out(pool, *command).splitlines() if line]


def total_of(listing):
    """It is the last row, unless a worker that was lately slow is named below it."""
    return [row for row in listing if row[0] == "Total"][-1]


def test_status_of_slots(pool):
    pool.submit(
        "executable = /bin/sleep\narguments = 600\nrequirements = TotalCpus == 16\nqueue 11"
    )
    wait_for(lambda: [ad["Activity"] for ad in pool.ads("Machine", "DynamicSlot")] == ["Busy"] * 11)
    # A slow claim is asked for twice, which can leave gaps in the numbers.
    numbers = sorted(
        int(ad["Name"][6:].partition("@")[0]) for ad in pool.ads("Machine", "DynamicSlot")
    )
    names = [f"slot1{n}@worker-big-0" for n in ("", *(f"_{n}" for n in numbers))]
    listing = rows(pool, "condor_status")
    assert [line[0] for line in listing[1:14]] == [*names, "slot1@worker-default-0"]
    assert total_of(listing)[:5] == ["Total", "13", "0", "11", "2"]
    assert total_of(rows(pool, "condor_status", "-total")) == total_of(listing)
    assert out(pool, "condor_status", "-avail", "-sort", "Cpus", "-af", "Cpus") == "4\n5\n"
    compact = out(pool, "condor_status", "-compact").splitlines()[2].split()
    assert (compact[0], compact[2:4], compact[6]) == ("worker-big-0", ["11", "16"], "5")
    assert out(pool, "condor_status", "-claimed").count("@condorpool") == 11
    assert len(json.loads(out(pool, "condor_status", "worker-default-0", "-json"))) == 1
    for none in (("-const", "false"), ("-gpus",)):  # once no worker is named as lately slow
        wait_for(lambda none=none: out(pool, "condor_status", *none) == "")
    assert pool.run("condor_status", "nobody", check=False).returncode == 1


@pytest.mark.parametrize(
    ("flag", "shown"),
    [
        ("-schedd", "schedd-1"),
        ("-collector", "shard-1"),
        ("-negotiator", "negotiator"),
        ("-any", "Scheduler"),
        ("-state", "Unclaimed"),
    ],
)
def test_status_of_daemons(pool, flag, shown):
    text = out(pool, "condor_status", flag)
    assert shown in text and "?" not in text.replace("?noUDP", "")


def test_config_val(pool):
    def value(*arguments):
        return out(pool, "condor_config_val", *arguments).strip()

    assert value("claim_worklife") == "30 * 2"
    assert value("-evaluate", "CLAIM_WORKLIFE") == "60"
    assert value("-group", "big", "CLAIM_WORKLIFE") == "7"
    assert value("-name", "worker-big-0", "-startd", "NUM_CPUS") == "16"
    assert (value("COLOR"), value("-schedd", "COLOR")) == ("red", "blue")
    assert " # at: spec.configText, line 2" in value("-v", "COLOR")
    assert "has no effect" in value("-v", "DAEMON_LIST")
    assert value("-dump", "worklife") == "CLAIM_WORKLIFE = 30 * 2"
    done = pool.run("condor_config_val", "NOPE", "BASE", check=False)
    assert (done.returncode, done.stdout, done.stderr) == (1, "30\n", "Not defined: NOPE\n")


def test_env_selects_a_local_pool(pool):
    script = 'unset CONDORPOOL_POOL; eval "$(condorpool env "$0")"; echo $CONDORPOOL_POOL'
    assert out(pool, "sh", "-c", script, pool.layout.dir).strip() == str(pool.layout.profile)


def test_global_shows_the_schedds_that_answer(pool):
    for name in ("schedd-0", "schedd-1"):
        pool.submit(f'executable = /bin/true\nhold = true\n+At = "{name}"\nqueue', "-name", name)
    command = ("condor_q", "-global", "-const", "At isnt undefined", "-af", "At")
    assert out(pool, *command) == "schedd-0\nschedd-1\n"
    pool.kill("schedd-0")
    done = pool.run(*command, check=False)
    pool.start("schedd-0")
    assert (done.returncode, done.stdout) == (1, "schedd-1\n")
    assert "schedd-0 does not answer" in done.stderr


def test_a_frozen_worker_is_shown_as_unreachable(pool):
    pool.signal("worker-default-0", signal.SIGSTOP)
    try:
        pool.submit("executable = /bin/true\nrequirements = TotalCpus == 4\nqueue")
        wait_for(lambda: pool.ads("Negotiator", 'UnreachableWorkers == "worker-default-0"'))
        lines = out(pool, "condor_status").splitlines()
    finally:
        pool.signal("worker-default-0", signal.SIGCONT)
    (named,) = (line for line in lines if line.startswith("Unreachable workers"))
    assert named.endswith("worker-default-0")


def test_a_partial_answer_says_so(pool):
    frozen = int((pool.state("collector") / "shard-1.pid").read_text())
    os.kill(frozen, signal.SIGSTOP)
    try:
        done = pool.run("condor_status", "-any", check=False)
    finally:
        os.kill(frozen, signal.SIGCONT)
    assert done.returncode == 1 and "shard-0" in done.stdout
    assert "partial: no word from collector shard 1" in done.stderr
