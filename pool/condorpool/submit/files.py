"""Look at the files that a batch names, so that a fault shows at submit and with its line.

Each distinct path is looked at once, however many jobs name it. As in HTCondor, a fault in the
executable or initial directory is an error, while other files may still be missing in a dry run.
"""

import os
import stat
from collections.abc import Iterator
from itertools import islice

from condorpool.classad import Attrs
from condorpool.submit.batch import Batch, Setting
from condorpool.submit.columns import spread
from condorpool.submit.containers import hint_for_missing_executable
from condorpool.submit.notes import Notes, SubmitError
from condorpool.submit.program import SHARED_INPUTS
from condorpool.submit.values import KIB

MAX_FAULTS = 20

_SHEBANG_BYTES = 4096


def check_files(batch: Batch, notes: Notes) -> None:
    if setting := batch.setting("initialdir"):
        for directory in dict.fromkeys(map(str, batch.columns.get("Iwd"))):
            if _is_local(directory) and not os.path.isdir(directory):
                raise SubmitError(f"{setting.place}: there is no directory {directory}")
    skip = batch.setting("skip_filechecks")
    mode = skip.texts[0].lower() if skip else ""
    if setting := batch.setting("executable"):
        for fault in _executable_faults(batch):
            if mode != "warn":
                raise SubmitError(f"{setting.place}: {fault}")
            notes.warn(setting.place, fault)
    if batch.context.check_files and mode not in ("true", "yes", "1"):
        say = notes.warn if mode == "warn" else notes.refuse
        for setting, fault in islice(_other_faults(batch), MAX_FAULTS):
            say(setting.place, f"{setting.name}: {fault}")


def sizes(ad: Attrs) -> Attrs:
    """What a job's program and inputs take up: the first estimate of the disk that it needs."""
    program = 0 if ad.get("TransferExecutable") is False else _kibibytes(str(ad.get("Cmd")))
    names = [str(ad["In"]), *str(ad.get("TransferInput", "")).split(",")]
    total = program + sum(_kibibytes(os.path.join(str(ad["Iwd"]), n)) for n in names if n)
    return {
        "ExecutableSize": program,
        "ImageSize": program,
        "DiskUsage": max(total, 1),
        "TransferInputSizeMB": -(-total // KIB),
    }


def _executable_faults(batch: Batch) -> Iterator[str]:
    paths, transferred = batch.columns.get("Cmd"), batch.columns.get("TransferExecutable")
    size = max(len(paths), len(transferred))
    pairs = zip(spread(paths, size), spread(transferred, size), strict=True)
    for path in dict.fromkeys(str(path) for path, travels in pairs if travels is not False):
        if _is_local(path) and (fault := _executable_fault(path, batch.context.allow_crlf_script)):
            hint = "" if os.path.exists(path) else hint_for_missing_executable(batch)
            yield f"the executable {fault}{hint}"


def _executable_fault(path: str, allow_crlf: bool) -> str | None:
    if fault := _unreadable(path):
        return fault
    if not os.path.isfile(path):
        return f"{path} is not a file"
    with open(path, "rb") as file:
        first_line = file.readline(_SHEBANG_BYTES)
    if not first_line:
        return f"{path} is empty"
    if first_line.startswith(b"#!") and first_line.endswith(b"\r\n") and not allow_crlf:
        return f"{path} has Windows (CRLF) line ends, so Linux cannot start it. Run dos2unix on it"
    return None


def _other_faults(batch: Batch) -> Iterator[tuple[Setting, str]]:
    for command in ("input", "transfer_input_files", *SHARED_INPUTS):
        setting = batch.setting(command)
        if setting and not (command == "input" and False in batch.columns.get("TransferIn")):
            faults = map(_unreadable, _paths(batch, setting))
            yield from ((setting, fault) for fault in faults if fault)
    for command in ("output", "error", "log"):
        # The first job stands for all: there may be a million, each with its own name.
        if (setting := batch.setting(command)) and setting.texts[0]:
            path = os.path.join(str(batch.columns.get("Iwd")[0]), setting.texts[0])
            if _is_local(path) and os.path.isdir(path):
                yield setting, f"{path} is a directory"
    if setting := batch.setting("log"):
        logs = [log for log in batch.columns.get("UserLog") if isinstance(log, str)]
        for directory in dict.fromkeys(log.rpartition("/")[0] or "/" for log in logs):
            if not os.path.isdir(directory):
                yield setting, f"there is no directory {directory}"


def _paths(batch: Batch, setting: Setting) -> Iterator[str]:
    directories = batch.columns.get("Iwd")
    size = max(len(directories), len(setting.values))
    pairs = zip(spread(directories, size), spread(setting.values, size), strict=True)
    is_list = setting.command.name != "input"
    distinct = dict.fromkeys(
        (str(directory), name)
        for directory, value in pairs
        if isinstance(value, str)
        for name in (value.split(",") if is_list else [value])
    )
    return filter(_is_local, (os.path.join(directory, name) for directory, name in distinct))


def _is_local(path: str) -> bool:
    """Whether this is neither an address nor a name that only the match completes."""
    return "://" not in path and "$$(" not in path


def _unreadable(path: str) -> str | None:
    if os.access(path, os.R_OK):
        return None
    if os.path.exists(path):
        return f"{path} cannot be read"
    return f"{path} does not exist"


def _kibibytes(path: str) -> int:
    try:
        status = os.stat(path)
    except OSError:
        return 0
    if not stat.S_ISDIR(status.st_mode):
        return -(-status.st_size // KIB)
    files = (
        os.path.join(directory, name) for directory, _, names in os.walk(path) for name in names
    )
    return sum(map(_kibibytes, files))
