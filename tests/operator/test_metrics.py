"""Metrics that are worked out from Kubernetes' objects, and those that must be absent."""

import pytest

from condorpool.classad import ClassAd
from condorpool_operator import metrics
from condorpool_operator.kube.objects import Kind
from condorpool_operator.schedule import longest_gap
from condorpool_operator.view import View
from tests.operator.cluster import later
from tests.operator.support import OWNER
from tests.operator.test_report import FACTS, SOUND, VIEW

HOUR, DAY = 3600, 86400


def reported(pools):
    samples = (sample for family in pools.collect() for sample in family.samples)
    return {each.name.removeprefix("condorpool_"): each.value for each in samples}


def showing(**facts):
    pools = metrics.Pools()
    pools.show(FACTS._replace(**facts), SOUND)
    return pools


@pytest.mark.parametrize(
    ("schedule", "gap"),
    [
        ("@hourly", HOUR),
        ("*/10 * * * *", 600),
        ("5/20 * * * *", 1200),
        ("0 9-17 * * *", 16 * HOUR),
        ("0 1,23 * * *", 22 * HOUR),
        ("30 2 * * Mon-Fri", 3 * DAY),
        ("0 0 1 * mon", 7 * DAY),
        ("0 0 31 * ?", 61 * DAY),
        ("0 0 29 feb *", 1461 * DAY),
        ("0 0 30 feb *", 0),
        ("@every 1h30m", 5400),
        *[(text, None) for text in ("", "daily", "@every 1d", "60 * * * *", "5-1 * * * *")],
    ],
)
def test_the_longest_gap_of_a_schedule(schedule, gap):
    assert longest_gap(schedule) == gap


def test_what_is_unknown_is_absent():
    assert reported(showing(view=View())).keys() == {"ready", "valid", "shards", "schedd_up"}
    assert {"workers", "cpus"} <= reported(showing()).keys()
    assert not {"workers", "cpus"} & reported(showing(view=VIEW._replace(shards={}))).keys()
    bare = VIEW._replace(daemons={"negotiator": ClassAd({"MyType": "Negotiator"})})
    assert "negotiator_cycle_seconds" not in reported(showing(view=bare))


def test_a_pool_whose_passes_fail_is_not_reported_as_it_was():
    pools = showing()
    with later(metrics.MAX_AGE + 1):
        assert not reported(pools)


async def test_a_backup_is_due_a_gap_after_the_last_one(cluster):
    cluster.change({"backup": {"claimName": "backups", "schedule": "@daily"}})
    await cluster.reconcile()
    assert "backup_last_success_timestamp_seconds" not in reported(metrics.POOLS)
    status = {"status": {"lastSuccessfulTime": "1970-01-02T00:00:00Z"}}
    cluster.api.edit(Kind.CRON_JOB, OWNER.child("backup"), status)
    await cluster.reconcile()
    now = reported(metrics.POOLS)
    assert now["backup_last_success_timestamp_seconds"] == DAY
    assert now["backup_due_timestamp_seconds"] == 2 * DAY
