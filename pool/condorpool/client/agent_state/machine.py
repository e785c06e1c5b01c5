"""Which machine an agent's state directory belongs to.

Hosts that share a home see each other's state directories, and each must deliver only what it
submitted. A machine id tells most hosts apart. But clones and containers share one, or have none,
and then a new host name may be another host, or the same one renamed, or a pod's successor on the
same volume. What decides then is whether it sees the directories that the results are meant for.
"""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress

import msgspec

from condorpool.util.durable import replace_file, sync_directory

RECORD = "machine"
MACHINE_ID = "/etc/machine-id"
PER_FILE_SYSTEM = 16
"""How many of one submit's directories on one file system are recorded."""


class Machine(msgspec.Struct, frozen=True):
    """A machine's identity."""

    id: str
    """Empty where the system has none."""
    host: str


class Directory(msgspec.Struct, frozen=True, array_like=True):
    """A directory that results are meant for, as one machine sees it."""

    path: str
    file_system: int | None
    """None for that of the state directory, whose number may differ at each mount."""
    inode: int | None
    """None if it does not exist. `file_system` is then that of its nearest parent."""


def this_machine() -> Machine:
    try:
        with open(MACHINE_ID, "rb") as file:
            machine_id = file.read().decode("ascii", "ignore").strip()
    except OSError:
        machine_id = ""
    return Machine(machine_id, ascii(os.uname().nodename)[1:-1])


def machine_of(state: str) -> Machine | None:
    """What a state directory records, or None if its record is missing or damaged."""
    try:
        with open(os.path.join(state, RECORD), "rb") as file:
            return msgspec.json.decode(file.read(), type=Machine)
    except (FileNotFoundError, ValueError):
        return None


def adopt(state: str, machine: Machine) -> None:
    """Record the machine in a state directory that has no record. Of several at once, one wins."""
    path = os.path.join(state, RECORD)
    if os.path.exists(path) and machine_of(state) is None:
        record(state, machine)
    create_once(path, msgspec.json.encode(machine))


def record(state: str, machine: Machine) -> None:
    replace_file(os.path.join(state, RECORD), msgspec.json.encode(machine))


def create_once(path: str, content: bytes) -> None:
    """Make a file durably and whole, unless it exists."""
    if os.path.exists(path):
        return
    draft = f"{path}.{os.urandom(8).hex()}"
    replace_file(draft, content)
    with suppress(FileExistsError):
        os.link(draft, path)
    os.unlink(draft)
    sync_directory(os.path.dirname(path))


def describe(paths: Iterable[str], state: str) -> list[bytes]:
    """Lines for `sees_the_same` that say what these directories, or their nearest parents, are."""
    home, devices, lines = os.stat(state).st_dev, Counter[int](), []
    for path in paths:
        found, status = _nearest(path)
        devices[status.st_dev] += 1
        if devices[status.st_dev] <= PER_FILE_SYSTEM:
            lines.append(msgspec.json.encode(_look_at(found, home)) + b"\n")
    return list(dict.fromkeys(lines))


def sees_the_same(lines: Iterable[bytes], state: str) -> bool:
    """Whether this machine sees the directories that `describe` saw."""
    recorded: dict[str, set[Directory]] = {}
    for line in lines:
        with suppress(ValueError):  # cut short by a crash
            directory = msgspec.json.decode(line, type=Directory)
            recorded.setdefault(directory.path, set()).add(directory)
    home = os.stat(state).st_dev
    return are_the_same((_look_at(path, home), then) for path, then in recorded.items())


def are_the_same(views: Iterable[tuple[Directory, set[Directory]]]) -> bool:
    """Given each directory as it is now and as it has been: whether one matches and none differs.

    One that is gone from its file system says nothing, since people delete old directories.
    """
    matched = False
    for now, then in views:
        if now in then:
            matched = True
        elif now.inode is not None or all(each.file_system != now.file_system for each in then):
            return False
    return matched


def _look_at(path: str, home: int) -> Directory:
    found, status = _nearest(path)
    file_system = None if status.st_dev == home else os.statvfs(found).f_fsid
    return Directory(path, file_system, status.st_ino if found == path else None)


def _nearest(path: str) -> tuple[str, os.stat_result]:
    while path.strip("/"):
        with suppress(OSError, ValueError):
            return path, os.stat(path)
        path = os.path.dirname(path)
    return "/", os.stat("/")
