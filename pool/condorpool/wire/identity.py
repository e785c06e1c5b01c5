"""Who a peer is, as its certificate says. Host names play no part."""

from __future__ import annotations

import os
from enum import StrEnum
from typing import TYPE_CHECKING, NamedTuple

from condorpool.errors import Error
from condorpool.wire.errors import ProtocolError

if TYPE_CHECKING:
    import ssl

CERTIFICATE, KEY, TRUST = "tls.crt", "tls.key", "ca.crt"
"""The files of a credential, named as in a Kubernetes TLS Secret."""


class Role(StrEnum):
    COLLECTOR = "collector"
    NEGOTIATOR = "negotiator"
    SCHEDD = "schedd"
    WORKER = "worker"
    USER = "user"
    ADMIN = "admin"


_ON_DEMAND = "on-demand-worker"

EVERYONE = frozenset(Role)
USER_ROLES = frozenset({Role.USER, Role.ADMIN})


class Identity(NamedTuple):
    """The role and name in a certificate."""

    role: Role
    name: str
    """A person's name, a worker's group or site, or the role again for the other daemons."""
    grant: str = ""
    """If set, the certificate is good only while `Settings.valid_credentials` lists this."""
    owner: str = ""
    """If set, this is an on-demand worker, which is trusted with that user's jobs alone."""

    @classmethod
    def of_subject(cls, unit: str, name: str, grant: str, owner: str) -> Identity:
        if (unit == _ON_DEMAND) != bool(owner):
            raise ValueError("only an on-demand worker has an owner")
        return cls(Role.WORKER if owner else Role(unit), name, grant, owner)

    @property
    def unit(self) -> str:
        """The certificate's OU. A daemon that knows nothing of owners refuses one that has any."""
        return _ON_DEMAND if self.owner else self.role.value

    def check_worker_name(self, name: str, pool: str) -> None:
        """An on-demand worker may go only by the name of its own pod."""
        if self.owner and name != (own := f"{pool}-worker-{self.name}-0"):
            raise ProtocolError(f"this certificate is good only for the worker {own}")

    @classmethod
    def of_peer(cls, tls: ssl.SSLObject | ssl.SSLSocket) -> Identity:
        subject = (tls.getpeercert() or {}).get("subject", ())
        fields = {part[0][0]: str(part[0][1]) for part in subject}
        try:
            unit, name = fields["organizationalUnitName"], fields["commonName"]
            grant, owner = fields.get("serialNumber", ""), fields.get("userId", "")
            return cls.of_subject(unit, name, grant, owner)
        except (KeyError, ValueError):
            raise ProtocolError("the peer's certificate names no role") from None


def credential_digest(certificate: str, trust: str) -> str:
    """A digest of the credential that a daemon has loaded, for a renewal to wait on."""
    from hashlib import sha256

    return sha256((certificate + trust).encode()).hexdigest()[:16]


def tls_context(directory: str | os.PathLike[str], *, server: bool) -> ssl.SSLContext:
    """A context that presents the credential in `directory`, and trusts only its pool's CA."""
    import ssl

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER if server else ssl.PROTOCOL_TLS_CLIENT)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    context.check_hostname = False
    context.verify_mode = ssl.CERT_REQUIRED
    if server:
        context.num_tickets = 0  # a resumed session would skip the certificate check
    try:
        context.load_verify_locations(os.path.join(directory, TRUST))
        context.load_cert_chain(os.path.join(directory, CERTIFICATE), os.path.join(directory, KEY))
    except OSError as error:
        raise Error(f"cannot read the credential in {directory}: {error}") from error
    return context
