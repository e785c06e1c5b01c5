"""A pool in Kubernetes, as one user reaches it."""

from __future__ import annotations

import os
import threading
import time
from contextlib import AbstractContextManager, suppress
from typing import TYPE_CHECKING

import msgspec

from condorpool.client.kube import cache
from condorpool.client.kube.forward import Forward, forward_to
from condorpool.client.kube.kubectl import Kubectl, KubectlError
from condorpool.client.kube.objects import Pool, Secret
from condorpool.client.profile import DIAL_TIMEOUT, certificates_in, name_in_credential
from condorpool.errors import Error
from condorpool.util import locks
from condorpool.wire.address import COLLECTOR_PORT
from condorpool.wire.blocking import BlockingConnection
from condorpool.wire.errors import Unreachable
from condorpool.wire.identity import CERTIFICATE, KEY, TRUST, Role, tls_context

if TYPE_CHECKING:
    import ssl

RESOURCE = "condorpools.condorpool.dev"

KEPT_SCHEDD_TIMEOUT, KEPT_TIMEOUT = 4.0, 2.0
"""A forward to a dead node, or one that outlasted a laptop's sleep, accepts connections and never
answers. Replacing a schedd's may cut a transfer, so that gets longer."""

_dialling: dict[str, threading.Lock] = {}
"""By pod. Two threads must not replace each other's forward."""


class PoolGone(Error):
    """The cluster answered, and the pool's resource is not in it."""


class KubePool(msgspec.Struct, frozen=True):
    """A pool's name, namespace and credential: plain data, which a courier can keep."""

    kubectl: Kubectl
    name: str
    namespace: str
    secret: str
    uid: str = ""

    def is_same_as(self, other: KubePool) -> bool:
        """Whether it is the same pool and credential, by whichever context.

        A pool that was deleted and made again in its cluster has a new uid, and the old queue.
        """
        mine, theirs = ((each.name, each.namespace, each.secret) for each in (self, other))
        same_place = self.uid == other.uid or self.kubectl.cluster == other.kubectl.cluster
        return bool(self.uid and other.uid) and mine == theirs and same_place

    def has_lost_its_context(self) -> bool:
        """Whether its context has been renamed or deleted, or now leads to another cluster."""
        if not self.kubectl.cluster:
            return not self.kubectl.has_kubeconfig()
        _, cluster = self.kubectl.context()
        if cluster in ("", self.kubectl.cluster):
            return not cluster
        with suppress(KubectlError):  # the same cluster may have a new address
            pools = self.kubectl.get(Pool, RESOURCE, self.name)
            return [pool.metadata.uid for pool in pools] != [self.uid]
        return False

    def dial(self, role: Role, name: str = "") -> BlockingConnection:
        """Connect to the collector, the negotiator, or the schedd of this name (`schedd-0`).

        A dead forward is replaced and an old credential read again, so after `Unreachable`
        it is enough to dial again.
        """
        pod = f"{self.name}-{name or f'{role}-0'}"
        try:
            tls, deadline = self.tls(), time.monotonic() + DIAL_TIMEOUT
            with _dialling.setdefault(pod, threading.Lock()):
                forward = forward_to(self.kubectl, pod, COLLECTOR_PORT)
                return self._connect(forward, tls, role, deadline)
        except (KubectlError, Unreachable) as error:
            self._forget_credential()
            raise Unreachable(
                f"cannot reach pod {pod} ({error}); `kubectl condor doctor` may say why"
            ) from error

    def _connect(
        self, forward: Forward, tls: ssl.SSLContext, role: Role, deadline: float
    ) -> BlockingConnection:
        def left() -> float:
            return max(KEPT_TIMEOUT, deadline - time.monotonic())

        if address := forward.kept():
            timeout = KEPT_SCHEDD_TIMEOUT if role == Role.SCHEDD else KEPT_TIMEOUT
            with suppress(Unreachable):
                return BlockingConnection(address, tls, role, timeout)
            forward.end()
            self._forget_credential()  # it may be that of an earlier pool of this name
            tls = self.tls()
        return BlockingConnection(forward.start(left()), tls, role, left())

    def resource(self) -> Pool:
        """The CondorPool, as it was a few seconds ago."""
        if cache.is_fresh(self._resource):
            return msgspec.json.decode(cache.read(self._resource), type=Pool)
        try:
            pool = self._read_resource()
        except KubectlError as error:
            raise Unreachable(f"cannot read pool {self.name} ({error})") from error
        self.keep_resource(pool)
        return pool

    def keep_resource(self, pool: Pool) -> None:
        cache.write(self._resource, msgspec.json.encode(pool))

    def user(self) -> str:
        if self.secret == f"{self.name}-admin":
            return Role.ADMIN.value
        if name := self.resource().users.get(self.secret):
            return name
        self.tls()
        return name_in_credential(self._directory)

    def tls(self) -> ssl.SSLContext:
        self._refresh_credential()
        with self._credential_locked():
            return tls_context(self._directory, server=False)

    def certificates(self) -> bytes:
        self._refresh_credential()
        with self._credential_locked():
            return certificates_in(self._directory)

    def has_fresh_credential(self) -> bool:
        return cache.is_fresh(self._mark)

    def keep_credential(self, secret: Secret) -> None:
        with self._credential_locked():
            for file in (TRUST, KEY, CERTIFICATE):
                cache.write(os.path.join(self._directory, file), secret.data.get(file, b""))
            cache.write(self._mark, b"")

    def _refresh_credential(self) -> None:
        if not self.has_fresh_credential():
            self.keep_credential(self._read_secret())

    def _forget_credential(self) -> None:
        with suppress(FileNotFoundError):
            os.unlink(self._mark)

    def _read_secret(self) -> Secret:
        if secrets := self.kubectl.get(Secret, "secret", self.secret):
            return secrets[0]
        self._read_resource()
        raise KubectlError(f"the Secret {self.secret} is gone")

    def _read_resource(self) -> Pool:
        if pools := self.kubectl.get(Pool, RESOURCE, self.name):
            return pools[0]
        raise PoolGone(f"pool {self.name} is no longer in namespace {self.namespace}")

    def _credential_locked(self) -> AbstractContextManager[None]:
        """A key and its certificate must change together."""
        return locks.exclusive(os.path.join(self._directory, "lock"))

    @property
    def _directory(self) -> str:
        return cache.directory_for(self)

    @property
    def _resource(self) -> str:
        return os.path.join(self._directory, "resource.json")

    @property
    def _mark(self) -> str:
        return os.path.join(self._directory, "read-at")
