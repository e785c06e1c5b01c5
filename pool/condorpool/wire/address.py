"""Where a daemon listens, written `host:port?flag&flag`, with or without HTCondor's `<` `>`."""

from typing import NamedTuple

from condorpool.errors import Error

COLLECTOR_PORT = 9618
"""The port of the main collector; in a cluster, also of the negotiator and each schedd."""
FIRST_SHARD_PORT = 10000


class Address(NamedTuple):
    host: str
    port: int
    no_udp: bool = False

    @classmethod
    def parse(cls, text: str) -> "Address":
        """Flags other than `noUDP` are ignored, so that later releases can add their own."""
        place, _, flags = text.strip().strip("<>").partition("?")
        host, colon, port = place.rpartition(":")
        if not colon or place.endswith("]"):
            host, port = place, str(COLLECTOR_PORT)
        if not (host and port.isdecimal() and 0 < int(port) < 65536):
            raise Error(f"{text!r} is not an address: expected host or host:port")
        return cls(host.strip("[]"), int(port), "noudp" in flags.lower().split("&"))

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{host}:{self.port}{'?noUDP' if self.no_udp else ''}"
