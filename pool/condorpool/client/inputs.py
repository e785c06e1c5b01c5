"""Which of the submitter's files a job needs, and under what names in its sandbox."""

import os
import stat
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from condorpool.classad import Attrs, ClassAd
from condorpool.errors import Error
from condorpool.job import SCHEDULER_UNIVERSE
from condorpool.wire.messages.files import MAX_FILES, MAX_INLINE, MAX_INLINE_TOTAL, File

MAX_INLINE_SUBMISSION = 64 << 20
"""Past this, small files too are sent as blobs, so that a submission's memory stays bounded."""

_DECIDING = frozenset(
    {"cmd", "iwd", "in", "transferinput", "preserverelativepaths", "shouldtransferfiles"}
    | {"transferexecutable", "transferin"}
)


class Source(NamedTuple):
    path: str
    """A file, a folder or a URL."""
    name: str
    """Empty for a folder whose contents go to the top of the sandbox."""
    executable: bool = False


def runs_in_place(ad: ClassAd, shared_files: bool) -> bool:
    """Whether the job works in the submit folder itself, so that no file travels."""
    mode = ad.text("ShouldTransferFiles", "IF_NEEDED").upper()
    is_dag = ad.integer("JobUniverse") == SCHEDULER_UNIVERSE
    return is_dag or mode == "NO" or (mode == "IF_NEEDED" and shared_files)


def sources_of(ad: ClassAd, shared_files: bool) -> list[Source]:
    if runs_in_place(ad, shared_files):
        return []
    folder, preserve = ad.text("Iwd"), ad.holds("PreserveRelativePaths")
    entries = filter(None, map(str.strip, ad.text("TransferInput").split(",")))
    sources = [_listed(entry, folder, preserve) for entry in entries]
    stdin = ad.text("In", os.devnull)
    if stdin not in ("", os.devnull) and ad.evaluate("TransferIn") is not False:
        sources.append(_listed(stdin, folder, preserve=False))
    if ad.evaluate("TransferExecutable") is not False:
        sources.append(_listed(ad.text("Cmd"), folder, preserve=False)._replace(executable=True))
    return sources


def _listed(entry: str, folder: str, preserve: bool) -> Source:
    if _is_url(entry):
        return Source(entry, entry.partition("#")[0].partition("?")[0].rpartition("/")[2])
    path, relative = os.path.join(folder, entry), os.path.normpath(entry)
    if preserve and not os.path.isabs(relative) and relative.partition("/")[0] != "..":
        return Source(path, "" if relative == "." else relative)
    name = os.path.basename(entry)
    return Source(path, "" if name in (".", "..") else name)


def _is_url(entry: str) -> bool:
    return entry.lower().startswith(("http://", "https://"))


class Inputs:
    """Reads the inputs of one submission. A file is read once, however many jobs name it."""

    def __init__(self, shared_files: bool) -> None:
        self.blobs: dict[str, tuple[str, int]] = {}
        """The path and size of each file that is to be uploaded, by digest."""
        self._shared_files = shared_files
        self._digests: dict[str, str] = {}
        self._inline = 0

    def of_cluster(self, ad: Attrs, procs: list[Attrs]) -> tuple[list[File], dict[int, list[File]]]:
        """The files that all of its jobs get, and those that single ones get besides."""
        common = ClassAd(ad)
        if _DECIDING.isdisjoint(map(str.lower, set[str]().union(*procs))):
            return self._files(sources_of(common, self._shared_files)), {}
        each = [sources_of(ClassAd(proc, common), self._shared_files) for proc in procs]
        shared = set(each[0]).intersection(*each)
        own = (self._files(s for s in sources if s not in shared) for sources in each)
        return (
            self._files(source for source in each[0] if source in shared),
            {proc: files for proc, files in enumerate(own) if files},
        )

    def _files(self, sources: Iterable[Source]) -> list[File]:
        files: dict[str, File] = {}
        ceiling = min(self._inline + MAX_INLINE_TOTAL, MAX_INLINE_SUBMISSION)
        for source in sources:
            try:
                for file in self._walk(source, ceiling):
                    files[file.name] = file
                    if len(files) > MAX_FILES:
                        raise Error(f"with {source.path}, a job has over {MAX_FILES:,} input files")
            except OSError as error:
                raise Error(f"cannot read the input {error.filename}: {error.strerror}") from error
        return list(files.values())

    def _walk(self, source: Source, ceiling: int) -> Iterator[File]:
        path, name, executable = source
        if _is_url(path):
            yield File(name, "url", 0o755 if executable else 0o644, url=path)
            return
        status = os.stat(path)
        mode = status.st_mode & 0o777 | (0o755 if executable else 0)
        if not _is_utf8(name):
            raise Error(f"the name of the input {path!r} is not UTF-8")
        if stat.S_ISDIR(status.st_mode):
            if name:
                yield File(name, "folder", mode)
            for entry in sorted(os.listdir(path)):
                below = Source(os.path.join(path, entry), os.path.join(name, entry))
                yield from self._walk(below, ceiling)
        elif not stat.S_ISREG(status.st_mode):
            raise Error(f"the input {path} is neither a file nor a folder")
        elif status.st_size <= min(MAX_INLINE, max(0, ceiling - self._inline)):
            with open(path, "rb") as file:
                data = file.read(MAX_INLINE)
            self._inline += len(data)
            yield File(name, mode=mode, size=len(data), data=data)
        else:
            digest = self._digest(path)
            yield File(name, mode=mode, size=self.blobs[digest][1], digest=digest)

    def _digest(self, path: str) -> str:
        import hashlib

        if path not in self._digests:
            with open(path, "rb") as file:
                digest = self._digests[path] = hashlib.file_digest(file, "sha256").hexdigest()
                self.blobs[digest] = path, file.tell()
        return self._digests[path]


def _is_utf8(name: str) -> bool:
    return name.encode(errors="replace").decode() == name
