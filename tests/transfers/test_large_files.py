"""Large blobs: their chunks, their syncs, and their share of a worker's link."""

import asyncio
import errno
import hashlib
import os
import sys
import threading

import pytest

from condorpool.schedd.storage.spool import Spool, Upload, blob_name
from condorpool.util import durable
from condorpool.util.turns import Turns
from condorpool.wire import codec
from condorpool.wire.errors import Unreachable
from condorpool.wire.messages.files import (
    CHUNK,
    LARGE_BLOB,
    LARGE_CHUNK,
    ReadBlob,
    WriteBlob,
    chunk_size,
)
from tests.harness import DEADLINE, wait_for


@pytest.mark.live
def test_a_large_file_goes_in_and_out_whole(pool):
    (pool.work / "sent").write_bytes(content := os.urandom(LARGE_BLOB + 1))
    pool.submit(
        "shell = mv sent back; echo >> back\nshould_transfer_files = YES\n"
        "transfer_input_files = sent\nlog = large.log\nqueue"
    )
    pool.run("condor_wait", "large.log")
    assert (pool.work / "back").read_bytes() == content + b"\n"
    (spool,) = pool.state("schedd-0").rglob("spool")
    wait_for(lambda: not any(files for _, _, files in os.walk(spool)))


@pytest.mark.live
def test_a_thread_that_outlasts_the_main_one_fetches_a_large_output(pool):
    size = 2 * durable.SYNC_EVERY + 1
    job = f"shell = head -c {size} /dev/zero >out\nshould_transfer_files = YES\nqueue"
    pool.job_when(cluster := pool.submit(job, "-spool"), "JobStatus == 4")
    script = f"""
        import threading, condorpool
        def fetch():
            threading.main_thread().join()
            condorpool.connect().fetch_outputs({cluster})
        threading.Thread(target=fetch).start()
    """
    pool.run(sys.executable, pool.write("fetch.py", script))
    assert (pool.work / "out").read_bytes() == bytes(size)


@pytest.mark.live
@pytest.mark.parametrize("size", [-1, 0, LARGE_CHUNK + 1])
def test_a_read_has_a_bounded_size(pool, size):
    with pool.connect("schedd-0") as schedd, pytest.raises(Unreachable, match="such a size"):
        schedd.call(ReadBlob("0" * 64, 0, size=size))


def test_a_large_blob_loses_its_name_at_once_and_its_blocks_later(tmp_path):
    spool = Spool(tmp_path, lambda name: name == "held")
    for name, size in (sizes := {"small": 1, "large": LARGE_BLOB, "held": LARGE_BLOB}).items():
        with open(tmp_path / name, "wb") as file:
            file.truncate(size)
    spool.collect([*sizes, "gone"])
    assert not spool.sweep(10)
    assert (list(spool.names()), len(os.listdir(spool.drafts))) == (["held"], 1)
    assert spool.has_trash
    spool.empty_trash()
    assert not (spool.has_trash or os.listdir(spool.drafts))


def test_the_last_release_gets_the_chunks_that_it_knows():
    assert chunk_size(LARGE_BLOB, codec.OLDEST_VERSION) == CHUNK
    assert chunk_size(LARGE_BLOB, codec.VERSION) == LARGE_CHUNK


@pytest.mark.parametrize("step", [1000, 1 << 16, CHUNK + 100, 1 << 30])
def test_large_frames_stay_whole_while_more_arrive(step):
    sent = [WriteBlob("", 0, 0, os.urandom(size)) for size in (CHUNK, 1, LARGE_CHUNK, CHUNK, 2)]
    data = codec.GREETING + b"".join(codec.frame(each.tag, 1, each) for each in sent)
    reader = codec.FrameReader()
    frames = [f for at in range(0, len(data), step) for f in reader.feed(data[at : at + step])]
    assert [codec.unpack(frame.body, WriteBlob) for frame in frames[1:]] == sent
    assert not reader.unread


def test_writing_goes_on_during_one_sync_but_no_further(tmp_path, monkeypatch):
    monkeypatch.setattr(durable, "SYNC_EVERY", 2)
    second_is_written, sizes = threading.Event(), []

    def sync(descriptor):
        second_is_written.wait(DEADLINE)
        sizes.append(os.fstat(descriptor).st_size)

    with open(tmp_path / "f", "wb") as file, durable.Writeback(file.fileno(), sync) as writeback:
        writeback.write(b"aa")
        writeback.write(b"bb")
        second_is_written.set()
        writeback.write(b"cc")
    assert len(sizes) == 2 and sizes[0] == 4
    assert (tmp_path / "f").read_bytes() == b"aabbcc"


@pytest.mark.parametrize("chunks", [2, 3])
def test_a_blob_is_not_stored_if_an_earlier_sync_failed(tmp_path, monkeypatch, chunks):
    failures = [OSError(errno.EIO, "Input/output error")]

    def fail_once(_):
        if failures:
            raise failures.pop()

    monkeypatch.setattr(durable, "SYNC_EVERY", 1)
    monkeypatch.setattr(os, "fsync", fail_once)
    spool = Spool(tmp_path, lambda _: False)
    upload = Upload(spool, blob_name("ann", hashlib.sha256(b"x" * chunks).hexdigest()), chunks)
    with pytest.raises(OSError, match="Input/output error"):
        for offset in range(chunks):
            upload.write(offset, b"x")
    assert not [*spool.names(), *spool.drafts.iterdir()]


async def test_a_large_chunk_counts_as_several_and_is_not_overtaken():
    turns, order, stall = Turns(5, 4), [], asyncio.Event()

    async def send(owner, permits):
        async with turns.take(owner, owner, permits):
            order.append(owner)
            await stall.wait()

    asked = ("ann", 4), ("ann", 1), ("bob", 4), ("eve", 1)
    tasks = [asyncio.create_task(send(*each)) for each in asked]
    await asyncio.sleep(0)
    assert order == ["ann"]
    tasks.pop(2).cancel()
    for _ in range(3):
        await asyncio.sleep(0)
    assert order == ["ann", "eve"]
    stall.set()
    await asyncio.gather(*tasks)
    assert order == ["ann", "eve", "ann"]
