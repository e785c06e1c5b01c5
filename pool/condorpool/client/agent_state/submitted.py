"""The submitter's own copies of its local jobs, in `submitted/` of the agent's state directory.

The agent takes a job's command, environment and files only from these. So nobody who can change
the queue, such as an admin or another credential of the same user, can choose what runs here.
"""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING

import msgspec

from condorpool.classad import ClassAd
from condorpool.client.agent_state.state_dir import StateDir
from condorpool.job.universe import SUBMIT_ID, is_local
from condorpool.util.durable import replace_file, sync_directory
from condorpool.wire.codec import pack, unpack
from condorpool.wire.messages.attrs import Attrs

if TYPE_CHECKING:
    from condorpool.submit import Cluster

SUBMITTED = "submitted"
_INHERITED = ("HOME", "USER", "LOGNAME", "PATH", "LANG", "TMPDIR", "KUBECONFIG", "PYTHONPATH")
"""With `XDG_*`, what a job gets even without `getenv`, so that the tools work in it."""


class Submitted(msgspec.Struct):
    """One cluster, as it was submitted."""

    ad: Attrs
    procs: list[Attrs]
    environment: dict[str, bytes]
    umask: int


def local_among(clusters: list[Cluster]) -> list[Cluster]:
    """Each is given its `SUBMIT_ID`, unless it has one from an earlier try."""
    found = [each for each in clusters if is_local(ClassAd(each.ad))]
    for cluster in found:
        if not _is_id(cluster.ad.get(SUBMIT_ID)):
            cluster.ad[SUBMIT_ID] = os.urandom(16).hex()
    return found


def keep(state_dir: StateDir, clusters: list[Cluster], environ: Mapping[str, str]) -> None:
    """Call this before the schedd can have them."""
    if not clusters:
        return
    os.makedirs(state_dir.path(SUBMITTED), mode=0o700, exist_ok=True)
    sync_directory(state_dir.directory)
    names = (name for name in environ if name in _INHERITED or name.startswith("XDG_"))
    environment = {name: os.fsencode(environ[name]) for name in names}
    os.umask(umask := os.umask(0o077))
    for cluster in clusters:
        path = state_dir.path(SUBMITTED, f"{cluster.id}-{cluster.ad[SUBMIT_ID]}")
        replace_file(path, pack(Submitted(cluster.ad, cluster.procs, environment, umask)))


def kept(state_dir: StateDir) -> dict[str, int]:
    """The path of each copy, and its cluster."""
    names = ((path, os.path.basename(path).split("-")[0]) for path in state_dir.entries(SUBMITTED))
    return {path: int(cluster) for path, cluster in names if cluster.isdecimal()}


def read(state_dir: StateDir, cluster: int, submit_id: object) -> Submitted | None:
    if not _is_id(submit_id):
        return None
    try:
        with open(state_dir.path(SUBMITTED, f"{cluster}-{submit_id}"), "rb") as file:
            return unpack(file.read(), Submitted)
    except FileNotFoundError:
        return None


def _is_id(value: object) -> bool:
    return isinstance(value, str) and len(value) == 32 and value.isascii() and value.isalnum()
