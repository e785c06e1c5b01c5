"""A user's access point: a StatefulSet of one pod, whose claim is the home, and its policies."""

import json
from collections.abc import Mapping, Sequence
from hashlib import sha256
from pathlib import PurePosixPath

from condorpool.job.runtime import RUNTIME
from condorpool.job.volumes import format_volumes
from condorpool.spec import PodRole, PoolSpec, User
from condorpool.spec.volumes import mounted_volumes
from condorpool.wire.identity import Role
from condorpool_operator import names
from condorpool_operator.decide.on_demand.classes import Model, Size, WorkerClass
from condorpool_operator.kube.objects import Object, dig
from condorpool_operator.options import Options
from condorpool_operator.render import network
from condorpool_operator.render.children import child
from condorpool_operator.render.merge import merged
from condorpool_operator.render.on_demand import user_of
from condorpool_operator.render.pods import Pods
from condorpool_operator.render.templating import render

GRACE = 10
_NOT_FOR_PREPARING = ("startupProbe", "readinessProbe", "livenessProbe", "args", "env", "envFrom")


class AccessPointWorkload:
    """Renders one user's access point, in one image. An empty `image` is the pool's."""

    def __init__(
        self, pool: names.Owner, spec: PoolSpec, options: Options, owner: str, image: str
    ) -> None:
        self._pool, self._spec, self._owner, self._image = pool, spec, owner, image
        self._pool_image = spec.image or options.image
        user = user_of(spec, owner)
        self.part = names.access_part(pool, owner)
        self._selector = pool.selector(names.ACCESS) | {names.USER: names.user_label(pool, owner)}
        secret = f"user-{user.label}" if user else Role.ADMIN.value
        user = user or User(name=owner)
        rights = user.model_dump(include={"admin", "uid", "gid", "groups", "secrets"})
        self.rights = _digest([secret, rights])[:16]
        """Changes with what the pod may read and do."""
        own = render(
            "access-point",
            owner=pool,
            restart_knobs="",
            grace=GRACE,
            module=names.ACCESS,
            name=self.part,
            home=home_of(spec, owner),
            shared_volumes=spec.shared_volumes,
            mounted=format_volumes(mounted_volumes(spec, spec.access_points)),
        )
        template = merged(self._overrides(user), spec.access_points.pod_template)
        role = PodRole.model_construct(
            resources=spec.access_points.resources, pod_template=template
        )
        pod = Pods(pool, spec, options).template(role, self._selector, own, secret, image, owner)
        self._pod: Object = merged(pod, render("identity", user=user))
        ids = self._pod["spec"]["securityContext"]
        self.ids = f"{ids.get('runAsUser', '')}:{ids.get('runAsGroup', '')}"
        """Whose the home must be."""

    def stateful_set(
        self, live: Object | None, *, is_on: bool, may_have_work: bool, preparing: bool
    ) -> Object:
        rules = self._spec.access_points
        claim: Object = {"resources": {"requests": {"storage": rules.storage}}}
        claim |= {"storageClassName": name} if (name := rules.storage_class_name) else {}
        if templates := dig(live, "spec", "volumeClaimTemplates"):
            claim = templates[0]["spec"]  # it cannot change: homes grow by their claims
        notes = {names.JOB_OWNER: self._owner, names.IMAGE: self._image}
        frame = child(
            "stateful-set",
            self._pool,
            self.part,
            self._selector,
            selector=self._selector,
            replicas=int(is_on),
            claim=claim,
            claim_name=names.HOME,
            annotations=notes | ({names.MAY_HAVE_WORK: "true"} if may_have_work else {}),
        )
        pod = self._preparing_pod() if preparing else self._pod
        return frame | {"spec": frame["spec"] | {"template": pod}}

    def network_policies(
        self, workers: Sequence[Mapping[str, str]], others: Sequence[Object]
    ) -> list[Object]:
        """It and its owner's jobs may connect to each other. `workers` are such pods' labels."""
        pool, user = self._pool, {names.USER: self._selector[names.USER]}
        its_own = {names.POOL: pool.name} | user
        for_all_users = {
            "matchLabels": pool.selector("worker"),
            "matchExpressions": [{"key": names.ON_DEMAND, "operator": "DoesNotExist"}],
        }
        own_pods = [{"podSelector": {"matchLabels": its_own}}]
        peers = [*own_pods, {"podSelector": for_all_users}]
        rules: dict[str, list[Object]] = {"ingress": [{"from": peers}]}
        if "Egress" in network.isolated(self._pod["metadata"]["labels"], others):
            rules["egress"] = [*network.pool_egress(pool), {"to": peers}]
        policies = [
            network.policy(pool, self.part, self._selector, rules),
            network.policy(pool, f"{self.part}.own", its_own, {"ingress": [{"from": own_pods}]}),
        ]
        if workers and all("Egress" in network.isolated(each, others) for each in workers):
            back = {"egress": [{"to": [{"podSelector": {"matchLabels": self._selector}}]}]}
            policies.append(
                network.policy(pool, f"{self.part}.back", pool.selector("worker"), back)
            )
        return policies

    def _overrides(self, user: User) -> Object:
        """What it has of an on-demand worker's pod, and what differs from one."""
        secrets = render(
            "on-demand",
            kind=WorkerClass(self._owner, self._image, Model(), Size(1, 1)),
            user=user,
            user_label=self._selector[names.USER],
            pull_secrets=[each.name for each in user.image_pull_secrets if self._image],
        )
        python = f"{RUNTIME}/bin/python" if self._image else "python"
        command = [f"{RUNTIME}/bin/tini", "--", python, "-m", "condorpool.access"]
        notes = {
            names.JOB_OWNER: self._owner,
            names.RIGHTS: self.rights,
            names.MACHINE_ID: _digest([*self._pool[:2], self._owner])[:32],
        }
        own = {"containers": [{"name": names.CONTAINER, "command": command}]}
        return {"metadata": {"annotations": notes}, "spec": merged(secrets["spec"], own)}

    def _preparing_pod(self) -> Object:
        """One for which the kubelet gives the home to the user's group, and which does nothing.

        With `fsGroup` in the real pod, the shared volumes would be given away too.
        """
        spec = self._pod["spec"]
        real = next(each for each in spec["containers"] if each["name"] == names.CONTAINER)
        container = {key: value for key, value in real.items() if key not in _NOT_FOR_PREPARING}
        container |= {
            "image": self._pool_image,
            "imagePullPolicy": spec["initContainers"][0]["imagePullPolicy"],
            "command": ["/usr/bin/tini", "--", "sleep", "infinity"],
            "volumeMounts": [{"name": names.HOME, "mountPath": "/mnt"}],
        }
        ids = spec["securityContext"] | {"fsGroupChangePolicy": "Always"}
        ids |= {"fsGroup": ids["runAsGroup"]} if "runAsGroup" in ids else {}
        kept = {key: spec[key] for key in spec if key not in ("initContainers", "volumes")}
        return {
            "metadata": merged(self._pod["metadata"], {"annotations": {names.HOME_IDS: self.ids}}),
            "spec": kept | {"containers": [container], "securityContext": ids},
        }


def home_of(spec: PoolSpec, owner: str) -> str:
    """Never inside a shared volume, where it would hide files, and pass for shared."""
    usual = PurePosixPath("/home", owner)
    is_taken = any(usual.is_relative_to(each.mount_path) for each in spec.shared_volumes)
    return f"/condor-home/{owner}" if is_taken else str(usual)


def sample_manifest(pool: names.Owner, spec: PoolSpec, options: Options) -> Object:
    """That of some access point, with which to check the admin's template."""
    workload = AccessPointWorkload(pool, spec, options, "condorpool.sample", "")
    return workload.stateful_set(None, is_on=False, may_have_work=False, preparing=False)


def _digest(value: object) -> str:
    return sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()
