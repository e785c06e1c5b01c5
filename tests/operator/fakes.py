"""Fakes of the API server and of a pool's daemons, which fail and lag when a test says so."""

import asyncio
import copy
from collections import defaultdict
from itertools import count

from condorpool.classad import ClassAd
from condorpool.wire.errors import Unreachable
from condorpool.wire.messages.access import DescribeAccessPoints, RetireAccessPoint
from condorpool.wire.messages.collector import Advertise, Drain, DrainState
from condorpool.wire.messages.negotiator import ResourceRequest
from condorpool.wire.messages.queue import Act, BusyWorkers, Edit, WorkersDied
from condorpool_operator import names
from condorpool_operator.kube.api import ApiError
from condorpool_operator.kube.objects import Kind, dig, name_of
from condorpool_operator.view import Backlog, Queue, View, workers_of
from tests.negotiator.support import finish


def merge_patch(target, changes):
    if not isinstance(changes, dict):
        return changes
    result = dict(target) if isinstance(target, dict) else {}
    for key, value in changes.items():
        result[key] = merge_patch(result.get(key), value)
    return {key: value for key, value in result.items() if value is not None}


class FakeApi:
    """`Api` for one namespace, with resource versions, preconditions and watch events.

    Like the StatefulSet controller, it gives templates revisions and deletes surplus pods.
    """

    def __init__(self):
        self.objects = defaultdict(dict)
        self.events = []
        """Watch events that are yet to be delivered."""
        self.failures = {}
        """The HTTP status with which to fail each (verb, kind); 0 for no answer."""
        self.requests = []
        self.deleted_pods = []
        self.now = lambda: "2026-01-01T00:00:00Z"
        self._serials, self._templates = count(1), []
        self._history, self._oldest = [], 0

    def store(self, kind, body):
        """Create or replace an object, as any other client might."""
        body, before = copy.deepcopy(body), self.objects[kind].get(name_of(body))
        serial = next(self._serials)
        generation = dig(before, "metadata", "generation", default=0)
        generation += not before or before.get("spec") != body.get("spec")
        body["metadata"] |= {
            "uid": dig(before, "metadata", "uid", default=f"uid-{serial}"),
            "resourceVersion": str(serial),
            "generation": generation,
            "creationTimestamp": dig(before, "metadata", "creationTimestamp", default=self.now()),
        }
        if kind is Kind.STATEFUL_SET:
            self._templates.append(template := body["spec"]["template"])
            revision = f"revision-{self._templates.index(template)}"
            body["status"] = {"observedGeneration": generation, "updateRevision": revision}
            self._delete_pods(name_of(body), keep=body["spec"]["replicas"])
        self.objects[kind][name_of(body)] = body
        self.events.append((kind, body, False))
        self._history.append((serial, kind, "MODIFIED", body))
        return body

    def edit(self, kind, name, changes):
        return self.store(kind, merge_patch(self.objects[kind][name], changes))

    def remove(self, kind, name):
        body = self.objects[kind].pop(name)
        serial = next(self._serials)
        body = merge_patch(body, {"metadata": {"resourceVersion": str(serial)}})
        self.events.append((kind, body, True))
        self._history.append((serial, kind, "DELETED", body))

    def compact(self):
        """Every watch expires, and misses what it has not yet been sent."""
        self._oldest = next(self._serials)

    async def watch(self, kind, namespace, version, labelSelector=""):
        version = int(version)
        while version >= self._oldest:
            news = [each for each in self._history if each[0] > version and each[1] is kind]
            for serial, _, change, body in news:
                version = serial
                yield change, body
            await asyncio.sleep(0.01)
        raise ApiError(410, "too old")

    async def get(self, kind, namespace, name):
        self._receive("get", kind)
        return self.objects[kind].get(name)

    async def list(self, kind, namespace, labelSelector="", fieldSelector="", limit=10**6, **page):
        self._receive("list", kind)
        wanted = dict(each.split("=") for each in labelSelector.split(",") if each)
        items = [
            body
            for name, body in self.objects[kind].items()
            if wanted.items() <= dig(body, "metadata", "labels", default={}).items()
            and all(self._has(body, each) for each in fieldSelector.split(",") if each)
        ]
        end = (start := int(page.get("continue", 0))) + int(limit)
        metadata = {"resourceVersion": str(next(self._serials))}
        metadata["continue"] = str(end) if end < len(items) else ""
        return {"metadata": metadata, "items": items[start:end]}

    async def create(self, kind, namespace, body):
        self._receive("create", kind)
        self.objects[kind][str(next(self._serials))] = body
        return body

    async def apply(self, manifest, *, dry_run=False, part=""):
        kind, name = Kind.of(manifest), name_of(manifest)
        self._receive("dry-run" if dry_run else "apply", kind)
        if dry_run:
            return manifest
        self._check(kind, name, manifest["metadata"])
        if part:
            return self.store(kind, self.objects[kind][name] | {"status": manifest["status"]})
        return self.store(kind, manifest)

    async def patch(self, kind, namespace, name, changes):
        self._receive("patch", kind)
        self._check(kind, name, changes.get("metadata", {}), must_exist=True)
        return self.edit(kind, name, changes)

    async def delete(self, kind, namespace, name, options):
        self._receive("delete", kind)
        self._check(kind, name, options["preconditions"], must_exist=True)
        if kind is Kind.POD:
            self.deleted_pods.append(name)
        elif kind is Kind.STATEFUL_SET:
            self._delete_pods(name, keep=0)
        self.remove(kind, name)
        return {}

    @staticmethod
    def _has(body, requirement):
        path, value = requirement.split("=")
        return dig(body, *path.split(".")) == value

    def _receive(self, verb, kind):
        self.requests.append((verb, kind))
        if (verb, kind) in self.failures:
            raise ApiError(self.failures[verb, kind], "the test says no")

    def _check(self, kind, name, expected, must_exist=False):
        live = self.objects[kind].get(name)
        if must_exist and not live:
            raise ApiError(404, "not found")
        for key in expected.keys() & {"uid", "resourceVersion"}:
            if expected[key] != dig(live, "metadata", key):
                raise ApiError(409, f"its {key} has changed")

    def _delete_pods(self, stateful_set, keep):
        for name in [*self.objects[Kind.POD]]:
            parent, _, ordinal = name.rpartition("-")
            if parent == stateful_set and int(ordinal) >= keep:
                self.deleted_pods.append(name)
                self.remove(Kind.POD, name)


class FakeLink:
    """`Link`. The daemons answer from the present, while `view` is as old as the last `poll`."""

    def __init__(self):
        self.view, self.has_polled = View(), True
        self.held, self.session = None, 0
        self.saved, self.stored = {}, {}
        self.silent = set()
        """The daemons that do not answer."""
        self.workers = {}
        """The slot ad of each worker that has joined, by the name of its pod."""
        self.reported_dead, self.blamed, self.drains = [], [], []
        self.idle = []
        """The autoclusters: each a job's ad, and how many such jobs wait."""
        self.holds, self.edits, self.published = [], [], []
        self.access_points, self.described, self.retires = {}, {}, True
        self.daemons = []
        """The ads of the collector's processes, and of the other central daemons."""

    def join(self, pod, jobs=0):
        self.workers[name_of(pod)] = {
            "Machine": name_of(pod),
            "WorkerInstance": pod["metadata"]["uid"],
            "WorkerGroup": pod["metadata"]["labels"][names.GROUP],
            "SlotID": 1,
            "State": "Unclaimed",
            "NumJobs": jobs,
        }

    def poll(self):
        slots = [] if "collector" in self.silent else map(ClassAd, map(dict, self.workers.values()))
        daemons = [] if "collector" in self.silent else self.daemons
        queues = {} if "schedd-0" in self.silent else {"schedd-0": Queue(busy=self._busy())}
        backlogs = [Backlog(ResourceRequest(0, count, ad=ad)) for ad, count in self.idle if count]
        self.view = (
            View.of(map(ClassAd, daemons), finish(workers_of(slots)))
            ._replace(queues=queues, complete=not self.silent, backlogs=backlogs if queues else [])
            ._replace(access_points=[*self.access_points.values()])
        )

    def set_hosts(self, hosts, credential):
        pass

    async def ask(self, daemon, request):
        if daemon in self.silent:
            raise Unreachable(f"{daemon} does not answer")
        match request:
            case BusyWorkers():
                return self._busy()
            case WorkersDied():
                self.reported_dead += request.instances
                self.blamed += request.instances * request.overused
            case Act():
                self.holds.append(request)
            case Edit():
                self.edits.append(request)
            case Advertise():
                self.published = request.ads
            case DescribeAccessPoints():
                self.described = {each.owner: each for each in request.points}
            case RetireAccessPoint():
                return self.retires
            case Drain():
                if not (ad := self.workers.get(request.machine)):
                    raise Unreachable("no such worker is connected")
                self.drains.append(request)
                by = "" if request.cancel else request.by
                ad |= {"DrainedBy": by, "DrainReason": request.reason}
                return DrainState(bool(by), by, not ad["NumJobs"], "incarnation")
        return None

    def _busy(self):
        return {ad["WorkerInstance"]: name for name, ad in self.workers.items() if ad["NumJobs"]}
