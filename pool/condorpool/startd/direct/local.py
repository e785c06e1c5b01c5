"""file:// URLs. Each path is opened, made and renamed under a job's confinement. This blocks.

An upload makes a draft, then has the schedd confirm that its attempt is current, and then renames
the draft. A later attempt first deletes the drafts of earlier ones, whose renames then fail.
"""

import errno
import hashlib
import os
import stat
from collections.abc import Callable
from contextlib import ExitStack, suppress
from urllib.parse import unquote

from condorpool.job.urls import split_scheme
from condorpool.startd.direct.control import Control, Failure
from condorpool.startd.linux.isolation import Confinement

STEP = 8 << 20
MAX_EARLIER = 100
"""Attempts whose drafts are looked for."""


def read(confinement: Confinement, control: Control, url: str, target: int) -> None:
    # A named pipe must not make it wait.
    flags, path = os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY, _path(url)
    with ExitStack() as opened:
        source = confinement.run(lambda: _open(confinement, path, flags))
        opened.callback(os.close, source)
        if not stat.S_ISREG((before := os.fstat(source)).st_mode):
            raise Failure("It is not a plain file", errno.EINVAL)
        _copy(control, source, target)
        if (after := os.fstat(source)).st_mtime_ns != before.st_mtime_ns or (
            after.st_size != os.fstat(target).st_size
        ):
            raise Failure("It changed while it was being read")


def write(
    confinement: Confinement, control: Control, source: int, url: str, job: str, attempt: int
) -> None:
    """`job` is a name that all of the job's attempts share, and no other job."""
    parent, name = os.path.split(_path(url))
    prefix = f".{hashlib.sha256(os.fsencode(f'{job}/{name}')).hexdigest()[:24]}"
    draft = f"{prefix}.{attempt}.part"
    with ExitStack() as opened:
        directory = confinement.run(lambda: _make_directories(confinement, parent))
        opened.callback(os.close, directory)

        def remove_drafts(first: int, last: int) -> None:
            for number in range(max(1, first), last + 1):
                with suppress(FileNotFoundError):
                    os.unlink(f"{prefix}.{number}.part", dir_fd=directory)

        def create() -> int:
            remove_drafts(attempt - MAX_EARLIER, attempt)
            mode = os.fstat(source).st_mode & 0o777 | stat.S_IRUSR
            return os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode, dir_fd=directory)

        target = confinement.run(create)
        opened.callback(os.close, target)
        try:
            _copy(control, source, target)
            os.fsync(target)
            control.confirm()
            confinement.run(lambda: _replace(directory, draft, name))
        except BaseException:
            with suppress(OSError):
                confinement.run(lambda: remove_drafts(attempt, attempt))
            raise
        os.fsync(directory)


def make_directory(confinement: Confinement, url: str) -> None:
    path = _path(url)
    os.close(confinement.run(lambda: _make_directories(confinement, path)))


def delete(confinement: Confinement, url: str, levels: int) -> None:
    """Delete a file, and so many of the directories above it as far as they are empty."""
    path = _path(url)

    def remove(path: str, how: Callable[..., None]) -> None:
        directory = _open(confinement, os.path.dirname(path), os.O_PATH | os.O_DIRECTORY)
        try:
            how(os.path.basename(path), dir_fd=directory)
        finally:
            os.close(directory)

    def remove_all() -> None:
        remove(above := path, os.unlink)
        for _ in range(levels):
            remove(above := os.path.dirname(above), os.rmdir)

    confinement.run(remove_all)


def _path(url: str) -> str:
    host, slash, path = split_scheme(url)[2].partition("/")
    path = unquote(path, errors="surrogateescape")
    if host not in ("", "localhost") or not slash or "\0" in path:
        raise Failure("It names no path on the worker, as file:///data/a does", errno.EINVAL)
    return f"/{path}"


def _open(confinement: Confinement, path: str, flags: int) -> int:
    # The confinement's own call keeps the GIL, so a volume that hangs must be met before it.
    with suppress(OSError):
        os.stat(path)
    return confinement.open(path, flags)


def _make_directories(confinement: Confinement, path: str) -> int:
    """Only `confinement.open` follows links, since it refuses those that lead into the worker."""
    flags = os.O_RDONLY | os.O_DIRECTORY
    with suppress(FileNotFoundError):
        return _open(confinement, path, flags)
    parent, name = os.path.split(path.rstrip("/"))
    above = _make_directories(confinement, parent)
    try:
        with suppress(FileExistsError):
            os.mkdir(name, dir_fd=above)
        os.fsync(above)
    finally:
        os.close(above)
    return _open(confinement, path, flags)


def _replace(directory: int, draft: str, name: str) -> None:
    with suppress(FileNotFoundError):
        mode = os.stat(name, dir_fd=directory, follow_symlinks=False).st_mode
        if not (stat.S_ISREG(mode) or stat.S_ISLNK(mode)):
            raise Failure("What is there is not a plain file", errno.EEXIST)
    os.rename(draft, name, src_dir_fd=directory, dst_dir_fd=directory)


def _copy(control: Control, source: int, target: int) -> None:
    offset = 0
    while copied := os.sendfile(target, source, offset, STEP):
        offset += copied
        control.check()
