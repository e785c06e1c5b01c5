"""The versions of URLs that the worker has seen, by which it finds them in the input cache."""

import asyncio
import hashlib
from collections import OrderedDict
from contextlib import suppress

from condorpool.startd.direct.control import Control
from condorpool.startd.direct.download import Download, Version
from condorpool.startd.direct.http import Remote
from condorpool.startd.transfer.cache import CacheKey
from condorpool.wire.messages.files import Blob

MAX_KNOWN = 10_000
WAIT_FOR_FIRST = 1.0
"""Seconds for which a job waits to learn from another that has just asked for the same URL."""

_Name = tuple[str, str]
"""The owner, unless the URL is fetched without a login, and the URL."""


class Versions:
    """A job gets a cached copy only after the server has let that job itself see that version."""

    def __init__(self) -> None:
        self._known: OrderedDict[_Name, tuple[Version, CacheKey]] = OrderedDict()
        self._asking: dict[_Name, asyncio.Event] = {}

    async def begin(
        self, owner: str, remote: Remote, download: Download, control: Control
    ) -> CacheKey | None:
        """Begin the download, and give its content's key, if it can have one."""
        name = (owner if remote.authorize else "", remote.url)
        if first := self._asking.get(name):
            with suppress(TimeoutError):
                await asyncio.wait_for(first.wait(), WAIT_FOR_FIRST)
        elif name not in self._known:
            self._asking[name] = answered = asyncio.Event()
            try:
                return await self._ask(name, owner, download, control)
            finally:
                del self._asking[name]
                answered.set()
        return await self._ask(name, owner, download, control)

    async def _ask(
        self, name: _Name, owner: str, download: Download, control: Control
    ) -> CacheKey | None:
        known = self._known[name][0] if name in self._known else None
        await control.run(lambda: download.begin(known))
        latest = self._known.pop(name, None)
        if not (version := download.version):
            return None
        if not latest or latest[0] != version:
            digest = hashlib.sha256(repr((name, version)).encode()).hexdigest()
            # No job can name this blob: a digest from a schedd has only hex digits.
            latest = version, CacheKey(owner, Blob(f"url:{digest}", version.size))
        self._known[name] = latest
        if len(self._known) > MAX_KNOWN:
            self._known.popitem(last=False)
        return latest[1]
