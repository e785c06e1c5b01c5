"""Sending jobs' credentials to their schedd, apart from their ads, and renewing them.

The paths of credential files are noted in the agent's state directory at submit. Only those are
ever read again: a schedd cannot ask for a file.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from typing import TYPE_CHECKING

from condorpool.classad import Attrs, ClassAd
from condorpool.client.agent_state.state_dir import StateDir
from condorpool.errors import Error
from condorpool.job import credentials
from condorpool.job.credentials import CREDENTIAL_FILES, MAX_CREDENTIAL, REFERENCE
from condorpool.job.universe import runs_on_submitter
from condorpool.job.urls import URL_ATTRIBUTES, find_urls, split_query, split_scheme
from condorpool.util.durable import replace_file
from condorpool.wire.messages.direct import StoreCredentials

if TYPE_CHECKING:
    from condorpool.submit import Cluster

NOTED = "credentials"
"""The directory, in a state directory, that has a file with the path of each credential."""
_FILES_AT_ONCE, _URLS_AT_ONCE = 16, 1000
_WITH_URLS = {name.lower(): name for name in (*URL_ATTRIBUTES, "ContainerImageFullPath")}
_WITH_PATHS = frozenset(map(str.lower, CREDENTIAL_FILES))


class Credentials:
    """Those of one submission."""

    def __init__(self, clusters: list[Cluster]) -> None:
        self._files: dict[str, bytes] = {}
        self._urls: dict[int, dict[str, str]] = {}
        """For each cluster, the reference of each secret URL."""
        self.clusters = list(map(self._take_from, clusters))
        """The same jobs, with references in place of their URLs' secrets."""

    def __bool__(self) -> bool:
        return bool(self._files or self._urls)

    def note_in(self, state_dir: StateDir) -> None:
        """Have the agent renew the files."""
        for path in map(os.fsencode, self._files):
            import hashlib  # it loads OpenSSL, which most submits can do without

            if not os.path.exists(note := state_dir.path(NOTED, hashlib.sha256(path).hexdigest())):
                os.makedirs(state_dir.path(NOTED), 0o700, exist_ok=True)
                replace_file(note, path)

    def requests(self, mailbox: str) -> Iterator[StoreCredentials]:
        for part in _portions(self._files, _FILES_AT_ONCE):
            yield StoreCredentials(mailbox, part)
        for cluster, urls in self._urls.items():
            contents = {reference: url.encode() for url, reference in urls.items()}
            for part in _portions(contents, _URLS_AT_ONCE):
                yield StoreCredentials(mailbox, part, cluster)

    def _take_from(self, cluster: Cluster) -> Cluster:
        common = ClassAd(cluster.ad)
        varying = set[str]().union(*cluster.procs)
        lowered = set(map(str.lower, varying))
        if not (
            "requirements" in lowered
            or not _WITH_PATHS.isdisjoint(lowered)
            or credentials.HAS_DIRECT in str(common.get("Requirements"))
            or credentials.worker_clauses(common)
        ):
            return cluster
        if not runs_on_submitter(common):  # such a job reads the files where they are
            paths_vary = "iwd" in lowered or not _WITH_PATHS.isdisjoint(lowered)
            for attrs in cluster.procs if paths_vary else [{}]:
                self._read_files(ClassAd(attrs, common))
        urls: dict[str, str] = {}
        ad, *procs = (_concealed(attrs, urls) for attrs in (cluster.ad, *cluster.procs))
        if urls:
            self._urls[cluster.id] = urls
        return cluster._replace(ad=ad, procs=procs)

    def _read_files(self, job: ClassAd) -> None:
        for path in credentials.credential_files(job).values():
            if path not in self._files:
                self._files[path] = read_credential(path)


class Renewal:
    """Sends the credential files of a state directory whenever they have changed."""

    def __init__(self, state_dir: StateDir, call: Callable[[StoreCredentials], object]) -> None:
        self._state_dir, self._call = state_dir, call
        self._sent: dict[str, bytes] = {}

    def renew(self) -> None:
        """A file that is gone or empty, as while it is being rewritten, keeps its stored copy."""
        changed = {}
        for note in self._state_dir.entries(NOTED):
            with suppress(OSError, Error), open(note, "rb") as file:
                path = os.fsdecode(file.read())
                if (content := read_credential(path)) != self._sent.get(path):
                    changed[path] = content
        for part in _portions(changed, _FILES_AT_ONCE):
            self._call(StoreCredentials(self._state_dir.mailbox(), part))
            self._sent |= part


def stop_renewing(state_dir: StateDir) -> None:
    for note in state_dir.entries(NOTED):
        os.unlink(note)


def read_credential(path: str) -> bytes:
    try:
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            content = file.read(MAX_CREDENTIAL + 1) or b""
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        raise Error(f"cannot read the credential {path}: {cause}") from error
    if not content.strip():
        raise Error(f"the credential {path} is empty")
    if len(content) > MAX_CREDENTIAL:
        raise Error(f"the credential {path} has over {MAX_CREDENTIAL >> 10} KiB")
    return content


def _concealed(attrs: Attrs, urls: dict[str, str]) -> Attrs:
    """`urls` is given the references that are made."""
    changed: Attrs = {}
    for name, text in attrs.items():
        if not (isinstance(text, str) and ("?" in text or "@" in text)):
            continue
        if known := _WITH_URLS.get(name.lower()):
            for found in reversed(list(find_urls(known, text))):
                written = found["url"].rstrip()
                is_escaped = known == "TransferOutputRemaps"
                url = re.sub(r"\\([;=\\])", r"\1", written) if is_escaped else written
                if credentials.is_secret(url):
                    _require_fixed_secret(url)
                    reference = urls.setdefault(url, f"{REFERENCE}{len(urls) + 1}")
                    before, after = text[: found.start("url")], text[found.end("url") :]
                    changed[name] = text = (
                        before + credentials.concealed(written, reference) + after
                    )
    return attrs | changed if changed else attrs


def _require_fixed_secret(url: str) -> None:
    """Only the path of a secret URL stays in the ad, where a match can expand it."""
    base, query = split_query(url)
    if "$$(" in split_scheme(base)[2].partition("/")[0] + query:
        raise Error("a URL with a login or a signature can have $$() only in its path")


def _portions(contents: dict[str, bytes], size: int) -> Iterator[dict[str, bytes]]:
    items = iter(contents.items())
    while part := dict(islice(items, size)):
        yield part
