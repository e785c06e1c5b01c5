"""What the client's live tests share."""

import os
from collections import Counter
from pathlib import Path

import pytest

import condorpool
from condorpool.client import locks
from condorpool.client.courier.post import Post
from tests.harness import wait_for

htcondor2 = pytest.importorskip("htcondor2")


def client(pool):
    return condorpool.connect(pool.layout.profile)


def post(pool):
    return Post(client(pool).links.profile, "schedd-0")


def courier_pid(pool, other_than=None):
    """Wait until a courier runs."""
    path = Path(post(pool).path("courier.pid"))

    def found():
        try:
            pid = int(path.read_text())
            return pid != other_than and is_alive(pid) and pid
        except (FileNotFoundError, ValueError):
            return None

    return wait_for(found)


def is_alive(pid):
    return _stat(pid)[0] not in "ZX"


def parent_of(pid):
    return int(_stat(pid)[1])


def _stat(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    except (FileNotFoundError, ProcessLookupError):
        return ["X", "0"]


def has_courier(folder):
    return locks.is_held(os.path.join(folder, "courier.lock"))


def events(path):
    """As real HTCondor reads them."""
    with htcondor2.JobEventLog(str(path)) as log:
        found = list(log.events(stop_after=0))
    assert len(found) == Path(path).read_text().count("\n...\n")
    return found


def kinds(path):
    return [event.type.name for event in events(path) if event.type.name != "IMAGE_SIZE"]


def count_of(kind, path):
    return Counter((e.cluster, e.proc) for e in events(path) if e.type.name == kind)


def until(path):
    """A shell command that ends once this file exists."""
    return f"until test -e {path}; do sleep 0.05; done"
