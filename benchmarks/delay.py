"""A network namespace from which a local pool is a long round trip away.

The pool's loopback ports are open there too, and a proxy holds back all that passes through them.
It adds a round trip for TCP's handshake, but has no slow start and no loss. Not every kernel has
netem, which is why this does not use it.
"""

import asyncio
import contextlib
import os
import socket
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import uvloop

from benchmarks.peer import CLONE_NEWNET, libc, new_network
from condorpool.wire.address import Address
from condorpool.wire.settings import CLUSTER
from tests.harness import Pool

ROUND_TRIP = 0.05
LOOPBACK = "127.0.0.1"


@contextlib.contextmanager
def far_from(pool: Pool, round_trip: float = ROUND_TRIP) -> Iterator[list[str]]:
    """Yields the words that run a command in such a namespace."""
    network = pool.layout.settings.networks[CLUSTER]
    addresses = network.collector, network.negotiator, *network.shards, *network.schedds.values()
    ports = [str(Address.parse(address).port) for address in addresses]
    command = [sys.executable, "-m", __name__, str(round_trip), *ports]
    root = Path(__file__).parents[1]
    with subprocess.Popen(command, cwd=root, stdout=subprocess.PIPE, text=True) as proxy:
        try:
            yield ["nsenter", f"--net={proxy.stdout.readline().strip()}"]
        finally:
            proxy.kill()


class _Half(asyncio.Protocol):
    """One side of a proxied connection. What it receives goes to the other side after a delay."""

    def __init__(self, delay: float) -> None:
        self._delay, self._loop = delay, asyncio.get_running_loop()
        self._received: asyncio.Queue[tuple[float, bytes]] = asyncio.Queue()
        self._earliest = 0.0

    def connection_made(self, transport: asyncio.Transport) -> None:
        self.transport = transport

    def data_received(self, data: bytes) -> None:
        self._received.put_nowait((max(self._loop.time(), self._earliest) + self._delay, data))

    def connection_lost(self, _: Exception | None) -> None:
        self.data_received(b"")

    async def forward(self, other: "_Half") -> None:
        while True:
            due, data = await self._received.get()
            if (wait := due - self._loop.time()) > 0:
                await asyncio.sleep(wait)
            if not data or other.transport.is_closing():
                return other.transport.close()
            other.transport.write(data)


class _Accepted(_Half):
    def __init__(self, delay: float, port: int) -> None:
        super().__init__(delay)
        self._earliest = self._loop.time() + 2 * delay
        self._task = self._loop.create_task(self._relay(port))

    async def _relay(self, port: int) -> None:
        half = partial(_Half, self._delay)
        try:
            _, other = await self._loop.create_connection(half, LOOPBACK, port)
        except OSError:
            self.transport.close()
        else:
            await asyncio.gather(self.forward(other), other.forward(self))


async def _serve(round_trip: float, ports: list[int]) -> None:
    near = os.open("/proc/self/ns/net", os.O_RDONLY)
    new_network()
    far = os.open("/proc/self/ns/net", os.O_RDONLY)
    listeners = {port: socket.create_server((LOOPBACK, port)) for port in ports}
    libc("setns", near, CLONE_NEWNET)
    for port, listener in listeners.items():
        accepted = partial(_Accepted, round_trip / 2, port)
        await asyncio.get_running_loop().create_server(accepted, sock=listener)
    print(f"/proc/{os.getpid()}/fd/{far}", flush=True)
    await asyncio.Event().wait()


if __name__ == "__main__":
    uvloop.run(_serve(float(sys.argv[1]), [int(port) for port in sys.argv[2:]]))
