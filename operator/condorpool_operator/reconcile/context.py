"""The state and clients that the steps of one pool's reconcile share."""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from condorpool.spec import PoolSpec, WorkerGroup
from condorpool.util.timeslice import LONG_SLICE, run_sliced
from condorpool_operator import names
from condorpool_operator.decide.failover import is_lost
from condorpool_operator.decide.groups import Group, Member, Size, seconds_left
from condorpool_operator.decide.terminations import TerminationTracker
from condorpool_operator.kube.api import Api
from condorpool_operator.kube.cache import Cache
from condorpool_operator.kube.nodes import Node
from condorpool_operator.kube.objects import Kind, Object, Pod, dig, revision_of
from condorpool_operator.kube.writer import Writer
from condorpool_operator.link import Link
from condorpool_operator.options import Options
from condorpool_operator.view import View

_UNKNOWN_NODE = Node()


def pool_pods(pods: Iterable[Pod]) -> dict[str, Pod]:
    """Those that a pool's StatefulSets made, by name."""
    return {
        pod.name: pod
        for pod in pods
        if pod.pool_uid and "-" in pod.name and pod.name.rpartition("-")[2].isdecimal()
    }


@dataclass
class Context:
    """One pool's API client, cache and daemon connections, and this pass's snapshot."""

    owner: names.Owner
    options: Options
    api: Api
    cache: Cache
    writer: Writer
    link: Link
    terminations: TerminationTracker
    nodes: Mapping[str, Node]
    view: View = field(default_factory=View)
    pods: Mapping[str, Pod] = field(default_factory=dict)
    refusals: dict[str, str] = field(default_factory=dict)
    """Why a StatefulSet's missing pods are refused, by its name."""
    now: float = 0.0
    has_polled: bool = False
    """Whether the daemons had been asked for `view`."""
    _members: dict[str, dict[int, Member]] = field(default_factory=dict)
    _lost: dict[str, dict[int, Pod]] = field(default_factory=dict)
    """Both by group and ordinal."""

    async def take_snapshot(self) -> None:
        """Fix the view, the pods and the groups' members that this pass decides by."""
        self.view, self.has_polled, self.now = self.link.view, self.link.has_polled, time.time()
        self.pods = pool_pods(self.cache.pods.values())
        await run_sliced(self._find_members(), LONG_SLICE)

    def pod(self, part: str) -> Pod | None:
        return self.pods.get(self.owner.child(part))

    def stateful_set(self, part: str) -> Object | None:
        return self.cache[Kind.STATEFUL_SET].get(self.owner.child(part))

    def replicas(self, part: str) -> int:
        return int(dig(self.stateful_set(part), "spec", "replicas", default=0))

    def node_of(self, pod: Pod | None) -> Node:
        return self.nodes.get(pod.node if pod else "", _UNKNOWN_NODE)

    def is_lost(self, pod: Pod, answers: bool) -> bool:
        return is_lost(pod, self.nodes.get(pod.node), answers, self.now)

    def groups(self, spec: PoolSpec) -> list[Group]:
        """Those in the spec, and those that were removed but still have a StatefulSet."""
        present = {
            dig(each, "metadata", "labels", names.GROUP)
            for each in self.cache[Kind.STATEFUL_SET].values()
            if not dig(each, "metadata", "annotations", names.WORKER_CLASS)
        }
        return self.groups_of({**dict.fromkeys(present - {None}), **spec.workers})

    def groups_of(self, specs: Mapping[str, WorkerGroup | None]) -> list[Group]:
        return [self._group(name, specs[name]) for name in sorted(specs)]

    def _find_members(self) -> Iterator[None]:
        view, busy = self.view, self.view.busy_instances()
        self._members, self._lost = defaultdict(dict), defaultdict(dict)
        workers = [pod for pod in self.pods.values() if pod.group]
        for pod in sorted(workers, key=lambda pod: pod.ordinal):
            yield
            worker, node = view.worker_in(pod), self.node_of(pod)
            if self.is_lost(pod, answers=bool(worker)):
                self._lost[pod.group][pod.ordinal] = pod
                continue
            is_busy = pod.uid in busy and view.has_jobs_in(pod)
            has_jobs = is_busy or (False if view.complete else None)
            member = Member(pod, worker, has_jobs, node.cordoned, seconds_left(pod, node, self.now))
            self._members[pod.group][pod.ordinal] = member

    def _group(self, name: str, spec: WorkerGroup | None) -> Group:
        live = self.stateful_set(f"worker-{name}")
        return Group(
            name,
            spec,
            replicas=self.replicas(f"worker-{name}"),
            size=Size.read(dig(live, "metadata", "annotations", names.SIZE, default="")),
            revision=revision_of(live),
            members=self._members.get(name, {}),
            lost=self._lost.get(name, {}),
            refusal=self.refusals.get(self.owner.child(f"worker-{name}"), ""),
        )
