"""A folder of tiny scripts that give the tools HTCondor's names."""

import shlex
import sys
from pathlib import Path

from condorpool.cli.commands import PROGRAMS
from condorpool.durable import replace_file


def write_shims(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    # -P: a scientist's own `random.py` in the submit folder must not be imported.
    python = shlex.join([sys.executable, "-Pc", "from condorpool.cli.main import main; main()"])
    for program, command in (PROGRAMS | {"condorpool": ""}).items():
        script, path = f'#!/bin/sh\nexec {python} {command} "$@"\n'.encode(), folder / program
        if not path.exists() or path.read_bytes() != script:
            replace_file(path, script, 0o755)
