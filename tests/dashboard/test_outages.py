"""The pages in a browser while daemons are frozen or killed. They say so, and nothing false."""

import re
from contextlib import contextmanager
from signal import SIGCONT, SIGSTOP

import pytest
from playwright.sync_api import expect

from tests.dashboard.browser import flaws, ids, opened, rows, serving_local, tile
from tests.universes.test_live import kill_agent

pytestmark = pytest.mark.live

SLEEPER = "executable = /bin/sleep\narguments = 600\njob_lease_duration = 900\nqueue 3"
UNMATCHED = "executable = /bin/true\nrequest_cpus = {}\nqueue"


@pytest.fixture(scope="module")
def pool(make_shared_pool):
    return make_shared_pool().start()


@pytest.fixture(scope="module")
def page(browser, pool):
    with serving_local(pool) as url, opened(browser, url) as page:
        yield page


@contextmanager
def frozen(pool, name):
    pool.signal(name, SIGSTOP)
    try:
        yield
    finally:
        pool.signal(name, SIGCONT)


def states(page):
    return rows(page).locator(".pill")


def test_a_pool_whose_daemons_are_stopped_is_unknown_and_not_empty(pool, browser, page):
    page.goto("#")
    expect(page.locator("#batches")).to_contain_text("No job is in the queue")
    expect(page.locator("#shares")).to_contain_text("Nobody has used the pool yet.")
    expect(tile(page, "Workers")).to_have_text("1")
    pool.kill("negotiator")
    expect(page.locator("#shares")).to_contain_text("Unknown")
    expect(rows(page, "daemons", "negotiator")).to_contain_text("Unknown")
    expect(tile(page, "Idle")).to_have_text("0")
    pool.kill("schedd-0")
    pool.kill("collector")

    def knows_nothing(window):
        silent = ["schedd-0", "the collector", "the negotiator"]
        expect(window.locator("#problems strong")).to_have_text(
            [f"No answer from {n}" for n in silent]
        )
        expect(window.locator("#figures dd")).to_have_text(["Unknown"] * 6)
        for part in ("batches", "shares", "groups", "on-demand", "schedds", "daemons", "decisions"):
            expect(window.locator(f"#{part}")).to_contain_text("Unknown")

    knows_nothing(page)
    assert flaws(page) == []
    with serving_local(pool) as url, opened(browser, url) as started_meanwhile:
        knows_nothing(started_meanwhile)
    pool.start()
    expect(page.locator("#problems")).to_be_empty()
    expect(tile(page, "Workers")).to_have_text("1")
    expect(tile(page, "Failed")).to_have_text("0")


def test_the_list_says_its_age_while_the_schedd_is_frozen_and_then_recovers(pool, page):
    cluster = pool.submit(SLEEPER, user="ann")
    page.goto("#jobs?query=sleep")
    expect(states(page)).to_have_text(["running"] * 3)
    with frozen(pool, "schedd-0"):
        expect(page.locator("#problems")).to_contain_text("No answer from schedd-0 since")
        expect(page.locator("#jobs .notice")).to_have_text(re.compile(r"as of \S+, \d+ s ago"))
        expect(states(page)).to_have_text(["was running"] * 3)
        assert flaws(page) == []
        page.get_by_label("Search jobs").fill("absent")
        expect(page.locator("#jobs .unknown")).to_have_text("Unknown")
        assert "No job matches" not in page.inner_text("#jobs")
        page.goto(f"#job?job={cluster}.0")
        expect(page.locator("#job")).to_have_text("Unknown: schedd-0 does not answer.")
        page.goto("#jobs?query=sleep")
    pool.run("condor_rm", cluster)
    expect(states(page)).to_have_text(["removed"] * 3)
    expect(page.locator("#problems")).to_be_empty()
    expect(page.locator("#jobs .notice")).to_have_count(0)


def test_a_job_s_page_says_its_age_and_the_list_outlasts_a_restart_of_the_schedd(pool, page):
    cluster = pool.submit("executable = /bin/true\nhold = true\nbatch_name = kept\nqueue 2")
    page.goto(f"#job?job={cluster}.0")
    expect(page.locator("#job .pill")).to_have_text("held")
    pool.kill("schedd-0")
    expect(page.locator("#job .notice")).to_have_text(re.compile(r"As of \S+, \d+ s ago"))
    pool.start()
    pool.run("condor_release", f"{cluster}.1")
    expect(page.locator("#job .notice")).to_have_count(0)
    page.goto("#jobs?query=kept")
    expect(states(page)).to_have_text(["held", "completed"])


def test_a_page_that_outlasts_the_command_says_so(pool, browser):
    with browser.new_page() as page:
        with serving_local(pool) as url:
            page.goto(url)
            expect(tile(page, "Workers")).to_have_text("1")
        expect(page.locator("#problems")).to_contain_text("does not answer. This page is as of")
        expect(tile(page, "Workers")).to_have_text("Unknown")


def test_each_job_gets_its_own_answer_from_a_slow_negotiator(pool, page):
    first, second = (pool.submit(UNMATCHED.format(cpus)) for cpus in (77, 88))
    with frozen(pool, "negotiator"):
        with page.expect_request("**/why?*"):
            page.goto(f"#job?job={first}.0")
        page.goto(f"#job?job={second}.0")
        expect(page.locator("#why")).to_contain_text("Unknown")
        page.evaluate("""window.said = [];
            new MutationObserver(() => said.push(document.querySelector("#why").textContent))
                .observe(document.body, { subtree: true, childList: true, characterData: true })""")
    expect(page.locator("#why")).to_contain_text(f"Job {second}.0 is idle")
    expect(page.locator("#problems")).to_be_empty()
    said = page.evaluate("said")
    assert said and not [text for text in said if f"Job {first}.0" in text]
    page.reload()


def test_a_killed_worker_is_named_and_its_jobs_are_disconnected(pool, page):
    cluster = pool.submit(SLEEPER, user="ann")
    page.goto("#")
    expect(tile(page, "Running")).to_have_text("3")
    pool.job_when(cluster, "ProcId == 2 && NumJobStarts == 1")
    pool.kill("worker-default-0")
    banner = page.locator("#problems")
    expect(banner).to_contain_text(
        re.compile(r"Lost contact with worker-default-0: 3 jobs are discon")
    )
    expect(tile(page, "Disconnected")).to_have_text("3")
    expect(tile(page, "Running")).to_have_text("0")
    banner.get_by_role("link").click()
    expect(states(page)).to_have_text(["disconnected"] * 3)
    when = re.compile(r"it runs again at \S+, in 1\d min")
    expect(rows(page).first).to_contain_text(when)
    assert flaws(page) == []
    ids(page).get_by_role("link").first.click()
    expect(page.locator("#job")).to_contain_text(when)
    pool.start()  # it proves that the jobs have ended
    expect(rows(page, "attempts")).to_have_count(2)
    expect(banner).to_be_empty()
    page.goto("#jobs?query=sleep&state=queued")
    expect(states(page)).to_have_text(["running"] * 3)


def test_a_job_whose_submitter_is_away_is_disconnected_and_one_that_is_forgotten_is_gone(
    make_pool, browser
):
    pool = make_pool(config={"MAX_HISTORY_JOBS": 1}).start("collector", "schedd-0")
    cluster = pool.submit("universe = local\nshell = sleep 600\nqueue")
    with serving_local(pool) as url, opened(browser, url, "#jobs") as page:
        expect(states(page)).to_have_text("running")
        kill_agent(pool)
        expect(states(page)).to_have_text("disconnected")
        expect(rows(page)).to_contain_text("its submitter is away")
        page.goto(f"#job?job={cluster}.0")
        expect(page.locator("#job .summary")).to_contain_text("its submitter is away")
        expect(page.locator("#attempts")).to_be_visible()
        pool.run("condor_rm", cluster)
        pool.finished(cluster)
        pool.run("condor_rm", pool.submit(UNMATCHED.format(1)))
        expect(page.locator("#job")).to_contain_text("is not in the queue or the history")
        expect(page.locator("#attempts")).to_have_count(0)
