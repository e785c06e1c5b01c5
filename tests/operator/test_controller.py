"""The controller's loops and reflectors, on a fake API server whose lists come in pages."""

import pytest

from condorpool_operator import controller as controller_module
from condorpool_operator.controller import Controller
from condorpool_operator.kube import api
from condorpool_operator.kube.objects import Kind
from tests.collector.support import eventually
from tests.operator.cluster import FIRST, LAST, OPTIONS


@pytest.fixture
async def controller(cluster, monkeypatch):
    monkeypatch.setattr(api, "PAGE_SIZE", 2)
    monkeypatch.setattr(controller_module, "RESYNC", 0.1)
    cluster.make_pod(LAST)
    cluster.api.requests.clear()
    controller = Controller(cluster.api, OPTIONS)
    controller.notice(Kind.POOL, cluster.get(Kind.POOL, "demo"), deleted=False)
    yield controller
    await controller.stop()


def outdate(cluster, name):
    labels = {"controller-revision-hash": "earlier"}
    cluster.api.edit(Kind.POD, name, {"metadata": {"labels": labels}})


@pytest.mark.parametrize("kind", [Kind.POD, Kind.NODE])
async def test_no_pass_is_made_before_pods_and_nodes_are_listed(cluster, controller, kind):
    cluster.api.failures = {("list", kind): 500}
    await eventually(lambda: cluster.api.requests.count(("list", kind)) >= 2)
    assert {verb for verb, _ in cluster.api.requests} == {"list"}
    cluster.api.failures = {}
    await eventually(lambda: ("apply", Kind.POOL) in cluster.api.requests)


async def test_changes_of_pods_show_in_the_status_also_after_a_gap(cluster, controller):
    def outdated():
        return cluster.status["workers"]["main"]["outdated"]

    outdate(cluster, FIRST)
    await eventually(lambda: outdated() == 1)
    outdate(cluster, LAST)
    await eventually(lambda: outdated() == 2)
    cluster.api.remove(Kind.POD, LAST)
    cluster.api.compact()
    await eventually(lambda: outdated() == 1)


async def test_a_node_whose_deletion_was_missed_is_forgotten(cluster, controller):
    await eventually(lambda: "node" in controller.nodes)
    for name in ("gone", "there"):
        cluster.lose_node(name)
    await eventually(lambda: len(controller.nodes) == 3)
    cluster.api.remove(Kind.NODE, "gone")
    cluster.api.compact()
    await eventually(lambda: list(controller.nodes) == ["node", "there"])
    assert controller.nodes["there"].unreachable
