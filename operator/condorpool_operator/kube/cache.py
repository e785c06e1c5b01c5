"""A cache of one pool's Kubernetes objects, like an informer's.

Lists, watch events and the answers to our own writes arrive in any order. The highest
resourceVersion wins, so a late event never replaces a newer object. Kopf's indices would not do:
they do not hold our own writes at once.
"""

from collections.abc import Mapping
from typing import Any

from condorpool_operator.kube.objects import Kind, Object, Pod, name_of


def _identity(kept: Object | Pod) -> tuple[str, str, int]:
    """Its name, UID and resourceVersion."""
    if isinstance(kept, Pod):
        return kept.name, kept.uid, kept.version
    return name_of(kept), kept["metadata"]["uid"], int(kept["metadata"]["resourceVersion"])


class Cache:
    """The objects by kind and name. It may lag behind the API server.

    Of a pod it keeps only a `Pod`, in `pods`, since there may be tens of thousands.
    """

    def __init__(self) -> None:
        self._objects: dict[Kind, dict[str, Any]] = {kind: {} for kind in Kind}
        self._listed = dict.fromkeys(Kind, 0)
        self._events: dict[str, tuple[Kind, Object | Pod, bool]] = {}
        self._pod_list: tuple[dict[str, Pod], int] | None = None

    def __getitem__(self, kind: Kind) -> Mapping[str, Object]:
        return self._objects[kind]

    @property
    def pods(self) -> Mapping[str, Pod]:
        return self._objects[Kind.POD]

    def preconditions(self, kind: Kind, name: str) -> Object:
        """Those that only this very version of the object meets."""
        _, uid, version = _identity(self._objects[kind][name])
        return {"uid": uid, "resourceVersion": str(version)}

    def load(self, kind: Kind, listing: Object) -> None:
        self._objects[kind] = {name_of(body): body for body in listing["items"]}
        self._listed[kind] = int(listing["metadata"]["resourceVersion"])

    def put(self, kind: Kind, body: Object) -> None:
        self._objects[kind][name_of(body)] = Pod.of(body) if kind is Kind.POD else body

    def drop(self, kind: Kind, name: str) -> None:
        self._objects[kind].pop(name, None)

    def notice(self, kind: Kind, seen: Object | Pod, deleted: bool) -> None:
        """Keep an event for `apply_events`, so that nothing changes under a pass."""
        self._events[_identity(seen)[1]] = (kind, seen, deleted)

    def notice_pods(self, pods: dict[str, Pod], version: int) -> None:
        """Likewise keep a list of all pods, which replaces the events before it."""
        self._pod_list = pods, version
        self._events = {uid: each for uid, each in self._events.items() if each[0] is not Kind.POD}

    def apply_events(self) -> None:
        if self._pod_list:
            self._objects[Kind.POD], self._listed[Kind.POD] = self._pod_list
            self._pod_list = None
        for kind, seen, deleted in self._events.values():
            name, _, version = _identity(seen)
            known = self._objects[kind].get(name)
            if version <= self._listed[kind] or (known and version < _identity(known)[2]):
                continue
            if deleted:
                self.drop(kind, name)
            else:
                self._objects[kind][name] = seen
        self._events.clear()
