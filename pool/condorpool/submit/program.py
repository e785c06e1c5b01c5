"""Derivations of what a job runs, where, and how its files travel."""

import re
from fnmatch import fnmatchcase

from condorpool.classad import Attrs, quoting
from condorpool.job.in_place import IN_PLACE_ATTRIBUTES, runs_in_place
from condorpool.submit.batch import Job
from condorpool.submit.commands import UNIVERSES
from condorpool.submit.direct import names_urls
from condorpool.util.patterns import lazy_pattern

MOVING_OUTPUTS = ("transfer_output_remaps", "output_directory")
SHARED_INPUTS = ("transfer_common_input", "public_input_files")

_INPUTS = "transfer_input_files"
_UNIVERSE_NEEDS = {
    "docker": "docker_image",
    "grid": "grid_resource",
    "java": "arguments",
    "parallel": "machine_count",
    "vm": "vm_type",
}
_PATTERN = lazy_pattern(r"[^\s,;]+")
_SLASHES = lazy_pattern("//+")
_UNFIT_FOR_AN_AD = "[\n\ud800-\udfff]"


def universe(job: Job) -> Attrs:
    name = job.text("universe").lower() or "vanilla"
    docker_image, container_image = job.text("docker_image"), job.text("container_image")
    if (needed := _UNIVERSE_NEEDS.get(name)) and not job.text(needed):
        job.fail("universe", f"this universe needs {needed}")
    if name == "container" and not (docker_image or container_image):
        job.fail("universe", "this universe needs container_image")
    if docker_image and container_image:
        job.fail("container_image", "docker_image is given too; keep one of them")

    attrs: Attrs = {"JobUniverse": UNIVERSES[name]}
    if UNIVERSES[name] != UNIVERSES["vanilla"]:
        attrs["KillSig"] = job.get("kill_sig") or "SIGTERM"
    if name == "parallel":
        attrs["MinHosts"] = attrs["MaxHosts"] = job.get("machine_count")
    elif name == "docker":
        attrs["WantDocker"] = True
    elif docker_image or container_image:
        attrs["WantContainer"] = True
        attrs["WantDockerImage"] = bool(docker_image) or None
    return attrs


def shared_inputs(job: Job) -> Attrs:
    """They are inputs like the rest, since a worker caches all of them."""
    if not (shared := list(filter(None, map(job.get, SHARED_INPUTS)))):
        return {}
    return {"TransferInput": ",".join(map(str, filter(None, [job.get(_INPUTS), *shared])))}


def executable(job: Job) -> Attrs:
    if job.has("shell"):
        return {"Cmd": "/bin/sh", "TransferExecutable": False}
    path = job.text("executable")
    if not path and not (job.has("docker_image") or job.has("container_image")):
        job.fail("executable", "the job needs an executable or a shell command")
    if not path or job.get("transfer_executable") is False:
        return {"Cmd": path, "TransferExecutable": False}
    return {"Cmd": _absolute(path, job.context.cwd)}


def directory(job: Job) -> Attrs:
    given = job.text("initialdir")
    return {"Iwd": _absolute(given, job.context.cwd) if given else job.context.cwd}


def user_log(job: Job) -> Attrs:
    log = job.text("log")
    return {"UserLog": _absolute(log, str(job.attribute("Iwd")))} if log else {}


def _absolute(path: str, directory: str) -> str:
    path = path if path[0] == "/" else f"{directory}/{path}"
    return _SLASHES.sub("/", path) if "//" in path else path


def inherited_environment(job: Job) -> Attrs:
    """`getenv` is true, false, or patterns of names to take and, after `!`, to leave."""
    patterns = _PATTERN.findall(job.text("getenv").lower())
    if patterns in ([], ["false"], ["0"]):
        return {}
    if patterns in (["true"], ["1"]):
        if not job.context.config.boolean("SUBMIT_ALLOW_GETENV"):
            job.fail("getenv", "this pool allows only a list of variables (SUBMIT_ALLOW_GETENV)")
        patterns = ["*"]
    refused = [pattern[1:] for pattern in patterns if pattern[0] == "!"]
    wanted = [pattern for pattern in patterns if pattern[0] != "!"] or ["*"]
    inherited = {
        name: value
        for name, value in job.context.environ.items()
        if _matches(name, wanted)
        and not _matches(name, refused)
        and not re.search(_UNFIT_FOR_AN_AD, name + value)
    }
    given = quoting.read_environment(job.text("environment"))
    return {"Environment": quoting.join_environment(inherited | given)}


def _matches(name: str, patterns: list[str]) -> bool:
    return any(fnmatchcase(name.lower(), pattern) for pattern in patterns)


def transfer_mode(job: Job) -> Attrs:
    should, when = job.attribute("ShouldTransferFiles"), job.get("when_to_transfer_output")
    if should == "NO":
        for command in (_INPUTS, *SHARED_INPUTS, "transfer_output_files", "transfer_executable"):
            if job.get(command) not in (None, False):
                job.fail(command, "this contradicts should_transfer_files = NO")
        if when:
            job.fail("when_to_transfer_output", "this contradicts should_transfer_files = NO")
        return {}
    if when == "ON_EXIT_OR_EVICT":
        if job.get("should_transfer_files") == "IF_NEEDED":
            job.fail("when_to_transfer_output", "this needs should_transfer_files = YES")
        should = "YES"
    elif needs_sandbox(job) and runs_in_place(job.ad(IN_PLACE_ATTRIBUTES)):
        should = job.get("should_transfer_files") or "YES"
    return {"ShouldTransferFiles": should, "WhenToTransferOutput": when or "ON_EXIT"}


def needs_sandbox(job: Job) -> bool:
    """Whether it asks for something that only a transfer of files does."""
    return any(map(job.has, MOVING_OUTPUTS + SHARED_INPUTS)) or job.once(names_urls)
