import os
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from tests.prerequisites import require


def workflow_packages():
    cache = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    tools = os.environ.get("CONDORPOOL_TOOLS") or f"{cache}/condorpool-tools"
    packages = Path(tools, f"clients-{sys.implementation.cache_tag}")
    require((packages / "complete").exists(), "the programs that `e2e/prepare workflows` installs")
    return packages


@pytest.fixture(scope="session")
def programs(tmp_path_factory):
    """The `bin` of an environment with requirements.txt, and so the wheel 24, and condorpool."""
    packages = workflow_packages()
    root = tmp_path_factory.mktemp("venv")
    venv.create(root, symlinks=True)
    own = Path(sysconfig.get_path("purelib", "venv", {"base": root}))
    ours = sysconfig.get_path("purelib")
    (own / "both.pth").write_text(f"{packages}\nimport site; site.addsitedir({ours!r})\n")
    for name in ("snakemake", "_toil_worker"):
        script = (packages / "bin" / name).read_text()  # its own first lines name another Python
        (root / "bin" / name).write_text(f"#!{root}/bin/python\n{script}")
        (root / "bin" / name).chmod(0o755)
    return root / "bin"
