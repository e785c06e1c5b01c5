"""Opening many files of a sandbox, with one check of each directory's path."""

import os
from typing import Self

from condorpool.startd.sandbox.files import Sandbox


class SandboxReader:
    """Opens files relative to the last directory that it used, which is known to be inside."""

    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox = sandbox
        self._directory: tuple[str, int] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def open(self, path: str) -> int:
        """Open what was found to be a plain file. A symlink in its place is not followed."""
        directory, _, name = path.rpartition("/")
        if not (self._directory and self._directory[0] == directory):
            self.close()
            self._directory = directory, self._sandbox.open_directory(directory)
        flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY
        return os.open(name, flags, dir_fd=self._directory[1])

    def close(self) -> None:
        if self._directory:
            os.close(self._directory[1])
            self._directory = None
