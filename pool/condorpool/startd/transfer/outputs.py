"""Which files go back from a sandbox, and under which names. No process of the job is running.

An output that cannot be read, or that would land on another, is a problem, which holds the job.
Only what is no file of the sandbox is left out: a symlink that leads nowhere or outside, or a pipe.
"""

import errno
import filecmp
import hashlib
import os
import signal
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from io import FileIO

from condorpool.job import STDERR, STDOUT, HoldCode
from condorpool.job.names import RESERVED_NAMES, Names
from condorpool.job.outputs import STREAMS, destination, output_name, place_attrs
from condorpool.startd.events import Stage, Wanted
from condorpool.startd.sandbox.files import JobFault, Listing, OutsideSandbox, Sandbox, signature
from condorpool.startd.sandbox.launch import returned_streams, stream_names
from condorpool.startd.transfer.blobs import Sources
from condorpool.startd.transfer.reader import SandboxReader
from condorpool.util.text import printable
from condorpool.wire.messages.files import MAX_FILES, MAX_INLINE, MAX_INLINE_TOTAL, File
from condorpool.wire.packs import MAX_PACKED, MIN_PACKED, Packer, Part, parts_of_blobs

STDERR_EXCERPT = 300
MAX_DEPTH, MAX_NAME = 64, 2048
MAX_NAMES = 8 << 20
"""Bytes in the names of one job's outputs, so that their list fits a message."""
MAX_KEPT = 512
"""So small a file takes no more memory than its place in the list, and is not read again."""
_LEADS_NOWHERE = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)
_OVER_A_LIMIT = (errno.EFBIG, errno.E2BIG)
_STREAM_COMMANDS = {STDOUT: "output", STDERR: "error"}


class Outputs:
    """The files that one attempt returns, and those that it should but cannot."""

    def __init__(
        self, sandbox: Sandbox, stage: Stage, url_of: Callable[[str], str] | None = None
    ) -> None:
        """A file for which `url_of` gives a URL is listed with that, and is not read."""
        self.uploads: dict[str, str] = {}
        """Where in the sandbox each of those is, by name."""
        self._url_of = url_of
        self.files: dict[str, File] = {}
        self.sources: Sources = {}
        self.problems: list[tuple[str, OSError]] = []
        """The outputs that cannot be returned."""
        self._sandbox, self._reader = sandbox, SandboxReader(sandbox)
        self._job, self._slot = stage.job, stage.slot
        self._listing: Listing | None = None
        self._most_bytes = self._job.integer("MaxTransferOutputMB", -1) << 20
        self._names = Names()
        self._inline = self._total = self._name_bytes = 0
        self._packer: Packer | None = None
        self._packed: list[tuple[Part, File]] = []
        """What the packer was given, and from where."""

    def gather(self, wanted: Wanted, listing: Listing | None = None) -> None:
        """`listing` saves work, if the sandbox is known to hold only those plain files."""
        self._listing = listing
        with self._reader:
            self._gather(wanted)
        # A pack must not have a file that was left out.
        is_listed = (self.files.get(file.name) is file for _, file in self._packed)
        if self._packer and len(self._packed) >= MIN_PACKED and all(is_listed):
            self._packer.end_pack()
            for (_, file), packed in zip(self._packed, self._packer.files, strict=True):
                file.pack = packed.pack
            self.sources |= parts_of_blobs(self._packed)

    def _gather(self, wanted: Wanted) -> None:
        for name in returned_streams(self._job):
            with self._noting(_STREAM_COMMANDS[name]):
                if self._find(name) or self._sandbox.restore_stream(name):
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
            with self._noting("the sandbox"):
                self._add_new_or_changed(directories=saving)
        if not saving:
            self._check_destinations()

    def fault(self, status: int | None, code: HoldCode) -> JobFault | None:
        """The hold for missing outputs, if any. Its reason begins with how the job ended."""
        if not self.problems:
            return None
        said = f', and its stderr ends with "{excerpt}"' if (excerpt := self._excerpt()) else ""
        error = self.problems[0][1]
        alike = [name for name, other in self.problems if other.strerror == error.strerror][:5]
        names, rest = ", ".join(alike), len(self.problems) - len(alike)
        more = f" and {rest} more" if rest else ""
        cause = printable(f"Transfer output files failure: {names}{more}: {error.strerror}")
        return JobFault(f"The job {_ending(status)}{said}. {cause}", code, error.errno)

    def _excerpt(self) -> str:
        together = stream_names(self._job)[1] == STDOUT
        try:
            with open(self._sandbox.open(STDOUT if together else STDERR), "rb") as file:
                file.seek(max(0, file.seek(0, os.SEEK_END) - STDERR_EXCERPT))
                return printable(" ".join(file.read().decode(errors="replace").split()))
        except OSError:
            return ""

    def _add_new_or_changed(self, directories: bool) -> None:
        names = self._listing or self._children(self._sandbox.locate(".")[0])
        for name in sorted(set(names).difference(RESERVED_NAMES)):
            with self._noting(name):
                if not (found := self._find(name)):
                    continue
                real, status = found
                if stat.S_ISREG(status.st_mode) and not self._sandbox.is_unchanged(name, status):
                    self._add_file(real, name, is_plain=True)
                elif directories and stat.S_ISDIR(status.st_mode):
                    self._add_tree(real, name)

    @contextmanager
    def _noting(self, entry: str, *harmless: int) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if error.errno not in harmless:
                self.problems.append((entry.encode(errors="replace").decode(), error))

    def _add(self, entry: str, keep_paths: bool) -> None:
        name = output_name(entry, keep_paths)
        real, status = self._locate(entry)
        if name == "..":
            raise OSError(errno.EINVAL, "It has no name to come back under")
        if stat.S_ISDIR(status.st_mode):
            self._add_tree(real, name)
        else:
            self._add_file(real, name)

    def _add_tree(self, top: str, top_name: str) -> None:
        pending = [(top, top_name, False)]
        while pending and not (self.problems and self.problems[-1][1].errno in _OVER_A_LIMIT):
            path, name, is_plain = pending.pop()
            with self._noting(path or "the sandbox"):
                if path in RESERVED_NAMES:
                    continue
                if is_plain:
                    self._add_file(path, name, is_plain=True)
                elif found := self._find(path):
                    real, status = found
                    if stat.S_ISREG(status.st_mode):
                        self._add_file(real, name)
                    elif stat.S_ISDIR(status.st_mode) and real == path:
                        pending += reversed(self._add_directory(path, name, status))

    def _add_directory(
        self, path: str, name: str, status: os.stat_result
    ) -> list[tuple[str, str, bool]]:
        """Returns the path and the name of each thing in it, and whether that is a plain file."""
        if name != "." and self._take(name, path, is_directory=True):
            self._list(File(name, "folder", status.st_mode & 0o777))
        path_start, name_start = path and f"{path}/", "" if name == "." else f"{name}/"
        return [
            (path_start + child, name_start + child, is_plain)
            for child, is_plain in sorted(self._children(path).items())
        ]

    def _children(self, directory: str) -> dict[str, bool]:
        """Whether each is a plain file, by name."""
        with os.scandir(os.path.join(self._sandbox.path, directory)) as entries:
            return {entry.name: entry.is_file(follow_symlinks=False) for entry in entries}

    def _find(self, name: str) -> tuple[str, os.stat_result] | None:
        """Like `_locate`, but None if the name leads nowhere, or outside."""
        try:
            return self._locate(name)
        except OSError as error:
            if isinstance(error, OutsideSandbox) or error.errno in _LEADS_NOWHERE:
                return None
            raise

    def _locate(self, name: str) -> tuple[str, os.stat_result]:
        if self._listing and name in self._listing:
            return name, self._listing[name]
        return self._sandbox.locate(name)

    def _open(self, source: str, is_plain: bool) -> FileIO:
        if self._listing and source in self._listing:
            return FileIO(f"{self._sandbox.path}/{source}")
        return FileIO(self._reader.open(source) if is_plain else self._sandbox.open(source))

    def _add_file(self, source: str, name: str, is_plain: bool = False) -> None:
        """`is_plain` saves work, if `source` is known to be a plain file and no symlink."""
        with self._open(source, is_plain) as content:
            if not self._take(name, source, is_directory=False):
                return
            status = os.fstat(content.fileno())
            mode, size = status.st_mode & 0o777, status.st_size
            self._count(size)
            if self._url_of and (url := self._url_of(name)):
                self._list(File(name, "url", mode, size, url=url))
                self.uploads[name] = source
                return
            if size <= min(MAX_INLINE, MAX_INLINE_TOTAL - self._inline):
                file = File.inline(name, content.read(size + 1), mode)
                is_whole = file.size == size
                self._inline += size
            elif size <= MAX_PACKED:
                data = content.read(size + 1)
                self._packer = self._packer or Packer()
                file = File(name, mode=mode, size=len(data), digest=self._packer.add(data))
                part = Part(source, size, data if size <= MAX_KEPT else None)
                self._packed.append((part, file))
                is_whole = file.size == size and signature(os.fstat(content.fileno())) == signature(
                    status
                )
            else:
                digest = hashlib.file_digest(content, "sha256").hexdigest()
                file = File(name, mode=mode, size=content.tell(), digest=digest)
                after = signature(os.fstat(content.fileno()))
                is_whole = file.size == size and after == signature(status)
        if not is_whole:
            raise OSError(errno.EIO, "It changed while it was being read")
        self._list(file)
        if file.digest:
            self.sources[file.digest] = [Part(source, size)]

    def _take(self, name: str, source: str, is_directory: bool) -> bool:
        """Whether this is yet to be listed: a file may be named twice, and directories merge."""
        if name in STREAMS and source != name:
            raise OSError(errno.EEXIST, f"The name {name} is kept for a stream")
        other = self._names.take(name, source, is_directory)
        if other is not None and (is_directory or not self._is_listed_as(source, name)):
            raise OSError(errno.EEXIST, f"It and {other} would both come back as {name}")
        return name not in self.files

    def _is_listed_as(self, source: str, name: str) -> bool:
        """Whether this file, or one with its content, has taken the name."""
        if (other := self._names.file_at(name)) is None:
            return False
        top = self._sandbox.path
        return other == source or filecmp.cmp(f"{top}/{other}", f"{top}/{source}", shallow=False)

    def _check_destinations(self) -> None:
        """Leave out a file that a remap, `output` or `error` would put on top of another."""
        streams = self.files.keys() & STREAMS
        if len(streams) == len(self.files):
            return
        ad, taken = place_attrs(self._job), Names()
        if not (streams or ad["TransferOutputRemaps"]):
            return
        # A stream in which the job said nothing gives way to a file of its name.
        silent = {name for name in streams if not self.files[name].size}
        for name in sorted(self.files, key=silent.__contains__):
            path, called = destination(name, ad), _STREAM_COMMANDS.get(name, name)
            origin = f"the job's {called}" if name in streams else name
            if other := taken.take(path, origin, self.files[name].kind == "folder"):
                del self.files[name]
                if name not in silent:
                    error = OSError(errno.EEXIST, f"It and {other} would both be written to {path}")
                    self.problems.append((called, error))
        digests = {file.digest for file in self.files.values()}
        self.sources = {d: source for d, source in self.sources.items() if d in digests}

    def _count(self, size: int) -> None:
        total, most = self._total + size, self._most_bytes
        if 0 <= most < total:
            raise OSError(errno.EFBIG, f"The outputs exceed max_transfer_output_mb ({most >> 20})")
        # Holes and links cost the job no disk, but would take hours to read, and fill the spool.
        if size > MAX_INLINE and total > self._slot.integer("TotalDisk") << 10:
            raise OSError(errno.EFBIG, "Written out in full, they exceed the worker's whole disk")
        self._total = total

    def _list(self, file: File) -> None:
        try:
            self._name_bytes += len(file.name.encode())
        except UnicodeEncodeError:
            raise OSError(errno.EILSEQ, "A name is not UTF-8") from None
        if file.name.count("/") >= MAX_DEPTH or len(file.name) > MAX_NAME:
            raise OSError(errno.ENAMETOOLONG, "A path in it is too long or too deep")
        if len(self.files) == MAX_FILES or self._name_bytes > MAX_NAMES:
            raise OSError(errno.E2BIG, f"There are too many files (at most {MAX_FILES})")
        self.files[file.name] = file


def _ending(status: int | None) -> str:
    if status is None:
        return "was stopped"
    if status < 0:
        return f"was killed by signal {-status} ({signal.strsignal(-status)})"
    return f"exited with code {status}"
