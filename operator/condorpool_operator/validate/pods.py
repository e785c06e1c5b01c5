"""The checks of pod templates that need the operator's packages.

The Kubernetes client's models give the fields and their types. The operator's own rendering gives
the whole pods, in which containers, mounts and volumes must fit together.
"""

import re
from collections import Counter
from collections.abc import Iterator

from kubernetes.client import models

from condorpool.spec import PoolSpec
from condorpool.spec.units import QUANTITY
from condorpool.util.suggest import did_you_mean
from condorpool_operator.kube.objects import Object
from condorpool_operator.names import CENTRAL, Owner
from condorpool_operator.options import Options
from condorpool_operator.render.access_points import sample_manifest
from condorpool_operator.render.workloads import Workloads
from condorpool_operator.validate.children import free_form, resource_errors
from condorpool_operator.validate.resource import DNS_LABEL, TYPES

_MODELS = {"podTemplate": "V1PodTemplateSpec", "ingressFrom": "List[V1NetworkPolicyPeer]"}
_PLAIN = {"str": "string", "int": "integer", "bool": "boolean", "List": "array", "Dict": "object"}
_QUANTITIES = {"limits", "requests", "overhead", "sizeLimit", "divisor"}
"""The models have these as text, though a number will do."""


def errors(name: str, spec: PoolSpec, written: Object) -> list[str]:
    found = [
        error
        for field, value in free_form(written)
        for error in _field_errors(field, value, _MODELS[field.rpartition(".")[2]], whole=False)
    ]
    if found or not (edited := dict(free_form(written))):
        return found
    pool, options = Owner("default", name, "uid"), Options(image="image")
    workloads = Workloads(pool, spec, options)
    owners = {role: workloads.central(role, 1, None)["spec"] for role in CENTRAL}
    for group in spec.workers:
        owners[f"workers.{group}"] = workloads.workers(group, 0, "", None)["spec"]
    owners["accessPoints"] = sample_manifest(pool, spec, options)["spec"]
    if workloads.cron_job:
        owners["backup"] = workloads.cron_job["spec"]["jobTemplate"]["spec"]
    for role, owner in owners.items():
        if (field := f"spec.{role}.podTemplate") in edited:
            missing = list(_field_errors(field, owner["template"], _MODELS["podTemplate"]))
            found += missing or _pod_errors(f"{field}.spec", owner, is_job=role == "backup")
    return found


def _field_errors(field: str, value: object, kind: str, whole: bool = True) -> Iterator[str]:
    """`kind` is a type as the models spell it. Unless it is `whole`, no field is required."""
    outer, _, inner = kind.removesuffix("]").partition("[")
    if outer in ("object", "datetime", "float") or (value is None and not field.endswith("]")):
        return
    python_type, wanted = TYPES[_PLAIN.get(outer, "object")]
    if outer == "Quantity":
        if not re.fullmatch(QUANTITY, str(value)):
            yield f"{field}: must be a quantity such as 4, 500m or 2Gi"
    elif type(value) is not python_type:
        yield f"{field}: must be {wanted}"
    elif isinstance(value, list):
        for index, item in enumerate(value):
            label = item.get("name", index) if isinstance(item, dict) else index
            yield from _field_errors(f"{field}[{label}]", item, inner, whole)
    elif isinstance(value, dict) and inner:
        for key, item in value.items():
            yield from _field_errors(f"{field}.{key}", item, inner.partition(", ")[2], whole)
    elif isinstance(value, dict):
        yield from _object_errors(field, value, outer, whole)


def _object_errors(field: str, value: Object, kind: str, whole: bool) -> Iterator[str]:
    model = getattr(models, kind)
    types = {model.attribute_map[name]: each for name, each in model.openapi_types.items()}
    for key, item in value.items():
        if key not in types:
            yield f"{field}.{key}: unknown field; {did_you_mean(key, types)}".removesuffix("; ")
            continue
        each = re.sub(r"str(?=\]?$)", "Quantity", types[key]) if key in _QUANTITIES else types[key]
        yield from _field_errors(f"{field}.{key}", item, each, whole)
    for name, info in model.model_fields.items() if whole else ():
        if info.is_required() and (key := model.attribute_map.get(name, name)) not in value:
            yield f"{field}.{key}: is required"


def _pod_errors(field: str, owner: Object, is_job: bool) -> Iterator[str]:
    """`owner` is the spec of a StatefulSet or a Job."""
    pod, claims = owner["template"]["spec"], owner.get("volumeClaimTemplates", [])
    policies = ("Never", "OnFailure") if is_job else ("Always",)
    if pod.get("restartPolicy", "Always") not in policies:
        yield f"{field}.restartPolicy: must be {' or '.join(policies)}"
    if "activeDeadlineSeconds" in pod and not is_job:
        yield f"{field}.activeDeadlineSeconds: a StatefulSet's pods cannot have one"
    volumes = {claim["metadata"]["name"] for claim in claims}
    for volume in pod.get("volumes", []):
        volumes.add(name := volume["name"])
        if not re.fullmatch(DNS_LABEL, name):
            yield f"{field}.volumes[{name}].name: must be lower-case letters, digits and '-'"
        if len(sources := sorted(volume.keys() - {"name"})) > 1:
            yield f"{field}.volumes[{name}]: cannot be both {sources[0]} and {sources[1]}"
    for kind in ("initContainers", "containers"):
        for container in pod.get(kind, []):
            where = f"{field}.{kind}[{container['name']}]"
            yield from _container_errors(where, container, volumes)


def _container_errors(field: str, container: Object, volumes: set[str]) -> Iterator[str]:
    if not re.fullmatch(DNS_LABEL, container["name"]):
        yield f"{field}.name: must be lower-case letters, digits and '-'"
    if not container.get("image"):
        yield f"{field}.image: is required; the pool's own container is named `condor`"
    mounts = container.get("volumeMounts", [])
    for mount in mounts:
        if mount["name"] not in volumes:
            yield f"{field}.volumeMounts[{mount['name']}]: the pod has no volume of that name"
    for path, count in Counter(mount["mountPath"] for mount in mounts).items():
        if count > 1:
            yield f"{field}.volumeMounts: {count} volumes are mounted at {path}"
    yield from resource_errors(f"{field}.resources", container.get("resources") or {})
