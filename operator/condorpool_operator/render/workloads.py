"""A pool's StatefulSets.

A pod template holds nothing that changes while a pool runs, such as shard ports or live knobs:
whatever changes it replaces pods. It has the pool's UID as a label: a daemon serves the pool that
it started in, so one that was adopted has to be replaced.
"""

from collections.abc import Mapping
from math import ceil

from condorpool.config import Layer
from condorpool.spec import PoolSpec, WorkerGroup, group_layers, pool_layers, shape_of
from condorpool_operator import names
from condorpool_operator.decide.settings import config_of, restart_digest
from condorpool_operator.kube.objects import Object, dig
from condorpool_operator.options import Options
from condorpool_operator.render import backups
from condorpool_operator.render.children import child, labels_of
from condorpool_operator.render.merge import merged
from condorpool_operator.render.pods import Pods
from condorpool_operator.render.templating import render

GRACE = 30
DRAIN_MARGIN = 60
_RESTARTED = "kubectl.kubernetes.io/restartedAt"


class Workloads:
    """Renders the StatefulSets of one spec. Make it once: reading configuration is costly."""

    def __init__(self, owner: names.Owner, spec: PoolSpec, options: Options) -> None:
        self._owner, self._spec, self._pods = owner, spec, Pods(owner, spec, options)
        shared = pool_layers(spec)
        self._restart_knobs = {
            role: restart_digest(config_of(shared, role.upper()), role.upper())
            for role in names.CENTRAL
        }
        self._central_pods: dict[tuple[str, bool], Object] = {}
        layers = group_layers(spec)
        self._worker_pods = {
            name: self.worker_pod(name, group, shared + layers[name], [f"--group={name}"])
            for name, group in spec.workers.items()
        }
        self.cron_job = backups.cron_job(owner, spec.backup, self._pods) if spec.backup else None

    @property
    def owner(self) -> names.Owner:
        return self._owner

    def central(
        self,
        role: str,
        replicas: int,
        live: Object | None,
        *,
        has_claim: bool = False,
        restoring: bool = False,
    ) -> Object:
        """A schedd always has a claim, and a StatefulSet that has one cannot lose it."""
        claim = None
        if templates := dig(live, "spec", "volumeClaimTemplates"):
            claim = templates[0]["spec"]  # it cannot change: volumes grow by their claims
        elif role == "schedd" or (has_claim and not live):
            wanted = getattr(self._spec, role)
            claim = {"resources": {"requests": {"storage": wanted.storage}}}
            claim |= {"storageClassName": name} if (name := wanted.storage_class_name) else {}
        pod = self._central_pod(role, bool(claim))
        if restoring and self._spec.restore:
            pod = backups.restoring(self._owner, self._spec.restore, pod)
        selector = self._owner.selector(role)
        return self._stateful_set(role, selector, pod, live, replicas, claim=claim)

    def workers(self, group: str, replicas: int, size: str, live: Object | None) -> Object:
        return self.worker_set(group, self._worker_pods[group], replicas, {names.SIZE: size}, live)

    def worker_set(
        self, group: str, pod: Object, replicas: int, notes: Mapping[str, str], live: Object | None
    ) -> Object:
        part, selector = f"worker-{group}", self._owner.selector("worker", group)
        return self._stateful_set(
            part, selector, pod, live, replicas, claim=None, annotations=notes
        )

    def pod_labels(self) -> dict[str, Mapping[str, str]]:
        """Of each kind of pod, by the name of its workload less the pool's."""
        pods = {role: self._central_pod(role, False) for role in names.CENTRAL}
        pods |= {f"worker-{group}": pod for group, pod in self._worker_pods.items()}
        if self.cron_job:
            pods["backup"] = self.cron_job["spec"]["jobTemplate"]["spec"]["template"]
        labels = {part: pod["metadata"]["labels"] for part, pod in pods.items()}
        if self._spec.on_demand.max:
            given = dig(self._spec.on_demand.pod_template, "metadata", "labels", default={})
            own = self._owner.selector("worker") | {names.ON_DEMAND: "true"}
            labels["on-demand"] = labels_of(self._owner) | given | own
        return labels

    def _stateful_set(
        self,
        part: str,
        selector: Mapping[str, str],
        pod: Object,
        live: Object | None,
        replicas: int,
        **values: object,
    ) -> Object:
        # `kubectl rollout restart` is not an edit to undo: it asks for a draining restart.
        if restarted := dig(live, "spec", "template", "metadata", "annotations", _RESTARTED):
            pod = merged(pod, {"metadata": {"annotations": {_RESTARTED: restarted}}})
        frame = child(
            "stateful-set",
            self._owner,
            part,
            selector,
            selector=selector,
            replicas=replicas,
            **values,
        )
        return frame | {"spec": frame["spec"] | {"template": pod}}

    def _central_pod(self, role: str, has_claim: bool) -> Object:
        if (role, has_claim) not in self._central_pods:
            spec = getattr(self._spec, role)
            own = render(
                "central",
                owner=self._owner,
                restart_knobs=self._restart_knobs[role],
                grace=GRACE,
                module=role,
                name=role if role == "negotiator" else f"{role}-$(POD_INDEX)",
                role=spec,
                stateless=role in names.STATELESS,
                has_claim=has_claim,
            )
            pod = self._pods.template(spec, self._owner.selector(role), own, secret=role)
            self._central_pods[role, has_claim] = pod
        return self._central_pods[role, has_claim]

    def worker_pod(
        self,
        group: str,
        spec: WorkerGroup,
        layers: list[Layer],
        arguments: list[str],
        user: str = "",
    ) -> Object:
        config, shape = config_of(layers, "STARTD"), shape_of(spec)
        own = render(
            "worker",
            owner=self._owner,
            restart_knobs=restart_digest(config, "STARTD"),
            grace=ceil(config.number("DRAIN_TIMEOUT")) + DRAIN_MARGIN,
            module="startd",
            name="$(POD_NAME)",
            arguments=arguments,
            gpus=shape.gpus,
            shm_size=spec.shm_size or f"{max(1, shape.memory // 2)}Mi",
            shared_volumes=self._spec.shared_volumes,
            has_tmp_links=not self._has_volume_in_tmp(spec),
        )
        selector = self._owner.selector("worker", group)
        return self._pods.template(spec, selector, own, f"worker-{group}", spec.image, user)

    def _has_volume_in_tmp(self, spec: WorkerGroup) -> bool:
        """Whether the admin has put something in `/tmp`, which a job's own would hide."""
        mounts = spec.entries("spec", "containers", "volumeMounts")
        paths = [str(each.get("mountPath")) for each in mounts]
        paths += [volume.mount_path for volume in self._spec.shared_volumes]
        named = [*mounts, *spec.entries("spec", "initContainers", "volumeMounts")]
        named += spec.entries("spec", "volumes")
        return any(f"{path}/".startswith(("/tmp/", "/var/tmp/")) for path in paths) or any(
            each.get("name") == "tmp" for each in named
        )
