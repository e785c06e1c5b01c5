"""How a job is launched: its program, directory, streams and environment."""

import os
import sys
from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import NamedTuple

from condorpool.classad import ClassAd
from condorpool.classad.quoting import argv_of, environment_of, read_environment
from condorpool.config import Config
from condorpool.job import STDERR, STDOUT
from condorpool.job.chirp import CONFIG_VARIABLE
from condorpool.job.in_place import REMOTE_IWD, runs_in_place
from condorpool.job.match import SCRATCH_DIR
from condorpool.job.names import JOB_AD, MACHINE_AD
from condorpool.job.outputs import STREAMS, is_one_stream
from condorpool.job.resources import resource_names
from condorpool.job.urls import is_url, last_name
from condorpool.job.volumes import REQUIRED
from condorpool.startd.gpus import driver_paths, extend_paths

_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
"""What a shell searches if it is given no PATH."""


class Launch(NamedTuple):
    """All that is needed to spawn a job's program."""

    argv: list[str]
    environment: dict[str, str]
    directory: str
    stdin: str
    stdout: str
    stderr: str


class Defaults:
    """The part of a job's environment that comes from the worker's configuration."""

    def __init__(self, config: Config, own: Mapping[str, str]) -> None:
        words = [word.lower() for word in config.words("JOB_INHERITS_STARTER_ENVIRONMENT")]
        wanted = ["*" if word == "true" else word for word in words]
        unwanted = [word[1:] for word in words if word.startswith("!")]
        self.variables = {
            name: value
            for name, value in own.items()
            if _matches(name, wanted) and not _matches(name, unwanted)
        } | read_environment(config.text("STARTER_JOB_ENVIRONMENT"))
        self.thread_variables = config.words("STARTER_NUM_THREADS_ENV_VARS")
        self.home = own.get("HOME", "")
        self.driver_paths = driver_paths()


def is_transferred(job: ClassAd, what: str) -> bool:
    """`what` is Executable, In, Out or Err."""
    return job.evaluate(f"Transfer{what}") is not False


def stream_names(job: ClassAd) -> tuple[str, str]:
    """The files in a sandbox that take stdout and stderr; empty for one that the job discards."""
    out, err = _named(job, "Out"), _named(job, "Err")
    stdout = STDOUT if out and is_transferred(job, "Out") else out
    stderr = STDERR if err and is_transferred(job, "Err") else err
    if out and err and is_one_stream(job):
        both = STDERR if stderr == STDERR and stdout != STDOUT else stdout
        return both, both
    return stdout, stderr


def returned_streams(job: ClassAd) -> list[str]:
    """Which of its streams go back from a sandbox. Two that name one file go as one."""
    names = stream_names(job)
    return [name for name in STREAMS if name in names]


def slot_variables(slot: ClassAd) -> dict[str, str]:
    """What a job is told of its slot, and cannot override."""
    variables = {
        "BATCH_SYSTEM": "HTCondor",
        "CONDORPOOL_PYTHON": sys.executable,
        "_CONDOR_SLOT": slot.text("Name").partition("@")[0],
        "_CONDOR_SLOT_NAME": slot.text("Name"),
    }
    for name in resource_names(slot):
        if assigned := slot.text(f"Assigned{name}"):
            variables[f"_CONDOR_Assigned{name}"] = assigned
    if slot.integer("TotalGPUs") and (slot.text("AssignedGPUs") or not slot.integer("GPUs")):
        variables["CUDA_VISIBLE_DEVICES"] = slot.text("AssignedGPUs")
    return variables


def plan_launch(
    job: ClassAd,
    slot: ClassAd,
    sandbox: str,
    temporary: str,
    defaults: Defaults,
    of_slot: dict[str, str],
) -> Launch:
    """`temporary` is the sandbox too, perhaps by a shorter path."""
    in_place = runs_in_place(job)
    directory = files = job.text("Iwd") if in_place else sandbox
    if remote := job.text(REMOTE_IWD):
        directory = os.path.join(files, remote)
    program = job.text("Cmd")
    if not in_place and is_transferred(job, "Executable"):
        program = f"{sandbox}/{os.path.basename(program)}"
    shares_home = in_place and defaults.home and REQUIRED not in job
    arguments = [word.replace(SCRATCH_DIR, sandbox) for word in argv_of(job)]
    environment = {
        "HOME": defaults.home if shares_home else sandbox,
        **dict.fromkeys(("TMPDIR", "TMP", "TEMP"), temporary),
        **dict.fromkeys(defaults.thread_variables, str(slot.integer("Cpus"))),
        **defaults.variables,
        **{
            name: value.replace(SCRATCH_DIR, sandbox) for name, value in environment_of(job).items()
        },
        **of_slot,
        "PWD": directory,
        "_CONDOR_SCRATCH_DIR": sandbox,
        "_CONDOR_JOB_IWD": directory,
        "_CONDOR_JOB_AD": f"{sandbox}/{JOB_AD}",
        "_CONDOR_MACHINE_AD": f"{sandbox}/{MACHINE_AD}",
    }
    extend_paths(environment, defaults.driver_paths)
    if chirp_config := of_slot.get(CONFIG_VARIABLE):  # condor_chirp lies beside it
        environment["PATH"] = f"{os.path.dirname(chirp_config)}:{environment.get('PATH', _PATH)}"
    if in_place:
        names = [_named(job, "In"), _named(job, "Out"), _named(job, "Err")]
    else:
        names = _names_in_a_sandbox(job)
    streams = (os.path.join(files, name) if name else os.devnull for name in names)
    return Launch([os.path.join(directory, program), *arguments], environment, directory, *streams)


def _names_in_a_sandbox(job: ClassAd) -> list[str]:
    stdin, (stdout, stderr) = _named(job, "In"), stream_names(job)
    if not stderr and job.text("TransferOutput"):
        stderr = STDERR  # kept though unwanted, to explain a missing output
    if is_transferred(job, "In"):
        stdin = last_name(stdin) if is_url(stdin) else os.path.basename(stdin)
    return [stdin, stdout, stderr]


def _named(job: ClassAd, what: str) -> str:
    path = job.text(what)
    return "" if path == os.devnull else path


def _matches(name: str, patterns: list[str]) -> bool:
    return any(fnmatchcase(name.lower(), pattern) for pattern in patterns)
