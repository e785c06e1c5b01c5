"""The interface that an uplink needs of its daemon, which a simulated worker has too."""

from collections.abc import Callable
from typing import Protocol

from condorpool.config import Config
from condorpool.daemon.arguments import Arguments
from condorpool.daemon.process import Daemon
from condorpool.wire.connection import Connection, Routes
from condorpool.wire.identity import Role
from condorpool.wire.settings import Network, Settings


class Member(Protocol):
    """A daemon, as its uplink sees it."""

    name: str
    arguments: Arguments

    @property
    def settings(self) -> Settings: ...

    @property
    def config(self) -> Config: ...

    @property
    def network(self) -> Network: ...

    def on_settings(self, watcher: Callable[[], object]) -> None: ...

    def on_replaced(self, watcher: Callable[[str], object]) -> None: ...

    def adopt(self, settings: Settings) -> None: ...

    async def dial(self, address: str, role: Role, routes: Routes | None = None) -> Connection: ...


class DaemonProxy:
    """The base of a `Member` that is its daemon in all but how it dials."""

    def __init__(self, daemon: Daemon) -> None:
        self.name, self.arguments = daemon.name, daemon.arguments
        self._daemon = daemon

    @property
    def settings(self) -> Settings:
        return self._daemon.settings

    @property
    def config(self) -> Config:
        return self._daemon.config

    @property
    def network(self) -> Network:
        return self._daemon.network

    def on_settings(self, watcher: Callable[[], object]) -> None:
        self._daemon.on_settings(watcher)

    def on_replaced(self, watcher: Callable[[str], object]) -> None:
        self._daemon.on_replaced(watcher)

    def adopt(self, settings: Settings) -> None:
        self._daemon.adopt(settings)
