"""Whose the files are in a directory that all jobs share, such as /dev/shm.

Jobs run as one user, so a file does not say who made it. A job that was seen writing it owns it.
Otherwise each job that has written enough since the last look may own it. A file counts against a
job only if no other can own it, and is a leftover only if no running job can. Files that come in
bulk into one subdirectory are taken to be one job's.
"""

from collections import Counter
from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

Job = Hashable
BULK = 1 << 20
"""Bytes."""


class Entry(NamedTuple):
    """A file or a directory, as one look found it."""

    path: str
    parent: int
    """The inode of its directory."""
    is_directory: bool
    size: int
    """Bytes of data."""
    taken: int
    """KiB."""
    modified: float
    changed: float
    """When it was last changed or read."""


class Activity(NamedTuple):
    """What a running job has done since the last look."""

    written: int = 0
    """Bytes, to anywhere."""
    faulted: int = 0
    """Bytes of pages that it touched, as it would to fill a mapped file."""
    writing: Collection[int] = ()
    """The inodes that it has had open for writing."""


@dataclass(slots=True)
class _Record:
    entry: Entry
    foreign: bool
    """Whether it came while no job ran, and so is not the worker's to remove."""
    owner: Job | None = None
    suspects: set[Job] = field(default_factory=set)


class Ownership:
    """What is known of each file below one directory, by inode."""

    def __init__(self, entries: Mapping[int, Entry], first_start: float) -> None:
        """What is there from before the pod's first worker is foreign, and the rest left over."""
        self._first_start = first_start
        self._records = {
            inode: _Record(entry, entry.changed <= first_start) for inode, entry in entries.items()
        }

    def has_changed(self, entries: Mapping[int, Entry]) -> bool:
        records = self._records
        return any(n not in records or records[n].entry != each for n, each in entries.items())

    def update(
        self, entries: Mapping[int, Entry], running: Mapping[Job, Activity], ended: Activity | None
    ) -> None:
        """`entries` has each directory before its content. `ended` is of jobs that have ended."""
        earlier, self._records = self._records, {}
        changes: list[tuple[int, int, int]] = []
        bulk: Counter[int] = Counter()
        groups: dict[int, int] = {}
        """For each new directory, the outermost new one that it is in."""
        for inode, entry in entries.items():
            known, parent = earlier.get(inode), self._records.get(entry.parent)
            foreign = not (running or ended) and (parent is None or parent.foreign)
            foreign |= entry.changed <= self._first_start
            record = known or _Record(entry, foreign)
            if record.entry.path != entry.path and record.entry.modified != entry.modified:
                # It was written and renamed, or else a new file has its number.
                known, record = None, _Record(entry, foreign, suspects=record.suspects)
            if not known or known.entry != entry:
                growth = entry.size - known.entry.size if known else entry.size
                record.entry, group = entry, groups.get(entry.parent, entry.parent)
                if entry.is_directory and not known:
                    groups[inode] = groups.get(entry.parent, inode)
                bulk[group] += max(growth, 0)
                changes.append((inode, growth, group))
            self._records[inode] = record
        for inode, growth, group in changes:
            together = bulk[group] if growth > 0 and bulk[group] >= BULK else growth
            # At the top, each job has its files beside the others'.
            is_one_jobs = group in entries and _can_be_one_jobs(together, running, ended)
            at_least = together if is_one_jobs else growth
            _attribute(self._records[inode], inode, at_least, together, running, ended)
        for record in self._records.values():
            record.suspects.intersection_update(running)
            if record.owner not in running:
                record.owner = None

    def owned(self) -> dict[Job, dict[int, int]]:
        """For each job, the KiB of each file that counts against it."""
        owned: dict[Job, dict[int, int]] = {}
        for inode, record in self._records.items():
            if record.owner is not None and not record.foreign:
                owned.setdefault(record.owner, {})[inode] = record.entry.taken
        return owned

    def suspects(self) -> set[Job]:
        """The jobs for which some file is kept."""
        return {job for record in self._records.values() for job in record.suspects}

    def leftovers(self) -> dict[int, Entry]:
        return {
            inode: record.entry
            for inode, record in self._records.items()
            if not (record.foreign or record.suspects)
        }

    def keep(self, inodes: Collection[int], job: Job) -> None:
        """Note that a job has these open, and so needs them, whoever made them."""
        for inode in inodes:
            if record := self._records.get(inode):
                record.suspects.add(job)


def _attribute(
    record: _Record,
    inode: int,
    growth: int,
    together: int,
    running: Mapping[Job, Activity],
    ended: Activity | None,
) -> None:
    """Whoever changed it wrote at least `growth` bytes, and most likely `together`."""
    if writers := [job for job, did in running.items() if inode in did.writing]:
        record.suspects.update(writers)
        if growth > 0 and record.owner is None and len(writers) == 1:
            record.owner = writers[0]
        return
    if ended and inode in ended.writing:
        return
    able = _able(running, growth)
    if record.owner is not None and (record.owner in able or record.owner not in running):
        return
    # `fallocate` and a reflink count as no write, so what nobody has written may be anyone's.
    is_explained = able or (ended and _able({None: ended}, growth))
    record.suspects.update(able if is_explained else running)
    likely = _able(running, together)
    is_certain = len(likely) == 1 and running[likely[0]].written >= 0.9 * together > 0
    if is_certain and not ended and record.owner is None:
        record.owner = likely[0]


def _able(running: Mapping[Job, Activity], size: int) -> list[Job]:
    return [job for job, did in running.items() if max(did.written, did.faulted) >= 0.9 * size]


def _can_be_one_jobs(size: int, running: Mapping[Job, Activity], ended: Activity | None) -> bool:
    """Not if it took several running jobs to write so much."""
    return bool(_able(running, size) or (ended and not _able(running, size // 16)))
