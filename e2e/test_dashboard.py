"""The dashboard in a browser, through `kubectl condor` with the credential of an ordinary user."""

import re

import pytest
from playwright.sync_api import expect

from e2e.admin import guest
from e2e.harness import wait_for, workers
from e2e.test_admin_load import LOWER_LIMIT, tuning
from e2e.test_on_demand import SMALL
from tests.dashboard.browser import chromium, flaws, ids, opened, rows, serving, tile

# Not `together`: Chromium aborts its requests when another test gives the node an address.

ALICE = ("--credential", "alice")
SIGNAL = (
    "import os, signal; os.kill(int(open('/var/lib/condorpool/shard-0.pid').read()), signal.{})"
)


@pytest.fixture(scope="module")
def pool(shared_namespace):
    secret = {"kind": "Secret", "metadata": {"name": "s3"}, "stringData": {"key": "sesame"}}
    shared_namespace.apply({"apiVersion": "v1"} | secret)
    alice = {"name": "alice", "secrets": ["s3"], "kubernetesUsers": ["alice"]}
    return shared_namespace.pool(
        users=[alice, {"name": "bob"}],
        onDemand={"podTemplate": {"spec": SMALL}},
        accessPoints={"storage": "1Gi"},
    ).ready()


@pytest.fixture(scope="module")
def page(pool):
    command = pool.command("--as", "alice", *ALICE, "dashboard")
    with serving(*command) as url, chromium() as browser, opened(browser, url) as page:
        yield page


def on_collector(pool, program):
    pool.namespace.kubectl("exec", "test-collector-0", "--", "python", "-c", program)


def test_a_user_sees_why_her_job_failed_but_not_the_stderr_of_another_s(pool, page):
    job = "shell = echo broken >&2; exit 7\nerror = err\nbatch_name = run 3\nrun_as_owner = false"
    hers, his = (pool.submit(f"{job}\nqueue", user=user) for user in ("alice", "bob"))
    page.goto("#jobs?state=failed")
    expect(ids(page)).to_have_text([f"{his}.0", f"{hers}.0"])
    ids(page).get_by_role("link").first.click()
    expect(page.locator("#stderr")).to_contain_text("belongs to bob")
    page.go_back()
    rows(page, text="alice").get_by_role("link", name="run 3").click()
    expect(rows(page, "failures")).to_contain_text(["exited with code 7"])
    expect(ids(page)).to_have_text([f"{hers}.0"])
    ids(page).get_by_role("link").click()
    expect(page.locator("#stderr pre")).to_have_text("broken")
    expect(rows(page, "attempts")).to_contain_text("test-worker-default-0")


def test_her_on_demand_worker_and_her_access_point(pool, page):
    cluster = pool.submit("shell = sleep 600\nqueue", user="alice")
    pool.condor(*ALICE, "shell", "--", "true")
    page.goto("#")
    expect(rows(page, "on-demand", "alice").locator(".meter")).to_contain_text("1 / ")
    expect(rows(page, "groups", "on demand").locator(".meter")).to_contain_text("1 / ")
    expect(rows(page, "access-points", "alice")).to_contain_text("running")
    expect(rows(page, "schedds", "schedd-0")).to_contain_text("iB of ")
    expect(page.locator("#problems")).to_be_empty()
    pool.condor("rm", cluster)


def test_a_worker_that_cannot_start(pool, page):
    huge = workers()
    huge["resources"] = {"limits": {"cpu": 900, "memory": "1Gi"}}
    pool.patch(workers={"huge": huge})
    page.goto("#")
    why = re.compile("The group huge cannot start a worker: .*Insufficient cpu")
    expect(page.locator("#problems")).to_contain_text(why)
    expect(rows(page, "groups", "huge")).to_contain_text("0 of 1, 1 starting")
    assert flaws(page) == []
    pool.patch(workers={"huge": None})
    expect(page.locator("#problems")).to_be_empty()


def test_a_frozen_shard_makes_the_workers_unknown(pool, page):
    page.goto("#")
    on_collector(pool, SIGNAL.format("SIGSTOP"))
    try:
        expect(tile(page, "Workers")).to_have_text("Unknown")
        expect(page.locator("#problems")).to_contain_text("No answer from the collector")
        expect(tile(page, "Held")).to_have_text("0")
    finally:
        on_collector(pool, SIGNAL.format("SIGCONT"))
    expect(rows(page, "groups", "default")).to_contain_text("1 of 1")


def test_a_tuner_s_decision(pool, page):
    def raises_a_low_limit():
        on_collector(pool, LOWER_LIMIT)
        return tuning(pool, "decisions").get("COLLECTOR_MAX_FILE_DESCRIPTORS")

    with guest(pool, "condorpool.loadgen", "--workers=40", "--slots=1"):
        # They join first: under the low limit, too few would get in to have it raised.
        wait_for(lambda: len(pool.machines()) > 40)
        decision = wait_for(raises_a_low_limit)
    page.goto("#")
    shown = rows(page, "decisions", f"COLLECTOR_MAX_FILE_DESCRIPTORS: {decision['value']}")
    expect(shown.first).to_contain_text("connections of 64 allowed")
    assert flaws(page) == []
