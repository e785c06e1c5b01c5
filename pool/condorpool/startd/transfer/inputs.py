"""Bringing a job's inputs into its sandbox.

A job is given a copy of what the cache has, and so cannot change what the next one gets.
"""

import asyncio
import errno
import os
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from functools import partial

from msgspec.structs import replace

from condorpool.errors import Error
from condorpool.job import HoldCode
from condorpool.job.in_place import shares_file_system
from condorpool.job.inputs import MISSING, sources_of
from condorpool.job.urls import redacted
from condorpool.job.volumes import REQUIRED, lacking_volumes
from condorpool.startd.events import Stage
from condorpool.startd.sandbox.files import QUICK_BYTES, QUICK_FILES, JobFault, Sandbox, write_all
from condorpool.startd.sandbox.launch import is_transferred
from condorpool.startd.transfer.blobs import Transfers
from condorpool.startd.transfer.cache import BlobChanged, CacheKey, InputCache
from condorpool.startd.transfer.threads import in_thread
from condorpool.wire.messages.files import Blob, File
from condorpool.wire.packs import MAX_PACK, cut_out

COPY_STEP = 32 << 20
FILES_AT_ONCE = 8
"""Of one job."""
OWNER_EXTRA_FILES = 64
"""Each job can always move one file. All jobs of one owner move at most so many more at once."""

_Placed = tuple[File, bool]
"""A file, and whether it is an input. One from a checkpoint counts as the job's own work."""
_Step = Callable[[], Awaitable[None]]
FetchUrl = Callable[[File, bool], Awaitable[None]]


class Inputs:
    """Places jobs' inputs in their sandboxes."""

    def __init__(self, cache: InputCache, transfers: Transfers) -> None:
        self._cache, self._transfers = cache, transfers
        self._extra: Counter[str] = Counter()

    def place_quickly(self, stage: Stage, sandbox: Sandbox) -> bool:
        """Place the inputs now if they are few, small and at hand; if not, `place` must follow."""
        if max(len(stage.inputs), len(stage.checkpoint)) > QUICK_FILES:
            return False
        files = _overlaid(stage)
        owner = stage.job.text("Owner")
        if len(files) > QUICK_FILES or sum(file.size for file, _ in files) > QUICK_BYTES:
            return False
        for file, _ in files:
            if (
                file.url
                or file.pack
                or (file.digest and not self._cache.has(CacheKey(owner, file.blob)))
            ):
                return False
        try:
            for file, is_input in files:
                with blaming(file):
                    self._place_now(owner, sandbox, file, is_input)
        except BlobChanged:
            return False
        return True

    async def place(
        self, stage: Stage, sandbox: Sandbox, fetch_url: FetchUrl | None = None
    ) -> None:
        owner = stage.job.text("Owner")
        inline: list[_Placed] = []
        single: list[_Placed] = []
        packs: dict[Blob, list[_Placed]] = {}
        for file, is_input in _overlaid(stage):
            if file.pack:
                packs.setdefault(file.blob, []).append((file, is_input))
            else:
                (single if file.url or file.digest else inline).append((file, is_input))
        # The largest goes first, as it saves most if the cache has no room for all.
        single.sort(key=lambda each: -each[0].size)
        steps: list[_Step] = [
            partial(fetch_url, file, is_input)
            if fetch_url and file.url and not file.url.startswith(MISSING)
            else partial(self._place_one, stage, sandbox, file, is_input)
            for file, is_input in single
        ]
        steps += (partial(self._place_pack, stage, sandbox, each) for each in packs.values())
        blobs = {*packs, *(file.blob for file, _ in single if file.digest)}
        with self._cache.wanting([CacheKey(owner, blob) for blob in blobs]):
            if len(inline) > QUICK_FILES:
                await in_thread(_place_inline, sandbox, inline)
            else:
                _place_inline(sandbox, inline)
            await self._run(owner, steps)

    async def _run(self, owner: str, steps: list[_Step]) -> None:
        pending = iter(steps)

        async def work() -> None:
            for step in pending:
                await step()

        extra = max(
            0, min(len(steps), FILES_AT_ONCE, 1 + OWNER_EXTRA_FILES - self._extra[owner]) - 1
        )
        self._extra[owner] += extra
        try:
            async with asyncio.TaskGroup() as group:
                for _ in range(1 + extra):
                    group.create_task(work())
        except ExceptionGroup as failures:
            raise failures.exceptions[0] from None
        finally:
            self._extra -= Counter({owner: extra})

    def _place_now(self, owner: str, sandbox: Sandbox, file: File, is_input: bool) -> None:
        if not file.digest:
            sandbox.place(file, is_input)
            return
        key = CacheKey(owner, file.blob)
        with sandbox.receive(file, is_input) as target, self._cache.reading(key) as source:
            while os.sendfile(target, source, None, COPY_STEP):
                pass

    async def _place_one(self, stage: Stage, sandbox: Sandbox, file: File, is_input: bool) -> None:
        with blaming(file), sandbox.receive(file, is_input) as target:
            if file.url:
                raise OSError(errno.ENOENT, "it did not exist at submit; condor_release sends it")
            await self._fill(stage, file.blob, target, is_input)

    async def _place_pack(self, stage: Stage, sandbox: Sandbox, files: list[_Placed]) -> None:
        first, is_input = files[0]
        with blaming(first), open(os.memfd_create("pack"), "rb", buffering=0) as pack:
            if first.blob.size > MAX_PACK:
                raise OSError(errno.EFBIG, "No pack is that large")
            await self._fill(stage, first.blob, pack.fileno(), is_input)
            content = os.pread(pack.fileno(), first.blob.size, 0)
        await in_thread(_unpack, sandbox, files, content)

    async def _fill(self, stage: Stage, blob: Blob, target: int, is_input: bool) -> None:
        """Write a blob to `target`: an input by way of the cache, if it fits there."""
        key = CacheKey(stage.job.text("Owner"), blob)
        download = partial(self._transfers.download, key.owner, stage.key, blob)
        await (copy_cached(self._cache, key, download, target) if is_input else download(target))


async def copy_cached(
    cache: InputCache, key: CacheKey, download: Callable[[int], Awaitable[None]], target: int
) -> None:
    """Write a wanted blob to `target`: by way of the cache, if it fits there."""
    if await cache.bring(key, download):
        try:
            with cache.reading(key) as source:
                while await in_thread(os.sendfile, target, source, None, COPY_STEP) == COPY_STEP:
                    pass
            if os.lseek(target, 0, os.SEEK_CUR) == key.blob.size:
                return
        except BlobChanged:
            pass
        os.ftruncate(target, os.lseek(target, 0, os.SEEK_SET))
    await download(target)


def _place_inline(sandbox: Sandbox, files: list[_Placed]) -> None:
    for file, is_input in files:
        with blaming(file):
            sandbox.place(file, is_input)


def _unpack(sandbox: Sandbox, files: list[_Placed], pack: bytes) -> None:
    for file, is_input in files:
        with blaming(file), sandbox.receive(file, is_input) as target:
            if (data := cut_out(file, pack)) is None:
                raise OSError(errno.EIO, "What arrived is not what was submitted")
            write_all(target, data)


def check_inputs(stage: Stage, in_place: bool) -> None:
    """Raise `JobFault` if the job's files were neither uploaded nor are on this file system."""
    job, slot = stage.job, stage.slot
    if REQUIRED in job:
        if lacking := lacking_volumes(job, slot):
            reason = (
                f"The job needs the shared volume {lacking}, but was matched with "
                f"{slot.text('Name')}, which lacks it or cannot write to it. Submit it again"
            )
            raise JobFault(reason, HoldCode.TRANSFER_INPUT_ERROR)
    elif in_place and not shares_file_system(job, slot):
        reason = (
            "The job runs in its submit directory, in FileSystemDomain "
            f'"{job.text("FileSystemDomain")}", but was matched with {slot.text("Name")} in '
            f'"{slot.text("FileSystemDomain")}". Require TARGET.FileSystemDomain == '
            "MY.FileSystemDomain, or submit it again with should_transfer_files = YES"
        )
        raise JobFault(reason, HoldCode.TRANSFER_INPUT_ERROR)
    # A source without a name may be an empty directory.
    if not (in_place or stage.inputs) and (absent := [s for s in sources_of(job) if s.name]):
        reason = (
            f"Transfer input files failure: {absent[0].path} was not uploaded with the job. "
            "Submit it again with should_transfer_files = YES"
        )
        raise JobFault(reason, HoldCode.TRANSFER_INPUT_ERROR, errno.ENOENT)


def _overlaid(stage: Stage) -> list[_Placed]:
    files = {file.name: (file, True) for file in stage.inputs}
    most = stage.job.integer("MaxTransferInputMB", -1)
    if 0 <= most << 20 < sum(file.size for file, _ in files.values()):
        reason = f"Transfer input files failure: they exceed max_transfer_input_mb ({most})"
        raise JobFault(reason, HoldCode.TRANSFER_INPUT_ERROR, errno.EFBIG)
    files |= {file.name: (file, False) for file in stage.checkpoint}
    program = os.path.basename(stage.job.text("Cmd"))
    if program in files and is_transferred(stage.job, "Executable"):
        file, is_input = files[program]
        files[program] = replace(file, mode=file.mode | 0o755), is_input
    return list(files.values())


@contextmanager
def blaming(file: File) -> Iterator[None]:
    try:
        yield
    except (OSError, Error) as error:
        cause = getattr(error, "strerror", None) or error
        name = redacted(file.url.removeprefix(MISSING)) or file.name
        reason = f"Transfer input files failure: {name}: {cause}"
        raise JobFault(reason, HoldCode.TRANSFER_INPUT_ERROR, getattr(error, "errno", 0)) from error
