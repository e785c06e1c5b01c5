"""Whole reconcile passes, with an API server that fails, conflicts and lags.

The rule that matters most: no busy worker's pod is deleted, whatever look-up fails or is stale.
"""

from contextlib import suppress

import pytest

from condorpool_operator import names
from condorpool_operator.controller import Controller
from condorpool_operator.kube import api as kube
from condorpool_operator.kube.api import ApiError
from condorpool_operator.kube.objects import Kind
from condorpool_operator.reconcile import recheck
from tests.collector.support import eventually
from tests.operator.cluster import FIRST, GROUP, LAST, OPTIONS, POOL
from tests.operator.fakes import FakeApi

# The changes of a pool that take the pod LAST away.
SHRINK = {"workers": {"main": {"replicas": 1}}}
UPGRADE = {"workers": {"main": {"image": "image:2"}}}
REMOVE = {"workers": {"main": None, "other": {"replicas": 0}}}
each_change = pytest.mark.parametrize(
    "change", [SHRINK, UPGRADE, REMOVE], ids=["shrink", "upgrade", "remove"]
)


async def test_a_settled_pool_causes_no_request(cluster):
    cluster.start_worker(LAST)
    await cluster.reconcile()
    cluster.api.requests.clear()
    await cluster.reconcile()
    assert cluster.api.requests == []


@each_change
@pytest.mark.parametrize("silent", [[], ["collector"], ["schedd-0"], ["collector", "schedd-0"]])
async def test_a_busy_pod_stays_whichever_daemon_is_silent(cluster, change, silent):
    cluster.start_worker(LAST, jobs=1)
    cluster.link.silent = set(silent)
    cluster.change(change)
    await cluster.keeps_last_until_it_is_empty()


@each_change
@pytest.mark.parametrize("silent", [[], ["collector"]])
async def test_a_busy_pod_stays_when_the_view_shows_it_idle(cluster, change, silent):
    cluster.start_worker(LAST)
    await cluster.reconcile()
    cluster.link.workers[LAST]["NumJobs"] = 1
    cluster.link.silent = set(silent)
    cluster.change(change)
    await cluster.keeps_last_until_it_is_empty(poll=False)


@each_change
@pytest.mark.parametrize("silent", [["collector"], ["collector", "schedd-0"]])
async def test_a_busy_pod_stays_when_the_view_is_from_before_it_joined(cluster, change, silent):
    cluster.start_worker(LAST, jobs=1, ready=False)
    cluster.link.silent = set(silent)
    cluster.change(change)
    await cluster.keeps_last_until_it_is_empty(poll=False)


@each_change
@pytest.mark.parametrize("failures", [{}, {("list", Kind.POD): 500}, {("list", Kind.POD): 0}])
async def test_a_busy_pod_stays_when_the_cache_shows_it_pending(cluster, change, failures):
    cluster.make_pod(LAST, running=False)
    await cluster.reconcile()
    cluster.lagging, cluster.link.silent = {Kind.POD}, {"collector", "schedd-0"}
    cluster.api.failures = failures
    cluster.start_worker(LAST, jobs=1)
    cluster.change(change)
    await cluster.keeps_last_until_it_is_empty()


@each_change
async def test_a_busy_pod_stays_when_the_cache_lacks_it(cluster, change):
    cluster.lagging = {Kind.POD}
    cluster.start_worker(LAST, jobs=1)
    cluster.change(change)
    await cluster.keeps_last_until_it_is_empty()


async def test_a_removed_group_stays_when_the_cache_lacks_its_only_pod(cluster):
    cluster.api.remove(Kind.POD, FIRST)
    await cluster.reconcile()
    cluster.lagging = {Kind.POD}
    cluster.start_worker(LAST, jobs=1)
    cluster.change(REMOVE)
    await cluster.keeps_last_until_it_is_empty()
    assert cluster.replicas is None


@each_change
async def test_a_busy_pod_stays_when_the_cache_shows_its_predecessor(cluster, change):
    cluster.make_pod(LAST)
    cluster.api.edit(Kind.POD, LAST, {"metadata": {"deletionGracePeriodSeconds": 30}})
    await cluster.reconcile()
    cluster.lagging = {Kind.POD}
    cluster.api.remove(Kind.POD, LAST)
    cluster.start_worker(LAST, jobs=1)
    cluster.change(change)
    await cluster.keeps_last_until_it_is_empty()


@pytest.mark.parametrize(("module", "size"), [(kube, "PAGE_SIZE"), (recheck, "PODS_PER_REQUEST")])
async def test_a_large_groups_pods_are_read_afresh_in_pages_or_by_name(
    cluster, monkeypatch, module, size
):
    monkeypatch.setattr(module, size, 1)
    cluster.make_pod(LAST, running=False)
    await cluster.reconcile()
    cluster.lagging, cluster.link.silent = {Kind.POD}, {"collector", "schedd-0"}
    cluster.start_worker(LAST, jobs=1)
    cluster.change(SHRINK)
    await cluster.keeps_last_until_it_is_empty()


async def test_a_busy_pod_stays_when_the_cache_lacks_its_stateful_set(cluster):
    """As after `kubectl label` has taken the pool's label off it."""
    cluster.start_worker(LAST, jobs=1)
    cluster.change(SHRINK)
    await cluster.reconcile()
    cluster.cache.drop(Kind.STATEFUL_SET, GROUP)
    await cluster.keeps_last_until_it_is_empty()


async def test_a_busy_pod_stays_over_a_restart_of_the_operator(cluster):
    cluster.start_worker(LAST, jobs=1)
    cluster.change(SHRINK)
    await cluster.reconcile()
    cluster.restart_operator()
    cluster.link.silent = {"collector", "schedd-0"}
    await cluster.keeps_last_until_it_is_empty()


@each_change
async def test_a_pod_that_never_started_goes_even_while_the_pool_is_silent(cluster, change):
    cluster.make_pod(LAST, running=False)
    cluster.link.silent = {"collector", "schedd-0"}
    cluster.change(change)
    await cluster.reconcile()
    assert cluster.api.deleted_pods == [LAST]


@each_change
async def test_a_pod_that_never_joined_goes(cluster, change):
    cluster.make_pod(LAST, ready=False)
    cluster.change(change)
    await cluster.reconcile()
    assert LAST in cluster.api.deleted_pods


async def test_the_successor_of_an_outdated_pod_is_not_deleted_in_its_place(cluster):
    cluster.start_worker(LAST, jobs=1)
    cluster.change(UPGRADE)
    await cluster.reconcile()
    cluster.lagging = {Kind.POD}
    cluster.api.remove(Kind.POD, LAST)
    cluster.start_worker(LAST)
    cluster.link.view.workers[LAST].busy = False
    cluster.link.view = cluster.link.view._replace(queues={})
    cluster.api.requests.clear()
    await cluster.reconcile(poll=False)
    assert ("delete", Kind.POD) in cluster.api.requests
    assert LAST not in cluster.api.deleted_pods


@pytest.mark.parametrize("change", [SHRINK, REMOVE], ids=["shrink", "remove"])
async def test_a_conflict_keeps_what_somebody_else_has_just_scaled_up(cluster, change):
    cluster.start_worker(LAST)
    await cluster.reconcile()
    cluster.lagging = {Kind.STATEFUL_SET}
    cluster.api.edit(Kind.STATEFUL_SET, GROUP, {"spec": {"replicas": 3}})
    cluster.start_worker(f"{GROUP}-2", jobs=1)
    cluster.change(change)
    await cluster.reconcile()
    assert (cluster.replicas, cluster.api.deleted_pods) == (3, [])


@pytest.mark.parametrize("code", [0, 409, 500])
async def test_a_failed_deletion_is_tried_again(cluster, code):
    cluster.start_worker(LAST)
    cluster.api.failures = {("delete", Kind.POD): code}
    cluster.change(UPGRADE)
    with suppress(ApiError):
        await cluster.reconcile()
    assert ("delete", Kind.POD) in cluster.api.requests
    cluster.api.failures = {}
    await cluster.reconcile()
    assert sorted(cluster.api.deleted_pods) == [FIRST, LAST]


async def test_a_forbidden_write_is_reported_once_and_holds_up_no_other(cluster):
    cluster.api.remove(Kind.SERVICE, "demo-collector")
    cluster.api.failures = {("apply", Kind.SERVICE): 403}
    cluster.api.requests.clear()
    cluster.change({"workers": {"main": {"replicas": 5}}})
    await cluster.reconcile()
    assert "cannot apply Service demo-collector" in cluster.condition("Reconciled")["message"]
    assert cluster.api.requests.count(("apply", Kind.SERVICE)) == 1
    assert cluster.replicas == 5


async def test_a_spec_that_the_api_server_refuses_changes_nothing(cluster):
    cluster.start_worker(LAST)
    cluster.api.failures = {("dry-run", Kind.STATEFUL_SET): 422}
    cluster.change({"workers": {"main": {"replicas": 0, "image": "image:2"}}})
    await cluster.reconcile()
    cluster.restart_operator()
    await cluster.reconcile()
    assert cluster.condition("Valid")["status"] == "False"
    assert (cluster.replicas, cluster.api.deleted_pods) == (2, [])


async def test_a_failed_read_of_the_ca_makes_no_new_one(cluster):
    secrets = dict(cluster.api.objects[Kind.SECRET])
    cluster.restart_operator()
    cluster.api.failures = {("get", Kind.SECRET): 500}
    with pytest.raises(ApiError):
        await cluster.reconcile()
    assert cluster.api.objects[Kind.SECRET] == secrets


async def test_jobs_are_requeued_when_their_node_is_gone_but_not_when_asking_fails(cluster):
    cluster.start_worker(LAST, jobs=1)
    await cluster.reconcile()
    cluster.api.remove(Kind.NODE, "node")
    cluster.api.failures = {("get", Kind.NODE): 500}
    with pytest.raises(ApiError):
        await cluster.reconcile()
    assert cluster.link.reported_dead == []
    cluster.api.failures = {}
    await cluster.reconcile(1)
    assert cluster.link.reported_dead == [cluster.link.workers[LAST]["WorkerInstance"]]


async def test_the_busy_label_stays_while_the_pool_is_silent(cluster):
    cluster.start_worker(LAST, jobs=1)
    await cluster.reconcile()
    cluster.link.silent = {"collector", "schedd-0"}
    await cluster.reconcile()
    assert names.BUSY in cluster.api.objects[Kind.POD][LAST]["metadata"]["labels"]


async def test_a_schedd_that_runs_stays_when_the_cache_lacks_its_volume(cluster):
    def schedds():
        return cluster.api.objects[Kind.STATEFUL_SET]["demo-schedd"]["spec"]["replicas"]

    cluster.change({"schedd": {"replicas": 3}})
    await cluster.reconcile()
    cluster.make_pod("demo-schedd-1")
    cluster.make_pod("demo-schedd-2", running=False)
    cluster.change({"schedd": {"replicas": 1}})
    await cluster.reconcile()
    assert (schedds(), cluster.api.deleted_pods) == (2, ["demo-schedd-2"])


async def test_the_controller_writes_nothing_until_every_list_has_succeeded():
    api = FakeApi()
    api.failures = {("list", Kind.POD): 500}
    controller = Controller(api, OPTIONS)
    controller.notice(Kind.POOL, api.store(Kind.POOL, POOL), deleted=False)
    try:
        await eventually(lambda: api.requests.count(("list", Kind.POD)) >= 2)
        assert {verb for verb, _ in api.requests} == {"list"}
        api.failures = {}
        await eventually(lambda: GROUP in api.objects[Kind.STATEFUL_SET])
    finally:
        await controller.stop()
