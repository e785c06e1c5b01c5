"""Which edits of the attributes that name a job's files can take effect."""

import os

from condorpool.classad import Attrs, ClassAd, Expr
from condorpool.job import SPOOL_OUTPUT, Status
from condorpool.job.credentials import CREDENTIAL_FILES, credential_files, worker_clauses
from condorpool.job.in_place import runs_in_place
from condorpool.job.inputs import INPUT_ATTRIBUTES, sources_of
from condorpool.job.outputs import (
    PLACE_ATTRIBUTES,
    STREAMS,
    destination,
    is_one_stream,
    place_attrs,
)
from condorpool.job.results import LOG_ATTRIBUTES, needs_courier
from condorpool.job.urls import OUTPUT_URL_ATTRIBUTES, PLUGINS, urls_of
from condorpool.schedd.state.jobs import WAITING, Job

_DESTINATIONS = frozenset({*PLACE_ATTRIBUTES, "UserLog", SPOOL_OUTPUT})
"""They say where outputs go, and so still matter once the job has run."""
_TEXTS = frozenset(
    {*PLACE_ATTRIBUTES, *LOG_ATTRIBUTES, "Cmd", "In"}
    | {"TransferInput", "TransferOutput", "TransferCheckpoint"}
    | {"CheckpointDestination", PLUGINS, *CREDENTIAL_FILES}
)
_ALL = sorted(
    {*INPUT_ATTRIBUTES, *_DESTINATIONS, *_TEXTS}
    | {"TransferOut", "TransferErr", "StreamOut", "StreamErr", "WhenToTransferOutput"}
)
_LOWER = frozenset(map(str.lower, _ALL))
_COMMAND = ("Args", "Arguments", "Env", "Environment")
_NEED_A_SANDBOX = frozenset({"OutputDirectory", "TransferOutputRemaps"})


class FileEdit:
    """What setting some attributes would do to one job's files."""

    def __init__(self, job: Job, attrs: Attrs) -> None:
        self._job, self.before = job, job.ad
        self.after = ClassAd(attrs, self.before)
        self.changed = [name for name in _maybe_unused(self.before, attrs) if self._differs(name)]
        if job.cluster.is_local:
            self.changed += filter(self._differs, _COMMAND)

    @property
    def needs_inputs(self) -> bool:
        """Whether the job would run with other inputs than were uploaded."""
        if not self.changed or self._job.undelivered:
            return False
        return sources_of(self.before) != sources_of(self.after)

    def refusal(self, has_inputs: bool = False) -> str:
        """Why it could not take effect, if so. `has_inputs` says that new ones come with it."""
        if not self.changed:
            return ""
        cause = self._too_late() or self._bad_value() or self._impossible() or self._misdirected()
        if not (cause or has_inputs) and self.needs_inputs:
            cause = (
                "its inputs would have to be sent again. Set the attributes that name them, with "
                "an up-to-date condor_qedit on the machine that submitted it"
            )
        return cause and f"cannot change {', '.join(self.changed)} of job {self._job}: {cause}"

    def _differs(self, name: str) -> bool:
        before, after = self.before, self.after
        return before.get(name) != after.get(name) or before.evaluate(name) != after.evaluate(name)

    def _too_late(self) -> str:
        job = self._job
        if job.cluster.is_dag:
            return "it is a DAG, whose files were settled when it was submitted"
        if job.cluster.is_local and self.changed != ["UserLog"]:
            return "its machine runs only what was submitted there. Submit it again"
        if job.status in (Status.RUNNING, Status.TRANSFERRING_OUTPUT):
            return "it has already been started with the old values. Hold it first"
        if not job.undelivered:
            return "" if job.status in WAITING else "it has ended"
        if not _DESTINATIONS.issuperset(self.changed):
            return "it has finished, so only the places that its outputs go to can change"
        had, has = _kept_streams(self.before), _kept_streams(self.after)
        if has - had or (has and is_one_stream(self.before) != is_one_stream(self.after)):
            return "it has finished, so its output and error cannot be gained, joined or parted"
        return ""

    def _bad_value(self) -> str:
        for name in filter(_TEXTS.__contains__, self.changed):
            is_unset = self.after.get(name) is None and name not in ("Cmd", "Iwd")
            if not (is_unset or isinstance(self.after.evaluate(name), str)):
                return f"{name} must be a string, as in '\"text\"'"
        if "Iwd" in self.changed and not os.path.isabs(self.after.text("Iwd")):
            return "Iwd must be an absolute path"
        return ""

    def _impossible(self) -> str:
        after, in_place = self.after, runs_in_place(self.before)
        if in_place != runs_in_place(after):
            return "whether it runs in a sandbox was settled when it was submitted"
        has_urls = "TransferInput" in self.changed and "://" in after.text("TransferInput")
        if in_place and (has_urls or _NEED_A_SANDBOX.intersection(self.changed)):
            return "it runs in its submit directory, so none of its files is transferred"
        if "DAGManNodesLog" in self.changed:
            return "its DAG knows it by that log"
        if not self._job.cluster.state.courier and needs_courier(after):
            return "it was submitted without outputs or a log, so no courier would write them"
        if log := after.text("UserLog"):
            path, places = os.path.join(after.text("Iwd"), log), place_attrs(after)
            if any(destination(name, places) == os.path.normpath(path) for name in STREAMS):
                return f"its output would overwrite the log, {path}"
        return ""

    def _misdirected(self) -> str:
        before, after = self.before, self.after
        if self._job.undelivered and any(urls_of(after, OUTPUT_URL_ATTRIBUTES)):
            had = list(urls_of(before, OUTPUT_URL_ATTRIBUTES))
            if had != list(urls_of(after, OUTPUT_URL_ATTRIBUTES)):
                return "it has finished, and only its worker could upload to a URL"
        if not self._job.undelivered and credential_files(before) != credential_files(after):
            return "the paths of its credentials were settled when it was submitted"
        if set(worker_clauses(after)) - set(worker_clauses(before)):
            return "its Requirements do not ask for a worker with such transfers. Submit it again"
        return ""


def _maybe_unused(ad: ClassAd, attrs: Attrs) -> list[str]:
    """The attributes to compare. One that is an expression may depend on any other."""
    if not _LOWER.isdisjoint(map(str.lower, attrs)):
        return _ALL
    return [name for name in _ALL if type(ad.get(name)) is Expr]


def _kept_streams(ad: ClassAd) -> set[str]:
    return {name for name in STREAMS.values() if ad.text(name) not in ("", os.devnull)}
