"""What Kubernetes' objects say is wrong with a pool, and the remedy. Nothing here does I/O."""

from collections.abc import Iterator
from typing import NamedTuple

from condorpool.client.kube.objects import (
    Claim,
    ContainerStatus,
    Event,
    Object,
    Pod,
    Pool,
    Workload,
)

_PULL_FAILURES = {"ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName"}
_STARTING = {"ContainerCreating", "PodInitializing"}
RECENT = 3600.0
"""Seconds for which an out-of-memory kill of a central daemon is a fault, though it runs again."""


class Fault(NamedTuple):
    """Something that is wrong with a pool, and its remedy."""

    what: str
    remedy: str
    passing: bool = False
    """Whether this is also how a healthy pool looks while it starts."""
    unexplained: bool = False
    """Whether it is shown beside lasting faults, though it may pass: they do not account for it."""
    doubts: tuple[str, ...] = ()
    """The checks that cannot be trusted while it lasts, though they find nothing."""


def watches(operator: Workload, namespace: str) -> bool:
    variables = {one.name: one.value for one in operator.spec.template.spec.containers[0].env}
    watched = variables.get("CONDORPOOL_NAMESPACES")
    return not watched or namespace in watched.split(",")


def operator_faults(pool: Pool, operators: list[Workload], pods: list[Pod]) -> Iterator[Fault]:
    """`operators` are those that watch the pool's namespace, and `pods` are theirs."""
    if not operators:
        yield Fault(
            f"no operator watches namespace {pool.metadata.namespace}",
            "install the Helm chart, or add the namespace to its value watchNamespaces",
        )
    elif not any(operator.status.ready_replicas for operator in operators):
        name, namespace = operators[0].metadata.name, operators[0].metadata.namespace
        if not operators[0].spec.replicas:
            yield Fault(
                f"the operator is stopped: Deployment {namespace}/{name} has 0 replicas",
                f"kubectl -n {namespace} scale deployment/{name} --replicas=2",
            )
            return
        yield from pod_faults(pods, [])
        yield Fault(
            f"the operator is not running: Deployment {namespace}/{name} has no ready pod",
            f"kubectl -n {namespace} describe deployment/{name}",
            passing=True,
        )


def spec_faults(pool: Pool) -> Iterator[Fault]:
    name, namespace = pool.metadata.name, pool.metadata.namespace
    if pool.status.observed_generation < pool.metadata.generation:
        yield Fault(
            "the operator has not acted on the pool's latest spec, and may be stopped",
            "see its log: kubectl logs -n NAMESPACE -l app.kubernetes.io/name=condorpool-operator",
            passing=True,
        )
    if invalid := pool.status.failed("Valid"):
        yield Fault(
            f"the spec was refused: {invalid.message}",
            f"correct it: kubectl -n {namespace} edit condorpool/{name}",
        )
    if (refused := pool.status.failed("Reconciled")) and not pool.spec.paused:
        yield Fault(
            f"the operator cannot apply the spec: {refused.message}",
            "correct what is named there: the spec, a quota, or the operator's rights",
            passing=True,
        )


def volume_faults(claims: list[Claim], events: list[Event]) -> Iterator[Fault]:
    for claim in claims:
        if claim.status.phase == "Bound":
            continue
        event = _latest(events, claim)
        if event and event.reason == "WaitForFirstConsumer":
            continue  # its pod says why
        name, storage_class = claim.metadata.name, claim.spec.storage_class_name
        remedy = (
            f"create the StorageClass {storage_class}, or a volume of that class"
            if storage_class
            else "give the cluster a default StorageClass"
        )
        otherwise = (
            "set spec.accessPoints.storageClassName, and delete this claim and its StatefulSet"
            if name.startswith("home-")
            else "delete the pool and this claim, and set storageClassName in the spec"
        )
        yield Fault(
            f"the volume claim {name} is not bound" + (f": {event.message}" if event else ""),
            f"{remedy}; or {otherwise}",
            passing=not event or event.type != "Warning",
        )


def deletion_faults(pool: Pool, claims: list[Claim]) -> Iterator[Fault]:
    """A claim that is deleted stays bound, and works, until its pod next goes."""
    remedy = (
        "keep the schedd's pod running, and take `kubectl condor backup` now. To keep the volume "
        "too, set its persistentVolumeReclaimPolicy to Retain"
    )
    doomed = [
        claim.metadata.name
        for claim in claims
        if claim.metadata.deletion_timestamp
        and claim.metadata.name.startswith(f"state-{pool.metadata.name}-schedd-")
    ]
    if unsafe := pool.status.failed("VolumesSafe"):
        yield Fault(f"the operator reports: {unsafe.message}", remedy)
    for name in doomed:
        if not (unsafe and name in unsafe.message):
            what = "is being deleted, and the schedd's queue goes with it when its pod next stops"
            yield Fault(f"the volume claim {name} {what}", remedy)


def halt_faults(pool: Pool) -> Iterator[Fault]:
    if (unready := pool.status.failed("Ready")) and unready.reason == "ScheddHalted":
        yield Fault(f"the operator reports: {unready.message}", "do as it says")


def memory_faults(pods: list[Pod], now: float) -> Iterator[Fault]:
    """A daemon that runs again after an out-of-memory kill will be killed by the same load."""
    for pod in pods:
        for container in pod.status.container_statuses:
            ended, state = container.last_state.terminated, container.state
            if pod.role == "worker" or state.waiting or state.terminated:
                continue
            if ended and ended.reason == "OOMKilled" and ended.finished_at:
                ago = max(0.0, now - ended.finished_at.timestamp())
                if ago < RECENT:
                    yield _memory_fault(pod, container, f" {ago // 60:.0f} min ago")


def set_faults(pool: Pool, sets: list[Workload], events: list[Event]) -> Iterator[Fault]:
    if not sets and pool.spec.paused:
        yield Fault("the pool is paused, so nothing of it is made", "set spec.paused to false")
    for one in sets:
        event = _latest(events, one)
        if one.status.replicas < one.spec.replicas and event and event.type == "Warning":
            yield Fault(
                f"StatefulSet {one.metadata.name} cannot make its pods: {event.message}",
                "raise the namespace's quota, or correct resources or podTemplate in the spec",
            )


def pod_faults(pods: list[Pod], events: list[Event]) -> Iterator[Fault]:
    for pod in pods:
        if pod.metadata.deletion_timestamp:
            continue
        name = pod.metadata.name
        if unscheduled := pod.status.failed("PodScheduled"):
            yield Fault(
                f"pod {name} fits on no node: {unscheduled.message}",
                "add a node, or lower the requests or loosen the podTemplate in the spec",
                passing="PersistentVolumeClaims" in unscheduled.message,
            )
        for container in pod.status.init_container_statuses + pod.status.container_statuses:
            if fault := _container_fault(pod, container):
                yield fault
        if pod.status.phase == "Pending":
            event = _latest(events, pod)
            yield Fault(
                f"pod {name} has not started" + (f": {event.message}" if event else ""),
                f"kubectl -n {pod.metadata.namespace} describe pod/{name}",
                passing=True,
            )


def _container_fault(pod: Pod, container: ContainerStatus) -> Fault | None:
    name, waiting = pod.metadata.name, container.state.waiting
    if waiting and waiting.reason in _PULL_FAILURES:
        return Fault(
            f"pod {name} cannot pull the image {container.image}: {waiting.message}",
            "correct the image in the spec or the chart's values, publish it with `make push`, "
            "or add imagePullSecrets",
        )
    ended = container.state.terminated or (container.last_state.terminated if waiting else None)
    if ended and ended.reason == "OOMKilled":
        return _memory_fault(pod, container)
    if ended and ended.exit_code:
        last_words = ended.message.strip().splitlines()[-1:]
        return Fault(
            ": ".join([f"pod {name} ends with status {ended.exit_code}", *last_words]),
            f"kubectl -n {pod.metadata.namespace} logs {name} --previous",
        )
    if waiting and waiting.reason not in _STARTING:
        return Fault(
            f"pod {name} cannot start: {waiting.message or waiting.reason}",
            f"kubectl -n {pod.metadata.namespace} describe pod/{name}",
        )
    return None


def _memory_fault(pod: Pod, container: ContainerStatus, when: str = "") -> Fault:
    sizes = (each.resources for each in pod.spec.containers if each.name == container.name)
    limit = next((size.limits.get("memory") for size in sizes), None)
    group = pod.metadata.labels.get("condorpool.dev/group")
    role = f"workers.{group}" if group else {"access": "accessPoints"}.get(pod.role, pod.role)
    field = f"spec.{role}.resources" if role else "resources"
    what = f"pod {pod.metadata.name} ran out of memory{when} (OOMKilled)"
    if limit:
        return Fault(f"{what}, at its limit of {limit}", f"raise {field}.limits.memory")
    return Fault(f"{what}, with no limit: its node had none left", f"raise {field}.requests.memory")


def _latest(events: list[Event], subject: Object) -> Event | None:
    """`events` are in order of time."""
    return next(
        (e for e in reversed(events) if e.involved_object.uid == subject.metadata.uid), None
    )
