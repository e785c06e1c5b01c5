"""Every write to one pool's objects.

A write that would change nothing is not sent, so a settled pool causes none. One that is refused
holds up no other: it is noted in `problems`, and not repeated for a while.
"""

import logging
import time
from collections.abc import Awaitable, Callable, Collection
from typing import NamedTuple

from condorpool.spec import API_VERSION, KIND
from condorpool_operator.kube.api import Api, ApiError
from condorpool_operator.kube.cache import Cache
from condorpool_operator.kube.objects import Kind, Object, dig, name_of
from condorpool_operator.kube.ownership import CONTENT, is_ours, reclaimed_fields
from condorpool_operator.names import MANAGER, Owner
from condorpool_operator.status import timestamp

RETRY_AFTER = 15.0

log = logging.getLogger(__name__)


class _Refusal(NamedTuple):
    request: Object
    message: str
    until: float


class Writer:
    """Applies, patches and deletes a pool's objects, and puts the results in the cache."""

    def __init__(self, api: Api, cache: Cache, owner: Owner) -> None:
        self.problems: list[str] = []
        self._api, self._cache, self._owner = api, cache, owner
        self._applied: dict[tuple[Kind, str], tuple[Object, list[object]]] = {}
        self._refused: dict[tuple[str, Kind, str], _Refusal] = {}

    async def apply(self, manifest: Object, *, if_unchanged: bool = False) -> bool:
        """Make a child as `manifest` says, and tell whether it now is.

        With `if_unchanged`, only if nobody has changed it since we last saw it.
        """
        kind, name = Kind.of(manifest), name_of(manifest)
        live = self._cache[kind].get(name)
        if live and self._applied.get((kind, name)) == (manifest, _content(live)):
            return True
        if done := await self._try(
            "apply", kind, name, manifest, lambda: self._apply(kind, manifest, if_unchanged)
        ):
            self._applied[kind, name] = (manifest, _content(self._cache[kind][name]))
        return done

    async def patch(self, kind: Kind, name: str, changes: Object) -> bool:
        async def send() -> None:
            answer = await self._api.patch(kind, self._owner.namespace, name, changes)
            self._cache.put(kind, answer)

        return await self._try("patch", kind, name, changes, send)

    async def delete(
        self, kind: Kind, name: str, *, force: bool = False, if_unchanged: bool = False
    ) -> bool:
        """Delete the object that we saw, and never a successor of its name."""
        seen = self._cache.preconditions(kind, name)
        options: Object = {"preconditions": seen if if_unchanged else {"uid": seen["uid"]}}
        if force:
            options["gracePeriodSeconds"] = 0

        async def send() -> None:
            answer = await self._api.delete(kind, self._owner.namespace, name, options)
            self._applied.pop((kind, name), None)
            if dig(answer, "metadata", "deletionTimestamp"):
                self._cache.put(kind, answer)
            else:
                self._cache.drop(kind, name)

        return await self._try("delete", kind, name, options, send)

    async def apply_all(
        self, kind: Kind, manifests: Collection[Object], keep: Collection[str] = ()
    ) -> None:
        """Apply `manifests`, and delete every other child of their kind that we made."""
        for manifest in manifests:
            await self.apply(manifest)
        wanted = {*map(name_of, manifests), *keep}
        for name, body in list(self._cache[kind].items()):
            metadata = body["metadata"]
            made = "ownerReferences" in metadata and is_ours(body, self._owner)
            if made and name not in wanted and "deletionTimestamp" not in metadata:
                await self.delete(kind, name)

    async def set_status(self, status: Object) -> None:
        metadata = {"namespace": self._owner.namespace, "name": self._owner.name}
        manifest = {"apiVersion": API_VERSION, "kind": KIND, "metadata": metadata, "status": status}
        self._cache.put(Kind.POOL, await self._api.apply(manifest, part="/status"))

    async def event(self, reason: str, message: str, *, warning: bool = False) -> None:
        owner, now = self._owner, timestamp(time.time())
        log.log(logging.WARNING if warning else logging.INFO, "%s/%s: %s", *owner[:2], message)
        event = {
            "metadata": {"generateName": f"{owner.name}-"},
            "involvedObject": {"apiVersion": API_VERSION, "kind": KIND, **owner._asdict()},
            "type": "Warning" if warning else "Normal",
            "reason": reason,
            "message": message[:1024],
            "source": {"component": MANAGER},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }
        try:
            await self._api.create(Kind.EVENT, owner.namespace, event)
        except ApiError as error:
            log.warning("cannot record that event: %s", error)

    async def _apply(self, kind: Kind, manifest: Object, if_unchanged: bool) -> None:
        namespace, name = self._owner.namespace, name_of(manifest)
        live = self._cache[kind].get(name) or await self._api.get(kind, namespace, name)
        if live and not is_ours(live, self._owner):
            leaving = name in self._cache[kind]  # an earlier pool's, whose deletion will wake us
            raise ApiError(409 if leaving else 403, "it exists, and does not belong to this pool")
        if live and if_unchanged and name not in self._cache[kind]:
            self._cache.put(kind, live)
            raise ApiError(409, "the manifest was made as if it did not exist")
        if live and (fields := reclaimed_fields(live)):
            version = live["metadata"]["resourceVersion"]
            changes = {"metadata": {"managedFields": fields, "resourceVersion": version}}
            live = await self._api.patch(kind, namespace, name, changes)
        if live and if_unchanged:
            version = live["metadata"]["resourceVersion"]
            manifest = manifest | {"metadata": manifest["metadata"] | {"resourceVersion": version}}
        self._cache.put(kind, await self._api.apply(manifest))

    async def _try(
        self, verb: str, kind: Kind, name: str, request: Object, send: Callable[[], Awaitable[None]]
    ) -> bool:
        refusal = self._refused.pop((verb, kind, name), None)
        if not (refusal and refusal.request == request and time.monotonic() < refusal.until):
            try:
                await send()
                return True
            except ApiError as error:
                if error.is_stale:  # the event that tells us what changed brings another pass
                    return False
                if not (error.is_invalid or error.code == 403):
                    raise
                message = f"cannot {verb} {kind.title} {name}: {error}"
                refusal = _Refusal(request, message, time.monotonic() + RETRY_AFTER)
        self._refused[verb, kind, name] = refusal
        self.problems.append(refusal.message)
        return False


def _content(body: Object) -> list[object]:
    """The parts of an object that the operator sets, to tell whether they were edited."""
    metadata = [body["metadata"].get(key) for key in ("labels", "annotations", "ownerReferences")]
    return [*metadata, *map(body.get, CONTENT)]
