"""Each benchmark, on our side and at a tiny size, gives its figures. Their values mean nothing."""

import math
import re
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from benchmarks import __main__ as comparison
from benchmarks import (
    broker,
    careless,
    commands,
    dag,
    dashboard,
    growth,
    invalidation,
    matching,
    recovery,
    report,
    scale,
    shares,
    sides,
    transfers,
    updates,
    work,
)
from tests.prerequisites import require_full_isolation

live = pytest.mark.live
TINY = {
    work: {
        "OUR_JOBS": 20,
        "STARTS": 1,
        "SAMPLE_SECONDS": 0.1,
        "QUEUED": 20,
        "SLOTS": 100,
        "MATCHED": 4,
        "AUTOCLUSTERS": 2,
        "INVALIDATED": 10,
        "RUNNING": 2,
        "SETTLE_SECONDS": 0,
    },
    sides: {"BUSY_WORKERS": 5, "WARM_UP_UPDATES": 10},
    updates: {"BUSY_WORKERS": 5, "WARM_UP_UPDATES": 10, "WINDOW": 1.0},
    broker: {"STALLED": 2, "DUTY_WINDOW": 1},
    careless: {
        **dict.fromkeys(("IDLE_SECONDS", "BUSY_SECONDS", "PAUSE"), 0),
        **dict.fromkeys(("COSTLY_JOBS", "UNMATCHED_JOBS", "NAMES", "SMALL_FILES", "DAG_NODES"), 2),
        "SLOW_JOBS": 1,
        "LARGE_BYTES": 1000,
    },
    transfers: {"FILES": 20, "LARGE_BYTES": 100_000},
    commands: {"RUNS": 1, "WARM_UP": 0, "PAUSE": 0},
    growth: {"CORES": 20},
    invalidation: {"REMOVALS": 5, "ROUNDS": 1},
    recovery: {"FROZEN": 1},
    scale: {"PODS": 2, "SHARDS": 2, "SCHEDDS": 2, "QUIET_SECONDS": 0, "USERS": ("ann", "bob")},
}
MEASURES = {
    **{name: {name} for name in ("files 8", "match", "invalidate")},
    "far": {"far rate"},
    "outputs": {"many outputs"},
    "inputs": {"many inputs"},
    "large": {"large file"},
    "small": {"start", "q process", "submit process"},
    "round trips": set(commands.COMMANDS),
    "queue": {"queue", "q summary", "restart"},
    "stream": {"first ad", "update"},
    "collect": {"crowd's first ad", "crowd's update", "collector memory"},
    "memory": {"submit memory", "execute memory"},
}
THROUGH_MAIN = "rate 8"
SAME_BUT_LARGER = ("rate 64", "files 64")


@pytest.fixture(autouse=True)
def _tiny(monkeypatch):
    for module, sizes in TINY.items():
        for name, size in sizes.items():
            monkeypatch.setattr(module, name, size)


def assert_figures(figures, count):
    assert len(figures) == count
    assert all(isinstance(each, int | float) and not math.isnan(each) for each in figures), figures


@live
def test_the_comparison(monkeypatch, capsys):
    require_full_isolation()
    monkeypatch.setattr(sys, "argv", ["benchmarks", "--ours", "--runs=1", THROUGH_MAIN])
    monkeypatch.setattr(comparison, "spawn_floor", lambda _: work.spawn_floor(1, each=2))
    comparison.main()
    printed = capsys.readouterr()
    assert re.search(rf"{THROUGH_MAIN}: \d", printed.err)
    assert re.search(r"/bin/true: \d", printed.out)


@live
@pytest.mark.parametrize("name", sorted(work.WORKLOADS.keys() - {THROUGH_MAIN, *SAME_BUT_LARGER}))
def test_a_workload(name):
    require_full_isolation()
    figures = sides.Ours.host(work.WORKLOADS[name].run, cpus=4)
    assert figures.keys() == MEASURES[name] <= (report.MEASURES | report.OWN_MEASURES).keys()
    assert_figures(figures.values(), len(MEASURES[name]))


def test_the_report():
    rows = [report.Row(measure, [1.0], [2.0]) for measure in report.MEASURES.values()]
    assert len(report.table(rows).splitlines()) == 2 + len(rows)
    assert len(ElementTree.fromstring(report.chart(rows)).findall("{*}rect")) == 1 + len(rows)


@live
async def test_broker():
    assert_figures(await broker.storm(workers=2, shards=1), 7)
    assert_figures(await broker.steady(workers=2, shards=1, rate=100), 5)
    assert_figures(await broker.recovery(workers=4), 3)


@live
def test_careless():
    require_full_isolation()
    figures = careless.measure(list(careless.CARELESS))
    assert_figures([*figures.idle, *figures.busy, figures.ratio], 3)
    assert figures.submissions.keys() == careless.CARELESS.keys()
    assert all(figures.submissions.values())


@live
def test_dag(pool):
    printed = pool.run(sys.executable, dag.__file__, "--nodes=2", "--chain=2").stdout
    assert len(re.findall(r": \d+\.\d s", printed)) == 3


@live
def test_dashboard():
    figures = dashboard.measure(jobs=100, nodes=100, runs=1)
    assert_figures([max(seconds) for seconds in figures.values()], len(dashboard.PAGES) + 4)


@live
def test_growth():
    assert_figures(growth.queued(10).values(), 7)
    assert_figures(growth.running(growth.CORES).values(), 6)
    (finished,) = growth.done(rounds=1, jobs=10)
    assert_figures(finished.values(), 5)
    assert_figures(growth.slots(growth.CORES).values(), 5)


@live
@pytest.mark.parametrize("way", invalidation.WAYS)
async def test_invalidation(way):
    assert_figures((await invalidation.measure(way, [10]))[1:], 2)


def test_matching(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["matching", "--slots=20", "--jobs=10", "--autoclusters=2"])
    monkeypatch.setattr(matching.gc, "set_threshold", lambda *_: None)  # it would outlast the test
    matching.main()
    assert len(re.findall(r"\d s +\d+ matches", capsys.readouterr().out)) == 5


@live
def test_recovery():
    assert_figures(recovery.one_try(), 4)


@live
def test_scale():
    phases = dict(scale.many_workers(4))
    assert len(phases) == 5
    for each in phases.values():
        assert_figures([*each.cpu.values(), *each.stalls.values()], 9 + 7)
    assert_figures(scale.many_schedds(2, workers=2, jobs=20).cpu.values(), 6)


@live
def test_shares(monkeypatch):
    monkeypatch.chdir(Path(shares.__file__).parents[1])
    measured = shares.on_condorpool(shares.Timing(settle=0, seconds=1), cpus=3)
    assert_figures([measured[user] for user in shares.FACTORS], 3)


@live
async def test_updates():
    assert_figures(await updates.measure(slots=10, each=5), len(updates.HEADER))
