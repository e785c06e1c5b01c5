"""Kubernetes objects: the kinds that the operator touches, and what it reads from them."""

import json
import re
from base64 import b64decode
from datetime import datetime
from enum import Enum
from typing import Any, NamedTuple, Self

from condorpool.spec import API_VERSION, KIND
from condorpool_operator import names

Object = dict[str, Any]
"""An object, or a part of one, as the API server sends it."""

_NOT_AN_ERROR = {"ContainerCreating", "PodInitializing"}


class Kind(Enum):
    """A kind of object, with its place in the API."""

    POOL = (API_VERSION, KIND, "condorpools")
    SECRET = ("v1", "Secret", "secrets")
    CONFIG_MAP = ("v1", "ConfigMap", "configmaps")
    SERVICE = ("v1", "Service", "services")
    NETWORK_POLICY = ("networking.k8s.io/v1", "NetworkPolicy", "networkpolicies")
    PDB = ("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets")
    STATEFUL_SET = ("apps/v1", "StatefulSet", "statefulsets")
    POD = ("v1", "Pod", "pods")
    PVC = ("v1", "PersistentVolumeClaim", "persistentvolumeclaims")
    ROLE = ("rbac.authorization.k8s.io/v1", "Role", "roles")
    ROLE_BINDING = ("rbac.authorization.k8s.io/v1", "RoleBinding", "rolebindings")
    CRON_JOB = ("batch/v1", "CronJob", "cronjobs")
    LIMIT_RANGE = ("v1", "LimitRange", "limitranges")
    PV = ("v1", "PersistentVolume", "persistentvolumes")
    VOLUME_ATTACHMENT = ("storage.k8s.io/v1", "VolumeAttachment", "volumeattachments")
    NODE = ("v1", "Node", "nodes")
    EVENT = ("v1", "Event", "events")
    LEASE = ("coordination.k8s.io/v1", "Lease", "leases")
    CRD = ("apiextensions.k8s.io/v1", "CustomResourceDefinition", "customresourcedefinitions")

    def __init__(self, api_version: str, title: str, plural: str) -> None:
        self.api_version, self.title, self.plural = api_version, title, plural

    @classmethod
    def of(cls, manifest: Object) -> "Kind":
        return next(kind for kind in cls if kind.title == manifest["kind"])

    def path(self, namespace: str, name: str = "") -> str:
        root = "apis" if "/" in self.api_version else "api"
        scope = namespace and f"namespaces/{namespace}"
        return "/" + "/".join(filter(None, (root, self.api_version, scope, self.plural, name)))


LABELLED = (
    *(Kind.SECRET, Kind.CONFIG_MAP, Kind.SERVICE, Kind.NETWORK_POLICY, Kind.PDB),
    *(Kind.STATEFUL_SET, Kind.PVC, Kind.ROLE, Kind.ROLE_BINDING, Kind.CRON_JOB),
)
"""The kinds that belong to a pool by its label, and that Kopf watches. Pods have a reflector."""


def dig(tree: Object | None, *path: str, default: object = None) -> Any:
    """What lies at `path`, or `default` if any step of it is missing."""
    for key in path:
        tree = tree.get(key) if tree else None
    return default if tree is None else tree


def as_yaml(value: object) -> str:
    """JSON is YAML, but for characters beyond ASCII, which only YAML's own escape keeps intact."""
    text = json.dumps(value, ensure_ascii=False)
    return re.sub("[^ -~]", lambda found: f"\\U{ord(found[0]):08x}", text)


def name_of(body: Object) -> str:
    return str(body["metadata"]["name"])


def created_at(body: Object) -> float:
    return _seconds(body["metadata"]["creationTimestamp"])


def secret_files(secret: Object) -> dict[str, str]:
    data = secret.get("data") or {}
    return {name: b64decode(text).decode(errors="replace") for name, text in data.items()}


class OomKill(NamedTuple):
    """The kernel's killing of a container for its memory."""

    time: float
    limit: str
    """Empty if it has none, so that its node ran out."""


class Pod(NamedTuple):
    """The fields of a Pod that the operator decides by."""

    name: str
    uid: str = ""
    created: float = 0.0
    pool_uid: str = ""
    role: str = ""
    group: str = ""
    revision: str = ""
    node: str = ""
    ip: str = ""
    node_ip: str = ""
    running: bool = False
    ready: bool = False
    stopped: bool = False
    """Its daemon has not started, or has exited. If the kubelet does not know, this is false."""
    finished: bool = False
    """The kubelet saw its daemon exit, and will not start it again."""
    grace: int | None = None
    """The seconds that it was given to end, once it is being deleted."""
    deadline: float = 0.0
    """When those are over."""
    is_hurried: bool = False
    """Whether they are fewer than it asks for."""
    evicted: bool = False
    """The kubelet has stopped it, to free the node's resources or for passing its own limits."""
    unreported: bool = False
    """The control plane has marked it unready, as its kubelet is silent."""
    problem: str = ""
    image_error: str = ""
    """Why the kubelet cannot pull or start its daemon's image."""
    oom_kill: OomKill | None = None
    """If that is how its daemon last ended."""
    marked_busy: bool = False
    marked_credential: str = ""
    untold_digest: str = ""
    """What its annotation should say of the image that it runs, if it does not yet."""
    rights: str = ""
    home_ids: str | None = None
    """This and `rights` are the annotations of an access point."""
    version: int = 0

    @classmethod
    def of(cls, body: Object) -> Self:
        metadata, status = body["metadata"], body.get("status", {})
        labels, notes = metadata.get("labels", {}), metadata.get("annotations", {})
        states = {each["name"]: each["state"] for each in status.get("containerStatuses", [])}
        state = states.get(names.CONTAINER, {})
        unknown = dig(state, "terminated", "reason") == "ContainerStatusUnknown"
        exited = "terminated" in state and not unknown
        ready, containers = (condition_of(status, each) for each in ("Ready", "ContainersReady"))
        is_marked = (ready.get("status"), containers.get("status")) == ("False", "True")
        grace = metadata.get("deletionGracePeriodSeconds")
        usual_grace = dig(body, "spec", "terminationGracePeriodSeconds", default=0)
        digest = _digest_note(body)
        return cls(
            name=metadata["name"],
            uid=metadata["uid"],
            created=created_at(body),
            pool_uid=labels.get(names.POOL_UID, ""),
            role=labels.get(names.ROLE, ""),
            group=labels.get(names.GROUP, ""),
            revision=labels.get("controller-revision-hash", ""),
            node=dig(body, "spec", "nodeName", default=""),
            ip=status.get("podIP", ""),
            node_ip=status.get("hostIP", ""),
            running="running" in state,
            ready=ready.get("status") == "True",
            stopped="running" not in state and not unknown,
            finished=exited and status.get("phase") in ("Succeeded", "Failed"),
            grace=grace,
            deadline=_seconds(metadata.get("deletionTimestamp")),
            is_hurried=grace is not None and grace < usual_grace,
            evicted=(status.get("phase"), status.get("reason")) == ("Failed", "Evicted"),
            unreported=is_marked and not dig(body, "spec", "readinessGates"),
            problem=_problem(status),
            image_error=_image_error(status),
            oom_kill=_oom_kill(body),
            marked_busy=names.BUSY in labels,
            marked_credential=notes.get(names.CREDENTIAL, ""),
            untold_digest="" if digest == notes.get(names.DIGEST) else digest,
            rights=notes.get(names.RIGHTS, ""),
            home_ids=notes.get(names.HOME_IDS),
            version=int(metadata.get("resourceVersion", 0)),
        )

    @property
    def ordinal(self) -> int:
        return int(self.name.rpartition("-")[2])

    @property
    def terminating(self) -> bool:
        return self.grace is not None


def revision_of(stateful_set: Object | None) -> str:
    """The revision of a StatefulSet's new pods, or "" while its controller has yet to say."""
    status = dig(stateful_set, "status", default={})
    seen = status.get("observedGeneration") == dig(stateful_set, "metadata", "generation")
    return str(status.get("updateRevision", "")) if seen else ""


def condition_of(status: Object, kind: str) -> Object:
    return next((each for each in status.get("conditions", []) if each["type"] == kind), {})


def _seconds(timestamp: str | None) -> float:
    return datetime.fromisoformat(timestamp).timestamp() if timestamp else 0.0


def _problem(status: Object) -> str:
    scheduled = condition_of(status, "PodScheduled")
    causes = [scheduled] if scheduled.get("status") == "False" else []
    for container in status.get("initContainerStatuses", []) + status.get("containerStatuses", []):
        waiting = dig(container, "state", "waiting")
        if waiting and waiting.get("reason") == "CrashLoopBackOff":
            causes.append(waiting | {"message": _last_words(container)})
        elif waiting and waiting.get("reason") not in _NOT_AN_ERROR:
            causes.append(waiting)
    return f"{causes[0].get('reason')}: {causes[0].get('message', '')}"[:400] if causes else ""


def _image_error(status: Object) -> str:
    ours = [each for each in status.get("containerStatuses", []) if each["name"] == names.CONTAINER]
    problem = _problem({"containerStatuses": ours})
    return "" if "pull QPS exceeded" in problem else problem  # the kubelet's own rate limit


def _digest_note(pod: Object) -> str:
    """For a worker from the runtime. It has the container's start, as each may pull an image."""
    if all(each["name"] != names.RUNTIME for each in dig(pod, "spec", "volumes", default=[])):
        return ""
    for status in dig(pod, "status", "containerStatuses", default=[]):
        started = dig(status, "state", "running", "startedAt")
        if status["name"] == names.CONTAINER and started and status.get("imageID"):
            return f"{_seconds(started):.0f} {status['imageID']}"
    return ""


def _oom_kill(body: Object) -> OomKill | None:
    def ours(*path: str) -> Object | None:
        listed = dig(body, *path, default=[])
        return next((each for each in listed if each["name"] == names.CONTAINER), None)

    status = ours("status", "containerStatuses")
    ended = dig(status, "state", "terminated") or dig(status, "lastState", "terminated")
    if dig(ended, "reason") != "OOMKilled":
        return None
    limit = dig(ours("spec", "containers"), "resources", "limits", "memory", default="")
    return OomKill(_seconds(ended.get("finishedAt")), limit)


def _last_words(container: Object) -> str:
    """The end of a container's log or, if the kernel killed it, that."""
    ended = dig(container, "lastState", "terminated", default={})
    if ended.get("reason") == "OOMKilled":
        return "it was killed at its memory limit (OOMKilled)"
    last_line = ended.get("message", "").strip().rpartition("\n")[2]
    return last_line or f"it exited with status {ended.get('exitCode')}"
