"""A list and a watch for the kinds of which there may be thousands: pods and nodes.

Kopf's would not do. It starts a task for each object, which holds all of it, and after a gap it
does not say what was deleted.
"""

import asyncio
import logging
import time
from collections.abc import Callable, Mapping
from contextlib import aclosing
from math import inf
from typing import Generic, TypeVar

from condorpool.util.backoff import Backoff
from condorpool.util.timeslice import LONG_SLICE
from condorpool_operator.kube.api import Api, ApiError, pages
from condorpool_operator.kube.objects import Kind, Object, name_of

RELIST = 1800.0
"""A watch misses nothing, unless etcd is restored from a backup."""
MAX_GAP = 300.0
"""Seconds without a watch after which what was last seen is no longer acted on."""
_RESUMABLE = (0, 429)
"""No answer, or a busy server. After any other error, such as 410 Gone, all is listed again."""

log = logging.getLogger(__name__)
T = TypeVar("T")


class Reflector(Generic[T]):
    """Reports the objects of a kind, and then each change. Only whole lists are reported."""

    def __init__(
        self,
        api: Api,
        kind: Kind,
        read: Callable[[Object], T],
        on_list: Callable[[dict[str, T], int], object],
        on_event: Callable[[Object, bool], object],
        namespace: str = "",
        selectors: Mapping[str, str] = {},
    ) -> None:
        """`on_list` gets what `read` keeps of each object, by name, and the list's version.

        `on_event` gets an object, and whether it was deleted or no longer matches the selectors.
        """
        self._api, self._kind, self._namespace, self._selectors = api, kind, namespace, selectors
        self._read, self._on_list, self._on_event = read, on_list, on_event
        self._title = f"the {kind.plural}" + (namespace and f" in {namespace}")
        self._backoff = Backoff(first=0.2, ceiling=5.0)
        self._version, self._relist_at = "", 0.0
        self._current_at, self._problem = -inf, ""

    def has_listed(self) -> bool:
        """Raises `ApiError` if the first list has failed, or if there has long been no watch."""
        if self._problem and time.monotonic() > self._current_at + MAX_GAP:
            raise ApiError(0, self._problem)
        return bool(self._version)

    async def run(self) -> None:
        while True:
            try:
                if time.monotonic() >= self._relist_at:
                    await self._list()
                await self._watch()
            except Exception as error:
                self._note(error)
            await asyncio.sleep(self._backoff.next())

    async def _list(self) -> None:
        found: dict[str, T] = {}
        async for page in pages(self._api, self._kind, self._namespace, **self._selectors):
            found |= {name_of(body): self._read(body) for body in page.pop("items")}
            version = page["metadata"]["resourceVersion"]
        self._on_list(found, int(version))
        self._version, self._relist_at = version, time.monotonic() + RELIST
        self._current_at, self._problem = time.monotonic(), ""

    async def _watch(self) -> None:
        events = self._api.watch(self._kind, self._namespace, self._version, **self._selectors)
        yield_at = time.monotonic() + LONG_SLICE
        async with aclosing(events):
            async for change, body in events:
                if change != "BOOKMARK":
                    self._on_event(body, change == "DELETED")
                self._version = body["metadata"]["resourceVersion"]
                self._current_at, self._problem = time.monotonic(), ""
                self._backoff.reset()
                if self._current_at > yield_at:  # what has arrived is read without waiting
                    await asyncio.sleep(0)
                    yield_at = time.monotonic() + LONG_SLICE
        self._current_at, self._problem = time.monotonic(), ""

    def _note(self, error: Exception) -> None:
        code = error.code if isinstance(error, ApiError) else None
        if code not in _RESUMABLE:
            self._relist_at = 0.0
        problem = f"cannot watch {self._title}: {error}"
        if code != 410 and problem != self._problem:
            log.warning("%s", problem, exc_info=error if code is None else None)
        self._problem = problem
