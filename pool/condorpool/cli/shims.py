"""A directory of tiny scripts that give the tools HTCondor's names."""

import shlex
import sys
from pathlib import Path

from condorpool.cli.catalog import PROGRAMS
from condorpool.job.runtime import SH
from condorpool.util.durable import replace_file

# -P: a scientist's own `random.py` in the submit directory must not be imported.
CONDORPOOL = shlex.join([sys.executable, "-Pc", "from condorpool.cli.main import main; main()"])
"""This installation's `condorpool`, for a shell, whatever its PATH."""

# kubectl looks for a program of this name to complete a plugin's arguments.
_OTHERS = {"condorpool": "", "kubectl_complete-condor": "completion -offer --"}


def write_shims(directory: Path) -> None:
    directory.mkdir(parents=True, exist_ok=True)
    for program, command in (PROGRAMS | _OTHERS).items():
        script, path = (
            f'#!{SH}\nexec {CONDORPOOL} {command} "$@"\n'.encode(),
            directory / program,
        )
        if not path.exists() or path.read_bytes() != script:
            replace_file(path, script, 0o755)


if __name__ == "__main__":  # the agent runs this, for its local jobs
    write_shims(Path(sys.argv[1]))
