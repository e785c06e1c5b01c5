"""A pool's NetworkPolicies.

A policy isolates the pods that it selects. So the pool's own flows are allowed only for pods that
somebody else's policy has isolated already, as in a default-deny namespace.
"""

from collections.abc import Mapping, Sequence

from condorpool.spec import MAX_SHARDS, PoolSpec
from condorpool.wire.address import COLLECTOR_PORT, FIRST_SHARD_PORT
from condorpool_operator import names
from condorpool_operator.kube.objects import Object
from condorpool_operator.kube.selectors import selects
from condorpool_operator.render.children import child

_SHARDS = {"port": FIRST_SHARD_PORT, "endPort": FIRST_SHARD_PORT + MAX_SHARDS - 1}
_PORTS = [
    {"protocol": "TCP", "port": COLLECTOR_PORT},
    *({"protocol": protocol, **_SHARDS} for protocol in ("TCP", "UDP")),
]
# OpenShift's name servers listen on 5353.
_DNS = {"ports": [{"protocol": kind, "port": n} for n in (53, 5353) for kind in ("UDP", "TCP")]}


def network_policies(
    owner: names.Owner,
    spec: PoolSpec,
    pod_labels: Mapping[str, Mapping[str, str]],
    others: Sequence[Object],
    operator_namespace: str,
) -> list[Object]:
    """`pod_labels` is by workload, and `others` are the namespace's policies that are not ours."""
    policies = [policy(owner, "workers", owner.selector("worker"), {"ingress": []})]
    for part, labels in pod_labels.items():
        role, group = labels[names.ROLE], labels.get(names.GROUP, "")
        directions = isolated(labels, others)
        rules: dict[str, list[Object]] = {}
        if role in names.CENTRAL and "Ingress" in directions:
            rules["ingress"] = [{"from": _clients(owner, operator_namespace), "ports": _PORTS}]
        if group and (named := spec.workers[group].ingress_from):
            rules["ingress"] = [{"from": list(named)}]
        if "Egress" in directions:
            rules["egress"] = pool_egress(owner)
        if rules:
            selector = owner.selector(role, group)
            selector |= {names.ON_DEMAND: "true"} if names.ON_DEMAND in labels else {}
            policies.append(policy(owner, f"{part}-allow", selector, rules))
    return policies


def isolated(labels: Mapping[str, str], others: Sequence[Object]) -> set[str]:
    """The directions in which other policies isolate a pod with these labels."""
    return {
        direction
        for each in others
        if selects(each["spec"].get("podSelector", {}), labels)
        for direction in each["spec"].get("policyTypes", [])
    }


def pool_egress(owner: names.Owner) -> list[Object]:
    return [{"to": [_central_pods(owner)], "ports": _PORTS}, _DNS]


def policy(
    owner: names.Owner, part: str, selector: Mapping[str, str], rules: Mapping[str, list[Object]]
) -> Object:
    return child("network-policy", owner, part, selector=selector, rules=rules)


def _clients(owner: names.Owner, operator_namespace: str) -> list[Object]:
    operator = {
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": operator_namespace}},
        "podSelector": {"matchLabels": {"app.kubernetes.io/name": names.MANAGER}},
    }
    return [{"podSelector": {"matchLabels": {names.POOL: owner.name}}}, operator]


def _central_pods(owner: names.Owner) -> Object:
    roles = {"key": names.ROLE, "operator": "In", "values": list(names.CENTRAL)}
    return {"podSelector": {"matchLabels": {names.POOL: owner.name}, "matchExpressions": [roles]}}
