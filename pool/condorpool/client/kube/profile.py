"""The profile of a pool that is reached through the user's kubeconfig.

Its couriers' directory is named after the pool's uid and the credential, so no host name or context
matters. Each way in which the pool has been reached is pinned there, in a file that never changes.
A courier or DAG runner whose context has been renamed goes on with what a later tool has pinned.
"""

import os
from collections.abc import Callable
from contextlib import suppress
from typing import Self, TypeVar

import msgspec

from condorpool.client.agent_state import machine
from condorpool.client.kube import cache
from condorpool.client.kube.objects import Pool
from condorpool.client.kube.pool import KubePool, PoolGone
from condorpool.client.profile import NoPool, Profile, state_home
from condorpool.wire.blocking import BlockingConnection
from condorpool.wire.errors import Unreachable
from condorpool.wire.identity import Role
from condorpool.wire.settings import Settings

_PIN = "kube-"
T = TypeVar("T")


class KubeProfile(Profile):
    """A profile that reaches a pool by `kubectl port-forward`, with a credential from a Secret."""

    def __init__(self, pool: KubePool) -> None:
        self._pool = pool
        self._deleted = False
        self._stamps = pool.kubectl.stamps()
        """The kubeconfig's time stamps when the context last led to the pool."""

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> Self:
        """From the file that `pin` wrote."""
        try:
            return cls(_decode(os.fspath(path)))
        except (OSError, msgspec.DecodeError) as error:
            raise NoPool(
                f"{os.fspath(path)} is not a pool's profile: name its directory"
            ) from error

    @property
    def gone(self) -> bool:
        return self._deleted or not self._find_context()

    @property
    def state(self) -> str:
        if not self._pool.uid:
            return self._state_by_host_name()
        return self._state_for([self._pool.uid, self._pool.secret])

    def states(self) -> list[str]:
        with suppress(OSError):  # a tool that only asks must work on a full disk too
            self._adopt(self._state_by_host_name())
        couriers = os.path.dirname(self.state)
        alike = (name for name in _names_in(couriers) if name.startswith(f"{self._pool.name}-"))
        others = sorted({os.path.join(couriers, name) for name in alike} - {self.state})
        return [self.state, *(state for state in others if self._pins_in(state))]

    def settings(self) -> None:
        return None

    def estimated_settings(self) -> Settings:
        from condorpool.client.kube.settings import settings_of

        return settings_of(self._pool.kubectl, self._resource())

    def schedds(self) -> list[str]:
        resource = self._resource()
        return resource.schedds if resource.is_applied else []

    def pool_name(self) -> str:
        return self._pool.name

    def user(self) -> str:
        return self._ask(KubePool.user)

    def dial(self, role: Role, schedd: str = "") -> BlockingConnection:
        return self._ask(lambda pool: pool.dial(role, schedd))

    def route(self, role: Role, schedd: str = "") -> bytes:
        return self._ask(KubePool.certificates)

    def pin(self) -> str:
        return self._pin_in(self.state)

    def _resource(self) -> Pool:
        return self._ask(KubePool.resource)

    def _ask(self, question: Callable[[KubePool], T]) -> T:
        """Everything that may run kubectl goes through here."""
        if not self._find_context():
            raise NoPool(f"the kubeconfig's context no longer leads to pool {self._pool.name}")
        asked = self._pool
        try:
            return question(asked)
        except PoolGone as error:
            self._deleted = True
            raise NoPool(str(error)) from error
        except Unreachable:
            self._stamps = []  # the context may have gone before this process started
            if self._find_context() and self._pool != asked:
                return self._ask(question)
            raise

    def _find_context(self) -> bool:
        """Whether our context leads to the pool, or else a pinned one, which then becomes ours."""
        stamps = self._pool.kubectl.stamps()
        if stamps == self._stamps and self._pool.kubectl.has_kubeconfig():
            return True
        pinned = (pool for state in self.states() for pool in self._pins_in(state))
        for pool in dict.fromkeys([self._pool, *pinned]):
            stamps = pool.kubectl.stamps()
            if not pool.has_lost_its_context():
                self._pool, self._stamps = pool, stamps
                return True
        return False

    def _pin_in(self, state: str) -> str:
        name = f"{_PIN}{cache.digest(self._pool)}.json" if self._pool.uid else "kube.json"
        os.makedirs(state, mode=0o700, exist_ok=True)
        machine.create_once(path := os.path.join(state, name), msgspec.json.encode(self._pool))
        return path

    def _pins_in(self, state: str) -> list[KubePool]:
        """The pins that mean this pool and credential."""
        pools = []
        for name in _names_in(state):
            with suppress(OSError, ValueError):
                if name.startswith(_PIN):
                    pools.append(_decode(os.path.join(state, name)))
        return list(filter(self._pool.is_same_as, pools))

    def _state_for(self, key: object) -> str:
        return os.path.join(state_home(), "couriers", f"{self._pool.name}-{cache.digest(key)}")

    def _state_by_host_name(self) -> str:
        """Where release 0.1.0 kept it."""
        pool = self._pool
        kubectl = {"kubeconfig": pool.kubectl.kubeconfig, "flags": pool.kubectl.flags}
        names = {"name": pool.name, "namespace": pool.namespace, "secret": pool.secret}
        return self._state_for([os.uname().nodename, {"kubectl": kubectl, **names}])

    def _adopt(self, state: str) -> None:
        """Record the machine and the pool that its name stands for, before either is renamed."""
        names = _names_in(state)
        if self._pool.uid and names and not any(name.startswith(_PIN) for name in names):
            for directory in filter(os.path.isdir, (os.path.join(state, name) for name in names)):
                machine.adopt(directory, machine.this_machine())
            self._pin_in(state)


def _decode(pin: str) -> KubePool:
    return msgspec.json.decode(cache.read(pin), type=KubePool)


def _names_in(directory: str) -> list[str]:
    try:
        return os.listdir(directory)
    except OSError:
        return []
