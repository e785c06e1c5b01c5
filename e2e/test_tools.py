"""The tools that watch a pool, through `kubectl condor`."""

import json
import subprocess
from urllib.request import ProxyHandler, build_opener

import pytest

from e2e.harness import DEADLINE, wait_for, workers


@pytest.fixture(scope="module")
def pool(shared_namespace):
    spec = {"workers": {"default": workers(1)}, "config": {"CLAIM_WORKLIFE": 77}}
    return shared_namespace.pool("watched", **spec).ready()


def test_env_makes_htcondors_names_reach_the_pool(pool):
    script = 'eval "$("$@")"; condor_config_val -startd CLAIM_WORKLIFE'
    command = ["sh", "-c", script, "sh", *pool.command("env")]
    assert subprocess.check_output(command, text=True, timeout=DEADLINE) == "77\n"


def test_watch_q_follows_jobs_to_their_end(pool):
    cluster = pool.submit("executable = /bin/sleep\ntransfer_executable = no\narguments = 5\nqueue")
    assert pool.condor("watch_q", cluster).stdout.endswith("1 of 1 done\n")


def test_the_dashboard_shows_the_pool_and_its_operator(pool):
    cluster = pool.submit("executable = /bin/true\nrequest_cpus = 999\nqueue")
    with subprocess.Popen(pool.command("dashboard"), stdout=subprocess.PIPE, text=True) as server:
        url = server.stdout.readline().strip()

        def ask(question):
            with build_opener(ProxyHandler({})).open(url + question, timeout=DEADLINE) as answer:
                return json.load(answer)

        try:
            wait_for(lambda: ask("overview")["now"]["tuning"])
            now = ask("overview")["now"]
            assert now["groups"]["default"]["workers"] == 1 and "shard-0" in now["duty"]
            assert (now["jobs"]["idle"], now["problems"]) == (1, [])
            assert "999" in str(ask(f"why?job={cluster}.0"))
        finally:
            server.terminate()
