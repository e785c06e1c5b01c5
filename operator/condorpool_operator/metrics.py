"""Prometheus metrics of the operator, and of every pool as its collector and schedds report it.

What is not known has no sample.
"""

import time
from collections.abc import Iterator
from datetime import datetime

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector

from condorpool.classad import ClassAd
from condorpool.job import Status
from condorpool_operator import schedd_metrics
from condorpool_operator.decide.report import Facts
from condorpool_operator.kube.objects import dig
from condorpool_operator.names import Owner
from condorpool_operator.schedd_metrics import Sample
from condorpool_operator.schedule import longest_gap
from condorpool_operator.status import PoolStatus

REGISTRY = CollectorRegistry()
ProcessCollector(registry=REGISTRY)

RECONCILE_SECONDS = Histogram(
    "condorpool_operator_reconcile_seconds", "Time for one pass over a pool.", registry=REGISTRY
)
RECONCILE_ERRORS = Counter(
    "condorpool_operator_reconcile_errors", "Passes that failed.", registry=REGISTRY
)
API_REQUESTS = Counter(
    "condorpool_operator_api_requests",
    "Requests to the API server, less watches.",
    ["method"],
    registry=REGISTRY,
)
LEADER = Gauge("condorpool_operator_leader", "Whether this replica leads.", registry=REGISTRY)
LEASE_WRITES = Counter(
    "condorpool_operator_lease_writes", "Requests to write the Lease.", registry=REGISTRY
)

_OF_POOLS = {
    "ready": ("Whether the pool is Ready.", []),
    "valid": ("Whether its latest spec was accepted.", []),
    "certificate_expiry_timestamp_seconds": ("When the first certificate expires.", []),
    "daemon_duty_cycle": ("CPU time over wall time of a central daemon.", ["role", "name"]),
    "daemon_config_current": ("Share of daemons on the current configuration.", ["role"]),
    "shards": ("Shards in the map.", []),
    "shards_missing": ("Shards in the map that do not answer.", []),
    "shard_connections": ("Open connections.", ["shard"]),
    "shard_descriptor_limit": ("File descriptors allowed.", ["shard"]),
    "shard_ads": ("Ads held.", ["shard"]),
    "shard_updates_total": ("Updates received.", ["shard"]),
    "shard_udp_updates_total": ("Updates sent by UDP, the lost included.", ["shard"]),
    "shard_udp_updates_lost_total": ("UDP updates lost.", ["shard"]),
    "shard_connections_shed_total": ("Connections refused for lack of descriptors.", ["shard"]),
    "shard_reverse_connections_failed_total": ("Broker requests that failed.", ["shard"]),
    "negotiator_cycle_seconds": ("Length of the last negotiation cycle.", []),
    "schedd_up": ("Whether the schedd answers.", ["schedd"]),
    "jobs": ("Jobs in the queue.", ["schedd", "status"]),
    "workers": ("Workers.", ["group", "state"]),
    "worker_duty_cycle_max": ("The highest duty cycle among a group's workers.", ["group"]),
    "cpus": ("Workers' CPUs.", ["group", "state"]),
    "backup_last_success_timestamp_seconds": ("When a backup of all schedds last ended.", []),
    "backup_due_timestamp_seconds": ("When the schedule should have given the next one.", []),
    **schedd_metrics.FAMILIES,
}
_SHARD_ATTRIBUTES = {
    "shard_connections": "Connections",
    "shard_descriptor_limit": "FileDescriptorLimit",
    "shard_ads": "Ads",
    "shard_updates_total": "UpdatesTotal",
    "shard_udp_updates_total": "UdpUpdatesTotal",
    "shard_udp_updates_lost_total": "UpdatesLost",
    "shard_connections_shed_total": "ConnectionsShed",
    "shard_reverse_connections_failed_total": "CCBRequestsFailed",
}
_DUTY = "RecentDaemonCoreDutyCycle"
MAX_AGE = 90.0
"""Seconds after which a pool is not reported, as when its passes fail."""


class Pools(Collector):
    """The Prometheus collector for pools. It works from their latest facts, when scraped."""

    def __init__(self) -> None:
        self._latest: dict[Owner, tuple[Facts, PoolStatus, float]] = {}

    def show(self, facts: Facts, status: PoolStatus) -> None:
        self._latest[facts.owner] = (facts, status, time.monotonic())

    def forget(self, owner: Owner) -> None:
        self._latest.pop(owner, None)

    def collect(self) -> list[Metric]:
        families = {
            name: (CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily)(
                f"condorpool_{name}", meaning, labels=["namespace", "pool", *labels]
            )
            for name, (meaning, labels) in _OF_POOLS.items()
        }
        waits = HistogramMetricFamily(
            "condorpool_job_wait_seconds",
            "How long a job was idle before each start.",
            labels=["namespace", "pool", "schedd"],
        )
        for facts, status, shown in list(self._latest.values()):
            if time.monotonic() - shown > MAX_AGE:
                continue
            for source in (_pool, _central, _schedds, _workers, _backups):
                for name, labels, value in source(facts, status):
                    families[name].add_metric([*facts.owner[:2], *labels], value)
            for name, report in facts.view.metrics.items():
                waits.add_metric([*facts.owner[:2], name], *schedd_metrics.wait_histogram(report))
        return [*families.values(), waits]


POOLS = Pools()
REGISTRY.register(POOLS)


def names() -> set[str]:
    """Every name that a scrape can hold."""
    endings = {"counter": ["_total"], "histogram": ["_bucket", "_count", "_sum"]}
    families = REGISTRY.collect()
    return {each.name + ending for each in families for ending in endings.get(each.type, [""])}


def _pool(facts: Facts, status: PoolStatus) -> Iterator[Sample]:
    yield "ready", [], any((c.type, c.status) == ("Ready", "True") for c in status.conditions)
    yield "valid", [], not facts.refusal
    yield "shards", [], facts.shards
    if facts.view.collector is not None:
        yield "shards_missing", [], len(facts.silent_shards)
    if facts.ring and facts.ring.credentials:
        yield "certificate_expiry_timestamp_seconds", [], facts.ring.next_expiry.timestamp()
    current: dict[str, list[bool]] = {}
    for ad in facts.view.ads():
        role = {"Machine": "worker", "Scheduler": "schedd"}.get(ad.text("MyType"))
        role = role or ad.text("MyType").lower()
        newest = facts.settings and facts.settings.generation
        current.setdefault(role, []).append(ad.integer("ConfigGeneration") == newest)
    for role, each in current.items():
        yield "daemon_config_current", [role], sum(each) / len(each)


def _central(facts: Facts, _: PoolStatus) -> Iterator[Sample]:
    view = facts.view
    if view.collector:
        yield from _read(view.collector, _DUTY, "daemon_duty_cycle", "collector", "collector")
    for index, ad in view.shards.items():
        yield from _read(ad, _DUTY, "daemon_duty_cycle", "shard", f"shard-{index}")
        for name, attribute in _SHARD_ATTRIBUTES.items():
            yield from _read(ad, attribute, name, str(index))
    for name, ad in view.daemons.items():
        yield from _read(ad, _DUTY, "daemon_duty_cycle", name.partition("-")[0], name)
        if name == "negotiator":
            yield from _read(ad, "LastNegotiationCycleDuration0", "negotiator_cycle_seconds")
    for name in (name for name in facts.central if name.startswith("schedd")):
        yield "schedd_up", [name], name in view.queues
    for name, queue in view.queues.items():
        for state in (Status.IDLE, Status.RUNNING, Status.HELD):
            yield "jobs", [name, state.name.lower()], queue.jobs.get(state, 0)


def _read(ad: ClassAd, attribute: str, name: str, *labels: str) -> Iterator[Sample]:
    if attribute in ad:
        yield name, list(labels), ad.number(attribute)


def _schedds(facts: Facts, _: PoolStatus) -> Iterator[Sample]:
    for schedd, report in facts.view.metrics.items():
        for name, labels, value in schedd_metrics.samples(report):
            yield name, [schedd, *labels], value


def _backups(facts: Facts, _: PoolStatus) -> Iterator[Sample]:
    if not (cron_job := facts.cron_job):
        return
    succeeded = dig(cron_job, "status", "lastSuccessfulTime")
    if not (stamp := succeeded or dig(cron_job, "metadata", "creationTimestamp")):
        return
    since = datetime.fromisoformat(stamp).timestamp()
    if succeeded:
        yield "backup_last_success_timestamp_seconds", [], since
    if (gap := longest_gap(cron_job["spec"]["schedule"])) is not None:
        yield "backup_due_timestamp_seconds", [], since + gap


def _workers(facts: Facts, status: PoolStatus) -> Iterator[Sample]:
    if facts.view.collector is None or facts.silent_shards:
        return
    for name, group in status.workers.items():
        workers = [each for each in facts.view.workers.values() if each.group == name]
        serving = [each for each in workers if not each.drained_by]
        busy = sum(each.busy for each in serving)
        yield "workers", [name, "idle"], len(serving) - busy
        yield "workers", [name, "busy"], busy
        yield "workers", [name, "draining"], group.draining
        yield "workers", [name, "pending"], max(group.replicas - group.ready, 0)
        if duties := [each.ad.number(_DUTY) for each in workers if _DUTY in each.ad]:
            yield "worker_duty_cycle_max", [name], max(duties)
        slots = [slot for each in workers for slot in each.slots if slot.text("State") != "Claimed"]
        free = sum(slot.integer("Cpus") for slot in slots)
        yield "cpus", [name, "free"], free
        yield (
            "cpus",
            [name, "claimed"],
            sum(each.ad.integer("TotalCpus") for each in workers) - free,
        )
