"""The directory of one attempt, `attempts/CLUSTER.PROC.NUMBER` in the agent's state directory.

    lock      held for as long as its starter lives
    launch    what to run
    started   when the program started
    stop      the agent's request to stop it
    result    how it ended; written, and synced, once none of its processes is left
    scratch/  the job's `_CONDOR_SCRATCH_DIR`

The agent deletes it once the schedd has stored the result.
"""

import os
from typing import TypeVar

import msgspec

from condorpool.util.durable import replace_file
from condorpool.wire.codec import pack, unpack
from condorpool.wire.errors import ProtocolError
from condorpool.wire.messages.attrs import Attrs
from condorpool.wire.messages.files import Attempt

ATTEMPTS = "attempts"
LOCK, LAUNCH, STARTED, STOP, RESULT = "lock", "launch", "started", "stop", "result"

T = TypeVar("T")


class Launch(msgspec.Struct):
    """A program to run. Only `ad` is from the schedd."""

    argv: list[str]
    environment: dict[str, str]
    directory: str
    stdin: str
    stdout: str
    stderr: str
    appends: bool
    umask: int
    ad: Attrs


class AttemptDir:
    """Reads and writes those files."""

    def __init__(self, directory: str) -> None:
        self.directory = directory
        self.attempt = Attempt(*map(int, os.path.basename(directory).split(".")))

    def path(self, name: str) -> str:
        return os.path.join(self.directory, name)

    def write(self, name: str, content: object) -> None:
        replace_file(self.path(name), pack(content))

    def read(self, name: str, kind: type[T]) -> T | None:
        """None if it is missing or damaged."""
        try:
            with open(self.path(name), "rb") as file:
                return unpack(file.read(), kind)
        except (FileNotFoundError, ProtocolError):
            return None
