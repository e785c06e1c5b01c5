"""Which workers Kubernetes has proved dead, so that their jobs can be requeued at once.

Proof is the kubelet's report of a last exit or an eviction, or a node that was deleted or marked
out of service. A Pod object that vanished proves nothing: its jobs may well be running.
"""

from collections.abc import Collection, Mapping

from condorpool_operator.kube.nodes import Node
from condorpool_operator.kube.objects import Pod

MAX_REMEMBERED = 200_000
EVICTION_TIME = 5.0
"""Seconds for which an evicted pod's processes may outlast the report, if it shows no exit."""
LINGER = 60.0
"""Seconds for which a vanished pod is remembered: a schedd may yet report a job on it."""


class TerminationTracker:
    """The last known state of workers' pods, kept while a schedd may have jobs on them."""

    def __init__(self) -> None:
        self._pods: dict[str, Pod] = {}
        self._unwanted_since: dict[str, float] = {}
        self._evicted_at: dict[str, float] = {}

    def saw(self, pod: Pod, now: float) -> None:
        if pod.evicted:
            self._evicted_at.setdefault(pod.uid, now)
        known = self._pods.get(pod.uid)
        if pod.node and not (known and known.finished):
            self._pods[pod.uid] = pod
        if len(self._pods) > MAX_REMEMBERED:
            del self._pods[next(iter(self._pods))]

    def keep_only(self, instances: Collection[str], now: float) -> None:
        since = {uid: self._unwanted_since.get(uid, now) for uid in self._pods.keys() - instances}
        self._pods = {u: pod for u, pod in self._pods.items() if now - since.get(u, now) < LINGER}
        self._unwanted_since = since
        self._evicted_at = {uid: at for uid, at in self._evicted_at.items() if uid in self._pods}

    def was_evicted(self, instance: str) -> bool:
        return instance in self._evicted_at

    def nodes(self, instances: Collection[str]) -> set[str]:
        return {pod.node for uid, pod in self._pods.items() if uid in instances}

    def proof(self, instance: str, nodes: Mapping[str, Node], now: float) -> str:
        """Why this worker is certainly dead, or "" if it may live."""
        pod = self._pods.get(instance)
        evicted_at = self._evicted_at.get(instance)
        if pod and evicted_at is not None and (pod.finished or now > evicted_at + EVICTION_TIME):
            return f"the kubelet evicted pod {pod.name}"
        if pod and pod.finished:
            return f"the container of pod {pod.name} exited"
        if pod and pod.node in nodes and nodes[pod.node].dead:
            return f"the node {pod.node} of pod {pod.name} is deleted or out of service"
        return ""
