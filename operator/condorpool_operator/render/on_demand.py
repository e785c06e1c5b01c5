"""The StatefulSet of an on-demand worker: one pod, with its owner's identity and Secrets."""

import json

import msgspec

from condorpool.config import Layer
from condorpool.spec import ON_DEMAND, PoolSpec, User, WorkerGroup, pool_layers
from condorpool.spec.model import Autoscale
from condorpool.spec.pods import Resources
from condorpool.spec.shape import gpu_resource
from condorpool.wire.identity import Role
from condorpool_operator import names
from condorpool_operator.decide.on_demand.classes import Model, Size, WorkerClass
from condorpool_operator.kube.objects import Object, dig
from condorpool_operator.render.merge import merged
from condorpool_operator.render.templating import render
from condorpool_operator.render.workloads import Workloads

OWN_MEMORY = 384
"""MiB above its jobs' requests, for the worker and for the margin that it keeps below its limit."""
_PLACEMENT = (
    *("nodeSelector", "affinity", "tolerations", "topologySpreadConstraints"),
    *("runtimeClassName", "priorityClassName", "schedulerName"),
)
"""All that a job's image gets of a group's template, whose volumes and rights are not for it."""


class OnDemandWorkload:
    """Renders the StatefulSet of one on-demand worker, as `Workloads` does a group's."""

    def __init__(
        self,
        workloads: Workloads,
        spec: PoolSpec,
        name: str,
        kind: WorkerClass,
        layers: list[Layer],
    ) -> None:
        self._workloads, self._kind = workloads, kind
        rules, model = spec.on_demand, spec.workers.get(kind.model.group, WorkerGroup())
        user = user_of(spec, kind.owner) or User(name=kind.owner)
        own = render(
            "on-demand",
            kind=kind,
            user=user,
            user_label=names.user_label(workloads.owner, kind.owner),
            pull_secrets=[each.name for each in user.image_pull_secrets if kind.image],
        )
        template = model.pod_template
        if kind.image:
            nodes = {key: dig(template, "spec", key) for key in _PLACEMENT}
            template = {"spec": {key: value for key, value in nodes.items() if value}}
        self.group = WorkerGroup.model_construct(
            autoscale=Autoscale(max=1),
            drain_timeout=rules.drain_timeout,
            image=kind.image or model.image,
            resources=_resources(kind, model),
            pod_template=merged(merged(template, own), rules.pod_template),
        )
        knobs = json.dumps(layers[-1].knobs)
        arguments = [f"--group={kind.model.group or ON_DEMAND}", f"--knobs={knobs}"]
        pod = workloads.worker_pod(name, self.group, layers, arguments, kind.owner)
        self._pod = merged(pod, render("identity", user=user))

    def workers(self, group: str, replicas: int, size: str, live: Object | None) -> Object:
        notes = {names.SIZE: size, names.WORKER_CLASS: msgspec.json.encode(self._kind).decode()}
        return self._workloads.worker_set(group, self._pod, replicas, notes, live)


def sample_manifest(workloads: Workloads, spec: PoolSpec) -> Object:
    """That of some on-demand worker, with which to check the admin's template."""
    kind = WorkerClass(Role.ADMIN, "docker.io/library/debian:latest", Model(), Size(1, 128))
    layers = [*pool_layers(spec), Layer("its size", knobs=kind.knobs(spec.on_demand.drain_timeout))]
    return OnDemandWorkload(workloads, spec, "0", kind, layers).workers("0", 0, "", None)


def user_of(spec: PoolSpec, owner: str) -> User | None:
    return next((user for user in spec.users if user.name == owner), None)


def _resources(kind: WorkerClass, model: WorkerGroup) -> Resources:
    """With limits, an image can take no more, and a LimitRange's defaults play no part."""
    total = kind.total
    limits = {"cpu": str(total.cpus), "memory": f"{total.memory + OWN_MEMORY}Mi"}
    if total.gpus:
        limits[gpu_resource(model)] = str(total.gpus)
    disk = {"ephemeral-storage": f"{total.disk}Ki"} if total.disk else {}
    return Resources(requests=limits | disk, limits=limits)
