"""A profile says which pool to use, how to reach it, and as whom.

Most are a directory with a credential, the pool's `settings.json`, and optionally `profile.json`.
Tools only read such a directory, so it can be a Secret's volume. `kubectl condor` needs none.
"""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from codecs import BOM_UTF8
from typing import TYPE_CHECKING

import msgspec

from condorpool.errors import Error
from condorpool.util import locks
from condorpool.util.environment import own_environment
from condorpool.util.formats import require_format
from condorpool.wire.blocking import BlockingConnection
from condorpool.wire.errors import Unreachable
from condorpool.wire.identity import CERTIFICATE, KEY, TRUST, Role, tls_context
from condorpool.wire.settings import CLUSTER, Settings

if TYPE_CHECKING:
    from ssl import SSLContext

VARIABLE = "CONDORPOOL_POOL"
KUBE_VARIABLE = "CONDORPOOL_KUBE"
"""Holds what `kubectl condor` selected, and takes precedence."""
SETTINGS, OPTIONS = "settings.json", "profile.json"
FORMAT = 1
DIAL_TIMEOUT = 10.0
"""After so many seconds without a connection, a daemon counts as silent."""


class NoPool(Error):
    """No pool was named and none runs here, or the one that was named has ceased to be."""


class Options(msgspec.Struct, frozen=True, kw_only=True):
    """What `profile.json` holds."""

    format: int = FORMAT
    user: str = ""
    """The name in the certificate. If it is not given, the certificate is read."""
    network: str = CLUSTER
    filesystem_domain: str = ""
    """Set if the workers see this machine's files, so that jobs can run in place."""
    shared_volumes: str | None = None
    """All that an access point shares with the workers, as `SHARED_VOLUMES` lists it."""
    state: str = ""
    """Where the couriers keep their state; by default, below `state_home()`."""
    lock: str = ""
    """A file that a local pool keeps locked while it runs."""
    access_point: bool = False
    """Whether this machine is the user's access point."""


class Profile(ABC):
    """Which pool to use, how to reach its daemons, and where its couriers keep their state."""

    options = Options()

    @property
    @abstractmethod
    def gone(self) -> bool:
        """Whether the pool is known to have stopped, or to have been deleted."""

    @property
    @abstractmethod
    def state(self) -> str:
        """The directory of this profile's couriers. It need not exist yet."""

    def states(self) -> list[str]:
        """`state`, and any other directory in which couriers of this profile have been."""
        return [self.state]

    @abstractmethod
    def settings(self) -> Settings | None:
        """The pool's settings, if the profile has a copy."""

    @abstractmethod
    def estimated_settings(self) -> Settings:
        """The pool's settings, as far as they can be known without its collector."""

    @abstractmethod
    def schedds(self) -> list[str]:
        """At least the schedds that take jobs, if that is known without asking; or else none."""

    @abstractmethod
    def pool_name(self) -> str: ...

    @abstractmethod
    def user(self) -> str:
        """The name in the credential."""

    @abstractmethod
    def dial(self, role: Role, schedd: str = "") -> BlockingConnection: ...

    @abstractmethod
    def route(self, role: Role, schedd: str = "") -> bytes:
        """As whom and where `dial` would connect now. It takes the credential's files to know."""

    @abstractmethod
    def pin(self) -> str:
        """A value of CONDORPOOL_POOL that means this pool, whatever the user selects later."""


class DirectoryProfile(Profile):
    """A profile that is a directory with a credential and the pool's settings."""

    def __init__(self, directory: str | os.PathLike[str]) -> None:
        self.directory = os.path.realpath(directory)
        if not os.path.exists(os.path.join(self.directory, SETTINGS)):
            raise NoPool(f"{os.fspath(directory)} is not a pool's profile: it has no {SETTINGS}")
        self.options = _read_options(os.path.join(self.directory, OPTIONS))
        self._tls: tuple[list[int], SSLContext] | None = None

    @property
    def gone(self) -> bool:
        if self.options.lock:
            return not locks.is_held(self.options.lock)
        return not os.path.isdir(self.directory)

    @property
    def state(self) -> str:
        if self.options.state:
            return self.options.state
        # The directory tells one user's credential from another's.
        name = f"{self.settings().pool}{self.directory.replace('/', '-')[-150:]}"
        return os.path.join(state_home(), "couriers", name)

    def settings(self) -> Settings:
        return Settings.read(os.path.join(self.directory, SETTINGS))

    def estimated_settings(self) -> Settings:
        return self.settings()

    def schedds(self) -> list[str]:
        return list(self.settings().networks[CLUSTER].schedds)

    def pool_name(self) -> str:
        return self.settings().pool

    def user(self) -> str:
        return self.options.user or name_in_credential(self.directory)

    def dial(self, role: Role, schedd: str = "") -> BlockingConnection:
        from condorpool.wire.address import Address

        address = Address.parse(self._address(role, schedd))
        try:
            return BlockingConnection(address, self._context(), role, DIAL_TIMEOUT)
        except Unreachable as error:
            raise Unreachable(f"{error}; `condorpool doctor` may say why") from error.__cause__

    def route(self, role: Role, schedd: str = "") -> bytes:
        return certificates_in(self.directory) + self._address(role, schedd).encode()

    def pin(self) -> str:
        return self.directory

    def _address(self, role: Role, schedd: str) -> str:
        if self.gone:
            raise NoPool(f"the pool of {self.directory} is not running")
        network = self.settings().networks.get(self.options.network)
        if not network:
            raise Error(f"the pool has no address in the network {self.options.network!r}")
        central = {Role.COLLECTOR: network.collector, Role.NEGOTIATOR: network.negotiator}
        address = network.schedds.get(schedd) if schedd else central[role]
        if not address:
            raise Error(f"{self.directory}/{SETTINGS} has no address for {schedd or role}")
        return address

    def _context(self) -> SSLContext:
        """A credential is renewed in place, and a local pool makes a new one at each start."""
        stamp = [_changed(os.path.join(self.directory, name)) for name in (CERTIFICATE, TRUST)]
        if not self._tls or self._tls[0] != stamp:
            self._tls = stamp, tls_context(self.directory, server=False)
        return self._tls[1]


def environment_for(profile: Profile) -> dict[str, str]:
    """This process's environment, with which a child finds the same pool."""
    kept = {name: value for name, value in own_environment().items() if name != KUBE_VARIABLE}
    return kept | {VARIABLE: profile.pin()}


def certificates_in(directory: str) -> bytes:
    """A credential's certificate and those that it trusts, for one who may also read its key."""
    contents = {}
    for name in (KEY, CERTIFICATE, TRUST):
        with open(os.path.join(directory, name), "rb") as file:
            contents[name] = file.read()
    return contents[CERTIFICATE] + contents[TRUST]


def name_in_credential(directory: str) -> str:
    from cryptography import x509

    try:
        with open(os.path.join(directory, CERTIFICATE), "rb") as file:
            subject = x509.load_pem_x509_certificate(file.read()).subject
        return str(subject.get_attributes_for_oid(x509.NameOID.COMMON_NAME)[0].value)
    except (OSError, ValueError, IndexError) as error:
        raise Error(f"cannot read the credential in {directory}: {error}") from error


def state_home() -> str:
    """Where this user's tools keep what must outlive them."""
    home = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    return os.path.abspath(os.path.join(home, "condorpool"))


def _changed(path: str) -> int:
    try:
        return os.stat(path).st_mtime_ns
    except OSError:
        return 0


def _read_options(path: str) -> Options:
    try:
        with open(path, "rb") as file:
            options = msgspec.json.decode(file.read().removeprefix(BOM_UTF8), type=Options)
    except FileNotFoundError:
        return Options()
    except (OSError, ValueError) as error:
        raise Error(f"cannot read {path}: {error}") from error
    require_format(path, options.format, FORMAT)
    return options
