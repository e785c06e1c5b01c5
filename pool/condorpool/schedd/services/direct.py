"""Serves direct transfers: it keeps jobs' credentials, and confirms the leases of uploads."""

import asyncio
import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from condorpool.errors import Error
from condorpool.job.credentials import MAX_CREDENTIAL, credential_files, references_of
from condorpool.schedd.context import Schedd
from condorpool.schedd.storage.credentials import CredentialStore, Holder
from condorpool.util.timeslice import in_slices
from condorpool.util.turns import Turns
from condorpool.wire.connection import Connection, Routes
from condorpool.wire.errors import Refusal
from condorpool.wire.messages.direct import ConfirmLease, FetchCredentials, StoreCredentials

EXPIRY_INTERVAL = 60.0
GRACE = 900.0
"""Credentials come before their jobs, so they are kept for so many seconds without any."""

T = TypeVar("T")

log = logging.getLogger(__name__)


class DirectTransfers:
    """The schedd's side of `wire.messages.direct`."""

    def __init__(self, schedd: Schedd, routes: Routes) -> None:
        self._schedd = schedd
        self._store = CredentialStore(schedd.daemon.dir)
        self._thread = ThreadPoolExecutor(1, "credentials")
        self._turns = Turns(1, 1)
        routes.on(StoreCredentials, self._put)
        routes.on(FetchCredentials, self._get)
        routes.on(ConfirmLease, self._confirm)

    async def expire_credentials(self) -> None:
        while True:
            await asyncio.sleep(EXPIRY_INTERVAL)
            try:
                await self.delete_unused(self._schedd.queue.now - GRACE)
            except Error as error:
                log.warning("unused credentials are not deleted: %s", error)

    async def delete_unused(self, before: float) -> None:
        """Delete the credentials that were stored before this time, and serve no queued job."""
        if not (unused := set(await self._in_thread("", lambda: self._store.holders(before)))):
            return
        async for clusters in in_slices(list(self._schedd.queue.clusters.values())):
            for each in clusters:
                unused -= {Holder(*each.mailbox), Holder(*each.mailbox, each.id)}
        if unused and self._schedd.journal.holds_volume():
            await self._in_thread("", lambda: self._store.delete(unused, before))

    async def _put(self, connection: Connection, request: StoreCredentials) -> None:
        sizes = list(map(len, request.contents.values()))
        if max(sizes, default=0) > MAX_CREDENTIAL:
            raise Error(f"a credential may have at most {MAX_CREDENTIAL >> 10} KiB")
        self._require_volume()
        self._schedd.require_room(2 * sum(sizes))
        holder = Holder(connection.peer.name, request.courier, request.cluster)
        now = self._schedd.queue.now
        await self._in_thread(holder.owner, lambda: self._store.put(holder, request.contents, now))

    async def _get(self, link: Connection, request: FetchCredentials) -> dict[str, bytes]:
        if (job := self._schedd.state.running(link, request.attempt)) is None:
            raise Error("this attempt is over")
        ad, holder = job.ad, Holder(*job.cluster.mailbox)
        wanted = {name: (holder, path) for name, path in credential_files(ad).items()}
        of_cluster = holder._replace(cluster=job.cluster.id)
        wanted |= {reference: (of_cluster, reference) for reference in references_of(ad)}
        return await self._in_thread(holder.owner, lambda: self._store.get(wanted))

    def _confirm(self, link: Connection, request: ConfirmLease) -> float:
        self._require_volume()
        return self._schedd.state.confirm_lease(link, request.attempt, request.has_exited)

    def _require_volume(self) -> None:
        if not self._schedd.journal.holds_volume():
            raise Refusal("the schedd cannot prove that it still holds its volume")

    async def _in_thread(self, owner: str, work: Callable[[], T]) -> T:
        """The file takes one transaction at a time, so owners take turns."""
        async with self._turns.take(owner, None):
            return await asyncio.wrap_future(self._thread.submit(work))
