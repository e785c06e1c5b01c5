import os

import pytest

from tests.s3 import KEYS


@pytest.fixture
def s3(s3_server, monkeypatch, tmp_path):
    """A URL of the test's own. Its keys and endpoint are all that the environment says of AWS."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in (KEYS | {"AWS_ENDPOINT_URL": s3_server, "NO_PROXY": "127.0.0.1"}).items():
        monkeypatch.setenv(name, value)
    return f"s3://bucket/{tmp_path.name}"


@pytest.fixture
def directory(tmp_path):
    (tmp_path / "backups").mkdir()
    return f"file://{tmp_path}/backups"


@pytest.fixture(params=["directory", "s3"])
def url(request):
    return request.getfixturevalue(request.param)
