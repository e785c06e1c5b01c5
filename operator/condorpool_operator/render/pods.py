"""Pod templates: what all of a pool's pods share, then their own part, then the admin's."""

from collections.abc import Mapping
from math import ceil

from condorpool.job.runtime import DIGEST_DIRECTORY, DIGEST_FILE, RUNTIME, RUNTIME_SIZE
from condorpool.spec import PodRole, PoolSpec, amount
from condorpool_operator import names
from condorpool_operator.kube.objects import Object, dig
from condorpool_operator.options import Options
from condorpool_operator.render.children import labels_of
from condorpool_operator.render.merge import merged
from condorpool_operator.render.templating import render

_OUTSIDE_THE_MESH = {"sidecar.istio.io/inject": "false", "istio.io/dataplane-mode": "none"}
"""A pool has its own mutual TLS, and a sidecar would exit long before a draining worker."""
_SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes"
_DISK = "ephemeral-storage"


class Pods:
    """Renders the pod templates of one spec."""

    def __init__(self, owner: names.Owner, spec: PoolSpec, options: Options) -> None:
        self._owner, self._spec, self._options = owner, spec, options

    def template(
        self,
        role: PodRole,
        selector: Mapping[str, str],
        own: Object,
        secret: str,
        image: str | None = None,
        user: str = "",
    ) -> Object:
        """`secret` names its credential. The labels of `selector` and `own` cannot be changed.

        A worker may have any `image`, and a `user`, which is the name that its user id gets.
        """
        owner, spec, options = self._owner, self._spec, self._options
        secrets = [*(each.name for each in spec.image_pull_secrets), *options.pull_secrets]
        shared = render(
            "pod",
            owner=owner,
            labels=labels_of(owner) | _OUTSIDE_THE_MESH,
            is_worker=selector[names.ROLE] in ("worker", names.ACCESS),
            assigned_ids=options.assigned_ids,
            secret=secret,
            image=image or spec.image or options.image,
            pull_policy=spec.image_pull_policy or options.pull_policy,
            pull_secrets=[{"name": name} for name in dict.fromkeys(secrets)],
            resources=role.resources.model_dump(exclude_defaults=True),
        )
        pod = merged(shared, own)
        if image or user:
            pod = merged(pod, self._runtime(role, user or "condor"))
        scratch = ",".join(each["name"] for each in pod["spec"]["volumes"] if "emptyDir" in each)
        pod = merged(pod, {"metadata": {"annotations": {_SAFE_TO_EVICT: scratch}}})
        fixed = {**selector, **own.get("metadata", {}).get("labels", {})}
        template: Object = merged(merged(pod, role.pod_template), {"metadata": {"labels": fixed}})
        return _with_fitted_runtime(template) if image or user else template

    def _runtime(self, role: PodRole, user: str) -> Object:
        mounts = role.entries("spec", "containers", "volumeMounts")
        taken = [each.get("mountPath") for each in mounts]
        return render(
            "runtime",
            image=self._spec.image or self._options.image,
            pull_policy=self._spec.image_pull_policy or self._options.pull_policy,
            runtime=RUNTIME,
            digest_directory=DIGEST_DIRECTORY,
            digest_file=DIGEST_FILE,
            user=user,
            accounts=[file for file in ("passwd", "group") if f"/etc/{file}" not in taken],
        )


def _with_fitted_runtime(template: Object) -> Object:
    """Give the init container the worker's user, variables and resources, less its devices.

    A pod asks for the larger of the two, so whatever admits the worker admits this too.
    """
    pod = template["spec"]
    runtime = _named(pod["initContainers"], names.RUNTIME)
    worker = _named(pod["containers"], names.CONTAINER)
    if not (runtime and worker):
        return template
    resources = _with_room_for_the_runtime(worker.get("resources") or {})
    fitted = {key: worker[key] for key in worker if key in ("securityContext", "env", "envFrom")}
    fitted["resources"] = {
        kind: {name: amounts[name] for name in ("cpu", "memory", _DISK) if name in amounts}
        for kind in ("requests", "limits")
        if (amounts := resources.get(kind))
    }
    changes = {
        "initContainers": [merged(fitted, runtime)],
        "containers": [{"name": names.CONTAINER, "resources": resources}],
    }
    return template | {"spec": merged(pod, changes)}


def _with_room_for_the_runtime(resources: Object) -> Object:
    """The runtime counts against a disk limit. It fits in what a worker keeps of a large one."""
    limit = dig(resources, "limits", _DISK)
    try:
        size = amount(str(limit))
    except ValueError:  # there is none, or it is for the API server to judge
        return resources
    if size >= 2**30:
        return resources
    raised = f"{ceil((size + RUNTIME_SIZE) / 1024)}Ki"
    requests = {_DISK: limit} | (resources.get("requests") or {})
    return resources | {"requests": requests, "limits": resources["limits"] | {_DISK: raised}}


def _named(containers: list[Object] | None, name: str) -> Object:
    return next((each for each in containers or () if each.get("name") == name), {})
