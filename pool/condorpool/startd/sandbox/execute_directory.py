"""The execute directory, which holds all sandboxes, and the removal of what jobs leave in it."""

import hashlib
import os
import shutil
import stat
import sys
import threading
from collections import Counter, deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

LONGEST_TMPDIR = 75
"""Under a longer one, the path of a Unix socket does not fit: Python's multiprocessing fails."""
SHORTCUT = "/tmp/condorpool-"
"""How the symlink to a directory with a longer path begins."""
CLEANERS_PER_OWNER = 2
_UNLISTABLE = 0o300


class _Cleaners:
    """Threads that remove trees. Each owner has their own, and waits for nobody else's."""

    def __init__(self) -> None:
        self._threads = ThreadPoolExecutor(sys.maxsize, "cleaner")
        self._lock = threading.Lock()
        self._waiting: dict[str, deque[str]] = {}
        self._busy: Counter[str] = Counter()

    def remove(self, path: str, owner: str) -> None:
        with self._lock:
            self._waiting.setdefault(owner, deque()).append(path)
            if self._busy[owner] < CLEANERS_PER_OWNER:
                self._threads.submit(self._work, owner)
                self._busy[owner] += 1

    def close(self) -> None:
        self._threads.shutdown()

    def _work(self, owner: str) -> None:
        while path := self._next(owner):
            remove_tree(path)

    def _next(self, owner: str) -> str | None:
        with self._lock:
            if waiting := self._waiting[owner]:
                return waiting.popleft()
            self._busy[owner] -= 1
            if not self._busy[owner]:
                del self._busy[owner], self._waiting[owner]
            return None


class ExecuteDirectory:
    """HTCondor's `EXECUTE`: it names new directories, and removes old ones in threads."""

    def __init__(self, path: Path) -> None:
        self.path = fresh_directory(path)
        self._volume = path.parent
        self._cleaners = _Cleaners()
        self._closers = ThreadPoolExecutor(4, "closer")
        self._shortcut = ""
        self._is_closed = False

    def new_name(self) -> str:
        """A path that cannot be guessed, as Landlock alone lets a job list directories."""
        return f"{self.path}/{os.urandom(6).hex()}"

    def new_workspace(self) -> str:
        restore_directory(self.path)
        return self.new_name()

    def shortened(self, path: str) -> str:
        """A path below this directory, through a symlink in /tmp if it is too long for `TMPDIR`."""
        if len(path) <= LONGEST_TMPDIR:
            return path
        if not (self._shortcut and os.path.lexists(self._shortcut)):
            self._shortcut = self._make_shortcut()
        return (self._shortcut or self.path) + path.removeprefix(self.path)

    def free_bytes(self) -> int:
        return shutil.disk_usage(self._volume).free

    def discard(self, path: str, owner: str) -> None:
        """Take it out of every job's reach now, and remove it soon."""
        if self._is_closed:
            return
        with suppress(OSError):
            os.rename(path, aside := self.new_name())
            path = aside
        self._cleaners.remove(path, owner)

    def close_later(self, close: Callable[[], None]) -> None:
        """Closing a mount namespace makes the kernel wait. It must not wait for removals."""
        if not self._is_closed:
            self._closers.submit(close)

    def close(self) -> None:
        """Remove it all. Transfers that are cancelled as the worker exits have nothing to clear."""
        self._is_closed = True
        with suppress(OSError):
            os.unlink(self._shortcut)
        self._closers.shutdown()
        self._cleaners.close()
        remove_tree(self.path)

    def _make_shortcut(self) -> str:
        """Make the symlink. Its name is fixed, so that a successor takes it over."""
        link = f"{SHORTCUT}{hashlib.sha256(os.fsencode(self.path)).hexdigest()[:12]}"
        try:
            with suppress(FileNotFoundError):
                os.unlink(link)
            os.symlink(self.path, link)
        except OSError:
            return ""
        return link


def fresh_directory(path: Path) -> str:
    """An empty directory that cannot be listed. What a predecessor left there is removed."""
    remove_tree(str(path))
    path.mkdir(exist_ok=True)
    path.chmod(_UNLISTABLE)
    return str(path.resolve())


def restore_directory(path: str) -> None:
    """Make a directory again, if a cleaner of scratch space has removed it while it was empty."""
    with suppress(FileExistsError):
        os.mkdir(path, _UNLISTABLE)


def remove_tree(path: str) -> None:
    """Remove all that can be, whatever its modes and however deep it is. Follows no symlink."""
    if os.path.islink(path) or not os.path.isdir(path):
        with suppress(OSError):
            os.unlink(path)
        return
    directories = [path]
    for directory in directories:
        with suppress(OSError):
            os.chmod(directory, stat.S_IRWXU)
            for entry in list(os.scandir(directory)):
                if entry.is_dir(follow_symlinks=False):
                    # Directories are lifted to the top, so that no path grows too long to use.
                    os.chmod(entry.path, stat.S_IRWXU)
                    os.rename(entry.path, lifted := f"{path}/.{os.urandom(8).hex()}")
                    directories.append(lifted)
                else:
                    os.unlink(entry.path)
    for directory in reversed(directories):
        with suppress(OSError):
            os.rmdir(directory)
