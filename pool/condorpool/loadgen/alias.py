"""The one real daemon of the load generator, under a simulated worker's name."""

import asyncio

from condorpool.config import Config
from condorpool.daemon.process import Daemon
from condorpool.wire.connection import Connection, Routes
from condorpool.wire.identity import Role
from condorpool.wire.settings import Network, Settings


class Alias:
    """What a simulated worker has in place of a daemon of its own."""

    def __init__(self, daemon: Daemon, name: str, dials: asyncio.Semaphore) -> None:
        """All aliases share `dials`, as their handshakes share one core."""
        self.name, self.arguments, self.duty = name, daemon.arguments, daemon.duty
        self.on_settings, self.on_replaced = daemon.on_settings, daemon.on_replaced
        self.adopt, self.spawn = daemon.adopt, daemon.spawn
        self._daemon, self._dials = daemon, dials

    @property
    def settings(self) -> Settings:
        return self._daemon.settings

    @property
    def config(self) -> Config:
        return self._daemon.config

    @property
    def network(self) -> Network:
        return self._daemon.network

    async def dial(self, address: str, role: Role, routes: Routes | None = None) -> Connection:
        async with self._dials:
            return await self._daemon.dial(address, role, routes)
