"""Detecting that the pool has been deleted, and keeping out of a later pool of the same name.

The kubelet does not shorten a stop that it has begun, so the worker has to see this for itself.
"""

import asyncio
import re
import socket
import ssl
from collections.abc import Callable

from condorpool.daemon.process import Daemon
from condorpool.daemon.uplink.member import DaemonProxy
from condorpool.startd.linux.watchdog import read_small
from condorpool.wire import sockets
from condorpool.wire.address import Address
from condorpool.wire.connection import Connection, Routes
from condorpool.wire.errors import Unreachable
from condorpool.wire.identity import TRUST, Role

INTERVAL, SIGNS = 2.0, 3
_UNKNOWN_ISSUER = (19, 20, 21)
"""OpenSSL's codes. A certificate that has only expired gives another."""
_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----.*?-----END CERTIFICATE-----", re.DOTALL)


class Membership(DaemonProxy):
    """The daemon as its links see it: it dials only while its credential is its own pool's.

    A later pool's Secret has the same name, and may reach the pod before its ConfigMap does. The
    pool's own CAs are those that its settings name, or that stand in one bundle with a known one.
    """

    def __init__(self, daemon: Daemon) -> None:
        super().__init__(daemon)
        self._authorities = self._mounted()
        daemon.on_settings(self._is_credential_ours)

    async def dial(self, address: str, role: Role, routes: Routes | None = None) -> Connection:
        if not self._is_credential_ours():
            raise Unreachable("the worker's credential is of a CA that its pool has not named")
        return await self._daemon.dial(address, role, routes)

    async def wait_until_gone(self, is_alone: Callable[[], bool]) -> None:
        """Return once a stopping worker has, several times in a row, seen a sign of deletion.

        A server that does not answer proves nothing, and nor does any while a schedd still does.
        """
        signs = 0
        while signs < SIGNS:
            await asyncio.sleep(INTERVAL)
            self._is_credential_ours()  # to follow each step of a rotation
            suspects = self._daemon.stopping.is_set() and is_alone()
            signs = signs + 1 if suspects and await self._is_collector_gone() else 0

    def _mounted(self) -> set[str]:
        text = read_small(f"{self.arguments.credentials}/{TRUST}").decode(errors="replace")
        return set(_CERTIFICATE.findall(text))

    def _is_credential_ours(self) -> bool:
        self._authorities.update(_CERTIFICATE.findall(self.settings.trust))
        mounted = self._mounted()
        # Settings that name no CA cannot vouch for one that an admin has replaced.
        on_trust = not (self.settings.trust or self._daemon.stopping.is_set())
        if mounted and mounted.isdisjoint(self._authorities) and not on_trust:
            return False
        self._authorities |= mounted
        return True

    async def _is_collector_gone(self) -> bool:
        """Whether the name of its Service is denied, or another CA's collector answers there."""
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        tls.check_hostname = False
        try:
            tls.load_verify_locations(cadata="\n".join(self._authorities))
            async with asyncio.timeout(INTERVAL):
                plain = await sockets.connect(Address.parse(self.network.collector))
                transport, _ = await asyncio.get_running_loop().create_connection(
                    asyncio.Protocol, sock=plain, ssl=tls, server_hostname=""
                )
                transport.abort()
        except socket.gaierror as error:
            return error.errno == socket.EAI_NONAME
        except ssl.SSLCertVerificationError as error:
            return error.verify_code in _UNKNOWN_ISSUER
        except OSError:
            pass
        return False
