from itertools import count

import pytest

from condorpool.classad import ClassAd
from condorpool.config import Config, Layer
from condorpool.submit import Context, Description


class Directory:
    """A submit directory that has `run.sh`."""

    def __init__(self, path):
        self.path = path.resolve()
        self.write("run.sh", "#!/bin/sh\n")

    def write(self, name, text=""):
        path = self.path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode())
        path.chmod(0o755)

    def expand(self, description, knobs=None, environ=None, **flags):
        """A text gets `executable = run.sh` for its first line."""
        if isinstance(description, str):
            description = Description.parse("executable = run.sh\n" + description, "job.sub")
        config = Config([Layer("test", knobs=knobs or {})])
        context = Context("nobody", str(self.path), environ or {}, "here", 1.8e9, config)
        return description.expand(context._replace(**flags), count(1).__next__)

    def jobs(self, description, **options):
        clusters = self.expand(description, **options).clusters
        return [ClassAd(proc, ClassAd(c.ad)) for c in clusters for proc in c.procs]


@pytest.fixture
def directory(tmp_path):
    return Directory(tmp_path)
