"""The one real daemon of the load generator, under a simulated worker's name."""

import asyncio

from condorpool.daemon.process import Daemon
from condorpool.daemon.uplink.member import DaemonProxy
from condorpool.wire.connection import Connection, Routes
from condorpool.wire.identity import Role


class Alias(DaemonProxy):
    """What a simulated worker has in place of a daemon of its own."""

    def __init__(self, daemon: Daemon, name: str, dials: asyncio.Semaphore) -> None:
        """All aliases share `dials`, as their handshakes share one core."""
        super().__init__(daemon)
        self.name, self.duty, self.spawn = name, daemon.duty, daemon.spawn
        self._dials = dials

    async def dial(self, address: str, role: Role, routes: Routes | None = None) -> Connection:
        async with self._dials:
            return await self._daemon.dial(address, role, routes)
