"""The CondorPool resource: the one source of its validation, its CRD and its reference page."""

from collections import Counter
from typing import Annotated, Literal, Self

from pydantic import ConfigDict, Field, field_validator, model_validator

from condorpool.spec.access_points import AccessPoints
from condorpool.spec.backups import Backup, Restore
from condorpool.spec.fields import (
    LABEL,
    MAX_SHARDS,
    FreeForm,
    Knobs,
    Label,
    Model,
    Shards,
    Text,
    Tuning,
    keyed_by,
    rules,
)
from condorpool.spec.on_demand import OnDemand
from condorpool.spec.pods import PodRole, Resources
from condorpool.spec.units import Duration, Size

API_GROUP = "condorpool.dev"
API_VERSION = f"{API_GROUP}/v1alpha1"
KIND = "CondorPool"

MAX_WORKERS = 100_000
_OWN_MOUNTS = (
    *("/tmp", "/var/lib/condorpool"),
    *("/etc/condorpool/credentials", "/etc/condorpool/settings"),
)


class StatelessRole(PodRole):
    """A daemon that can start on any node: the operator keeps its state in a ConfigMap."""

    storage: Size = "1Gi"
    """The size of its scratch volume, which goes with its pod."""
    storage_class_name: Text | None = None
    """The class of that volume. By default it is on the node's own disk."""


class Collector(StatelessRole):
    shards: Shards = "auto"
    """How many processes hold the workers' ads and connections. With `auto` the operator decides
    from their duty cycles."""
    shards_per_pod: int | None = Field(default=None, ge=1, le=MAX_SHARDS)
    """The most shards in one pod. By default a pod has one for each of its CPUs with `auto`, and
    all of them otherwise."""
    max_pods: int = Field(default=4, ge=1, le=MAX_SHARDS)
    """The most pods over which the operator spreads shards with `auto`."""
    max_duty_cycle: int = Field(default=60, ge=1, le=95)
    """The percentage of a CPU above which the operator counts a shard as overloaded."""


class Schedd(PodRole):
    model_config = ConfigDict(
        json_schema_extra=rules(
            {
                "!has(self.storage) || "
                "!quantity(self.storage).isLessThan(quantity(oldSelf.storage))": (
                    "storage can grow, but not shrink"
                ),
                "(has(self.storageClassName) ? self.storageClassName : '') == "
                "(has(oldSelf.storageClassName) ? oldSelf.storageClassName : '')": (
                    "storageClassName cannot change"
                ),
            }
        )
    )

    replicas: int = Field(default=1, ge=1, le=32)
    """How many schedds. One is removed only when its queue is empty."""
    storage: Size = "10Gi"
    """The size of each schedd's volume, for queue, history and spool. It can grow, but not
    shrink."""
    storage_class_name: Text | None = None
    """The class of those volumes, by default the cluster's. It cannot change. Choose block storage
    that other nodes can attach."""


class Autoscale(Model):
    model_config = ConfigDict(
        json_schema_extra=rules({"self.min <= self.max": "min must not be above max"})
    )

    min: int = Field(default=0, ge=0, le=MAX_WORKERS)
    """The fewest workers."""
    max: int = Field(ge=0, le=MAX_WORKERS)
    """The most workers."""
    calm_period: Duration = Field(default="5m", validate_default=True)
    """How long workers must have been unneeded before they are removed."""
    max_starting: int | None = Field(default=None, ge=1)
    """The most workers that may be starting at once. By default the operator decides."""

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.min > self.max:
            raise ValueError("min must not be above max")
        return self


class Configured(Model):
    """What can be given HTCondor's knobs."""

    config: Knobs = Field(default={}, max_length=2000)
    """HTCondor knobs, by name. Changes are live within seconds."""
    config_text: str | None = Field(default=None, max_length=200_000)
    """Text in HTCondor's configuration language, read before `config`."""


class WorkerGroup(Configured, PodRole):
    replicas: int = Field(default=1, ge=0, le=MAX_WORKERS)
    """How many workers. Scaling the StatefulSet itself stands until this changes. Ignored with
    `autoscale`."""
    autoscale: Autoscale | None = None
    """Size the group from the queue."""
    drain_timeout: Duration = Field(default="1h", validate_default=True)
    """How long a worker that must go lets its jobs finish, before it vacates them."""
    max_unavailable: int | None = Field(default=None, ge=1)
    """The most workers that an upgrade takes out of service at once. By default a quarter."""
    image: Text | None = None
    """The group's own image. It may be any image."""
    resources: Resources = Resources()
    """Each worker's size. It advertises its limits, or else its requests, or else one CPU and 2Gi
    of memory for each CPU, which it then also requests, as far as a LimitRange allows."""
    shm_size: Size | None = None
    """The size of `/dev/shm`, by default half of the worker's memory. What a job puts there counts
    as its memory."""
    ingress_from: list[FreeForm] = Field(default=[], max_length=32)
    """Who may connect into this group's jobs, as peers of a NetworkPolicy: each has a
    `podSelector`, a `namespaceSelector` or an `ipBlock`. By default nobody can."""


class Site(Configured):
    name: Label
    """The site's name. Its join file is in the Secret `POOL-site-NAME`."""


UnixId = Annotated[int, Field(ge=1, le=2**31 - 1)]
SecretName = Annotated[str, Field(pattern="^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$", max_length=253)]


class PullSecret(Model):
    name: Text
    """A Secret in the pool's namespace."""


class User(Model):
    name: str = Field(pattern="^[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$", max_length=63)
    """The owner of this user's jobs. The credential is in the Secret `POOL-user-NAME`, with
    NAME in lower case, and `-` for `_` and `.`."""
    admin: bool = False
    """Whether the user may act on everyone's jobs, and on the pool."""
    kubernetes_users: list[Text] = Field(default=[], max_length=100)
    """The Kubernetes users who may be this user. The operator makes the Role that they need."""
    kubernetes_groups: list[Text] = Field(default=[], max_length=100)
    """The Kubernetes groups whose members may be this user."""
    uid: UnixId | None = None
    """The Unix user id of this user's on-demand workers and access point."""
    gid: UnixId | None = None
    """Their group id, by default the same number as `uid`."""
    groups: list[UnixId] = Field(default=[], max_length=100)
    """Their further group ids."""
    secrets: list[SecretName] = Field(default=[], max_length=32)
    """Secrets in the pool's namespace. This user's jobs alone find each in
    `$_CONDOR_CREDS/NAME`."""
    image_pull_secrets: list[PullSecret] = Field(default=[], max_length=32)
    """Secrets for pulling the images of this user's jobs."""

    @property
    def label(self) -> str:
        """The name, as Kubernetes can spell it."""
        return self.name.lower().replace("_", "-").replace(".", "-")


class Expose(Model):
    type: Literal["LoadBalancer", "NodePort"]
    """The kind of Service that publishes the collector, its shards and the schedds."""
    host: str | None = Field(default=None, pattern="^[-A-Za-z0-9.:]+$", max_length=253)
    """The name or address that outsiders dial. By default the load balancer's, or a node's."""
    annotations: dict[str, str] = {}
    """Annotations for all those Services."""
    service_annotations: dict[str, dict[str, str]] = {}
    """Further annotations for one of them, such as a static address or a DNS name, by the name of
    its daemon: `collector`, `collector-1`, `schedd-0`..."""
    source_ranges: list[Text] = []
    """The networks (CIDR) that a load balancer lets in. By default all."""


class SharedVolume(Model):
    name: Label
    """The volume's name in the pod."""
    claim_name: Text
    """A PersistentVolumeClaim in the pool's namespace that many pods can mount."""
    mount_path: str = Field(pattern="^/.+", max_length=512)
    """Where jobs see it."""
    read_only: bool = False
    """Whether jobs can only read it."""

    @field_validator("mount_path")
    @classmethod
    def _is_free(cls, path: str) -> str:
        if path in _OWN_MOUNTS:
            raise ValueError(f"the worker has a volume of its own at {path}")
        return path


class Certificates(Model):
    lifetime: Duration = Field(default="90d", validate_default=True, ge=60)
    """How long a certificate lasts. It is renewed after a third of that."""
    authority_lifetime: Duration = Field(default="3650d", validate_default=True)
    """How long the pool's CA lasts. It is replaced, with overlap, after half of that."""
    overlap: Duration = Field(default="1d", validate_default=True)
    """How long an old and a new CA are both trusted, before and again after certificates move to
    the new one. At most a third of `lifetime` is used."""
    rotation: int = Field(default=0, ge=0)
    """Change this number to replace the CA and every certificate."""

    @model_validator(mode="after")
    def _authority_outlasts(self) -> Self:
        if self.authority_lifetime < 4 * self.lifetime:
            raise ValueError("authorityLifetime must be at least four times lifetime")
        return self


class PoolSpec(Configured):
    collector: Collector = Collector()
    """The collector, and its shards."""
    negotiator: StatelessRole = StatelessRole()
    """The negotiator."""
    schedd: Schedd = Schedd()
    """The schedds, which hold the queue."""
    workers: dict[Label, WorkerGroup] = Field(
        default={"default": {"replicas": 2}},
        validate_default=True,
        max_length=100,
        json_schema_extra=rules(
            {
                f"self.all(group, group.matches('{LABEL}'))": (
                    "a group's name must be lower-case letters, digits and '-', led by a letter"
                )
            }
        ),
    )
    """Groups of alike workers, by name: one StatefulSet for each."""
    on_demand: OnDemand = OnDemand()
    """Workers that are started for one owner, in the image that their jobs name."""
    access_points: AccessPoints = AccessPoints()
    """The pods, one for each user, in which `kubectl condor shell` and detached work run."""
    tuning: Tuning = "Auto"
    """Whether the operator tunes the pool, only advises, or does neither."""
    isolation: Literal["BestEffort", "Required"] = "BestEffort"
    """With `Required`, a worker that cannot isolate jobs from each other runs none."""
    users: list[User] = Field(default=[], max_length=2000, json_schema_extra=keyed_by("name"))
    """Who gets a credential. Removing an entry ends that user's access."""
    sites: list[Site] = Field(default=[], max_length=200, json_schema_extra=keyed_by("name"))
    """Places outside the cluster whose workers may join. Removing an entry revokes them."""
    expose: Expose | None = None
    """Publish the pool to workers outside the cluster."""
    certificates: Certificates = Certificates()
    """The lifetimes of the pool's certificates."""
    shared_volumes: list[SharedVolume] = Field(
        default=[], max_length=32, json_schema_extra=keyed_by("name")
    )
    """Volumes mounted in every worker. Their owners and modes are left as they are, and decide
    what jobs may read and write."""
    disruption_budget: bool = True
    """Whether a PodDisruptionBudget keeps busy workers from being evicted. It exists only while a
    worker is busy."""
    backup: Backup | None = None
    """Back up the schedds on a schedule."""
    restore: Restore | None = None
    """Start each schedd that has no queue from a backup."""
    image: Text | None = None
    """The daemons' image, by default the one that came with the operator."""
    image_pull_policy: Literal["Always", "IfNotPresent", "Never"] | None = None
    """The pull policy of every pod."""
    image_pull_secrets: list[PullSecret] = []
    """Secrets for pulling images, for every pod."""
    paused: bool = False
    """While true the operator changes nothing in the pool, and only reports on it."""

    @model_validator(mode="after")
    def _names_are_distinct(self) -> Self:
        # A worker's certificate names its group or its site, so those share one set of names.
        names = {
            "users": [user.label for user in self.users],
            "sharedVolumes": [volume.name for volume in self.shared_volumes],
            "sharedVolumes' paths": [volume.mount_path for volume in self.shared_volumes],
            "workers and sites": [*self.workers, *(site.name for site in self.sites)],
        }
        for field, entries in names.items():
            for name, count in Counter(entries).items():
                if count > 1:
                    raise ValueError(f"the name {name!r} is used twice in {field}")
        return self


class Metadata(Model):
    model_config = ConfigDict(extra="ignore")

    name: Label = "local"
    namespace: str = "default"


class CondorPool(Model):
    """An HTCondor-style pool: a collector, a negotiator, schedds and groups of workers."""

    metadata: Metadata = Metadata()
    spec: PoolSpec = PoolSpec()
    """The pool that is wanted. An empty spec gives a working one."""
