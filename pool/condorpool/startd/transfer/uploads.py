"""Sending an attempt's outputs and checkpoints to its schedd, whose spool may have no room yet."""

import asyncio
import errno
import logging

from msgspec.structs import replace

from condorpool.job import STDERR, STDOUT, HoldCode
from condorpool.startd.events import Key
from condorpool.startd.links import Links
from condorpool.startd.sandbox.files import JobFault, Sandbox
from condorpool.startd.transfer.blobs import BLOB_TIMEOUT, Sources, Transfers
from condorpool.startd.transfer.outputs import Outputs
from condorpool.util.backoff import Backoff
from condorpool.wire.connection import Connection
from condorpool.wire.errors import Refused, Unreachable
from condorpool.wire.messages.files import File, MissingBlobs
from condorpool.wire.messages.worker import JobEnded, SaveCheckpoint
from condorpool.wire.packs import PACKS_VERSION, unpacked

LONGEST_RETRY = 30.0
"""The schedd says when there is room for outputs. Asking again is for any other cause."""
CHECKPOINT_WAIT = 60.0
"""After so long without room for its checkpoint, a job goes on with the one saved before."""

log = logging.getLogger(__name__)


class Uploads:
    """Uploads results and checkpoints, and tries again while the schedd refuses for now."""

    def __init__(self, links: Links, transfers: Transfers) -> None:
        self._links, self._transfers = links, transfers

    async def send_result(
        self, owner: str, link: Connection, sandbox: Sandbox, sources: Sources, ended: JobEnded
    ) -> None:
        """If the link is lost, the state asks again."""
        ended = replace(ended, outputs=_as_understood(link, ended.outputs))
        offer = MissingBlobs.of(ended.outputs, ended.attempt)
        offer.duration = ended.duration
        backoff, waits = Backoff(0.25, LONGEST_RETRY), False
        while not link.reason:
            try:
                await self._transfers.upload(owner, link, offer, sandbox, sources)
            except (Refused, Unreachable) as error:
                if isinstance(error, Refused) and not error.may_pass:
                    link.send(_held(ended, str(error), errno.EFBIG))
                    return
                if not waits:
                    log.info("the outputs of job %d.%d must wait: %s", *ended.attempt[:2], error)
                waits = True
                await asyncio.sleep(backoff.next())
            except OSError as error:
                link.send(_held(ended, str(error.strerror), error.errno or errno.EIO))
                return
            else:
                link.send(ended)
                return

    async def save_checkpoint(
        self, owner: str, key: Key, sandbox: Sandbox, outputs: Outputs
    ) -> bool:
        """Returns whether it was saved."""
        backoff, waited = Backoff(0.25, 5.0), 0.0
        while True:
            link = await self._links.wait_for(key.schedd)
            files = _as_understood(link, list(outputs.files.values()))
            offer = MissingBlobs.of(files, key.attempt)
            offer.is_checkpoint = True
            try:
                if outputs.sources:
                    await self._transfers.upload(owner, link, offer, sandbox, outputs.sources)
                await link.call(SaveCheckpoint(key.attempt, files), BLOB_TIMEOUT)
                return True
            except Unreachable:
                continue
            except Refused as error:
                if not error.may_pass:
                    reason = f"The schedd cannot keep the job's checkpoint: {error}"
                    raise JobFault(reason, HoldCode.FAILED_TO_CHECKPOINT) from error
                if waited > CHECKPOINT_WAIT:
                    log.warning("job %d.%d was not saved: %s", *key.attempt[:2], error)
                    return False
            waited += (pause := backoff.next())
            await asyncio.sleep(pause)


def _as_understood(link: Connection, files: list[File]) -> list[File]:
    return files if link.version >= PACKS_VERSION else list(unpacked(files))


def _held(ended: JobEnded, cause: str, subcode: int) -> JobEnded:
    """A small stdout and stderr still go back."""
    streams = [file for file in ended.outputs if file.name in (STDOUT, STDERR) and not file.digest]
    return replace(ended.without_outputs(cause, subcode), outputs=streams)
