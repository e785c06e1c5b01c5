"""Pods and Nodes as a kubelet leaves them. The first of each goes through the API server."""

import uuid
from hashlib import sha256

from benchmarks.operator_scale.control_plane import ControlPlane
from condorpool_operator import names
from condorpool_operator.kube.objects import Kind, Object, name_of

REVISION = "5d8f7c9b64"
THEN = "2026-01-01T00:00:00Z"
_POD_CONDITIONS = (
    *("PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled"),
)


def uid_of(name: str) -> str:
    return str(uuid.uuid5(uuid.NAMESPACE_DNS, name))


def copy_of(model: Object, name: str) -> Object:
    metadata = model["metadata"] | {"name": name, "uid": uid_of(name), "resourceVersion": ""}
    return model | {"metadata": metadata}


async def first_pod(plane: ControlPlane, stateful_set: Object, ip: str) -> Object:
    parent, template = name_of(stateful_set), stateful_set["spec"]["template"]
    namespace, name = stateful_set["metadata"]["namespace"], f"{parent}-0"
    labels = template["metadata"]["labels"] | {
        "controller-revision-hash": REVISION,
        "apps.kubernetes.io/pod-index": "0",
        "statefulset.kubernetes.io/pod-name": name,
    }
    if labels[names.ROLE] == "worker":
        labels[names.BUSY] = "true"
    owner = {"apiVersion": "apps/v1", "kind": "StatefulSet", "name": parent, "controller": True}
    owners = [owner | {"uid": stateful_set["metadata"]["uid"], "blockOwnerDeletion": True}]
    metadata = template["metadata"] | {"name": name, "labels": labels, "ownerReferences": owners}
    spec = template["spec"] | {"nodeName": "node-0", "hostname": name, "subdomain": parent}
    if stateful_set["spec"].get("volumeClaimTemplates"):
        claim = {"name": "state", "persistentVolumeClaim": {"claimName": f"state-{name}"}}
        spec["volumes"] = [*spec["volumes"], claim]
    await plane.create(Kind.POD.path(namespace), {"metadata": metadata, "spec": spec})
    status = _pod_status(spec["containers"][0], ip)
    return await plane.patch(f"{Kind.POD.path(namespace, name)}/status", {"status": status})


def _pod_status(container: Object, ip: str) -> Object:
    digest = sha256().hexdigest()
    mounts = [
        each | ({"recursiveReadOnly": "Disabled"} if each.get("readOnly") else {})
        for each in container["volumeMounts"]
    ]
    return {
        "phase": "Running",
        "observedGeneration": 1,
        "startTime": THEN,
        "hostIP": "10.0.0.1",
        "hostIPs": [{"ip": "10.0.0.1"}],
        "podIP": ip,
        "podIPs": [{"ip": ip}],
        "conditions": [
            {"type": kind, "status": "True", "lastTransitionTime": THEN, "observedGeneration": 1}
            for kind in _POD_CONDITIONS
        ],
        "containerStatuses": [
            {
                "name": container["name"],
                "image": container["image"],
                "imageID": f"{container['image']}@sha256:{digest}",
                "containerID": f"containerd://{digest}",
                "ready": True,
                "started": True,
                "restartCount": 0,
                "state": {"running": {"startedAt": THEN}},
                "resources": container["resources"],
                "allocatedResources": container["resources"].get("requests", {}),
                "volumeMounts": mounts,
                "user": {"linux": {"uid": 10001, "gid": 10001, "supplementalGroups": [10001]}},
            }
        ],
    }


async def first_node(plane: ControlPlane) -> Object:
    """With the 50 images that a kubelet reports at most."""
    labels = {"kubernetes.io/arch": "amd64", "kubernetes.io/hostname": "node-0"}
    labels |= {f"example.org/label-{number}": "some-value" for number in range(20)}
    await plane.create(Kind.NODE.path(""), {"metadata": {"name": "node-0", "labels": labels}})
    sizes = {"cpu": "16", "memory": "64Gi", "ephemeral-storage": "200Gi", "pods": "110"}
    healthy = dict.fromkeys(("MemoryPressure", "DiskPressure", "PIDPressure"), "False")
    times = {"lastHeartbeatTime": THEN, "lastTransitionTime": THEN}
    images = (f"example.org/team/image-{number}" for number in range(50))
    status = {
        "capacity": sizes,
        "allocatable": sizes,
        "addresses": [{"type": "InternalIP", "address": "10.0.0.1"}],
        "conditions": [
            {"type": kind, "status": holds, "reason": f"Kubelet{kind}", **times}
            for kind, holds in (healthy | {"Ready": "True"}).items()
        ],
        "images": [
            {"names": [f"{each}@sha256:{sha256().hexdigest()}", f"{each}:1"], "sizeBytes": 10**8}
            for each in images
        ],
    }
    return await plane.patch(f"{Kind.NODE.path('', 'node-0')}/status", {"status": status})
