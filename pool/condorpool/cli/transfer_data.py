"""`condor_transfer_data`: fetch outputs that wait in the spool for a courier that is away."""

import os
import sys
from collections.abc import Iterator

from condorpool.cli.choosing import CONSTRAINT, NAME, constraint_of
from condorpool.cli.options import Command, Option, UsageError
from condorpool.client.courier.outputs import OutputWriter, Undeliverable
from condorpool.client.courier.post import revive_couriers
from condorpool.client.links import Links
from condorpool.client.pool import Pool
from condorpool.client.profile import find_profile
from condorpool.client.progress import TransferBar
from condorpool.client.selection import select
from condorpool.errors import Error
from condorpool.job import JobId
from condorpool.wire.messages.delivery import Delivered, Event, Undelivered
from condorpool.wire.messages.queue import Selection

COMMAND = Command(
    "condor_transfer_data [OPTION...] [CLUSTER[.PROCESS]... | USER... | -all]",
    "Fetch the outputs of finished jobs that were not delivered; the jobs then leave the queue.\n"
    "They go to the submit folder if the jobs are yours and it is on this machine, and else here.",
    (
        Option("a|ll", "", "All of your jobs"),
        CONSTRAINT,
        Option("d|irectory", "DIR", "Put the outputs below this folder"),
        NAME,
    ),
    ("condor_transfer_data 42", "condor_transfer_data -all -directory results"),
)
RECEIPT_SIZE = 5000


def main(argv: list[str]) -> int:
    arguments = COMMAND.parse(argv)
    if not (arguments.words or arguments.has("all", "constraint")):
        raise UsageError("name the jobs, or give -all or -constraint")
    selection = select(arguments.words, constraint_of(arguments), mine=arguments.has("all"))
    profile = find_profile()
    with Pool(Links(profile)) as home:
        pool = home.at(arguments.value("name") or home.schedd)
        fetched, failed = _fetch(pool, selection, arguments.value("directory"))
        revive_couriers(profile)  # only now, or it would take the outputs from under us
        if fetched or failed:
            print(f"Fetched the outputs of {fetched} job(s).")
        elif arguments.has("all") or _exist(pool, selection):
            print("No outputs are waiting: these jobs have not finished, or were delivered.")
        else:
            raise Error("there are no such jobs")
    return 1 if failed else 0


def _fetch(pool: Pool, selection: Selection, directory: str) -> tuple[int, int]:
    """How many jobs' outputs were fetched, and how many could not be written."""
    folders, total, done = set(), 0, 0
    for event in _waiting(pool, selection):
        folders.add(_folder(event))
        total += sum(file.size for file in event.files)
    top = os.path.commonpath(folders) if folders else "/"

    def advance(size: int) -> None:
        nonlocal done
        bar.show(done := done + size, total)

    fetched: list[JobId] = []
    failed = 0
    with TransferBar("Fetching") as bar, pool.links.borrow(pool.schedd) as connection:
        writer = OutputWriter(connection, "fetching", advance)
        for event in _waiting(pool, selection):
            folder = _folder(event)
            is_home = not directory and event.ad.get("Owner") == pool.user and os.path.isdir(folder)
            below = os.path.relpath(folder, top) if folder in folders else "."
            try:
                writer.write(
                    event, "" if is_home else os.path.abspath(os.path.join(directory, below))
                )
                fetched.append(event.job)
            except Undeliverable as error:
                print(f"ERROR: job {event.job[0]}.{event.job[1]}: {error}", file=sys.stderr)
                failed += 1
        writer.sync()
        for start in range(0, len(fetched), RECEIPT_SIZE):
            connection.call(Delivered(fetched[start : start + RECEIPT_SIZE]))
    return len(fetched), failed


def _waiting(pool: Pool, selection: Selection) -> Iterator[Event]:
    return pool.links.stream(pool.schedd, Undelivered(selection))


def _folder(event: Event) -> str:
    return os.path.normpath(os.path.join("/", str(event.ad.get("Iwd", ""))))


def _exist(pool: Pool, selection: Selection) -> bool:
    return any(
        list(query(selection, attributes=["ClusterId"], limit=1))
        for query in (pool.jobs, pool.history)
    )
