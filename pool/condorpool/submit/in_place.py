"""Settles which jobs run in place, where this machine does not share all its files with workers.

A job on a shared volume runs in place if the workers reach every file that it names. Otherwise it
gets a sandbox or, if it has ruled that out, a refusal.
"""

import os
from collections.abc import Iterator
from functools import cached_property, lru_cache

from condorpool.classad import Attrs, ClassAd, Stored
from condorpool.job.in_place import REMOTE_IWD
from condorpool.job.universe import runs_on_submitter
from condorpool.job.volumes import REQUIRED, Volumes, format_volumes
from condorpool.macros import Place
from condorpool.submit.batch import Batch, Job
from condorpool.submit.notes import Notes
from condorpool.submit.program import needs_sandbox
from condorpool.submit.reach import Paths

_MODE, _DOMAIN = "ShouldTransferFiles", "FileSystemDomain"
_COMMANDS = {
    "Iwd": "initialdir",
    REMOTE_IWD: "remote_initialdir",
    "Cmd": "executable",
    "In": "input",
    "Out": "output",
    "Err": "error",
    "TransferInput": "transfer_input_files",
}
_READ = (*_COMMANDS, "TransferExecutable")


class _NotShared(Exception):
    """Why a job cannot run in place, and the command to blame."""


def settle(batch: Batch, notes: Notes) -> None:
    """It must follow the derivation of `ShouldTransferFiles`, and precede `Requirements`."""
    context = batch.context
    if context.shared_volumes or (context.has_pool and "NO" in batch.columns.get(_MODE)):
        batch.derive(_Settler(batch, notes))
        batch.columns.compact(_MODE, _DOMAIN, REQUIRED, *_COMMANDS)


class _Settler:
    """The derivation for one batch."""

    def __init__(self, batch: Batch, notes: Notes) -> None:
        self._batch, self._notes = batch, notes
        self._volumes: Volumes = batch.context.shared_volumes or {}
        self._paths = Paths(self._volumes)
        self._reach = lru_cache(maxsize=1024)(self._paths.reach)
        self._needs_sandbox = needs_sandbox(Job(batch))

    def __call__(self, job: Job) -> Attrs:
        if job.attribute(_DOMAIN) or _is_on_submitter(job.attribute("JobUniverse")):
            return {}
        mode = job.attribute(_MODE)
        if mode == "NO" and job.context.shared_volumes is None:
            return self._in_the_pools_domain()
        paths = {name: job.attribute(name) for name in ("Iwd", REMOTE_IWD)}
        directory = os.path.join(_text(paths, "Iwd"), _text(paths, REMOTE_IWD))
        volume = self._reach(directory).volume
        try:
            if mode == "NO":
                return self._in_place(job)
            if mode == "IF_NEEDED" and volume and not self._needs_sandbox:
                if job.attribute("RunAsOwner") is False:
                    raise _NotShared("run_as_owner", "it is not to run as your user")
                return self._in_place(job)
        except _NotShared as fault:
            if mode == "NO" or not paths[REMOTE_IWD]:  # else it starts there all the same
                self._explain(fault, is_refused=mode == "NO")
        if volume and paths[REMOTE_IWD]:
            return {REQUIRED: format_volumes({volume: self._volumes[volume]})}
        return {}

    def _in_the_pools_domain(self) -> Attrs:
        """By ruling out a transfer, the user says that this machine is in the pool's domain."""
        config = self._batch.context.config
        if domain := config.text("FILESYSTEM_DOMAIN"):
            return {_DOMAIN: domain}
        is_transformed = config.words("JOB_TRANSFORM_NAMES")  # which may give it a domain
        (self._notes.warn if is_transformed else self._notes.refuse)(
            self._place("should_transfer_files"),
            "should_transfer_files = NO: no worker sees this machine's files. Write YES, or submit "
            "from a shared volume of your access point (kubectl condor shell)",
        )
        return {}

    @cached_property
    def _alike(self) -> Attrs:
        """The first job's streams, where they stand for all, as `out.$(Process)` does."""
        columns, alike = self._batch.columns, Attrs()
        iwd, *others = columns.get("Iwd")
        for name in () if others else ("In", "Out", "Err"):
            parts = [str(path).rpartition("/") for path in columns.get(name)]
            if len({directory + slash for directory, slash, _ in parts}) == 1:
                directory = os.path.join(str(iwd), "".join(parts[0][:2]))
                is_shared = self._reach(directory).is_as_written
                if is_shared and not self._paths.has_links(directory, (each[2] for each in parts)):
                    alike[name] = columns.get(name)[0]
        return alike

    def _in_place(self, job: Job) -> Attrs:
        paths = {name: self._alike.get(name) or job.attribute(name) for name in _READ}
        attrs: Attrs = {_MODE: "NO"}
        needed: dict[str, bool] = {}
        for name, path in _named(paths):
            reach = self._reach(path, name == "Cmd")
            if name == "Cmd" and paths["TransferExecutable"] is False and not reach.is_shared:
                continue  # the user says that the workers have it
            # The job opens its inputs by the names that it knows.
            if not (reach.is_as_written if name == "TransferInput" else reach.is_shared):
                is_link = reach.real != os.path.normpath(path) and not reach.is_shared
                shown = f"{path}, which leads to {reach.real}," if is_link else path
                raise _NotShared(_COMMANDS[name], f"{shown} is {self._not_shared()}")
            is_stream = name in ("Out", "Err")
            if is_stream and not self._volumes[reach.volume]:
                raise _NotShared(_COMMANDS[name], f"{path} is on a read-only volume")
            if not reach.is_as_written:
                attrs[name] = paths[name] = path = self._respelt(path, name == "Cmd")
                reach = self._reach(path, name == "Cmd")
            needed = dict.fromkeys(reach.passed, False) | needed
            if reach.volume:
                is_written = is_stream or (name.endswith("Iwd") and self._volumes[reach.volume])
                needed[reach.volume] = is_written or needed.get(reach.volume, False)
        return attrs | {REQUIRED: format_volumes(needed)}

    def _respelt(self, path: str, is_program: bool) -> str:
        """Without this machine's own links. The last stays if it can: a venv's Python is one."""
        directory, name = os.path.split(path)
        nearer = os.path.join(self._reach(directory).real, name)
        reach = self._reach(nearer, is_program)
        return nearer if reach.is_as_written else reach.real

    def _not_shared(self) -> str:
        return f"not on a shared volume ({', '.join(self._volumes) or 'this machine has none'})"

    def _explain(self, fault: _NotShared, is_refused: bool) -> None:
        command, cause = fault.args
        if is_refused:
            self._notes.refuse(
                self._place(command, "should_transfer_files"),
                f"the job cannot run in place, since {cause}. "
                "Change that, or write should_transfer_files = YES",
            )
        else:
            self._notes.warn(
                self._place(command),
                f"the job runs in a sandbox and not in its directory, since {cause}. "
                "If that is what you want, add should_transfer_files = YES",
            )

    def _place(self, *commands: str) -> Place:
        settings = filter(None, map(self._batch.setting, commands))
        return next((setting.place for setting in settings), self._batch.place)


def _named(paths: Attrs) -> Iterator[tuple[str, str]]:
    """Each path that a job in place opens, with its attribute. The caller may respell each."""
    if not _text(paths, REMOTE_IWD).startswith("/"):
        yield "Iwd", _text(paths, "Iwd")
    iwd = _text(paths, "Iwd")
    if remote := _text(paths, REMOTE_IWD):
        yield REMOTE_IWD, os.path.join(iwd, remote)
    if program := _text(paths, "Cmd"):
        yield "Cmd", os.path.join(iwd, _text(paths, REMOTE_IWD), program)
    for name in ("In", "Out", "Err"):
        if (path := _text(paths, name)) not in ("", os.devnull):
            yield name, os.path.join(iwd, path)
    for entry in filter(None, _text(paths, "TransferInput").split(",")):
        yield "TransferInput", os.path.join(iwd, entry)


def _text(paths: Attrs, name: str) -> str:
    return value if isinstance(value := paths[name], str) else ""


@lru_cache
def _is_on_submitter(universe: Stored) -> bool:
    return runs_on_submitter(ClassAd({"JobUniverse": universe}))
