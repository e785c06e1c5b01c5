"""Replaces the collector, the negotiator or a schedd whose node is lost."""

import time
from collections.abc import Mapping

from condorpool_operator import names
from condorpool_operator.decide.failover import LEAST_AGE
from condorpool_operator.kube.api import ApiError
from condorpool_operator.kube.nodes import hosts_of, is_tied_to
from condorpool_operator.kube.objects import Kind, Object, Pod, dig, name_of
from condorpool_operator.reconcile.context import Context

DETACH_INTERVAL = 5.0
_CLAIMS = {"schedd": "state", names.ACCESS: names.HOME}
"""The roles whose volume follows their pod, and how its claim's name begins."""


class Failover:
    """The reconcile step that forces lost central pods out, and frees their volumes."""

    def __init__(self, context: Context) -> None:
        self.stranded: dict[str, str] = {}
        """For each schedd that is lost and cannot be replaced, what the admin should do."""
        self.tied: set[str] = set()
        """The silent schedds that could not be replaced, should their node turn out to be lost."""
        self._context = context
        self._volumes: dict[str, Object | None] = {}
        self._detach_at = 0.0

    async def find_lost(
        self, pods: Mapping[str, Pod | None], fenced: Mapping[str, list[str]]
    ) -> dict[str, Pod]:
        """Those of `pods` that are to be replaced, by the name of their daemon."""
        context, lost, stranded, tied = self._context, {}, {}, set()
        for name, pod in pods.items() if context.has_polled else ():
            if pod is None:
                continue
            is_lost = context.is_lost(pod, context.view.answers(name))
            if pod.uid in fenced.get(name, ()):  # its node may be back, but it can never run again
                lost[name] = pod
            elif (is_lost or not pod.node) and (node := await self._only_node(pod)):
                stranded[name] = _remedy(name, pod, node, self._volume_name(pod))
            elif is_lost and context.now > pod.created + LEAST_AGE:
                lost[name] = pod
            elif pod.ready and not context.view.answers(name) and await self._is_tied(pod):
                tied.add(name)
        self.stranded, self.tied = stranded, tied
        return lost

    async def replace(self, lost: Mapping[str, Pod]) -> None:
        """Call this once the settings that fence them are stored."""
        writer = self._context.writer
        for pod in lost.values():
            if await writer.delete(Kind.POD, pod.name, force=True):
                message = f"replacing the pod {pod.name}, as its node {pod.node} is unreachable"
                await writer.event("FailedOver", message, warning=True)

    async def end_lost_backups(self) -> None:
        """A Job does not end before its pods have, and until then its CronJob starts no other."""
        context = self._context
        for pod in [pod for pod in context.cache.pods.values() if pod.role == "backup"]:
            if not pod.finished and context.is_lost(pod, answers=False):
                await context.writer.delete(Kind.POD, pod.name, force=True)

    async def detach_volumes(self) -> None:
        """Take a waiting pod's volume from a lost node. Kubernetes would wait six minutes."""
        context, now = self._context, time.monotonic()
        unreachable = {name for name, node in context.nodes.items() if node.unreachable}
        waiting = [
            pod
            for pod in (context.pods.values() if unreachable else ())
            if pod.role in _CLAIMS and pod.node and pod.node not in unreachable and not pod.running
        ]
        if not waiting or now < self._detach_at:
            return
        self._detach_at = now + DETACH_INTERVAL
        volumes = {self._volume_name(pod) for pod in waiting} - {""}
        for each in (await context.api.list(Kind.VOLUME_ATTACHMENT, ""))["items"]:
            volume = dig(each, "spec", "source", "persistentVolumeName")
            is_leaving = "deletionTimestamp" in each["metadata"]
            if volume in volumes and each["spec"]["nodeName"] in unreachable and not is_leaving:
                await self._detach(each, volume)

    async def _detach(self, attachment: Object, volume: str) -> None:
        context, only_it = self._context, {"preconditions": {"uid": attachment["metadata"]["uid"]}}
        try:
            await context.api.delete(Kind.VOLUME_ATTACHMENT, "", name_of(attachment), only_it)
        except ApiError as error:
            if not error.is_stale:
                raise
        else:
            node = attachment["spec"]["nodeName"]
            message = f"detaching the volume {volume} from the unreachable node {node}"
            await context.writer.event("Detached", message, warning=True)

    def _volume_name(self, pod: Pod) -> str:
        claim = self._context.cache[Kind.PVC].get(f"{_CLAIMS.get(pod.role)}-{pod.name}")
        return str(dig(claim, "spec", "volumeName", default=""))

    async def _is_tied(self, pod: Pod) -> bool:
        volume = await self._volume_of(pod)
        return bool(volume and is_tied_to(volume, {pod.node, self._context.node_of(pod).hostname}))

    async def _only_node(self, pod: Pod) -> str:
        """The node that alone has this schedd's volume, if that node is unreachable or gone."""
        nodes, volume = self._context.nodes, await self._volume_of(pod)
        if not (volume and nodes):
            return ""
        its_names = (
            {pod.node, self._context.node_of(pod).hostname} if pod.node else hosts_of(volume)
        )
        its_names.discard("")
        alive = (
            not (node.unreachable or its_names.isdisjoint((name, node.hostname)))
            for name, node in nodes.items()
        )
        is_lost = its_names and is_tied_to(volume, its_names) and not any(alive)
        return (pod.node or min(its_names)) if is_lost else ""

    async def _volume_of(self, pod: Pod) -> Object | None:
        """A schedd's PersistentVolume, if the operator may read it."""
        context, name = self._context, self._volume_name(pod)
        if not (pod.role == "schedd" and name and context.options.reads_nodes):
            return None
        if name not in self._volumes:
            self._volumes[name] = await context.api.get(Kind.PV, "", name)
        return self._volumes[name]


def _remedy(name: str, pod: Pod, node: str, volume: str) -> str:
    return (
        f"the node {node} of {name} is unreachable, and its volume {volume} exists only there. "
        f"Bring the node back. If it is gone for good, delete the Node and the claim "
        f"state-{pod.name}, and restore a backup"
    )
