"""What the API server would refuse in the objects that are made from a spec: the plain rules."""

import re
from collections.abc import Iterator
from ipaddress import ip_network

from condorpool.spec import PoolSpec, amount
from condorpool_operator.kube.objects import Object
from condorpool_operator.schedule import longest_gap
from condorpool_operator.validate.resource import QUALIFIED_NAME, metadata_errors

_STANDARD = "cpu|memory|ephemeral-storage|hugepages-.+"


def errors(spec: PoolSpec, written: Object) -> Iterator[str]:
    for field, role in _roles(written):
        yield from resource_errors(f"{field}.resources", role.get("resources", {}))
        for key, part in role.get("podTemplate", {}).items():
            where = f"{field}.podTemplate.{key}"
            if key not in ("metadata", "spec"):
                yield f"{where}: unknown field; does it belong under `podTemplate.spec`?"
            elif not isinstance(part, dict):
                yield f"{where}: must be a map"
            elif key == "metadata":
                yield from metadata_errors(where, part)
    if expose := spec.expose:
        yield from metadata_errors("spec.expose", {"annotations": expose.annotations})
        for daemon, annotations in expose.service_annotations.items():
            field = f"spec.expose.serviceAnnotations.{daemon}"
            yield from metadata_errors(field, {"annotations": annotations})
        for index, text in enumerate(expose.source_ranges):
            if expose.type == "LoadBalancer" and not _is_network(text):
                yield f"spec.expose.sourceRanges[{index}]: must be a network such as 10.0.0.0/8"
    if spec.backup and longest_gap(spec.backup.schedule) is None:
        yield "spec.backup.schedule: must be five cron fields, or a word such as @daily"


def free_form(written: Object) -> Iterator[tuple[str, object]]:
    """The fields that hold Kubernetes' own types."""
    for field, role in _roles(written):
        yield from (
            (f"{field}.{k}", role[k]) for k in ("podTemplate", "ingressFrom") if role.get(k)
        )


def resource_errors(field: str, resources: Object) -> Iterator[str]:
    requests, limits = (resources.get(kind, {}) for kind in ("requests", "limits"))
    for kind, quantities in (("requests", requests), ("limits", limits)):
        for name, quantity in quantities.items():
            where = f"{field}.{kind}.{name}"
            if re.fullmatch(_STANDARD, name):
                continue
            if "/" not in name or not re.fullmatch(QUALIFIED_NAME, name):
                yield f"{where}: must be cpu, memory, ephemeral-storage, or like nvidia.com/gpu"
            elif (count := amount(str(quantity))) != int(count):
                yield f"{where}: must be a whole number"
            elif name not in limits or amount(str(limits[name])) != count:
                yield f"{where}: needs a limit of the same size"


def _roles(written: Object) -> Iterator[tuple[str, Object]]:
    for role in ("collector", "negotiator", "schedd", "backup", "onDemand", "accessPoints"):
        yield f"spec.{role}", written.get(role, {})
    yield from ((f"spec.workers.{name}", g) for name, g in written.get("workers", {}).items())


def _is_network(text: str) -> bool:
    try:
        ip_network(text.strip(), strict=False)
    except ValueError:
        return False
    return "/" in text
