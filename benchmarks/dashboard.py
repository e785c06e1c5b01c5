"""How soon the dashboard's pages show, with many jobs in the queue and as many in the history.

    python -m benchmarks.dashboard [JOBS]

Each page is loaded anew in Chromium, and timed by the browser until it has painted its answer.
"""

import os
import sys
import time
from signal import SIGCONT, SIGSTOP
from statistics import median

from playwright.sync_api import Page

from benchmarks.growth import SCHEDD, TIMEOUT, count, without_workers
from benchmarks.rig import print_table
from tests.collector.support import resident_bytes, start_loadgen
from tests.dashboard.browser import ask, chromium, opened, serving_local
from tests.harness import Pool, wait_for

JOBS = "executable = /bin/true\narguments = -seed $(Process)\nrequest_memory = 1\n{}\nqueue {}"
LISTED = "#jobs tbody tr"
ALL_KNOWN = ["#figures:has(a):not(:has(.unknown))"]
PAGES = {
    "overview": ("#", ["#batches tbody tr", "#figures a"]),
    "all jobs": ("#jobs", [LISTED]),
    "their last page": ("#jobs?page=999999", [LISTED]),
    "search for words": ("#jobs?query=ann+true+seed", [LISTED]),
    "search for a number": ("#jobs?query=7", [LISTED]),
    "batches": ("#batches", ["#batches tbody tr"]),
    "finished batch": ("#batch?job=1.0", ["#batch .bar", LISTED]),
    "held batch": ("#batch?job=2.0", ["#failures tbody tr", LISTED]),
    "DAG": ("#batch?job=3.0", ["#graph .chip", LISTED]),
    "finished job": ("#job?job=1.7", ["#attempts", "#job pre"]),
    "held job": ("#job?job=2.7", ["#job pre", "#why .lines"]),
}
"""The address of each, and what it shows once it is whole."""
_WHEN_SHOWN = """(selectors) => new Promise((resolve) => {
  const look = () => selectors.every((each) => document.querySelector(each))
    ? requestAnimationFrame(() => setTimeout(() => resolve(performance.now() / 1000)))
    : setTimeout(look, 10);
  look();
})"""


def fill(pool: Pool, jobs: int, nodes: int) -> None:
    start_loadgen(pool, "--workers=2", "--slots=100", "--job-seconds=0")
    pool.submit(JOBS.format("batch_name = finished", jobs), user="ann")
    wait_for(lambda: not count(pool), TIMEOUT)
    pool.kill("loadgen")
    pool.submit(JOBS.format("batch_name = held\nhold = true", jobs), user="ann")
    pool.write("node.sub", JOBS.format("", 1))
    lines = [f"JOB n{n} node.sub" for n in range(nodes)]
    lines += [f"PARENT n{(n - 1) // 4} CHILD n{n}" for n in range(1, nodes)]
    pool.write("tree.dag", "\n".join(lines))
    pool.run("condor_submit_dag", "tree.dag", user="ann")
    wait_for(lambda: pool.jobs("ClusterId == 4"), TIMEOUT)


def load(page: Page, url: str, selectors: list[str]) -> float:
    page.goto("about:blank")
    page.goto(url, wait_until="commit")
    return page.evaluate(_WHEN_SHOWN, selectors)


def freeze(pool: Pool, page: Page) -> tuple[float, float]:
    """Seconds until the overview says that a schedd hangs, and until it has recovered."""
    seconds = []
    for signal, shown in (SIGSTOP, ["#figures > :first-child .unknown"]), (SIGCONT, ALL_KNOWN):
        pool.signal(SCHEDD, signal)
        start = time.monotonic()
        page.evaluate(_WHEN_SHOWN, shown)
        seconds.append(time.monotonic() - start)
    return seconds[0], seconds[1]


def measure(jobs: int, nodes: int = 10_000, runs: int = 5) -> dict[str, list[float]]:
    with without_workers() as pool:
        fill(pool, jobs, nodes)
        start = time.monotonic()
        with serving_local(pool) as url:
            wait_for(lambda: ask(url, "overview")["now"]["failed"] is not None, TIMEOUT)
            figures = {"reading all jobs": [time.monotonic() - start]}
            wait_for(lambda: "nodes" in ask(url, "graph?job=3.0"), TIMEOUT)
            with chromium() as browser, opened(browser, url) as page:
                for name, (view, selectors) in PAGES.items():
                    figures[name] = [load(page, url + view, selectors) for _ in range(runs)]
                load(page, url, ALL_KNOWN)
                noticed, recovered = zip(*(freeze(pool, page) for _ in range(runs)), strict=True)
            figures |= {"a frozen schedd shows": [*noticed], "its recovery shows": [*recovered]}
            return figures | {"memory, MiB": [resident_bytes(url.pid) / 2**20]}


if __name__ == "__main__":
    measured = measure(int(sys.argv[1]) if sys.argv[1:] else 100_000)
    rows: list[list[object]] = [[name, median(all), max(all)] for name, all in measured.items()]
    print_table(["seconds", "median", "most"], rows)
    print(f"load average: {os.getloadavg()[0]:.1f}, on {len(os.sched_getaffinity(0))} cores")
