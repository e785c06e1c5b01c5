"""`condor_submit`: queue the jobs of a submit file."""

from condorpool.cli.options import Command, Option
from condorpool.client import ahead
from condorpool.client.pool import connect

COMMAND = Command(
    "condor_submit [OPTION...] [NAME=VALUE...] [FILE] [-queue ARGUMENTS...]",
    "Queue the jobs of a submit file: all of them, or none. With no FILE, or `-`, it is read from\n"
    "standard input. Outputs and the user log arrive in the submit directory by themselves.",
    (
        Option("a|ppend", "COMMAND", "Add a line before each queue statement"),
        Option("q|ueue", "ARGUMENTS...", "The queue statement, for a file that has none"),
        Option("ba|tch-name", "NAME", "Name the jobs in condor_q"),
        Option("w|ait", "", "Show progress until the jobs end; fail if any of them does"),
        Option("det|ach", "", "Copy this directory to your access point, and run from there"),
        Option("detached-from", "DIR", "What -detach passes to the tool on the access point"),
        Option("i|nteractive", "", "Get a shell in a job's sandbox"),
        Option("dry|-run", "FILE", "Write the job ads to FILE or `-`; -dry-run:full for whole ads"),
        Option("du|mp", "FILE", "The same as -dry-run:full"),
        Option("t|erse", "", "Print only the range of job ids"),
        Option("v|erbose", "", "Print each job's ad"),
        Option("f|ile", "FILE", "The submit file"),
        Option("n|ame", "SCHEDD", "Submit to this schedd, and not to your home one"),
        Option("s|pool", "", "Transfer files, and keep the outputs for condor_transfer_data"),
        Option("r|emote", "SCHEDD", "Both -name and -spool"),
        Option("m|axjobs", "N", "Refuse to queue more jobs than this"),
        Option("single|-cluster", "", "Refuse to make more than one cluster"),
        Option("d|isable", "", "Do not check files before submitting"),
        Option("allow|-crlf-script", "", "Accept a script with Windows line ends"),
        Option("u|nused", "", "Print no warnings about the submit file"),
        Option("fac|tory", "", "Accepted: large clusters are always stored compactly"),
        Option("de|bug", "", "Accepted, and without effect"),
    ),
    (
        "condor_submit job.sub",
        "condor_submit --wait job.sub seed=7 -queue 100",
        "condor_submit -dry-run:full - job.sub",
        "condor_submit -i request_memory=4GB",
    ),
)


def main(argv: list[str]) -> int:
    arguments = COMMAND.parse(argv)
    if arguments.has("dry-run", "dump"):
        from condorpool.cli.submitting.queueing import dry_run

        return dry_run(arguments)
    with connect(schedd=arguments.value("remote") or arguments.value("name")) as pool:
        if arguments.has("detach") and not pool.profile.options.access_point:
            from condorpool.cli.submitting.queueing import detach

            return detach(pool, arguments)
        ahead.use_agent(pool)
        ahead.prepare_submit(pool)  # the pool answers while the submit language is imported
        from condorpool.cli.submitting.queueing import submit

        if arguments.has("detached-from"):
            from condorpool.cli.submitting import detached

            with detached.submitting(arguments) as marked:
                return submit(pool, marked)
        return submit(pool, arguments)
