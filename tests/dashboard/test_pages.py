"""The pages in a browser, as a user sees them who is no admin, on a pool whose daemons are well."""

import http.client
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from condorpool.classad import Expr
from condorpool.wire.messages.access import AccessPoint, DescribeAccessPoints
from condorpool.wire.messages.collector import Advertise
from tests.dashboard.browser import ask, flaws, ids, opened, rows, serving_local, tile
from tests.harness import DEADLINE, wait_for

pytestmark = pytest.mark.live

SLY = "<img src=x onerror=alert(1)><b>(sly"
DECISION = f'[Time = 1; Setting = "shards"; Value = "4"; Evidence = "duty cycle of 83% {SLY}"]'
WAITING = f'[Owner = "bob"; Image = "example.invalid/a:1"; Reason = "the quota is used up {SLY}"]'
LONG = "x" * 700 + "END"
FLOW = """
    JOB good true.sub
    JOB exits seven.sub
    JOB pre true.sub
    JOB post true.sub
    JOB unsubmitted missing.sub
    JOB after true.sub
    SCRIPT PRE pre /bin/false
    SCRIPT POST post /bin/false
    PARENT good CHILD exits pre post unsubmitted
    PARENT exits CHILD after
"""
LARGE = 10_000


def held(name, more="", count=1):
    return f"executable = /bin/true\nhold = true\nbatch_name = {name}\n{more}\nqueue {count}\n"


@pytest.fixture(scope="module")
def pool(make_shared_pool):
    pool = make_shared_pool(schedd={"replicas": 2}).start()
    pool.write(
        "die.sh", f"#!/bin/sh\necho '{SLY}' $1 >&2\n[ $1 = 11 ] && kill -11 $$\nexit $1\n", 0o755
    )
    pool.write("true.sub", "executable = /bin/true\nqueue")
    pool.write("seven.sub", "executable = die.sh\narguments = 7\nqueue")
    pool.write("flow.dag", FLOW)
    dying = "executable = die.sh\narguments = $(Item)\nerror = err.$(Process)\nbatch_name = sweep"
    submissions = [
        ("ann", "executable = /bin/sleep\narguments = 600\nqueue"),  # 1
        ("bob", held(SLY, f"arguments = {LONG}", 2)),  # 2
        ("ann", "executable = /bin/true\nrequest_cpus = 99\nqueue 60"),  # 3
        ("ann", f"{dying}\nqueue in (0, 7, 7, 11)"),  # 4
        (
            "ann",
            held("run 3") + held("2026", "arguments = -seed 48213") + held("run1", "arguments ="),
        ),  # 5
        ("ann", held("run10", "accounting_group = physics\naccounting_group_user = zed", 2)),  # 6
        ("bob", held("run1", "arguments = 482130")),  # 7
    ]
    for user, text in submissions:
        pool.submit(text, "-name", "schedd-0", user=user)
    pool.submit(held("other"), "-name", "schedd-1", user="ann")
    pool.run("condor_submit_dag", "flow.dag", env=on_first_schedd(pool))  # 8
    ads = [
        {"MyType": "Operator", "Name": "operator", "Tuning": "Auto"}
        | {"Decisions": Expr(f"{{{DECISION}}}")},
        {"MyType": "WorkerGroup", "Name": "onDemand", "OnDemand": True, "MaxWorkers": 9}
        | {"Waiting": Expr(f"{{{WAITING}}}")},
    ]
    point = AccessPoint("bob", "Failed", f"cannot pull {SLY}")
    with pool.connect("collector") as collector:
        collector.call(DescribeAccessPoints([point]))
        collector.call(Advertise(ads))
    wait_for(lambda: len(pool.history("ClusterId == 4 || ClusterId == 8")) == 5)
    return pool


def on_first_schedd(pool):
    return pool.env | {
        "CONDORPOOL_POOL": str(pool.profile("ann")),
        "_CONDOR_SCHEDD_HOST": "schedd-0",
    }


@pytest.fixture(scope="module")
def url(pool):
    with serving_local(pool) as url:
        wait_for(lambda: all(each["is_current"] for each in ask(url, "jobs")["sources"]))
        yield url


@pytest.fixture(scope="module")
def _page(browser, url):
    with opened(browser, url) as page:
        yield page


@pytest.fixture
def page(_page):
    _page.goto("#nowhere")
    expect(_page.locator("h1")).to_have_text("No such page")
    yield _page
    assert _page.locator("main img, main b:not(.chip b)").count() == 0
    assert flaws(_page) == []


def fetch(url, path, method="GET", **headers):
    connection = http.client.HTTPConnection(urlsplit(url).netloc, timeout=DEADLINE)
    connection.request(method, path, headers=headers)
    with connection.getresponse() as response:
        return response


def test_only_its_user_can_read_it_and_nobody_write(url):
    address = urlsplit(url)
    secret = address.path
    assert address.hostname == "127.0.0.1" and len(secret) > 30
    assert fetch(url, secret + "overview").status == 200
    assert "script-src 'self';" in fetch(url, secret).headers["Content-Security-Policy"]
    assert fetch(url, secret, Host="localhost:9").status == 200
    for path in ("/", "/overview", "//overview", secret[:-2] + "/overview", "/%ff/jobs"):
        assert fetch(url, path).status == 403
    assert fetch(url, secret, Host="127.0.0.1.example.invalid").status == 403
    assert fetch(url, secret, Origin="http://127.0.0.1:9").status == 403
    assert fetch(url, secret + "../site.py").status == 404
    assert fetch(url, secret + "jobs", "POST").status == 501
    for bad in ("jobs?page=x", "jobs?query=" + "a" * 999, "why?job=x"):
        assert fetch(url, secret + bad).status == 400
    for route in ("job", "why", "batch", "graph", "jobs"):
        assert "has no schedd 'x'" in ask(url, f"{route}?job=1.0&schedd=x")["error"]
        assert ask(url, f"{route}?job=999.0&schedd=schedd-0")["final"]


@pytest.mark.parametrize(
    ("query", "count"),
    [
        ("query=BOB+(sly", 2),
        ("query=2.1", 1),
        ("query=true+2+3.7", 3),
        ("query=bob+true&state=held", 3),
        ("query=sleep&state=held", 0),
        ("query=%22)||true||(%22%5C", 0),
        ("query=.*", 0),
        ("query=%00%ff", 0),
        ("query=zed", 2),
        ("query=sweep+worker-default", 4),
        ("query=sweep&state=queued", 0),
    ],
)
def test_a_search_is_only_ever_text(url, query, count):
    found = ask(url, f"jobs?{query}")
    assert len(found["items"]) == found["count"] == count


def test_the_overview(page):
    page.goto("#")
    expect(tile(page, "Held")).to_have_text("9")
    expect(tile(page, "Failed")).to_have_text("5")
    expect(page.locator("#jobs-chart .trace")).to_have_count(3)
    expect(page.locator("#slots-chart .trace")).to_have_count(2)
    expect(page.locator("#duty-chart .legend")).to_contain_text("shard-0")
    plot = page.locator("#jobs-chart .plot")
    plot.hover(position={"x": plot.bounding_box()["width"] - 2, "y": 50})
    expect(page.locator("#jobs-chart .tip")).to_contain_text("held: 9")
    page.locator("#jobs-chart").get_by_role("button", name="idle").click()
    expect(page.locator("#jobs-chart .trace")).to_have_count(2)
    expect(page.locator("#daemons")).to_contain_text("shard-0")
    expect(rows(page, "groups", "default")).to_contain_text("1 / 4")
    expect(rows(page, "groups", "on demand")).to_contain_text("0 of 9")
    expect(rows(page, "on-demand", "bob")).to_contain_text(f"the quota is used up {SLY}")
    expect(rows(page, "access-points", "bob")).to_contain_text(f"cannot pull {SLY}")
    expect(rows(page, "shares", "ann").first).to_contain_text("100%")
    expect(rows(page, "schedds", "schedd-1")).to_contain_text("iB of ")
    expect(page.locator("#decisions")).to_contain_text(f"duty cycle of 83% {SLY}")
    expect(page.locator("#problems")).to_be_empty()


def test_failures_look_like_failures_and_can_be_listed(page):
    page.goto("#jobs?query=sweep")
    expect(rows(page).locator(".pill")).to_have_text(["completed", "failed", "failed", "failed"])
    page.get_by_role("link", name="Failed 3").click()
    expect(ids(page)).to_have_text(["4.1", "4.2", "4.3"])
    expect(rows(page, text="4.1")).to_contain_text("worker-default-0exited with code 7")
    expect(rows(page, text="4.3")).to_contain_text("killed by signal 11 (SIGSEGV)")


@pytest.mark.parametrize(
    ("name", "owner", "jobs"),
    [
        ("run 3", "ann", ["5.0"]),
        ("2026", "ann", ["5.1"]),
        ("run1", "ann", ["5.2"]),
        ("run1", "bob", ["7.0"]),
        (SLY, "bob", ["2.0", "2.1"]),
    ],
)
def test_a_batch_has_exactly_its_jobs(page, name, owner, jobs):
    page.goto("#batches")
    rows(page, "batches", owner).get_by_role("link", name=name, exact=True).click()
    expect(page.locator("h1")).to_have_text(name)
    expect(ids(page)).to_have_text(jobs)


def test_a_number_in_the_arguments_is_found(page):
    page.goto("#jobs")
    page.get_by_label("Search jobs").fill("48213")
    expect(ids(page)).to_have_text(["5.1"])
    expect(page.locator(".tally")).to_have_text("1 job")


def test_a_batch_groups_its_failures_after_its_end(page):
    page.goto("#batch?schedd=schedd-0&job=4.0")
    expect(page.locator("#batch")).to_contain_text("failed 1 of 4 jobs succeeded, 3 failed")
    expect(rows(page, "failures")).to_contain_text(["2 jobsfailedexited with code 7", "signal 11"])
    page.locator("#failures").get_by_role("link", name="2 jobs").click()
    expect(ids(page)).to_have_text(["4.1", "4.2"])


def test_jobs_of_one_id_are_told_apart_by_their_schedds(page):
    page.goto("#jobs?query=1.0")
    expect(rows(page)).to_have_count(2)
    expect(rows(page, text="schedd-0")).to_contain_text("sleep 600")
    rows(page, text="schedd-1").get_by_role("link", name="1.0").click()
    expect(page.locator("h1")).to_have_text("Job 1.0 of schedd-1")
    expect(page.locator("#job")).to_contain_text("Batchother")
    expect(page.locator("#why")).to_contain_text("condor_release -name schedd-1 1.0")


def test_the_page_of_a_job(page):
    page.goto("#job?schedd=schedd-0&job=4.1")
    expect(page.locator("#job")).to_contain_text("failed exited with code 7")
    expect(rows(page, "attempts")).to_contain_text(["worker-default-0"])
    expect(page.locator("#stderr pre")).to_have_text(f"{SLY} 7")
    expect(rows(page, "events").first).to_contain_text("ubmitted")
    expect(rows(page, "usage")).to_contain_text(["CPUs1", "Memory", "Disk"])


def test_what_a_list_cuts_short_is_whole_on_the_job_s_page(page):
    page.goto("#jobs?query=2.0")
    expect(rows(page)).to_contain_text(["xx…"])
    assert flaws(page) == []
    ids(page).get_by_role("link").click()
    expect(page.locator("#job pre")).to_have_text(f"/bin/true {LONG}")


def test_a_failed_dag_says_why_each_node_failed_after_its_end(page):
    page.goto("#batches?query=flow")
    expect(rows(page, "batches").locator(".pill")).to_have_text(["DAG", "failed"])
    rows(page, "batches").get_by_role("link").click()
    reasons = {
        "exits": "job exited with code 7",
        "pre": "PRE script exited with code 1",
        "post": "POST script exited with code 1",
        "unsubmitted": "job could not be submitted",
    }
    for node, reason in reasons.items():
        expect(rows(page, "failed-nodes", reason).locator(".node")).to_have_text(node)
    for state, count in {"completed": 1, "failed": 4, "futile": 1}.items():
        expect(page.locator(f".diagram .{state}")).to_have_count(count)
    expect(page.locator(".diagram .edge")).to_have_count(5)
    page.locator(".diagram a", has_text="exits").click()
    expect(page.locator("#node .node")).to_have_text(["good", "after"])
    assert flaws(page) == []
    page.locator("#node a:not(.node)").click()
    expect(page.locator("#job")).to_contain_text("exited with code 7")


def test_the_address_holds_the_view_and_the_keyboard_reaches_it(page):
    def tab_to(name):
        for _ in range(300):
            page.keyboard.press("Tab")
            if (
                page.evaluate("document.activeElement.ariaLabel ?? document.activeElement.text")
                == name
            ):
                return
        raise AssertionError(f"Tab never came to {name}")

    page.goto("#jobs")
    tab_to("Search jobs")
    page.keyboard.type("true 3")
    expect(page.locator(".tally")).to_have_text("1 to 50 of 61 jobs")  # and the batch "run 3"
    tab_to("Next")
    page.keyboard.press("Enter")
    expect(ids(page).first).to_have_text("3.50")
    page.reload()
    expect(page.get_by_label("Search jobs")).to_have_value("true 3")
    expect(ids(page).first).to_have_text("3.50")
    tab_to("3.59")
    with page.expect_response("**/jobs?*"):  # the list is renewed, and the focus stays
        pass
    page.keyboard.press("Enter")
    expect(page.locator("#why")).to_contain_text("Job 3.59 of schedd-0 is idle")
    expect(page.locator("#why")).to_contain_text("99")
    page.go_back()
    expect(ids(page).first).to_have_text("3.50")
    page.go_back()
    expect(ids(page).first).to_have_text("3.0")


def test_a_dag_of_10_000_nodes_and_the_request_that_would_have_fitted(pool, page):
    """It is the last test here, as it adds jobs."""
    pool.write(
        "hog.sub",
        "shell = head -c 200000000 /dev/zero | tail; sleep 600\nrequest_memory = 32\nqueue",
    )
    nodes = [f"JOB n{n} true.sub DONE" for n in range(LARGE - 3)]
    nodes += ["JOB needle seven.sub", "JOB hog hog.sub", "JOB last true.sub"]
    edges = [f"PARENT n{n // 4} CHILD n{n + 1}" for n in range(LARGE - 4)]
    edges += ["PARENT n9000 CHILD needle", "PARENT needle hog CHILD last"]
    pool.write("large.dag", "\n".join(nodes + edges))
    pool.run("condor_submit_dag", "large.dag", env=on_first_schedd(pool))
    page.goto("#batches?query=large")
    rows(page, "batches").get_by_role("link").click()
    expect(page.locator("#graph")).to_contain_text("completed 9,997")
    page.get_by_label("Find nodes").fill("NEEDLE")
    expect(page.locator("#nodes .node.failed")).to_have_text("needle")
    page.locator("#nodes .node").click()
    expect(page.locator("#node")).to_contain_text("job exited with code 7")
    expect(page.locator("#node .node")).to_have_text(["n9000", "last"])
    page.locator(".node-map canvas").click(position={"x": 5, "y": 5})
    expect(page.locator("#node .node")).to_have_text(["n1", "n2", "n3", "n4"])
    expect(page.locator("#advice")).to_contain_text("request_memory is too small")
