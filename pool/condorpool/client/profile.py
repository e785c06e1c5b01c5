"""A profile: the folder that says which pool to use, and as whom.

It holds a credential, the pool's `settings.json`, and optionally `profile.json`. Tools only read
it, so it can be a Secret's volume.
"""

import os
from contextlib import suppress
from typing import Self

import msgspec

from condorpool.client import locks
from condorpool.durable import replace_file
from condorpool.errors import Error
from condorpool.wire.address import Address
from condorpool.wire.settings import CLUSTER, Settings

VARIABLE = "CONDORPOOL_POOL"
SETTINGS, OPTIONS = "settings.json", "profile.json"
FORMAT = 1


class NoPool(Error):
    """No pool was named and none runs here, or the local one that was named has stopped."""


class Options(msgspec.Struct, frozen=True, kw_only=True):
    """What `profile.json` holds."""

    format: int = FORMAT
    user: str = ""
    """The name in the certificate. If it is not given, the collector is asked."""
    network: str = CLUSTER
    filesystem_domain: str = ""
    """Set if the workers see this machine's files, so that jobs can run in place."""
    state: str = ""
    """Where the couriers keep their state; by default, below `state_home()`."""
    lock: str = ""
    """A file that a local pool keeps locked while it runs."""
    tunnel: dict[str, str] = {}
    """Set if the pool is reached through Kubernetes; `client.kube` gives it its meaning."""

    def save(self, folder: str | os.PathLike[str]) -> None:
        replace_file(os.path.join(folder, OPTIONS), msgspec.json.encode(self))


class Profile:
    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = os.path.realpath(folder)
        if not os.path.exists(os.path.join(self.folder, SETTINGS)):
            raise NoPool(f"{os.fspath(folder)} is not a pool's profile: it has no {SETTINGS}")
        self.options = _read_options(os.path.join(self.folder, OPTIONS))

    @classmethod
    def find(cls) -> Self:
        """The profile that CONDORPOOL_POOL names, or else that of this user's one local pool."""
        if named := os.environ.get(VARIABLE):
            return cls(named)
        running = sorted(os.path.realpath(link) for link in _local_links() if _runs(link))
        if len(running) > 1:
            raise NoPool(f"several local pools run: set {VARIABLE} to one of {', '.join(running)}")
        if not running:
            raise NoPool(
                "no pool was found: start one with `condorpool local`, reach a cluster's with "
                f"`kubectl condor`, or set {VARIABLE} to a profile folder"
            )
        return cls(running[0])

    @property
    def gone(self) -> bool:
        """Whether this is a local pool that has stopped, or the profile itself was deleted."""
        if self.options.lock:
            return not locks.is_held(self.options.lock)
        return not os.path.isdir(self.folder)

    def settings(self) -> Settings:
        return Settings.read(os.path.join(self.folder, SETTINGS))

    def state(self) -> str:
        """The folder of this profile's couriers. It need not exist yet."""
        if self.options.state:
            return self.options.state
        settings = self.settings()
        name = f"{settings.pool}-{settings.uid}-{self.folder.replace('/', '_')[-100:]}"
        return os.path.join(state_home(), "couriers", name)

    def dial(self, address: Address) -> Address:
        """Where this machine reaches one of the pool's addresses."""
        if not self.options.tunnel:
            return address
        from condorpool.client.kube import forward

        return forward(self.options.tunnel, address)


def state_home() -> str:
    """Where this user's tools keep what must outlive them."""
    home = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    return os.path.join(home, "condorpool")


def publish_local(folder: str, *, user: str, filesystem_domain: str, state: str, lock: str) -> None:
    """Complete a local pool's profile, and let the user's other terminals find it.

    Call it with `lock` held and `settings.json` in place.
    """
    state, lock = os.path.abspath(state), os.path.abspath(lock)
    Options(user=user, filesystem_domain=filesystem_domain, state=state, lock=lock).save(folder)
    target = os.path.realpath(folder)
    with suppress(OSError):  # a user without a home can still name the profile
        os.makedirs(_local_pools(), mode=0o700, exist_ok=True)
        for link in _local_links():
            if os.path.realpath(link) == target or not _runs(link):
                with suppress(FileNotFoundError):
                    os.unlink(link)
        os.symlink(target, os.path.join(_local_pools(), os.urandom(8).hex()))


def _local_pools() -> str:
    return os.path.join(state_home(), "local")


def _local_links() -> list[str]:
    try:
        return [entry.path for entry in os.scandir(_local_pools())]
    except OSError:
        return []


def _runs(folder: str) -> bool:
    try:
        return not Profile(folder).gone
    except (Error, OSError):
        return False


def _read_options(path: str) -> Options:
    try:
        with open(path, encoding="utf-8-sig") as file:
            options = msgspec.json.decode(file.read(), type=Options)
    except FileNotFoundError:
        return Options()
    except (OSError, ValueError) as error:
        raise Error(f"cannot read {path}: {error}") from error
    if options.format > FORMAT:
        raise Error(f"{path} was written by a newer release (format {options.format})")
    return options
