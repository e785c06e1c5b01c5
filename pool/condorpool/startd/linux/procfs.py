"""Reading processes and their usage from /proc."""

import os
import stat
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache
from typing import NamedTuple

from condorpool.startd.linux.watchdog import all_pids, read_small, read_stat

_TICKS = os.sysconf("SC_CLK_TCK")
_PAGE = os.sysconf("SC_PAGE_SIZE") // 1024
_NOT_YET_EXECUTED = 0x40
"""PF_FORKNOEXEC."""
_LISTS_CHILDREN = os.path.exists("/proc/thread-self/children")


class Sample(NamedTuple):
    """The usage of live processes and of the children that they reaped, in seconds and KiB."""

    pids: list[int]
    """Those with memory of their own."""
    user_cpu: float
    system_cpu: float
    resident: int
    threads: int


class Writes(NamedTuple):
    """Bytes that processes, and the children that they reaped, have written and faulted in."""

    written: int = 0
    faulted: int = 0
    is_complete: bool = True
    """What a zombie wrote cannot be read until it has been reaped."""


def own_children() -> list[int]:
    """The main thread's children, which include all adopted orphans."""
    if not _LISTS_CHILDREN:
        return child_finder()(os.getpid())
    listed = b""
    while more := os.pread(_list_of_children(os.getpid()), 4096, len(listed)):
        listed += more
    return [*map(int, listed.split())]


@cache
def _list_of_children(pid: int) -> int:
    """Kept open: it is read after every job, and finding it costs more than reading it."""
    return os.open(f"/proc/self/task/{pid}/children", os.O_RDONLY)


def child_finder() -> Callable[[int], list[int]]:
    """A function that lists a process's children. On a few kernels it reads all of /proc."""
    if _LISTS_CHILDREN:
        return _listed_children
    children = defaultdict(list)
    for pid in all_pids():
        if fields := read_stat(pid):
            children[int(fields[1])].append(pid)
    return children.__getitem__


def sample(roots: Iterable[int], children_of: Callable[[int], list[int]]) -> Sample:
    pending: list[tuple[int, list[bytes]]] = [(pid, []) for pid in roots]
    pids = []
    user = system = pages = threads = 0
    for pid, parent in pending:
        if fields := read_stat(pid):
            user += int(fields[11]) + int(fields[13])
            system += int(fields[12]) + int(fields[14])
            threads += int(fields[17])
            pending += [(child, fields) for child in children_of(pid)]
            if not _borrows_memory(fields, parent):
                pids.append(pid)
                pages += int(fields[21])
    return Sample(pids, user / _TICKS, system / _TICKS, pages * _PAGE, threads)


def own_peak_memory() -> int:
    """KiB. `getrusage` would give the peak of whatever started this process, if that was higher."""
    return _sum(read_small("/proc/self/status"), b"VmHWM:")


def host_threads() -> int:
    """How many there are on the whole host. That tells when to count those of jobs."""
    return int(read_small("/proc/loadavg").partition(b"/")[2].partition(b" ")[0] or 0)


def _borrows_memory(child: list[bytes], parent: list[bytes]) -> bool:
    """Between `vfork` and `exec`, as in `system()`, a child shows all of its parent's memory.

    The parent is read again, since its other threads may have changed the numbers meanwhile.
    """
    if not parent or not int(child[6]) & _NOT_YET_EXECUTED:
        return False
    before, after = int(parent[21]), int((read_stat(int(child[1])) or parent)[21])
    return min(before, after) <= int(child[21]) <= max(before, after)


def private_memory(pids: list[int], in_files: int = 0) -> int:
    """KiB that the kernel cannot drop, counting once what these share. Slower than `sample`.

    `in_files` is what their files in memory take. Their shared pages may well be those, mapped.
    """
    anonymous = shared = 0
    for pid in pids:
        rollup = read_small(f"/proc/{pid}/smaps_rollup") if pids[1:] else b""
        own, common = _sum(rollup, b"Pss_Anon:"), _sum(rollup, b"Pss_Shmem:")
        if not own + common:
            status = read_small(f"/proc/{pid}/status")
            own, common = _sum(status, b"RssAnon:", b"VmSwap:"), _sum(status, b"RssShmem:")
        anonymous, shared = anonymous + own, shared + common
    return anonymous + max(shared, in_files)


def host_memory_in_use() -> tuple[int, int]:
    """KiB without caches, and those of them that are shared. They tell when to measure jobs."""
    meminfo = read_small("/proc/meminfo")
    return _sum(meminfo, b"AnonPages:", b"Shmem:"), _sum(meminfo, b"Shmem:")


def count_writes(pids: list[int]) -> Writes:
    written, faults, is_complete = 0, 0, True
    for pid in pids:
        counters, fields = read_small(f"/proc/{pid}/io"), read_stat(pid)
        written += _sum(counters, b"wchar:")
        faults += sum(map(int, fields[7:9]))
        is_complete &= bool(counters or not fields)
    return Writes(written, faults * _PAGE * 1024, is_complete)


def open_files(
    pids: list[int], is_wanted: Callable[[str], bool]
) -> Iterator[tuple[str, os.stat_result, bool]]:
    """The path and status of each, and whether it is open for writing.

    Only wanted files are looked at, since another's server may hang.
    """
    for pid in pids:
        with suppress(OSError):
            for link in (f"/proc/{pid}/fd/{name}" for name in os.listdir(f"/proc/{pid}/fd")):
                with suppress(OSError):
                    if (path := os.readlink(link)).startswith("/") and is_wanted(path):
                        yield path, os.stat(link), bool(os.lstat(link).st_mode & stat.S_IWUSR)


def held_files(pids: list[int], directory: str) -> dict[int, bool]:
    """The inodes below a directory that are open, mapped or worked in, and whether to write."""
    held: dict[int, bool] = defaultdict(bool)
    below = f"{directory}/"
    for _, status, is_writing in open_files(pids, lambda path: path.startswith(below)):
        held[status.st_ino] |= is_writing
    for pid in pids:
        for line in read_small(f"/proc/{pid}/maps").split(b"\n"):
            if (fields := line.split(maxsplit=5))[5:] and os.fsdecode(fields[5]).startswith(below):
                held[int(fields[4])] |= fields[1] in (b"rw-s", b"-w-s")
        with suppress(OSError):
            if os.readlink(f"/proc/{pid}/cwd").startswith(below):
                held[os.stat(f"/proc/{pid}/cwd").st_ino] |= False
    return held


def offer_to_oom_killer(pid: int) -> None:
    """If memory runs out after all, the kernel is to choose this process over the worker."""
    try:
        with open(f"/proc/{pid}/oom_score_adj", "wb", buffering=0) as file:
            file.write(b"1000")
    except OSError:
        return


def _listed_children(pid: int) -> list[int]:
    try:
        threads = os.listdir(f"/proc/{pid}/task")
    except OSError:
        return []
    lists = (read_small(f"/proc/{pid}/task/{thread}/children") for thread in threads)
    return [int(child) for listed in lists for child in listed.split()]


def _sum(text: bytes, *labels: bytes) -> int:
    found = (text.partition(b"\n" + label)[2].split(maxsplit=1) for label in labels)
    return sum(int(words[0]) for words in found if words)
