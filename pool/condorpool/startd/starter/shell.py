"""A shell beside a running job. It shares the job's environment and limits, and ends with it."""

import os
import shutil
from functools import partial

from condorpool.daemon.shell import FileAction, Shell
from condorpool.job.runtime import TOOLS
from condorpool.startd.gpus import extend_paths
from condorpool.startd.linux.processes import Processes
from condorpool.startd.starter.execution import Execution
from condorpool.wire.messages.inspection import OpenShell


def open_shell(execution: Execution, processes: Processes, request: OpenShell) -> Shell:
    """Start a session of `condor_ssh_to_job`."""
    shell = Shell(request, partial(_spawn, execution, processes, request))
    processes.watch(execution.family, shell.pid, shell.ended)
    return shell


def _spawn(
    execution: Execution, processes: Processes, request: OpenShell, actions: list[FileAction]
) -> int:
    assert execution.plan
    launch = execution.plan()
    if container := execution.container:
        return container.spawn_shell(
            execution.family, launch, request.command, request.terminal, actions
        )
    program = shutil.which("bash", path=os.defpath) or "/bin/sh"
    environment = launch.environment | {"_CONDOR_JOB_PIDS": str(execution.pid)}
    if execution.in_any_image and not os.path.exists(program):
        program = f"{TOOLS}/sh"
        extend_paths(environment, {"PATH": TOOLS})
    environment["SHELL"] = program
    argv = [program, "-c", request.command] if request.command else [program]
    if request.terminal:
        environment["TERM"] = request.terminal
    actions += execution.confinement.inherited
    return execution.within(
        launch.directory, lambda: processes.spawn(execution.family, argv, environment, actions)
    )
