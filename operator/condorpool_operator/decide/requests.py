"""The resource requests of pods whose spec gives none."""

from collections.abc import Iterable, Mapping
from decimal import Decimal
from typing import TypeVar

from condorpool.spec import PodRole, PoolSpec, WorkerGroup, amount, shape_of
from condorpool.spec.pods import Resources
from condorpool_operator import names
from condorpool_operator.kube.objects import Object, dig

_CENTRAL = {"cpu": "50m", "memory": "256Mi"}
_ACCESS_LIMITS = {"cpu": "2", "memory": "4Gi"}
R = TypeVar("R", bound=PodRole)


def default_limits(limit_ranges: Iterable[Object]) -> dict[str, str]:
    """The limits that a container gets in this namespace, if it names none."""
    limits: dict[str, str] = {}
    for each in limit_ranges:
        for item in dig(each, "spec", "limits", default=[]):
            for name, limit in item.get("default", {}).items():
                limits[name] = _least(limit, limits.get(name))
    return limits


def with_requests(spec: PoolSpec, limits: Mapping[str, str]) -> PoolSpec:
    """The spec in which each worker requests what it offers, and no default is above `limits`."""
    roles = {role: getattr(spec, role) for role in (*names.CENTRAL, "backup")}
    filled = {name: _filled(role, _CENTRAL, limits) for name, role in roles.items() if role}
    workers = {name: _filled(group, _offer(group), limits) for name, group in spec.workers.items()}
    access = _filled(_limited(spec.access_points, limits), _CENTRAL, limits)
    return spec.model_copy(update=filled | {"workers": workers, "access_points": access})


def _limited(role: R, limits: Mapping[str, str]) -> R:
    """Users run what they like on an access point, so it has limits unless the admin sized it."""
    if role.resources.requests or role.resources.limits or _named_in_template(role):
        return role
    most = {name: _least(each, limits.get(name)) for name, each in _ACCESS_LIMITS.items()}
    least = {name: _least(each, most[name]) for name, each in _CENTRAL.items()}
    return role.model_copy(update={"resources": Resources(requests=least, limits=most)})


def _offer(group: WorkerGroup) -> dict[str, str]:
    shape = shape_of(group)
    return {"cpu": str(shape.cpus), "memory": f"{shape.memory}Mi"}


def _filled(role: R, defaults: Mapping[str, str], limits: Mapping[str, str]) -> R:
    resources = role.resources
    given = {*resources.requests, *resources.limits, *_named_in_template(role)}
    added = {
        name: _least(default, limits.get(name))
        for name, default in defaults.items()
        if name not in given
    }
    resources = resources.model_copy(update={"requests": added | resources.requests})
    return role.model_copy(update={"resources": resources})


def _named_in_template(role: PodRole) -> set[str]:
    ours = [
        each for each in role.entries("spec", "containers") if each.get("name") == names.CONTAINER
    ]
    kinds = (dig(each, "resources") for each in ours)
    maps = (named for each in kinds if isinstance(each, dict) for named in each.values())
    return {name for each in maps if isinstance(each, dict) for name in each}


def _least(quantity: str, other: str | None) -> str:
    return min(quantity, other or quantity, key=_amount)


def _amount(quantity: str) -> Decimal:
    try:
        return amount(quantity)
    except ValueError:  # the API server knows a few more suffixes
        return Decimal("Infinity")
