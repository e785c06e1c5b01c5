"""What a pool's pods say of their nodes, which few users may read. Nothing here does I/O."""

from collections.abc import Iterator

from condorpool.cli.doctor.diagnosis import Fault
from condorpool.client.kube.objects import Pod, Pool

OVERDUE = 30.0
"""Seconds past a pod's grace period after which a live kubelet would have removed it."""
MAX_NAMED = 5
NODES, PODS = "the nodes are alive", "the pods run"
"""The checks that go by what kubelets have last reported."""

_MEANWHILE = {
    "collector": "The operator replaces the collector about a minute after the loss.",
    "negotiator": "The operator replaces the negotiator about a minute after the loss.",
    "schedd": (
        "The operator replaces a schedd about a minute after the loss, if its volume can follow; "
        "a volume that is on that node needs the node back, or a restore from a backup."
    ),
    "access": "The operator replaces an access point, if its home can follow.",
    "worker": "The operator adds a worker in place of a lost one.",
}


def node_faults(pool: Pool, pods: list[Pod], now: float) -> Iterator[Fault]:
    """A fault for each lost node, and the operator's word on a schedd that cannot leave one."""
    unready = pool.status.failed("Ready")
    if unready and unready.reason == "NodeLost":
        yield Fault(f"the operator reports: {unready.message}", "do as it says")
    lost: dict[str, list[Pod]] = {}
    for pod in sorted(pods, key=lambda pod: pod.role == "worker"):
        if is_lost(pod, now):
            lost.setdefault(pod.spec.node_name, []).append(pod)
    for node, theirs in lost.items():
        names = [pod.metadata.name for pod in theirs]
        more = f" and {len(names) - MAX_NAMED} more" if names[MAX_NAMED:] else ""
        roles = {pod.role for pod in theirs}
        meanwhile = (text for role, text in _MEANWHILE.items() if role in roles)
        yield Fault(
            f"node {node} is dead or unreachable, with pod {', '.join(names[:MAX_NAMED])}{more}",
            " ".join([*meanwhile, f"Bring the node back; or, {_out_of_service(node)}"]),
        )


def is_lost(pod: Pod, now: float) -> bool:
    """Whether its kubelet has stopped reporting."""
    if not pod.spec.node_name or pod.status.phase in ("Succeeded", "Failed"):
        return False
    if (deadline := pod.metadata.deletion_timestamp) and now > deadline.timestamp() + OVERDUE:
        return True
    # The node controller clears Ready, and leaves the conditions that only a kubelet writes.
    gates = (gate.condition_type for gate in pod.spec.readiness_gates)
    return bool(pod.status.failed("Ready")) and all(
        map(pod.status.holds, ("ContainersReady", *gates))
    )


def silence_fault(what: str, pod: Pod) -> Fault:
    """For a pod that shows as Running, as one on a dead node does for about 50 s."""
    name, namespace, node = pod.metadata.name, pod.metadata.namespace, pod.spec.node_name
    return Fault(
        f"{what}, though pod {name} shows as Running on node {node}: that node may be dead or "
        "unreachable, which Kubernetes takes about 50 s to notice",
        f"see `kubectl get node {node}`. If the node is dead, the operator acts about a minute "
        f"later. If it is alive, see `kubectl -n {namespace} logs {name}`",
        passing=True,
        unexplained=True,
        doubts=(NODES, PODS),
    )


def _out_of_service(node: str) -> str:
    return (
        "once you are sure that it is off, free its pods and volumes: "
        f"kubectl taint node {node} node.kubernetes.io/out-of-service=nodeshutdown:NoExecute"
    )
