"""How much is hashed, fetched and kept, and who waits for whom."""

import asyncio
import hashlib
import os
import threading
from collections import Counter

import pytest

from condorpool.classad import ClassAd
from condorpool.client import hashing
from condorpool.client.inputs import Inputs as SubmittedInputs
from condorpool.client.sending import _messages
from condorpool.schedd.storage.threads import PER_OWNER, OwnerThreads
from condorpool.startd.events import Key, Stage
from condorpool.startd.sandbox import execute_directory
from condorpool.startd.sandbox.files import Sandbox
from condorpool.startd.transfer.cache import InputCache
from condorpool.startd.transfer.inputs import Inputs
from condorpool.startd.transfer.outputs import MAX_NAMES
from condorpool.startd.transfer.threads import in_thread
from condorpool.util.turns import Turns
from condorpool.wire.codec import frame
from condorpool.wire.messages.files import MAX_FILES, Attempt, File, InPack
from condorpool.wire.messages.queue import NewCluster
from tests.harness import wait_for
from tests.results.support import write_small_files

CAPACITY = 1 << 20


class Worker:
    """A cache and a sandbox for each job, with a schedd that counts what is fetched."""

    def __init__(self, directory):
        self.directory, self.blobs, self.fetched, self.jobs = directory, {}, Counter(), 0
        (directory / "cache").mkdir()
        self.cache = InputCache(str(directory / "cache"))
        self.cache.allow(CAPACITY)
        self.inputs = Inputs(self.cache, self)
        self.stalled, self.go_on = set(), asyncio.Event()

    def file(self, size):
        digest = hashlib.sha256(data := os.urandom(size)).hexdigest()
        self.blobs[digest] = data
        return File(digest, size=size, digest=digest)

    async def download(self, owner, key, blob, descriptor):
        self.fetched[blob.digest] += 1
        if blob.digest in self.stalled:
            await self.go_on.wait()
        os.write(descriptor, self.blobs[blob.digest])

    async def run(self, *files, owner="ann"):
        self.jobs += 1
        sandbox = self.directory / str(self.jobs)
        key, job = Key("schedd", Attempt(1, self.jobs, 1)), ClassAd({"Owner": owner})
        stage = Stage(key, "claim", job, ClassAd(), list(files), [])
        await self.inputs.place(stage, Sandbox(str(sandbox)))
        assert all((sandbox / f.name).read_bytes() == self.blobs[f.digest] for f in files)


async def test_the_cache_counts_disk_blocks(tmp_path):
    worker = Worker(tmp_path)
    await worker.run(*(worker.file(200) for _ in range(400)))
    taken = sum(path.stat().st_blocks * 512 for path in (tmp_path / "cache").iterdir())
    assert 0 < taken <= CAPACITY


@pytest.mark.parametrize(("recent", "fetches"), [(600, 1), (0, 2)])
async def test_one_owner_flushes_only_what_another_has_not_used_lately(
    tmp_path, monkeypatch, recent, fetches
):
    monkeypatch.setattr("condorpool.startd.transfer.cache.RECENT", recent)
    worker = Worker(tmp_path)
    await worker.run(hers := worker.file(CAPACITY // 3))
    for size in [CAPACITY // 4] * 8 + [CAPACITY]:
        await worker.run(worker.file(size), owner="bob")
    await worker.run(hers)
    assert worker.fetched[hers.digest] == fetches


async def test_a_cache_that_shrinks_takes_from_the_owner_who_is_over_their_share(tmp_path):
    worker = Worker(tmp_path)
    await worker.run(hers := worker.file(CAPACITY // 8))
    await worker.run(*(worker.file(CAPACITY // 8) for _ in range(7)), owner="bob")
    worker.cache.shrink(CAPACITY // 2)
    await worker.run(hers)
    assert worker.fetched[hers.digest] == 1


async def test_an_owner_who_has_filled_the_cache_gives_way(tmp_path):
    worker = Worker(tmp_path)
    await worker.run(*(worker.file(CAPACITY // 8) for _ in range(8)), owner="bob")
    hers = worker.file(CAPACITY // 2)
    for _ in range(2):
        await worker.run(hers)
    assert worker.fetched[hers.digest] == 1


@pytest.mark.parametrize("large_is_slow", [True, False])
async def test_a_slow_input_holds_no_more_than_its_owners_share(tmp_path, large_is_slow):
    worker = Worker(tmp_path)
    his = [worker.file(CAPACITY * 9 // 10), worker.file(100)]
    worker.stalled = {his[not large_is_slow].digest}
    waiting = [asyncio.create_task(worker.run(*his, owner="bob")) for _ in range(2)]
    while len(worker.fetched) < 2:
        await asyncio.sleep(0)
    hers, too_large = worker.file(CAPACITY // 4), worker.file(CAPACITY * 3 // 4)
    for file in (too_large, too_large, hers, hers):
        await worker.run(file)
    assert (worker.fetched[too_large.digest], worker.fetched[hers.digest]) == (2, 1)
    worker.go_on.set()
    await asyncio.gather(*waiting)
    assert [worker.fetched[file.digest] for file in his] == [1, 1]
    assert sum(path.stat().st_size for path in (tmp_path / "cache").iterdir()) <= CAPACITY


async def test_slow_inputs_that_gave_way_do_not_pile_up_in_the_cache(tmp_path):
    worker, waiting = Worker(tmp_path), []
    for number in range(1, 5):
        his, hers = worker.file(CAPACITY * (10 - number) // 10), worker.file(CAPACITY * number // 9)
        worker.stalled.add(his.digest)
        waiting.append(asyncio.create_task(worker.run(his, owner="bob")))
        while his.digest not in worker.fetched:
            await asyncio.sleep(0)
        await worker.run(hers)
    arriving = [path for path in (tmp_path / "cache").iterdir() if not path.stat().st_size]
    assert len(arriving) == 1
    for file in [small := worker.file(100)] * 2:
        await worker.run(file, owner="bob")
    worker.go_on.set()
    await asyncio.gather(*waiting)
    for file in [large := worker.file(CAPACITY * 11 // 20)] * 2:
        await worker.run(file, owner="bob")
    assert worker.fetched[small.digest] == worker.fetched[large.digest] == 1


@pytest.mark.parametrize("count", [1, 6])
async def test_an_input_that_fills_most_of_the_cache_is_fetched_once(tmp_path, count):
    worker = Worker(tmp_path)
    shared = [worker.file(CAPACITY * 9 // 10 // count) for _ in range(count)]
    for _ in range(4):
        await worker.run(worker.file(CAPACITY // 8), *shared)
    assert set(worker.fetched.values()) == {1}


async def test_a_small_job_is_staged_while_many_large_outputs_are_hashed(tmp_path):
    worker, done = Worker(tmp_path), threading.Event()
    large = [asyncio.create_task(in_thread(done.wait, 60)) for _ in range(40)]
    await asyncio.sleep(0)
    await worker.run(worker.file(100_000))
    assert not any(each.done() for each in large)
    done.set()
    await asyncio.gather(*large)


async def test_chunks_go_to_owners_and_their_jobs_in_turn():
    turns, order, stall = Turns(3, 2), [], asyncio.Event()

    async def send(owner, job):
        async with turns.take(owner, job):
            order.append(job)
            if owner == "ann":
                await stall.wait()

    tasks = [asyncio.create_task(send("ann", job)) for job in ["large"] * 9 + ["gone", "small"]]
    await asyncio.wait_for(asyncio.create_task(send("bob", "other")), 60)
    assert order == ["large", "large", "other"]
    tasks.pop(-2).cancel()
    stall.set()
    await asyncio.gather(*tasks)
    assert order.index("small") == 4 and len(order) == 11


async def test_one_owners_stalled_syncs_leave_others_the_spool():
    threads, done, order = OwnerThreads(), threading.Event(), []
    stalled = [threads.run("ann", n, done.wait, 60) for n in range(2 * PER_OWNER)]
    stalled[0].cancel()
    after = threads.run("ann", 0, order.append, "after")
    await threads.run("bob", 0, order.append, "bob")
    assert order == ["bob"]
    done.set()
    await asyncio.gather(after, *stalled[1:])


def test_one_owners_huge_sandboxes_delay_the_removal_of_nobody_elses(tmp_path, monkeypatch):
    execute, done = execute_directory.ExecuteDirectory(tmp_path / "execute"), threading.Event()
    remove_tree, begun = execute_directory.remove_tree, []

    def remove_slowly(path):
        if os.path.exists(f"{path}/ann"):
            begun.append(path)
            done.wait(60)
        remove_tree(path)

    monkeypatch.setattr(execute_directory, "remove_tree", remove_slowly)
    for owner in ["ann"] * 5 + ["bob"] * 5:
        os.makedirs(f"{(sandbox := execute.new_name())}/{owner}")
        execute.discard(sandbox, owner)
    os.chmod(execute.path, 0o700)
    wait_for(lambda: (len(os.listdir(execute.path)), len(begun)) == (5, 2))
    done.set()
    wait_for(lambda: not os.listdir(execute.path))
    execute.close()


def submitted(directory, listed, procs=({},)):
    ad = {"Iwd": str(directory), "TransferExecutable": False, "ShouldTransferFiles": "YES"}
    return SubmittedInputs().add_to(NewCluster(1, list(procs), ad | {"TransferInput": listed}))


@pytest.mark.parametrize(("listed", "changed"), [("large", "large"), ("many", "many/3")])
def test_a_process_hashes_an_input_once_until_it_changes(tmp_path, monkeypatch, listed, changed):
    (tmp_path / "large").write_bytes(os.urandom(100_000))
    write_small_files(tmp_path / "many", 50, 1000)
    last = hashing.Stamp.of((tmp_path / "many/49").stat())
    wait_for(lambda: last.is_settled(hashing.time.time_ns()))
    first = submitted(tmp_path, listed).inputs
    with monkeypatch.context() as patch:
        patch.delattr(hashlib, "file_digest")
        patch.delattr(hashlib, "sha256")
        assert submitted(tmp_path, listed).inputs == first
    before = (path := tmp_path / changed).stat()
    path.write_bytes(data := os.urandom(before.st_size))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    digests = {file.digest for file in submitted(tmp_path, listed).inputs}
    assert hashlib.sha256(data).hexdigest() in digests


def test_a_sweep_over_directories_and_small_files_lists_each_directory_once(tmp_path):
    for name in "ab":
        write_small_files(tmp_path / name, 200, 10)
    write_small_files(tmp_path / "seeds", 30, 10)
    procs = [{"TransferInput": f"{name}, seeds/{n}"} for n in range(30) for name in "ab"]
    cluster = submitted(tmp_path, "", procs)
    assert [len(files) for files in cluster.input_sets.values()] == [201, 201]
    assert list(cluster.proc_sets.values()) == [0, 1] * 30
    assert {len(files) for files in cluster.proc_inputs.values()} == {1}


def test_the_nodes_of_one_submission_send_a_directorys_list_once(tmp_path):
    write_small_files(tmp_path / "in", 200, 10)
    ad = {"Iwd": str(tmp_path), "TransferExecutable": False, "TransferInput": "in"}
    inputs = SubmittedInputs()
    (message,) = _messages([inputs.add_to(NewCluster(id, [{}], ad)) for id in range(1, 4)])
    assert [(len(part.input_sets), part.proc_sets) for part in message] == [
        (1, {0: 0}),
        (0, {0: 0}),
        (0, {0: 0}),
    ]


def test_the_longest_list_of_packed_files_fits_a_frame():
    name, pack = "n" * (MAX_NAMES // MAX_FILES), InPack(bytes(32), 1 << 20, 1 << 20)
    file = File(name, mode=0o755, size=1 << 16, digest="0" * 64, pack=pack)
    assert len(frame("JobEnded", 0, [file] * MAX_FILES)) < (16 << 20) - (300 << 10)
