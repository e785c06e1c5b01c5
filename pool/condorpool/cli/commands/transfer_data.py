"""`condor_transfer_data`: fetch outputs that wait in the spool for a courier that is away."""

import os
import sys

from condorpool.classad import unparse
from condorpool.cli.options import Command, Option, UsageError
from condorpool.cli.selection_flags import CONSTRAINT, NAME, constraint_of
from condorpool.cli.submitting import detaching
from condorpool.client.agent_state.state_dir import revive_agents
from condorpool.client.detached.copy import RETRIEVALS, Copy, state_dirs_with_copies
from condorpool.client.pool import Pool, connect
from condorpool.client.selection import Selection, select
from condorpool.errors import Error
from condorpool.job.detached import DETACHED
from condorpool.views.transfer_bar import TransferBar

COMMAND = Command(
    "condor_transfer_data [OPTION...] [CLUSTER[.PROCESS]... | USER... | -all]",
    "Fetch the outputs of finished jobs that were not delivered; the jobs then leave the queue.\n"
    "They go to the submit directory if it is on this machine and the jobs are yours; else here.\n"
    "For detached jobs, fetch all that has changed in their directory on your access point.",
    (
        Option("a|ll", "", "All of your jobs"),
        CONSTRAINT,
        Option("d|irectory", "DIR", "Put the outputs below this directory"),
        NAME,
    ),
    ("condor_transfer_data 42", "condor_transfer_data -all -directory results"),
)
MAX_LOOKED_AT = 100_000


def main(argv: list[str]) -> int:
    arguments = COMMAND.parse(argv)
    if not (arguments.words or arguments.has("all", "constraint")):
        raise UsageError("name the jobs, or give -all or -constraint")
    selection = select(arguments.words, constraint_of(arguments), mine=arguments.has("all"))
    # A courier is started only afterwards, or it would take the outputs first.
    with connect(schedd=arguments.value("name"), start_courier=False) as pool:
        directory = arguments.value("directory")
        copies = _copies(pool, selection, directory)
        whole = [_fetch(copy, also_missing=bool(selection.jobs)) for copy in copies]
        if copies:  # what waits in the spool is for the access point's courier
            others = f"({DETACHED} =?= undefined || Owner =!= {unparse(pool.user)})"
            selection = select([selection], constraint_of(arguments, others))
        with TransferBar("Fetching") as bar:
            results = pool.fetch_outputs(selection, directory=directory, progress=bar.show)
        revive_agents(pool.profile)
        problems = {job: problem for job, problem in results.items() if problem}
        for (cluster, proc), problem in problems.items():
            print(f"ERROR: job {cluster}.{proc}: {problem}", file=sys.stderr)
        if results:
            print(f"Fetched the outputs of {len(results) - len(problems)} job(s).")
        elif not (copies or arguments.has("all") or _exist(pool, selection)):
            raise Error("there are no such jobs")
        elif not copies:
            print("No outputs are waiting: these jobs have not finished, or were delivered.")
    return 1 if problems or not all(whole) else 0


def _fetch(copy: Copy, *, also_missing: bool) -> bool:
    fetched = detaching.fetch(copy, also_missing=also_missing)
    print(f"Fetched {fetched.files} file(s) from your access point to {copy.record.directory}.")
    return not fetched.problems


def _copies(pool: Pool, selection: Selection, directory: str) -> list[Copy]:
    """Those of the user's detached jobs. Without names, of those whose results are to come."""
    if pool.profile.options.access_point:
        return []
    states = state_dirs_with_copies(pool)
    ours = f"{DETACHED} =!= undefined && Owner =?= {unparse(pool.user)}"
    wanted = f"{ours} && ({selection.constraint or 'true'}\n)"
    is_all = selection.mine and not (selection.jobs or selection.constraint)
    ads = [
        ad
        for query in ([pool.jobs] if is_all else [pool.jobs, pool.history])
        for ad in query(selection, constraint=wanted, attributes=DETACHED, limit=MAX_LOOKED_AT)
    ]
    roots = [ad.text(DETACHED) for ad in ads]
    if is_all:
        roots += (mark for each in states for mark in each.entries(RETRIEVALS))
    copies = []
    for name in dict.fromkeys(map(os.path.basename, roots)):
        known = filter(None, (Copy.named(pool, each, name) for each in states))
        copy = None if directory else next(known, None)
        if not (copy and os.path.isdir(copy.record.directory)):
            os.makedirs(target := os.path.abspath(os.path.join(directory, name)), exist_ok=True)
            copy = Copy(pool, name, target, None)
        copies.append(copy)
    return copies


def _exist(pool: Pool, selection: Selection) -> bool:
    return any(
        list(query(selection, attributes=["ClusterId"], limit=1))
        for query in (pool.jobs, pool.history)
    )
