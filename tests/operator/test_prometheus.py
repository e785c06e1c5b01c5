"""The chart's rules in a real Prometheus, which scrapes a real pool through the operator's `Link`.

Kubernetes is left out: the spec's refusal and the backup's CronJob are given as facts.
"""

import asyncio
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import threading
from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from pathlib import Path
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener

import pytest
import yaml
from prometheus_client import CollectorRegistry, start_http_server

from condorpool_operator import link, metrics
from condorpool_operator.decide.report import status_of
from condorpool_operator.status import PoolStatus
from tests import restores
from tests.harness import wait_for
from tests.operator.test_report import FACTS
from tests.prerequisites import require

FILES = Path(__file__).parents[2] / "charts" / "condorpool" / "files"
CACHE = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
TOOLS = os.environ.get("CONDORPOOL_TOOLS") or f"{CACHE}/condorpool-tools"
PATH = f"{TOOLS}/prometheus/usr/bin:{os.environ['PATH']}"
PROMETHEUS, PROMTOOL = (shutil.which(name, path=PATH) for name in ("prometheus", "promtool"))
require(PROMETHEUS and PROMTOOL, "Prometheus, which `e2e/prepare tests` unpacks")

KEYS = (".crt", ".key", ".pem")
POOL = 'namespace="n",pool="p"'


def promtool(*arguments):
    done = subprocess.run([PROMTOOL, *arguments], capture_output=True, text=True)
    assert not done.returncode, done.stdout + done.stderr


def test_the_rules_are_valid_and_documented():
    promtool("check", "rules", "--lint-fatal", FILES / "alerts.yaml")
    manual = (FILES.parents[2] / "docs/admin/monitor.md").read_text()
    for name in re.findall(r"alert: CondorPool(\w+)", (FILES / "alerts.yaml").read_text()):
        assert f"`{name}`" in manual


@pytest.mark.parametrize(
    ("alert", "series", "firing"),
    [
        # The failures came while no replica led.
        (
            "JobsFailing",
            {
                'jobs_finished_total{outcome="failed",pod="a"': "500x10 stale",
                'jobs_finished_total{outcome="failed",pod="b"': "_x12 530x60",
                'jobs_finished_total{outcome="succeeded",pod="a"': "9x10 stale",
                'jobs_finished_total{outcome="succeeded",pod="b"': "_x12 9x60",
            },
            {15: False, 25: True, 45: False},
        ),
        # Old failures are no news from a new leader, nor twice as many beside the old one.
        (
            "JobsFailing",
            {
                'jobs_finished_total{outcome="failed",pod="a"': "500x14 stale",
                'jobs_finished_total{outcome="failed",pod="b"': "_x12 500x60",
                'jobs_finished_total{outcome="succeeded",pod="b"': "_x12 9x60",
            },
            {25: False, 40: False},
        ),
        (
            "BackupLate",
            {'backup_due_timestamp_seconds{pod="a"': "3600x170 14400x30"},
            {150: False, 160: True, 175: False},
        ),
        (
            "ScheddCannotWrite",
            {'schedd_can_write{pod="a"': "1 1 0 1 0x5 1x5"},
            {3: False, 8: True, 12: False},
        ),
    ],
)
def test_alerts_at_their_real_durations(tmp_path, alert, series, firing):
    query = f'count(ALERTS{{alertname="CondorPool{alert}",alertstate="firing"}}) or vector(0)'
    case = {
        "interval": "1m",
        "input_series": [
            {"series": f"condorpool_{start},{POOL}}}", "values": values}
            for start, values in series.items()
        ],
        "promql_expr_test": [
            {"expr": query, "eval_time": f"{minute}m", "exp_samples": [{"value": int(fires)}]}
            for minute, fires in firing.items()
        ],
    }
    text = yaml.safe_dump({"rule_files": [str(FILES / "alerts.yaml")], "tests": [case]})
    (tmp_path / "test.yaml").write_text(text)
    promtool("test", "rules", tmp_path / "test.yaml")


class Replica:
    """One of the operator's pods: it is always scraped, and watches the pool while it leads."""

    def __init__(self, pool, stack):
        self.facts, self._pool, self._pools, self._thread = {}, pool, metrics.Pools(), None
        (registry := CollectorRegistry()).register(self._pools)
        server, _ = start_http_server(0, "127.0.0.1", registry)
        self.address = f"127.0.0.1:{server.server_port}"
        stack.callback(server.server_close)
        stack.callback(server.shutdown)
        stack.callback(self.resign)

    def lead(self):
        self._resigned = threading.Event()
        self._thread = threading.Thread(target=lambda: asyncio.run(self._watch()))
        self._thread.start()

    def resign(self):
        if self._thread:
            self._resigned.set()
            self._thread.join()
            self._pools.forget(FACTS.owner)

    async def _watch(self):
        def show():
            layout = self._pool.layout
            facts = FACTS._replace(view=watcher.view, settings=layout.settings, **self.facts)
            self._pools.show(facts, status_of(facts, PoolStatus(), 0))

        watcher, profile = link.Link(show), self._pool.layout.profile
        files = {path.name: path.read_text() for path in profile.iterdir() if path.suffix in KEYS}
        watcher.set_hosts({name: name for name in FACTS.central}, files)
        watching = asyncio.create_task(watcher.watch())
        await asyncio.to_thread(self._resigned.wait)
        watching.cancel()
        with suppress(asyncio.CancelledError):
            await watching


class Prometheus:
    """It has the chart's rules, with no wait before an alert fires, and shorter windows."""

    def __init__(self, directory, targets, stack):
        self._rules = directory / "rules.yaml"
        self._write_rules("10m")
        job = {"job_name": "x", "honor_labels": True, "static_configs": [{"targets": targets}]}
        intervals = {"scrape_interval": "500ms", "evaluation_interval": "500ms"}
        config = {"global": intervals, "rule_files": ["rules.yaml"], "scrape_configs": [job]}
        (directory / "config.yaml").write_text(yaml.safe_dump(config))
        with socket.create_server(("127.0.0.1", 0)) as free:
            self._address = f"127.0.0.1:{free.getsockname()[1]}"
        flags = ["--config.file=config.yaml", "--storage.tsdb.path=data", "--log.level=warn"]
        self._process = stack.enter_context(
            subprocess.Popen(
                [PROMETHEUS, *flags, f"--web.listen-address={self._address}"], cwd=directory
            )
        )
        stack.callback(self._process.kill)
        wait_for(self._is_up)

    def _write_rules(self, window):
        rules = re.sub(r"for: \d+m", "for: 0s", (FILES / "alerts.yaml").read_text())
        self._rules.write_text(rules.replace("[30m:1m]", f"[{window}:500ms]"))

    def look_back_only(self, window):
        self._write_rules(window)
        self._process.send_signal(signal.SIGHUP)

    def _is_up(self):
        assert self._process.poll() is None
        with suppress(OSError):
            return self.query("up")

    def query(self, expr):
        url = f"http://{self._address}/api/v1/query?{urlencode({'query': expr})}"
        with build_opener(ProxyHandler({})).open(url, timeout=30) as answer:
            return json.load(answer)["data"]["result"]

    def value(self, series):
        """None if there is no such sample."""
        found = self.query(f"sum(max without (instance) (condorpool_{series}))")
        return float(found[0]["value"][1]) if found else None

    def shows(self, series, value):
        wait_for(lambda: self.value(series) == value)

    def firing(self):
        found = self.query('ALERTS{alertstate="firing"}')
        return {each["metric"]["alertname"].removeprefix("CondorPool") for each in found}

    def fires(self, *alerts):
        wait_for(lambda: self.firing() >= set(alerts))

    def clears(self, *alerts):
        wait_for(lambda: self.firing().isdisjoint(alerts))


def cron_job(**status):
    metadata = {"creationTimestamp": "2020-01-01T00:00:00Z"}
    return {"metadata": metadata, "spec": {"schedule": "@hourly"}, "status": status}


@pytest.mark.live
def test_alerts_fire_and_clear_and_counters_outlast_restarts(make_pool, monkeypatch, tmp_path):
    config = {"GROUP_NAMES": "physics", "GROUP_QUOTA_physics": 2, "SCHEDD_RESERVED_DISK": 4}
    pool = make_pool(config=config).mount_volume("schedd-0", "64m").start()
    monkeypatch.setattr(link, "Address", lambda name, _: pool.address(name))
    monkeypatch.setattr(link, "METRICS_PERIOD", 0.5)
    monkeypatch.setattr(link, "PERIOD", 0.5)
    failed, removed = (f'jobs_finished_total{{outcome="{x}"}}' for x in ("failed", "removed"))
    with ExitStack() as stack:
        first, second = Replica(pool, stack), Replica(pool, stack)
        first.lead()
        prometheus = Prometheus(tmp_path, [first.address, second.address], stack)
        wait_for(lambda: prometheus.query(f"count_over_time(condorpool_{failed}[1m]) > 2"))
        assert prometheus.firing() == {"OperatorHasNoLeader"}  # that gauge is not served here

        pool.submit("shell = exit 7\naccounting_group = physics\nqueue 25")
        pool.submit(
            "shell = true\ntransfer_output_files = none\nshould_transfer_files = YES\nqueue 22"
        )
        prometheus.shows(failed, 25)
        prometheus.shows('jobs_held_total{reason="transfer_output_error"}', 22)
        prometheus.shows("job_wait_seconds_count", 47)
        prometheus.shows('group_jobs_started_total{accounting_group="physics"}', 25)
        prometheus.shows('user_jobs{status="held"}', 22)
        prometheus.fires("JobsFailing", "JobsBeingHeld")

        pool.kill("schedd-0")
        prometheus.fires("ScheddUnreachable")
        for series in (failed, "jobs", "schedd_memory_bytes"):
            prometheus.shows(series, None)
        first.resign()
        pool.start("schedd-0")
        pool.run("condor_rm", "-all")
        second.facts = {"refusal": "it is invalid", "cron_job": cron_job()}
        second.lead()
        prometheus.shows(removed, 22)
        assert prometheus.value(failed) == 25
        assert prometheus.query(f"resets(max without (instance) (condorpool_{failed})[5m:1s]) == 0")

        prometheus.look_back_only("3s")
        pool.submit("shell = true\nrequirements = false\nqueue")
        pool.apply(config=config | {"MAX_SCHEDD_MEMORY": 16})
        filler = pool.state("schedd-0") / "filler"
        filler.write_bytes(bytes(shutil.disk_usage(filler.parent).free - (5 << 20)))
        troubles = "SpecRefused", "BackupLate", "SpoolAlmostFull", "ScheddMemoryHigh"
        prometheus.fires(*troubles, "JobsNotStarting")
        filler.unlink()
        pool.apply(config=config)
        second.facts = {"cron_job": cron_job(lastSuccessfulTime=datetime.now(UTC).isoformat())}
        prometheus.clears(*troubles)
        pool.submit("shell = sleep 600\nrequest_cpus = 2\naccounting_group = physics\nqueue")
        prometheus.shows("user_cpus", 2)
        prometheus.shows("group_cpus", 2)
        wait_for(lambda: prometheus.firing() == {"OperatorHasNoLeader"})

        for panel in yaml.safe_load((FILES / "panels.yaml").read_text()):
            queries = (q.replace("POOL", "") for q in panel["series"].values())
            shown = [prometheus.query(q.replace("$__rate_interval", "5m")) for q in queries]
            assert any(shown) or panel["title"].startswith(("Operator", "Certificates")), panel

        restores.back_up(pool)
        restores.restore(pool)
        prometheus.shows(failed, 0)
