"""The public names of a pool's objects: labels, annotations, and what each child is called."""

import re
from hashlib import sha256
from typing import NamedTuple

from condorpool.spec import API_GROUP

POOL = f"{API_GROUP}/pool"
POOL_UID = f"{API_GROUP}/pool-uid"
ROLE = f"{API_GROUP}/role"
GROUP = f"{API_GROUP}/group"
BUSY = f"{API_GROUP}/busy"
ON_DEMAND = f"{API_GROUP}/on-demand"
USER = f"{API_GROUP}/user"

JOB_OWNER = f"{API_GROUP}/job-owner"
WORKER_CLASS = f"{API_GROUP}/worker-class"
SIZE = f"{API_GROUP}/size"
RESTART_KNOBS = f"{API_GROUP}/restart-knobs"
CREDENTIAL = f"{API_GROUP}/credential"
DIGEST = f"{API_GROUP}/image-digest"
RETRIED_AT = f"{API_GROUP}/retried-at"
IMAGE = f"{API_GROUP}/image"
MAY_HAVE_WORK = f"{API_GROUP}/may-have-work"
RIGHTS = f"{API_GROUP}/rights"
MACHINE_ID = f"{API_GROUP}/machine-id"
HOME_IDS = f"{API_GROUP}/home-ids"
"""On a home's claim, the user and group that it was given to. Also on the pod that does that."""

MANAGED_BY = "app.kubernetes.io/managed-by"

CENTRAL = ("collector", "negotiator", "schedd")
"""The roles but the workers', in the order in which they are upgraded."""
STATELESS = ("collector", "negotiator")
"""Those whose state the operator keeps, in the ConfigMap `POOL-ROLE-state`."""
SAVED_FILE = "state.json.gz"

ACCESS = "access"
"""The role of access points."""
HOME = "home"
"""Their volume, and the start of its claim's name."""

CONTAINER = "condor"
RUNTIME = "condor-runtime"
"""The init container and the volume that bring a worker into any image."""
MANAGER = "condorpool-operator"

MAX_NAMES = 52 - len("-worker-")
"""Kubernetes cannot make the pods of a StatefulSet whose name is longer than 52."""


class Owner(NamedTuple):
    """The pool that owns an object. A later pool of the same name has another UID."""

    namespace: str
    name: str
    uid: str

    def child(self, part: str) -> str:
        return f"{self.name}-{part}"

    def part(self, child: str) -> str:
        return child.removeprefix(f"{self.name}-")

    def host(self, part: str) -> str:
        return f"{self.child(part)}.{self.namespace}.svc"

    def selector(self, role: str, group: str = "") -> dict[str, str]:
        return {POOL: self.name, ROLE: role} | ({GROUP: group} if group else {})


def user_label(pool: Owner, user: str) -> str:
    """The name, if Kubernetes can spell it. No two users get the same, even one after the other."""
    room = MAX_NAMES - len(pool.name)
    if len(user) <= room and re.fullmatch("[a-z0-9]+(-[a-z0-9]+)*", user):
        return user
    start = re.sub("[^a-z0-9]", "", user.lower())[: max(1, room - 10)]
    return f"{start}--{sha256(user.encode()).hexdigest()[:8]}"


def access_part(pool: Owner, user: str) -> str:
    """The name of a user's access point, less the pool's."""
    return f"{ACCESS}-{user_label(pool, user)}"
