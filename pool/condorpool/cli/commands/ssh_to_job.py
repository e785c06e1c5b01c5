"""`condor_ssh_to_job`: a shell or a command beside a running job. No ssh is involved."""

import os

from condorpool.cli import terminal
from condorpool.cli.options import Command, Option, UsageError
from condorpool.cli.selection_flags import NAME, chosen_pool

COMMAND = Command(
    "condor_ssh_to_job [OPTION...] JOB [COMMAND...]",
    "Run a shell or a command in the directory of one of your running jobs, with its environment.\n"
    "The session counts against the job's limits, and ends with the job.",
    (
        Option("a|uto-retry", "", "Wait for the job to start"),
        Option("t|ty", "", "Give the command a terminal. A shell has one if you do"),
        NAME,
    ),
    ("condor_ssh_to_job 42.0", "condor_ssh_to_job 42.0 ls -l", "condor_ssh_to_job -t 42.0 top"),
)


def main(argv: list[str]) -> int:
    # As with ssh, all that follows the job is the command, flags included.
    end = next((at + 1 for at, word in enumerate(argv) if word[:1].isdigit()), len(argv))
    arguments, command = COMMAND.parse(argv[:end]), argv[end:]
    if len(arguments.words) != 1:
        raise UsageError("name one job, such as 42.0")
    line = " ".join(command[command[:1] == ["--"] :])
    term = terminal.kind() if arguments.has("tty") or (os.isatty(0) and not command) else ""
    with chosen_pool(arguments) as pool:
        job = pool.running_job(arguments.words[0])
        if arguments.has("auto-retry"):
            job.wait_until_running()
        with job.shell(line, terminal=term, size=terminal.size()) as shell:
            return terminal.attach(shell, raw=bool(term))
