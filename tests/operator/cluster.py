"""One pool's reconciler between a fake API server and fake daemons."""

import json
import time
from contextlib import suppress
from unittest.mock import patch

from condorpool.spec import API_VERSION, KIND
from condorpool_operator import names
from condorpool_operator.decide.terminations import TerminationTracker
from condorpool_operator.kube.api import ApiError
from condorpool_operator.kube.cache import Cache
from condorpool_operator.kube.nodes import Node
from condorpool_operator.kube.objects import Kind, Pod, dig
from condorpool_operator.kube.writer import Writer
from condorpool_operator.options import Options
from condorpool_operator.reconcile.context import Context
from condorpool_operator.reconcile.pool import Reconciler
from tests.operator.fakes import FakeApi, FakeLink
from tests.operator.support import OWNER

OPTIONS = Options("image:1")
GROUP = "demo-worker-main"
FIRST, LAST = f"{GROUP}-0", f"{GROUP}-1"
POOL = {
    "apiVersion": API_VERSION,
    "kind": KIND,
    "metadata": {"namespace": OWNER.namespace, "name": OWNER.name},
    "spec": {"workers": {"main": {"replicas": 2, "maxUnavailable": 2}}},
}


def later(seconds):
    """Within this, so many seconds have passed."""
    now = time.monotonic
    return patch("time.monotonic", lambda: now() + seconds)


class Cluster:
    def __init__(self):
        self.api, self.link = FakeApi(), FakeLink()
        self.api.store(Kind.POOL, POOL)
        self.api.store(Kind.NODE, {"metadata": {"name": "node"}})
        self.lagging = set()
        """The kinds whose watch events are held back."""
        self.cache, self.nodes = Cache(), {}
        self.restart_operator()

    def restart_operator(self):
        api, cache = self.api, self.cache
        writer = Writer(api, cache, OWNER)
        context = Context(
            OWNER, OPTIONS, api, cache, writer, self.link, TerminationTracker(), self.nodes
        )
        self.reconciler = Reconciler(context, api.objects[Kind.POOL][OWNER.name])

    async def reconcile(self, passes=3, poll=True):
        for _ in range(passes):
            events = self.api.events
            self.api.events = [event for event in events if event[0] in self.lagging]
            for kind, body, deleted in events:
                if kind not in self.lagging:
                    self.cache.notice(kind, Pod.of(body) if kind is Kind.POD else body, deleted)
            self.cache.apply_events()
            if poll:
                self.link.poll()
            await self.reconciler.reconcile(self.cache[Kind.POOL][OWNER.name])

    def change(self, spec):
        self.api.edit(Kind.POOL, OWNER.name, {"spec": spec})

    def make_pod(self, name, running=True, ready=True, node="node"):
        """Create a pod from its StatefulSet, or set the status of one that exists."""
        parent = self.api.objects[Kind.STATEFUL_SET][name.rpartition("-")[0]]
        labels = parent["spec"]["template"]["metadata"]["labels"]
        labels = labels | {"controller-revision-hash": parent["status"]["updateRevision"]}
        metadata = {"namespace": OWNER.namespace, "name": name, "labels": labels}
        state = {"running" if running else "waiting": {}}
        status = {
            "hostIP": "192.0.2.9",
            "containerStatuses": [{"name": names.CONTAINER, "state": state}],
            "conditions": [{"type": "Ready", "status": str(running and ready)}],
        }
        pod = self.api.objects[Kind.POD].get(name, {"metadata": metadata})
        return self.api.store(Kind.POD, pod | {"spec": {"nodeName": node}, "status": status})

    def start_worker(self, name, jobs=0, **status):
        self.link.join(self.make_pod(name, **status), jobs)

    def set_node(self, name, **body):
        metadata = {"name": name} | body.pop("metadata", {})
        self.nodes[name] = Node.of(self.api.store(Kind.NODE, {"metadata": metadata} | body))

    def lose_node(self, name):
        """As the control plane shows it: the node's readiness is unknown, and its pods' false."""
        self.set_node(name, status={"conditions": [{"type": "Ready", "status": "Unknown"}]})
        marked = [
            {"type": "Ready", "status": "False"},
            {"type": "ContainersReady", "status": "True"},
        ]
        for pod, body in list(self.api.objects[Kind.POD].items()):
            if body["spec"]["nodeName"] == name:
                self.api.edit(Kind.POD, pod, {"status": {"conditions": marked}})

    def get(self, kind, name):
        return self.api.objects[kind].get(name)

    def events(self):
        found = self.api.objects[Kind.EVENT].values()
        return [f"{each['reason']}: {each['message']}" for each in found]

    @property
    def settings(self):
        return json.loads(self.get(Kind.CONFIG_MAP, "demo-config")["data"]["settings.json"])

    @property
    def status(self):
        return self.get(Kind.POOL, OWNER.name)["status"]

    def condition(self, kind):
        conditions = self.api.objects[Kind.POOL][OWNER.name]["status"]["conditions"]
        return next(each for each in conditions if each["type"] == kind)

    @property
    def replicas(self):
        return dig(self.api.objects[Kind.STATEFUL_SET].get(GROUP), "spec", "replicas")

    async def keeps_last_until_it_is_empty(self, **how):
        """The second half shows that only its job kept the pod."""
        with suppress(ApiError):
            await self.reconcile(**how)
        assert LAST not in self.api.deleted_pods
        self.lagging, self.link.silent, self.api.failures = set(), set(), {}
        await self.reconcile()
        assert LAST not in self.api.deleted_pods
        self.link.workers[LAST]["NumJobs"] = 0
        await self.reconcile()
        assert LAST in self.api.deleted_pods
