"""Which files go back from a sandbox, and under which names. No process of the job is running."""

import errno
import hashlib
import os
import signal
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from condorpool.job import STDERR, STDOUT, HoldCode
from condorpool.startd.events import Stage, Wanted
from condorpool.startd.launch import JOB_AD, MACHINE_AD, returned_streams
from condorpool.startd.sandbox import JobFault, Listing, Sandbox
from condorpool.text import printable
from condorpool.wire.messages.files import MAX_FILES, MAX_INLINE, MAX_INLINE_TOTAL, File

STDERR_EXCERPT = 300
MAX_DEPTH, MAX_NAME = 64, 2048
MAX_NAMES = 8 << 20
"""Bytes in the names of one job's outputs, so that their list fits a message."""
_OURS = (JOB_AD, MACHINE_AD, STDOUT, STDERR)


class Outputs:
    def __init__(self, sandbox: Sandbox, stage: Stage) -> None:
        self.files: dict[str, File] = {}
        self.sources: dict[str, str] = {}
        """Where in the sandbox each blob is, by digest."""
        self.problems: list[tuple[str, OSError]] = []
        """The outputs that cannot be returned."""
        self._sandbox = sandbox
        self._job, self._slot = stage.job, stage.slot
        self._listing: Listing | None = None
        self._inline = self._total = self._names = 0

    def gather(self, wanted: Wanted, listing: Listing | None = None) -> None:
        """`listing` saves work, if the sandbox is known to hold only those plain files."""
        self._listing = listing
        for name in returned_streams(self._job):
            # The job may have removed it, or put a symlink in its place.
            with self._noting("output" if name == STDOUT else "error", errno.ENOENT, errno.EACCES):
                self._add_file(name, name)
        if wanted is Wanted.STREAMS:
            return
        saving = wanted is Wanted.CHECKPOINT
        own_list = saving and self._job.get("TransferCheckpoint") is not None
        listed = self._job.evaluate("TransferCheckpoint" if own_list else "TransferOutput")
        if isinstance(listed, str):
            keep_paths = saving or self._job.holds("PreserveRelativePaths")
            # At a checkpoint, the job's final outputs need not exist yet.
            harmless = [errno.ENOENT] if saving and not own_list else []
            for entry in filter(None, map(str.strip, listed.split(","))):
                with self._noting(entry, *harmless):
                    self._add(entry, keep_paths)
        else:
            for entry in self._new_or_changed(folders=saving):
                with self._noting(entry):
                    self._add(entry, keep_paths=True)

    def fault(self, status: int | None, code: HoldCode) -> JobFault | None:
        """An output is mostly missing because the job failed, so that comes first."""
        if not self.problems:
            return None
        said = f', and its stderr ends with "{excerpt}"' if (excerpt := self._excerpt()) else ""
        names = ", ".join(name for name, _ in self.problems[:5])
        more = f" and {len(self.problems) - 5} more" if self.problems[5:] else ""
        error = self.problems[0][1]
        cause = f"Transfer output files failure: {names}{more}: {error.strerror}"
        return JobFault(f"The job {_ending(status)}{said}. {cause}", code, error.errno)

    def _excerpt(self) -> str:
        together = self._job.text("Err") == self._job.text("Out") and STDOUT in self.files
        try:
            with open(self._sandbox.open(STDOUT if together else STDERR), "rb") as file:
                file.seek(max(0, file.seek(0, os.SEEK_END) - STDERR_EXCERPT))
                return printable(" ".join(file.read().decode(errors="replace").split()))
        except OSError:
            return ""

    def _new_or_changed(self, folders: bool) -> Iterator[str]:
        with suppress(OSError):
            names = self._listing or os.listdir(self._sandbox.path)
            for name in sorted(set(names).difference(_OURS)):
                with suppress(OSError):  # a symlink that leads nowhere, or outside
                    status = self._locate(name)[1]
                    if stat.S_ISREG(status.st_mode):
                        if not self._sandbox.is_unchanged(name, status):
                            yield name
                    elif folders and stat.S_ISDIR(status.st_mode):
                        yield name

    @contextmanager
    def _noting(self, entry: str, *harmless: int) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if error.errno not in harmless:
                self.problems.append((entry.encode(errors="replace").decode(), error))

    def _add(self, entry: str, keep_paths: bool) -> None:
        """`a/b` comes back as `b`, and `a/b/` as what is in it, unless paths are kept."""
        path = os.path.normpath(entry)
        if keep_paths and not os.path.isabs(path) and ".." not in path.split("/"):
            name = path
        else:
            name = "." if entry.endswith("/") else os.path.basename(path)
        real, status = self._locate(entry)
        if stat.S_ISDIR(status.st_mode):
            self._add_tree(real, name, status)
        else:
            self._add_file(real, name)

    def _add_tree(self, top: str, name: str, status: os.stat_result) -> None:
        pending = [(top, name, status)]
        while pending:
            source, name, status = pending.pop()
            if name != ".":
                self._list(File(name, "folder", status.st_mode & 0o777))
            for child in sorted(os.listdir(os.path.join(self._sandbox.path, source))):
                path, inner = os.path.join(source, child), os.path.normpath(f"{name}/{child}")
                try:
                    real, status = self._sandbox.locate(path)
                except OSError:
                    continue  # a symlink that leads nowhere, or outside
                if stat.S_ISREG(status.st_mode) and path not in _OURS:
                    self._add_file(real, inner)
                elif stat.S_ISDIR(status.st_mode) and real == path:
                    pending.append((real, inner, status))

    def _locate(self, name: str) -> tuple[str, os.stat_result]:
        if self._listing and name in self._listing:
            return name, self._listing[name]
        return self._sandbox.locate(name)

    def _add_file(self, source: str, name: str) -> None:
        plain = self._listing and source in self._listing
        where = f"{self._sandbox.path}/{source}" if plain else self._sandbox.open(source)
        with open(where, "rb", buffering=0) as content:
            status = os.fstat(content.fileno())
            file = File(name, mode=status.st_mode & 0o777, size=status.st_size)
            self._count(file.size)
            if file.size <= min(MAX_INLINE, MAX_INLINE_TOTAL - self._inline):
                file.data = content.readall()
                self._inline += file.size
            else:
                file.digest = hashlib.file_digest(content, "sha256").hexdigest()
                self.sources[file.digest] = source
        self._list(file)

    def _count(self, size: int) -> None:
        total, most = self._total + size, self._job.integer("MaxTransferOutputMB", -1)
        if 0 <= most << 20 < total:
            raise OSError(errno.EFBIG, f"The outputs exceed max_transfer_output_mb ({most})")
        # Holes and links cost the job no disk, but would take hours to read, and fill the spool.
        if size > MAX_INLINE and total > self._slot.integer("TotalDisk") << 10:
            raise OSError(errno.EFBIG, "Written out in full, they exceed the worker's whole disk")
        self._total = total

    def _list(self, file: File) -> None:
        try:
            self._names += len(file.name.encode())
        except UnicodeEncodeError:
            raise OSError(errno.EILSEQ, "A name is not UTF-8") from None
        if file.name.count("/") >= MAX_DEPTH or len(file.name) > MAX_NAME:
            raise OSError(errno.ENAMETOOLONG, "A path in it is too long or too deep")
        if len(self.files) == MAX_FILES or self._names > MAX_NAMES:
            raise OSError(errno.E2BIG, f"There are too many files (at most {MAX_FILES})")
        self.files[file.name] = file


def _ending(status: int | None) -> str:
    if status is None:
        return "was stopped"
    if status < 0:
        return f"was killed by signal {-status} ({signal.strsignal(-status)})"
    return f"exited with code {status}"
