"""Plain TCP for daemons, so that connecting and the handshake can have deadlines of their own."""

import asyncio
import socket
from contextlib import ExitStack

from condorpool.wire.address import Address

CONNECT_TIMEOUT = 10.0


async def connect(address: Address) -> socket.socket:
    """A TCP connection to the first of the host's addresses that takes one."""
    loop, failure = asyncio.get_running_loop(), OSError("it has no address")
    async with asyncio.timeout(CONNECT_TIMEOUT):
        places = await loop.getaddrinfo(address.host, address.port, type=socket.SOCK_STREAM)
        for family, kind, _, _, place in places:
            try:
                with ExitStack() as unless_connected:
                    plain = unless_connected.enter_context(socket.socket(family, kind))
                    plain.setblocking(False)
                    plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    await loop.sock_connect(plain, place)
                    unless_connected.pop_all()
                    return plain
            except OSError as error:
                failure = error
    raise failure
