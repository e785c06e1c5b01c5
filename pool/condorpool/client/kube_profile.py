"""The profile of a pool that is reached through the user's kubeconfig."""

import os
from typing import Self

import msgspec

from condorpool.client.kube import cache
from condorpool.client.kube.pool import KubePool, PoolGone
from condorpool.client.profile import NoPool, Profile, state_home
from condorpool.wire.blocking import BlockingConnection
from condorpool.wire.identity import Role


class KubeProfile(Profile):
    def __init__(self, pool: KubePool) -> None:
        self._pool = pool
        self._deleted = False

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> Self:
        """From the file that `pin` wrote."""
        try:
            return cls(msgspec.json.decode(cache.read(os.fspath(path)), type=KubePool))
        except (OSError, msgspec.DecodeError) as error:
            raise NoPool(f"{os.fspath(path)} is not a pool's profile: name its folder") from error

    @property
    def gone(self) -> bool:
        kubeconfigs = self._pool.kubectl.kubeconfig.split(os.pathsep)
        return self._deleted or not any(not path or os.path.exists(path) for path in kubeconfigs)

    @property
    def state(self) -> str:
        key = os.path.basename(cache.folder_for(self._pool))
        return os.path.join(state_home(), "couriers", f"{self._pool.name}-{key}")

    def settings(self) -> None:
        return None

    def dial(self, role: Role, schedd: str = "") -> BlockingConnection:
        try:
            return self._pool.dial(role, schedd)
        except PoolGone as error:
            self._deleted = True
            raise NoPool(str(error)) from error

    def pin(self) -> str:
        path = os.path.join(self.state, "kube.json")
        os.makedirs(self.state, mode=0o700, exist_ok=True)
        cache.write(path, msgspec.json.encode(self._pool))
        return path
