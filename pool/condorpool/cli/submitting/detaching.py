"""`--detach` on the submitter's machine: copy the directory, and submit on the access point."""

import os
import shlex
import sys
from collections.abc import Iterator

from condorpool.cli import terminal
from condorpool.cli.commands.shell import say_why_waiting
from condorpool.cli.options import Arguments, UsageError
from condorpool.cli.submitting.detached_environment import named_variables
from condorpool.client.agent_state.state_dir import revive_agents
from condorpool.client.detached.copy import RETRIEVALS, Copy, Fetched
from condorpool.client.pool import Pool
from condorpool.client.profile import state_home
from condorpool.errors import Error
from condorpool.util import locks
from condorpool.views.transfer_bar import TransferBar
from condorpool.wire.errors import WireError

_PATH_FLAGS = ("file", "config", "outfile_dir", "rescuefile")


def detach(pool: Pool, command: str, arguments: Arguments, stdin: str = "") -> int:
    """Run `command` with these arguments in the copy, and return its status."""
    directory = os.getcwd()
    if (qualifier := arguments.all("detach")[-1].qualifier) not in ("", "all"):
        raise UsageError("write --detach, or --detach:all to copy a directory of any size")
    _require_own_directory(directory)
    argv = [*_argv(arguments, directory), f"-detached-from={directory}"]
    words = [_relative(word, directory) for word in arguments.words]
    copy = Copy.of(pool, directory)
    assert copy.state_dir
    copy.waiting = say_why_waiting
    with locks.share(copy.lock("submit")):
        with TransferBar("Copying") as bar:
            copy.progress = bar.show
            notes = copy.update(any_size=qualifier == "all")
        copy.progress = lambda *_: None
        say(notes)
        with copy.state_dir.submitting(0, [directory]):
            copy.state_dir.mark(RETRIEVALS, copy.name)
            os.utime(copy.state_dir.path(RETRIEVALS, copy.name))
        revive_agents(pool.profile)  # `submitting` starts none in an earlier state directory
        files = map(os.fsdecode, copy.record.agreed)
        variables = named_variables([stdin, *argv, *words], files)
        root = shlex.quote(copy.record.root)
        line = shlex.join(["env", *variables, "condorpool", command, *argv, "--", *words])
        with pool.access_point.shell(f"mkdir -p {root} && cd {root} && exec {line}") as session:
            session.write(stdin.encode())
            session.close_input()
            try:
                status = terminal.show_output(session)
            except WireError as error:
                raise Error(f"{error}. What was submitted goes on: see condor_q") from error
    if arguments.has("wait"):
        problems = fetch(copy).problems
        return status or int(bool(problems))
    if not status:
        say([f"Detached to {copy.record.root} on your access point. The results come back here."])
    return status


def fetch(copy: Copy, *, also_missing: bool = False) -> Fetched:
    """Fetch what has changed in the copy, and tell the user of what did not simply arrive."""
    copy.waiting = say_why_waiting
    with TransferBar("Fetching") as bar:
        copy.progress = bar.show
        fetched = copy.fetch(also_missing=also_missing)
    say([*fetched.notes, *(f"ERROR: cannot fetch {each}" for each in fetched.problems)])
    return fetched


def say(lines: list[str]) -> None:
    for line in lines:
        print("".join(filter(str.isprintable, line)), file=sys.stderr)


def _require_own_directory(directory: str) -> None:
    for private in (os.path.expanduser("~"), state_home()):
        if os.path.commonpath([directory, os.path.realpath(private)]) == directory:
            raise Error(
                f"--detach copies all of the current directory, and {directory} holds {private}. "
                "Give the work a directory of its own"
            )
    if directory.encode(errors="ignore").decode() != directory:
        raise Error(f"the name {directory!r} is not UTF-8")


def _argv(arguments: Arguments, directory: str) -> Iterator[str]:
    for flag in arguments.flags:
        if flag.name not in ("detach", "pool"):
            yield f"-{flag.name}" + (f":{flag.qualifier}" if flag.qualifier else "")
            is_path = flag.name in _PATH_FLAGS
            yield from (_relative(each, directory) if is_path else each for each in flag.values)


def _relative(word: str, directory: str) -> str:
    """A file's name as the copy knows it. A definition, or `-`, stays as it is."""
    if word == "-" or ("=" in word and not os.path.isfile(word)):
        return word
    parent, name = os.path.split(word)
    for path in (word, os.path.join(os.path.realpath(parent), name)):
        if (relative := os.path.relpath(path, directory)).partition("/")[0] != "..":
            return relative
    raise Error(f"--detach copies only the current directory, and {word} is outside it")
