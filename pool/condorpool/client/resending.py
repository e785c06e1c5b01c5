"""Sending jobs' inputs again, for a release or an edit, from the machine that submitted them."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache, partial

from condorpool.classad import Attrs, ClassAd
from condorpool.client.agent_state.state_dir import mailboxes, state_dirs
from condorpool.client.credentials import Renewal
from condorpool.client.inputs import Inputs
from condorpool.client.links import Links
from condorpool.client.sending import PART_BYTES, PART_JOBS, persevere, upload
from condorpool.errors import Error
from condorpool.job import JobId
from condorpool.job.inputs import Source, sources_of
from condorpool.job.urls import is_url
from condorpool.wire.codec import pack
from condorpool.wire.errors import Refused
from condorpool.wire.messages.files import blobs_of
from condorpool.wire.messages.inputs import (
    ClusterInputs,
    JobInputs,
    QueryInputs,
    Replaced,
    ReplaceInputs,
    WantedInputs,
)
from condorpool.wire.messages.queue import Act, Edit, Outcome, Result, Selection

SHOWN = 3
"""Names in a warning."""


def release(links: Links, schedd: str, request: Act) -> Outcome:
    """Nothing is released unless every input that still exists could be read and sent."""
    resender, wanted, warnings = _Resender(links, schedd), [], []
    try:
        wanted = resender.query(request.selection, {})
    except Refused as error:
        if error.may_pass:
            raise
        warnings.append(f"jobs run with their files as submitted, since {schedd} says: {error}")
    wanted = [group for group in wanted if _has_files(group)]
    try:
        resender.send([group for group in wanted if resender.is_from_here(group)], {})
    except Error as error:
        raise type(error)(f"{error}. The jobs stay held") from error
    if others := [group for group in wanted if not resender.is_from_here(group)]:
        warnings.append(
            f"{_jobs(others)} will run with the executable and inputs as submitted: "
            f"only {_submitter(others[0])} can send them again"
        )
    for state_dir in state_dirs(links.profile):
        if state_dir.schedd == schedd:
            Renewal(state_dir, partial(links.call, schedd)).renew()
    outcome = links.call(schedd, request)
    if outcome.counts.get("done"):
        outcome.warnings = warnings + resender.warnings()
    return outcome


def edit(links: Links, schedd: str, request: Edit) -> Outcome:
    """Set attributes that may name inputs. All of those are read before any job is changed."""
    resender = _Resender(links, schedd)
    selected = resender.query(request.selection, request.attrs)
    if not (wanted := [group for group in selected if group.values]):
        return links.call(schedd, request)
    if others := [group for group in wanted if not resender.is_from_here(group)]:
        raise Error(
            f"this would change the inputs of {_jobs(others)}, "
            f"and only {_submitter(others[0])} can send them"
        )
    outcome, named = Outcome(), set(request.selection.jobs)
    rest = list(_ids(group for group in selected if not group.values))
    results: dict[JobId, Result] = dict.fromkeys(_ids(wanted), "wrong-status")
    try:
        resender.send(wanted, request.attrs)
        for start in range(0, len(rest), PART_JOBS):
            part = Edit(Selection(rest[start : start + PART_JOBS]), request.attrs)
            results.update(links.call(schedd, part).jobs)
    except Error as error:
        if resender.has_begun:
            raise type(error)(f"{error}. The edit may be partly done: repeat it") from error
        raise
    results.update(dict.fromkeys(resender.replaced, "done"))
    for id, result in sorted(results.items()):
        outcome.counts[result] = outcome.counts.get(result, 0) + 1
        if id in named:
            outcome.jobs.append((id, result))
    outcome.warnings = resender.warnings()
    return outcome


class _Resender:
    """One reading and sending of inputs, and what came of it."""

    def __init__(self, links: Links, schedd: str) -> None:
        self.replaced: list[JobId] = []
        self.has_begun = False
        """Whether the schedd has been asked to change anything."""
        self._links, self._schedd, self._inputs = links, schedd, Inputs()
        self._mailboxes = cache(lambda: mailboxes(links.profile, schedd))
        self._is_gone = cache(_is_gone)
        self._gone: set[str] = set()
        self._changed: set[str] = set()

    def query(self, selection: Selection, attrs: Attrs) -> list[WantedInputs]:
        pages = self._links.stream(self._schedd, QueryInputs(selection, attrs))
        return [group for page in pages for group in page]

    def is_from_here(self, group: WantedInputs) -> bool:
        if group.courier:
            return group.is_own and group.courier in self._mailboxes()
        return group.is_own and group.host == os.uname().nodename

    def send(self, wanted: list[WantedInputs], attrs: Attrs) -> None:
        by_cluster: defaultdict[int, list[WantedInputs]] = defaultdict(list)
        for group in wanted:
            by_cluster[group.cluster].append(group)
        clusters = [self._read(groups, bool(attrs)) for groups in by_cluster.values()]
        for message in _messages(clusters):
            answer = self._replace(ReplaceInputs(message, attrs))
            self.replaced += answer.jobs
            self._changed.update(answer.changed)

    def warnings(self) -> list[str]:
        found = {
            "sent again, since they have changed": self._changed,
            "gone, so the copies that were sent before are used": self._gone,
        }
        return [f"inputs {what}: {_some(names)}" for what, names in found.items() if names]

    def _read(self, groups: list[WantedInputs], is_edit: bool) -> ClusterInputs:
        present: list[list[Source]] = []
        gone: list[set[str]] = []
        for group in groups:
            sources = sources_of(ClassAd(group.values))
            # An edit may drop inputs, and nothing tells which files a nameless source gave.
            kept = {
                source
                for source in sources
                if source.path not in group.added and (source.name or not is_edit)
                if self._is_gone(source.path)
            }
            self._gone.update(source.path for source in kept)
            present.append([source for source in sources if source not in kept])
            gone.append({source.name for source in kept})
        try:
            shared, own = self._inputs.of_jobs(present)
        except Error as error:
            raise Error(f"cluster {groups[0].cluster}: {error}") from error
        common = set.intersection(*gone)
        jobs = [
            JobInputs(group.procs, group.values, files, sorted(names - common))
            for group, files, names in zip(groups, own, gone, strict=True)
        ]
        return ClusterInputs(groups[0].cluster, jobs, shared, sorted(common))

    def _replace(self, request: ReplaceInputs) -> Replaced:
        lists = [cluster.files for cluster in request.clusters]
        lists += (jobs.files for cluster in request.clusters for jobs in cluster.jobs)
        digests = {blob.digest for files in lists for blob in blobs_of(files)}

        def attempt() -> Replaced:
            with self._links.borrow(self._schedd) as connection:
                upload(connection, {digest: self._inputs.blobs[digest] for digest in digests})
                self.has_begun = True
                return connection.call(request)

        try:
            return persevere(attempt)
        except OSError as error:
            raise Error(f"cannot send the inputs: {error}") from error


def _messages(clusters: list[ClusterInputs]) -> Iterator[list[ClusterInputs]]:
    """The clusters, cut and grouped so that no message is too large."""
    message: list[ClusterInputs] = []
    size = 0
    for cluster in clusters:
        shared = len(pack((cluster.files, cluster.gone)))
        for jobs in cluster.jobs:
            own, is_open = len(pack(jobs)), bool(message) and message[-1].id == cluster.id
            if message and size + own + (0 if is_open else shared) > PART_BYTES + shared * is_open:
                yield message
                message, size, is_open = [], 0, False
            if not is_open:
                message.append(ClusterInputs(cluster.id, [], cluster.files, cluster.gone))
                size += shared
            message[-1].jobs.append(jobs)
            size += own
    if message:
        yield message


def _has_files(group: WantedInputs) -> bool:
    return not all(is_url(source.path) for source in sources_of(ClassAd(group.values)))


def _is_gone(path: str) -> bool:
    with suppress(OSError, ValueError):  # reading it will give the cause
        try:
            if not is_url(path):
                os.stat(path)
        except FileNotFoundError:
            return True
    return False


def _ids(groups: Iterable[WantedInputs]) -> Iterator[JobId]:
    return ((group.cluster, proc) for group in groups for proc in group.procs)


def _jobs(groups: list[WantedInputs]) -> str:
    first, *more = _ids(groups)
    return "job {}.{}".format(*first) + (f" and {len(more)} more" if more else "")


def _submitter(group: WantedInputs) -> str:
    return f"the owner, on {group.host or 'the machine that submitted'},"


def _some(names: set[str]) -> str:
    return ", ".join(sorted(names)[:SHOWN]) + (" and more" if len(names) > SHOWN else "")
