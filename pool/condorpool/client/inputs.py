"""Reading the submitter's files that a job needs in its sandbox."""

import os
import stat
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import NamedTuple

from condorpool.classad import ClassAd
from condorpool.client.hashing import Hasher, Stamp, check_unchanged
from condorpool.errors import Error
from condorpool.job import SPOOL_OUTPUT
from condorpool.job.inputs import INPUT_ATTRIBUTES, MISSING, Source, sources_of
from condorpool.job.names import RESERVED_NAMES, Names
from condorpool.job.urls import is_url
from condorpool.wire.messages.files import MAX_FILES, MAX_INLINE, MAX_INLINE_TOTAL, File
from condorpool.wire.messages.queue import NewCluster
from condorpool.wire.packs import MAX_PACKED, MIN_PACKED, Part, parts_of_blobs

MAX_INLINE_SUBMISSION = 64 << 20
"""Past this, small files too are sent as blobs, so that a submission's memory stays bounded."""
WORTH_PACKING = 32 << 10
"""Bytes of small files from which a pack costs less than having them inline."""
WORTH_SHARING = 4 << 10
"""Bytes in a list from which a source that some jobs name is listed once for them."""
_LISTED = 150
FEW_JOBS, MANY_FILES = 4, 100
"""In a cluster of so few, as DAG nodes mostly are, so large a directory is listed as a set. Other
clusters may name it too, and the schedd stores equal sets once."""

_DECIDING = frozenset(map(str.lower, INPUT_ATTRIBUTES))


class _Entry(NamedTuple):
    """A file, directory or URL that has been found, but not read."""

    path: str
    file: File
    stamp: Stamp | None = None
    """If it is a file."""


class Inputs:
    """Reads the inputs of one submission. A file is hashed once, however many jobs name it.

    Unless `compact`, it makes no packs and no sets of inputs, which the last release does not know.
    """

    def __init__(self, compact: bool = True) -> None:
        self.blobs: dict[str, list[Part]] = {}
        """The files that make up each blob that is to be uploaded, by digest."""
        self._compact, self._may_be_missing = compact, False
        self._hasher = Hasher()
        self._directories: dict[Source, list[_Entry]] = {}
        self._sets: dict[frozenset[Source], tuple[int, Names]] = {}
        self._inline = 0

    def add_to(self, cluster: NewCluster) -> NewCluster:
        """Fill in the files of a cluster's jobs.

        Except with `-spool`, one that was not checked may be missing until the job's release.
        """
        common = ClassAd(cluster.ad)
        self._may_be_missing = not common.holds(SPOOL_OUTPUT)
        varies = not _DECIDING.isdisjoint(map(str.lower, set[str]().union(*cluster.procs)))
        each = [sources_of(ClassAd(p, common)) for p in (cluster.procs if varies else [{}])]
        if self._compact and len(cluster.procs) <= FEW_JOBS:
            shared = {s for sources in each for s in sources if len(self._scan(s)) >= MANY_FILES}
        elif self._compact and varies and (shared := self._worth_sharing(each)):
            shared |= set(each[0]).intersection(*each)
        else:
            shared = set()
        if shared:
            own = self._with_sets(cluster, each if varies else each * len(cluster.procs), shared)
        elif not varies:
            cluster.inputs, own = self._files(each[0], Names()), []
        else:
            cluster.inputs, own = self.of_jobs(each)
        cluster.proc_inputs = {proc: files for proc, files in enumerate(own) if files}
        return cluster

    def of_jobs(self, each: list[list[Source]]) -> tuple[list[File], list[list[File]]]:
        """Given each job's sources: the files that all get, and those that each gets besides."""
        shared, names = set(each[0]).intersection(*each), Names()
        for_all = self._files((source for source in each[0] if source in shared), names)
        own = (self._files((s for s in of_job if s not in shared), Names(names)) for of_job in each)
        return for_all, list(own)

    def _worth_sharing(self, each: list[list[Source]]) -> set[Source]:
        """The sources that some jobs name, if sets of them take less than lists for each job."""
        uses = Counter(chain.from_iterable(map(set, each)))
        sizes = {source: self._listed_size(source) for source, jobs in uses.items() if jobs > 1}
        some = {source for source in sizes if uses[source] < len(each)}
        for_all = sum(size for source, size in sizes.items() if source not in some)
        large = {source for source in some if sizes[source] >= WORTH_SHARING}

        def cost(shared: set[Source]) -> int:
            sets = {frozenset(shared.intersection(of_job)) for of_job in each}
            in_sets = sum(for_all + WORTH_SHARING + sum(map(sizes.__getitem__, s)) for s in sets)
            return in_sets + sum(sizes[source] * uses[source] for source in some - shared)

        return min((set[Source](), large, some), key=cost) if some else some

    def _listed_size(self, source: Source) -> int:
        """About what it adds to a list."""
        sizes = [entry.stamp.size if entry.stamp else 0 for entry in self._scan(source)]
        inline = sum(size for size in sizes if size <= MAX_INLINE)
        return _LISTED * len(sizes) + min(inline, WORTH_PACKING)

    def _with_sets(
        self, cluster: NewCluster, each: list[list[Source]], shared: set[Source]
    ) -> list[list[File]]:
        """List the shared sources once for each set of them. Returns what each job gets besides."""
        sets = self._sets
        cluster.input_sets, cluster.proc_sets, own = {}, {}, []
        for proc, sources in enumerate(each):
            if (key := frozenset(shared.intersection(sources))) not in sets:
                number, names = sets[key] = len(sets), Names()
                cluster.input_sets[number] = self._files(filter(key.__contains__, sources), names)
            cluster.proc_sets[proc], names = sets[key]
            own.append(self._files((s for s in sources if s not in key), Names(names)))
        return own

    def _files(self, sources: Iterable[Source], names: Names) -> list[File]:
        ceiling = min(self._inline + MAX_INLINE_TOTAL, MAX_INLINE_SUBMISSION)
        # A directory is packed by itself, so that its packs are the same in any company.
        loose: list[_Entry] = []
        groups: list[list[_Entry]] = []
        taken = set[str]()
        for source in sources:
            entries = self._scan(source)
            for path, file, _ in entries:
                if not file.url.startswith(MISSING):
                    _take_name(names, path, file)
                taken.add(file.name)
            if len(taken) > MAX_FILES:
                raise Error(f"with {source.path}, a job has over {MAX_FILES:,} input files")
            if len(entries) < MIN_PACKED:
                loose += entries
            else:
                groups.append(entries)
        groups.append(loose)
        try:
            return list(
                {f.name: f for group in groups for f in self._read(group, ceiling)}.values()
            )
        except OSError as error:
            raise Error(
                f"cannot read the input {error.filename or ''}: {error.strerror}"
            ) from error

    def _scan(self, source: Source) -> list[_Entry]:
        if known := self._directories.get(source):
            return known
        try:
            entries = list(islice(_walk(source), MAX_FILES + 1))
        except OSError as error:
            if self._awaits(source, error):
                name = source.name or os.path.basename(os.path.normpath(source.path))
                return [_Entry(source.path, File(name, "url", url=MISSING + source.path))]
            path = error.filename or source.path
            raise Error(f"cannot read the input {path}: {error.strerror}") from error
        if len(entries) >= MIN_PACKED:
            self._directories[source] = entries
        return entries

    def _awaits(self, source: Source, error: OSError) -> bool:
        is_missing = isinstance(error, FileNotFoundError) and error.filename == source.path
        return is_missing and self._may_be_missing and "$$(" not in source.path

    def _read(self, entries: list[_Entry], ceiling: int) -> Iterator[File]:
        packed = self._pack(entries, ceiling) if self._compact else {}
        for index, (path, file, stamp) in enumerate(entries):
            if index in packed or stamp is None:
                yield packed.get(index, file)
            elif (data := self._small(path, stamp, ceiling)) is not None:
                yield File.inline(file.name, data, file.mode)
            else:
                digest, size, _ = self._hasher.hash_file(path, stamp)
                self.blobs[digest] = [Part(path, size)]
                yield File(file.name, mode=file.mode, size=size, digest=digest)

    def _pack(self, entries: list[_Entry], ceiling: int) -> dict[int, File]:
        """The small files by their index, if they are many."""
        small = {
            n: e.stamp for n, e in enumerate(entries) if e.stamp and 0 < e.stamp.size <= MAX_PACKED
        }
        total = sum(stamp.size for stamp in small.values())
        if len(small) < MIN_PACKED or total <= min(WORTH_PACKING, ceiling - self._inline):
            return {}
        paths, files = [entries[index].path for index in small], {}
        hashed = self._hasher.pack(paths, tuple(small.values()))
        for index, (digest, size, pack) in zip(small, hashed, strict=True):
            file = entries[index].file
            files[index] = File(file.name, mode=file.mode, size=size, digest=digest, pack=pack)
        parts = map(Part, paths, (file.size for file in files.values()))
        self.blobs |= parts_of_blobs(zip(parts, files.values(), strict=True))
        return files

    def _small(self, path: str, stamp: Stamp, ceiling: int) -> bytes | None:
        """The file's content, if that may travel inline."""
        if stamp.size > min(MAX_INLINE, max(0, ceiling - self._inline)):
            return None
        with open(path, "rb") as file:
            data = file.read(MAX_INLINE + 1)
            check_unchanged(path, stamp, file.fileno())
        if len(data) > MAX_INLINE:  # in /proc, a size says nothing
            return None
        self._inline += len(data)
        return data


def _walk(source: Source) -> Iterator[_Entry]:
    path, name, executable = source
    if is_url(path):
        yield _Entry(path, File(name, "url", 0o755 if executable else 0o644, url=path))
        return
    if "\0" in path:
        raise Error(f"no file can have the name of the input {path!r}")
    status = os.stat(path)
    mode = status.st_mode & 0o777 | (0o755 if executable else 0)
    if not _is_utf8(name):
        raise Error(f"the name of the input {path!r} is not UTF-8")
    if stat.S_ISDIR(status.st_mode):
        if name:
            yield _Entry(path, File(name, "folder", mode))
        for entry in sorted(os.listdir(path)):
            yield from _walk(Source(os.path.join(path, entry), os.path.join(name, entry)))
    elif stat.S_ISREG(status.st_mode):
        yield _Entry(path, File(name, mode=mode), Stamp.of(status))
    else:
        raise Error(f"the input {path} is neither a file nor a directory")


def _take_name(names: Names, path: str, file: File) -> None:
    """Raise `Error` if this input would replace another in the sandbox."""
    if (top := file.name.partition("/")[0]) in RESERVED_NAMES:
        raise Error(f"the input {path} cannot be sent: the worker has its own {top} in a sandbox")
    other = names.take(file.name, path, file.kind == "folder")
    if other is None:
        return
    if file.kind == "folder" or names.file_at(file.name) != other or not _is_same(path, other):
        raise Error(
            f"the inputs {other} and {path} would land on one name in the job's sandbox. "
            "Rename one, or keep their directories with preserve_relative_paths = true"
        )


def _is_same(path: str, other: str) -> bool:
    """Whether nothing is lost if one takes the other's place."""
    import filecmp

    if is_url(path) or is_url(other):
        return path == other
    return os.path.samefile(path, other) or filecmp.cmp(path, other, shallow=False)


def _is_utf8(name: str) -> bool:
    return name.encode(errors="replace").decode() == name
