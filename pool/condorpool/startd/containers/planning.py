"""What a job's container runs, and which of the host's files it sees."""

import os
import re

from condorpool.classad import ClassAd
from condorpool.config import Config
from condorpool.errors import Error
from condorpool.job import STDERR
from condorpool.job.chirp import CONFIG_VARIABLE
from condorpool.job.in_place import runs_in_place
from condorpool.startd.containers.request import Bind, Image, Run
from condorpool.startd.sandbox.launch import Defaults, Launch, is_transferred, plan_launch

TMP = ".condor_tmp"
"""The directory in the sandbox that is the container's /tmp and /var/tmp."""
_SYNTAX = re.compile(r'[,:"\\\n]')
"""What a runtime would read as the end of a path."""


class ContainerDefaults(Defaults):
    """Nothing of the worker's own environment: its paths are not the image's."""

    def __init__(self, config: Config) -> None:
        super().__init__(config, {})
        self.driver_paths = {}


def plan_contained(
    job: ClassAd,
    slot: ClassAd,
    sandbox: str,
    temporary: str,
    defaults: Defaults,
    of_slot: dict[str, str],
) -> Launch:
    """`plan_launch`, for a job that cannot see the host's files."""
    temporary = sandbox if temporary == sandbox else "/tmp"
    of_slot = dict(of_slot)
    chirp = of_slot.pop(CONFIG_VARIABLE, "")  # it would change PATH, for a tool that needs Python
    launch = plan_launch(job, slot, sandbox, temporary, defaults, of_slot)
    for name in ("CONDORPOOL_PYTHON", CONFIG_VARIABLE):
        launch.environment.pop(name, None)
    if chirp:
        launch.environment[CONFIG_VARIABLE] = chirp
    if launch.stderr == os.devnull:  # Apptainer says there why it cannot start a job
        return launch._replace(stderr=f"{sandbox}/{STDERR}")
    return launch


def own_directories(launch: Launch, sandbox: str) -> list[str]:
    """The worker's directories that are this job's. No user's text is among them."""
    chirp = launch.environment.get(CONFIG_VARIABLE)
    return [sandbox, os.path.dirname(chirp)] if chirp else [sandbox]


def plan_run(job: ClassAd, slot: ClassAd, launch: Launch, sandbox: str, image: Image) -> Run:
    binds = {path: Bind(f"{sandbox}/{TMP}", path) for path in ("/tmp", "/var/tmp")}
    in_place = [launch.directory] if runs_in_place(job) else []  # else the image may have it
    directories = sorted({*in_place, *own_directories(launch, sandbox)})
    binds |= {path: Bind(path, path) for path in directories}
    named, (program, *arguments) = job.text("Cmd"), launch.argv
    if not is_transferred(job, "Executable"):
        if not named.startswith("/") and not os.path.isfile(program):
            program = named  # the image's PATH has it
    elif named and os.path.dirname(program) not in (launch.directory, sandbox):
        inside = f"{sandbox}/{os.path.basename(program)}"
        binds[inside], program = Bind(program, inside, writable=False), inside
    for bind in binds.values():
        if found := _SYNTAX.search(bind.source):
            raise Error(f"a container cannot use {bind.source!r}, which has {found[0]!r} in it")
    if job.holds("DockerOverrideEntrypoint"):
        use_entrypoint = not named
    else:
        use_entrypoint = not named or job.holds("WantDocker")
    return Run(
        image,
        [program, *arguments] if named else arguments,
        use_entrypoint,
        launch.directory,
        launch.environment,
        list(binds.values()),
        slot.text("AssignedGPUs").replace(",", " ").split(),
        slot.integer("Memory"),
    )
