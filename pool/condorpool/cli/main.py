"""The entry points: `condorpool COMMAND` and `kubectl condor COMMAND`."""

import io
import os
import sys
from collections.abc import Callable
from importlib import import_module
from typing import NoReturn

from condorpool.cli.catalog import COMMANDS
from condorpool.cli.process import run_and_exit
from condorpool.errors import Error
from condorpool.util.suggest import did_you_mean

_KUBECTL = "kubectl condor"
_PROMPT = {
    *("q", "history", "status", "userprio", "why", "config_val"),
    *("rm", "hold", "release", "vacate_job", "qedit", "prio"),
}
"""The commands that are expected to end at once. On a terminal, they say what they wait for."""
_SIGINT_STATUS, _SIGPIPE_STATUS = 130, 141
"""As a shell reports these signals. Importing `signal` would slow every command."""


def main() -> NoReturn:
    _run_process("condorpool")


def kubectl_main() -> NoReturn:
    _run_process(_KUBECTL)


def _run_process(program: str) -> NoReturn:
    if sys.getfilesystemencoding() != "utf-8":  # a courier must read each name as it is meant here
        os.execv(sys.executable, [sys.executable, "-Xutf8", *sys.orig_argv[1:]])
    if isinstance(sys.stdout, io.TextIOWrapper):  # ads are UTF-8, whatever the locale
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    run_and_exit(lambda: run(program, sys.argv[1:]))


def run(program: str, argv: list[str]) -> int:
    """Run a command, and turn whatever a user can cause into a message and an exit status."""
    try:
        status = _dispatch(program, argv)
        sys.stdout.flush()
        return status
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or exit would flush again
        return _SIGPIPE_STATUS
    except (Error, OSError) as error:
        print(f"ERROR: {error}", file=sys.stderr)
        return 1
    except UnicodeEncodeError as error:  # stray bytes in an argument, on their way to a daemon
        print(f"ERROR: {error.object[:200]!r} is not UTF-8", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return _SIGINT_STATUS


def _dispatch(program: str, argv: list[str]) -> int:
    epilogue = ""
    if program == _KUBECTL:
        from condorpool.client.kube import selection

        argv, epilogue = selection.select(argv), f"\n\n{selection.USAGE}"
    word = argv[0].lstrip("-") if argv else "help"
    if word == "help" and argv[1:]:
        return _dispatch(program, [argv[1], "-help"])
    if word in ("h", "help"):
        print(f"Usage: {program} COMMAND [ARGUMENT...]\n")
        print(*(f"  {name:<15}{summary}" for name, summary in COMMANDS.items()), sep="\n")
        print(f"\n`{program} COMMAND -help` says more.{epilogue}")
        return 0
    name = word.replace("-", "_").removeprefix("condor_")
    if name not in COMMANDS:
        hint = did_you_mean(name, COMMANDS) or f"`{program} -help` lists them"
        raise Error(f"there is no command {argv[0]!r}; {hint}")
    if argv[1:] in (["-version"], ["--version"]):
        return _dispatch(program, ["version"])
    command: Callable[[list[str]], int] = import_module(f"condorpool.cli.commands.{name}").main
    if name not in _PROMPT or not os.isatty(2):
        return command(argv[1:])
    from condorpool.client.waiting import noticing_silence

    with noticing_silence(lambda peer: print(f"Waiting for {peer} to answer...", file=sys.stderr)):
        return command(argv[1:])
