"""The status of a CondorPool. Like the spec, it is the source of its part of the CRD."""

from datetime import UTC, datetime
from typing import Literal

from pydantic import ConfigDict, Field

from condorpool.spec.fields import Model, keyed_by


def timestamp(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%dT%H:%M:%SZ}"


class _Part(Model):
    # What a later release adds to the status must not stop an earlier one.
    model_config = ConfigDict(extra="ignore", validate_by_name=True)


class Condition(_Part):
    type: str
    """`Ready`: the collector, its shards, the negotiator and the schedds answer, and a worker has
    joined if any is wanted. `Valid`: the spec was accepted. `Reconciled`: Kubernetes took every
    write. `ConfigCurrent`: every daemon runs the current configuration. `PodsCurrent`: scaling
    and upgrading are done. `VolumesSafe`: no schedd's claim is being deleted. `MemorySufficient`:
    no central daemon's container was killed for its memory in the last hour."""
    status: Literal["True", "False"]
    """Whether it holds."""
    reason: str
    """The cause, as one word."""
    message: str
    """The cause, in full."""
    observed_generation: int
    """The generation of the spec that it speaks of."""
    last_transition_time: str
    """When `status` last changed."""


class ConfigStatus(_Part):
    generation: int
    """Rises with each change of configuration, shard map or credentials."""
    daemons: int
    """How many daemons the collector knows, and shards that it has yet to start."""
    current: int
    """How many of them run this generation."""
    warnings: list[str]
    """Knobs that look misspelt, or have no effect."""


class GroupStatus(_Part):
    replicas: int
    """The size of its StatefulSet; for a site, 0."""
    ready: int
    """Workers that have joined the pool."""
    busy: int
    """Workers that hold jobs."""
    draining: int
    """Workers that take no new jobs."""
    outdated: int
    """Pods that wait to be replaced."""
    lost: int = 0
    """Pods on unreachable nodes. Others are added in their place."""
    problem: str | None = None
    """Why a pod is not starting, or is refused."""


class JobCounts(_Part):
    idle: int
    """Jobs that wait for a worker."""
    running: int
    """Jobs that run."""
    held: int
    """Jobs on hold."""


class CertificateStatus(_Part):
    next_expiry: str
    """When the first certificate expires: until then the pool runs without the operator."""
    rotation: int
    """The last `spec.certificates.rotation` that was completed."""
    phase: Literal["Settled", "Introducing", "Retiring"]
    """Whether a new CA is being introduced, or an old one retired."""


class Decision(_Part):
    time: str
    """When it was made."""
    setting: str
    """What it is about."""
    value: str
    """The value chosen, or advised."""
    evidence: str
    """What was measured."""


class Tuned(_Part):
    shards: int = 1
    """The shard count, while `spec.collector.shards` is `auto`."""
    shards_per_pod: int | None = None
    """How many of them one of the collector's pods runs, unless the first runs them all."""
    descriptors: int = 16384
    """`COLLECTOR_MAX_FILE_DESCRIPTORS`, unless the spec sets it."""
    update_interval: int | None = None
    """`UPDATE_INTERVAL`, while it is raised above its default, unless the spec sets it."""
    max_starting: int = 256
    """Each autoscaled group's `maxStarting`, unless the spec sets it."""


class TuningStatus(_Part):
    values: Tuned = Tuned()
    """What the operator has chosen."""
    decisions: list[Decision] = []
    """The latest changes that it made."""
    advice: list[Decision] = []
    """Changes that it would make, were they not the admin's to make."""


class PoolStatus(_Part):
    observed_generation: int = 0
    """The generation of the spec that the operator last saw."""
    conditions: list[Condition] = Field(default=[], json_schema_extra=keyed_by("type"))
    """The state of the pool."""
    replicas: int = 0
    """The pods of the group `default`, for `kubectl scale` and autoscalers."""
    selector: str = ""
    """The label selector of those pods."""
    ready_workers: int = 0
    """Workers that have joined, from all groups and sites."""
    shards: int = 0
    """The collector's shards."""
    address: str | None = None
    """Where workers outside the cluster reach the collector."""
    isolation: str | None = None
    """The isolation between jobs that workers really achieve; several, if they differ."""
    config: ConfigStatus | None = None
    """How far the configuration has spread."""
    workers: dict[str, GroupStatus] = {}
    """Each group and site, by name."""
    jobs: JobCounts | None = None
    """The jobs of all schedds that answer."""
    certificates: CertificateStatus | None = None
    """The state of the pool's certificates."""
    tuning: TuningStatus = TuningStatus()
    """The tuner's decisions and advice."""
