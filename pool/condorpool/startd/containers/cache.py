"""Pulled images. Each owner's are apart, and the registry is asked before every use."""

import asyncio
import os
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from condorpool.startd.containers.request import Image
from condorpool.startd.sandbox.execute_directory import ExecuteDirectory


@dataclass(slots=True, eq=False)
class Store:
    """The directory for one owner's pulls of one name."""

    directory: str
    users: int = 0
    versions: set[Image] = field(default_factory=set)
    newest: Image | None = None
    checked: float = 0.0
    """When the pull that found `newest` began."""
    pulling: asyncio.Lock = field(default_factory=asyncio.Lock)

    async def current(self, pull: Callable[[], Awaitable[Image]]) -> Image:
        """What the name stands for now. Jobs that wait together share one pull."""
        asked = time.monotonic()
        async with self.pulling:
            if not self.newest or self.checked < asked:
                began = time.monotonic()
                self.newest, self.checked = await pull(), began
                self.versions.add(self.newest)
            return self.newest


class ImageCache:
    """All stores. Of those that no job uses, the latest are kept, up to `size` images."""

    def __init__(self, execute_directory: ExecuteDirectory, size: int) -> None:
        self.size = size
        self._execute_directory = execute_directory
        self._stores: dict[tuple[str, str], Store] = {}

    def acquire(self, owner: str, name: str) -> Store:
        if not (store := self._stores.pop((owner, name), None)):
            store = Store(self._execute_directory.new_workspace())
            os.mkdir(store.directory, 0o700)
        store.users += 1
        self._stores[owner, name] = store
        return store

    def release(self, store: Store) -> None:
        store.users -= 1
        kept = 0
        for key, each in reversed(list(self._stores.items())):
            if not each.users:
                kept += len(each.versions)
                if kept > self.size or not each.versions:
                    self._execute_directory.discard(self._stores.pop(key).directory, owner=key[0])
