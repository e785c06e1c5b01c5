"""Sending a job's stdout and stderr as they grow, for `stream_output` and `stream_error`."""

import asyncio
import os
from contextlib import suppress

from condorpool.classad import ClassAd
from condorpool.job import STDERR, STDOUT
from condorpool.job.outputs import place_attrs, place_of
from condorpool.job.urls import is_url
from condorpool.startd.links import Links
from condorpool.startd.sandbox.launch import returned_streams
from condorpool.startd.starter.execution import Execution
from condorpool.wire.errors import WireError
from condorpool.wire.messages.files import CHUNK, File
from condorpool.wire.messages.worker import StreamOutput

INTERVAL = 0.25


def streamed(job: ClassAd) -> list[str]:
    wanted = {STDOUT: job.holds("StreamOut"), STDERR: job.holds("StreamErr")}
    if not any(wanted.values()):
        return []
    names, ad = filter(wanted.__getitem__, returned_streams(job)), place_attrs(job)
    return [name for name in names if not is_url(place_of(name, ad).chosen)]


async def stream_output(links: Links, execution: Execution) -> None:
    """Runs until it is cancelled. A piece that is refused or lost is sent again."""
    assert execution.sandbox
    key, sent = execution.stage.key, execution.streamed
    while True:
        await asyncio.sleep(INTERVAL)
        for name in streamed(execution.stage.job):
            link = await links.wait_for(key.schedd)
            with suppress(OSError, WireError), open(execution.sandbox.open(name), "rb") as file:
                size = os.fstat(file.fileno()).st_size
                while (offset := file.seek(sent.get(name, 0))) < size and (
                    data := file.read(CHUNK)
                ):
                    piece = File.inline(name, data, offset=offset)
                    await link.call(StreamOutput(key.attempt, piece))
                    sent[name] = offset + len(data)
