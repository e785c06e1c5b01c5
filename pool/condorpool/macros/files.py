"""The text that an `include` line brings in: a file, or what a command prints."""

import os
from typing import Final

from condorpool.macros.place import MacroError, excerpt

MAX_FILE_BYTES: Final = 64 * 1024 * 1024
COMMAND_SECONDS: Final = 60


def read_file(path: str | os.PathLike[str]) -> str:
    """A text file without its byte order mark, and with plain line ends."""
    try:
        with open(path, "rb") as file:
            return _decoded(file.read(MAX_FILE_BYTES + 1), os.fspath(path))
    except OSError as error:
        raise MacroError(f"cannot read {path}: {error.strerror}") from None


def command_output(command: str, cwd: str) -> str:
    """What a program prints. There is no shell, but quotes group words as in one."""
    import shlex
    import subprocess
    import tempfile

    try:
        with tempfile.TemporaryFile() as output:
            subprocess.run(
                shlex.split(command) or [""],
                cwd=cwd or None,
                stdin=subprocess.DEVNULL,
                stdout=output,
                timeout=COMMAND_SECONDS,
                check=True,
            )
            output.seek(0)
            return _decoded(output.read(MAX_FILE_BYTES + 1), f"the output of {excerpt(command)}")
    except subprocess.CalledProcessError as error:
        cause = f"it exited with status {error.returncode}"
    except subprocess.TimeoutExpired:
        cause = f"it did not end within {COMMAND_SECONDS} s"
    except (OSError, ValueError) as error:
        cause = str(error)
    raise MacroError(f"cannot run {excerpt(command)}: {cause}")


def cached_command_output(command: str, cwd: str, cache: str) -> str:
    """Run the command only if the file `cache` does not yet hold its output."""
    if os.path.exists(cache):
        return read_file(cache)
    text = command_output(command, cwd)
    try:
        with open(cache, "w", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        raise MacroError(f"cannot write {cache}: {error.strerror}") from None
    return text


def plain_lines(text: str) -> str:
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def _decoded(data: bytes, name: str) -> str:
    if len(data) > MAX_FILE_BYTES:
        raise MacroError(f"{name} is larger than {MAX_FILE_BYTES >> 20} MiB")
    try:
        return plain_lines(data.decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise MacroError(f"{name}, line {line}: this is not UTF-8 text; save it as UTF-8") from None
