"""Which of a pool's shared volumes a pod has, once the admin's templates are merged over it."""

import os

from condorpool.spec.model import PoolSpec, SharedVolume
from condorpool.spec.pods import PodRole

_UNFIT_FOR_A_KNOB = frozenset(",$\n")


def mounted_volumes(spec: PoolSpec, *roles: PodRole) -> dict[str, bool]:
    """By mount path, whether it is writable. One that a template has replaced is left out."""
    found = {}
    for volume in spec.shared_volumes:
        fields = _fields(volume, roles)
        is_same = (fields["name"], fields["claimName"]) == (_name(volume), volume.claim_name)
        is_whole = not (fields.get("subPath") or fields.get("subPathExpr"))
        if is_same and is_whole and _UNFIT_FOR_A_KNOB.isdisjoint(volume.mount_path):
            is_read_only = fields["readOnly"] or fields["claimIsReadOnly"]
            found[os.path.normpath(volume.mount_path)] = not is_read_only
    return found


def _name(volume: SharedVolume) -> str:
    return f"shared-{volume.name}"


def _fields(volume: SharedVolume, roles: tuple[PodRole, ...]) -> dict[str, object]:
    """Those of its mount and of its claim."""
    mount: dict[str, object] = {"name": _name(volume), "readOnly": volume.read_only}
    claim: dict[str, object] = {"claimName": volume.claim_name, "readOnly": volume.read_only}
    for role in roles:
        for container in role.entries("spec", "containers"):
            mounts = container.get("volumeMounts") if container.get("name") == "condor" else None
            for each in mounts if isinstance(mounts, list) else ():
                if isinstance(each, dict) and each.get("mountPath") == volume.mount_path:
                    mount |= each
        for each in role.entries("spec", "volumes"):
            if each.get("name") == _name(volume) and "persistentVolumeClaim" in each:
                given = each["persistentVolumeClaim"]
                claim |= given if isinstance(given, dict) else {"claimName": None}
    return mount | {"claimName": claim["claimName"], "claimIsReadOnly": claim["readOnly"]}
