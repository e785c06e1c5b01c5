"""`kubectl condor shell`: a shell or a command on the user's access point."""

import os
import shlex
import sys

from condorpool.cli import terminal
from condorpool.cli.options import Command, Option, UsageError
from condorpool.client.pool import Pool, connect
from condorpool.errors import Error

COMMAND = Command(
    "kubectl condor shell [OPTION...] [-- COMMAND...]",
    "Run a shell or a command on your access point: your own pod, with a lasting home, the shared\n"
    "volumes and the tools. It starts when it is needed, and stops when nothing runs there.\n"
    "A COMMAND of one word is a line for the shell. The exit status is the command's, or else 255.",
    (
        Option("im|age", "IMAGE", "Use this image from now on; `default` is the pool's"),
        Option("t|ty it", "", "Give the command a terminal. A shell has one if you do"),
        Option("l|ist", "", "Show everyone's access points, and start none"),
    ),
    (
        "kubectl condor shell",
        "kubectl condor shell -- ls -l",
        "kubectl condor shell -image python:3.12",
        "rsync -a -e 'kubectl condor shell' data/ pool:data/",
    ),
)
FAILED = 255
"""As ssh's, so that a script can tell it from the command's own failure."""


def main(argv: list[str]) -> int:
    options, line = _split(argv)
    arguments = COMMAND.parse(options)
    if arguments.words:
        raise UsageError(f"put `--` before the command, as in `shell -- {arguments.words[0]}`")
    image = arguments.value("image") if arguments.has("image") else None
    term = terminal.kind() if arguments.has("tty") or (os.isatty(0) and not line) else ""
    try:
        with connect() as pool:
            if arguments.has("list"):
                return _list(pool)
            with pool.access_point.shell(
                line,
                terminal=term,
                size=terminal.size(),
                image="" if image == "default" else image,
                waiting=say_why_waiting,
            ) as session:
                return terminal.attach(session, raw=bool(term))
    except Error as error:
        print(f"ERROR: {error}", file=sys.stderr)
        return FAILED


def say_why_waiting(reason: str) -> None:
    print(f"Waiting for your access point: {reason}", file=sys.stderr, flush=True)


def _split(argv: list[str]) -> tuple[list[str], str]:
    """Our own options, and the line for the remote shell."""
    end = argv.index("--") if "--" in argv else len(argv)
    # rsync adds a host, which is ignored, and then words that it has quoted for a shell.
    start = argv.index("--server") - 1 if "--server" in argv else 0
    if 0 < start <= end + 2 and argv[start].endswith("rsync") and argv[start - 1] != "--":
        host = start - 3 if argv[start - 3 : start - 2] == ["-l"] else start - 1
        return argv[: min(end, host)], " ".join(argv[start:])
    command = argv[end + 1 :]
    return argv[:end], command[0] if len(command) == 1 else shlex.join(command)


def _list(pool: Pool) -> int:
    rows = [("OWNER", "STATE", "IMAGE", "DETAILS")]
    rows += [
        (each.owner, each.state, each.image or "default", each.reason or ", ".join(each.busy))
        for each in pool.access_points()
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        line = "  ".join(map(str.ljust, row, widths)).rstrip()
        print("".join(filter(str.isprintable, line)))
    return 0
