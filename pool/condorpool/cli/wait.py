"""`condor_wait`: wait for the jobs in a user log to end."""

import os
import sys

from condorpool.cli.options import Arguments, Command, Option, UsageError
from condorpool.client.courier.post import posts, revive_couriers
from condorpool.client.profile import NoPool, Profile, find_profile
from condorpool.client.selection import parse_job_id
from condorpool.client.vigil import Vigil
from condorpool.errors import Error
from condorpool.job import JobId
from condorpool.job.events import EventKind
from condorpool.userlog import END
from condorpool.userlog.reader import JobEvent, LogReader
from condorpool.wire.messages.queue import WHOLE_CLUSTER

COMMAND = Command(
    "condor_wait [OPTION...] LOG [CLUSTER[.PROCESS]]",
    "Wait until the jobs in a user log have ended and their outputs are in place.\n"
    "The exit status is 0 only if they have, whatever their own exit codes.",
    (
        Option("w|ait", "SECONDS", "Give up after this long"),
        Option("n|um", "N", "Wait for this many jobs, and not for all"),
        Option("s|tatus", "", "Say when each job is submitted, starts and ends"),
        Option("e|cho", "", "Print the events"),
        Option("all|events", "", "Read to the end of the log, or on until -wait is over"),
        Option("l|og", "LOG", "The user log"),
        Option("d|ebug", "", "The same as -status"),
    ),
    ("condor_wait job.log", "condor_wait -num 2 -wait 3600 job.log 40"),
)
_NEWS = {
    EventKind.SUBMIT: "submitted",
    EventKind.EXECUTE: "executing on host",
    EventKind.TERMINATED: "completed",
    EventKind.ABORTED: "aborted",
}


class Roll:
    """What a log has said so far about the jobs of interest."""

    def __init__(self, only: JobId | None) -> None:
        self.unfinished: set[JobId] = set()
        self.submitted = self.ended = 0
        self._only = only

    def concerns(self, event: JobEvent) -> bool:
        return self._only in (None, event.job, (event.job[0], WHOLE_CLUSTER))

    def record(self, event: JobEvent) -> None:
        if event.kind == EventKind.SUBMIT:
            self.unfinished.add(event.job)
            self.submitted += 1
        elif event.is_last:
            self.unfinished.discard(event.job)
            self.ended += 1


def main(argv: list[str]) -> int:
    arguments = COMMAND.parse(argv)
    log, only = _target(arguments)
    wanted, timeout = arguments.integer("num"), arguments.number("wait")
    if wanted is not None and (wanted < 1 or arguments.has("allevents")):
        raise UsageError("-num needs a number above 0, and does not go with -allevents")
    if profile := _profile():
        revive_couriers(profile)
    reader, roll, vigil = LogReader(log), Roll(only), Vigil(profile, timeout)
    unlogged = (
        [mark for post in posts(profile) for mark in post.entries("unlogged")] if profile else []
    )
    while True:
        # Only a reading that starts after the marks have gone is sure to have every job.
        unlogged = list(filter(os.path.exists, unlogged))
        if _read(reader, roll, wanted, arguments):
            vigil.hurry()
        if wanted and roll.ended >= wanted:
            print(f"Specified number of jobs ({wanted}) done.")
            return 0
        if arguments.has("allevents"):
            if not unlogged and (timeout is None or vigil.expired):
                return 0
        elif not (unlogged or roll.unfinished):
            if not (roll.submitted or roll.ended):
                raise Error(f"{log} does not mention {'that job' if only else 'any jobs'}")
            if not wanted:
                print("All jobs done.")
                return 0
        if vigil.expired:
            print("Time expired.")
            return 1
        if unlogged and profile and profile.gone:
            raise NoPool("the pool is not running, and has jobs that are not in their log yet")
        vigil.pause()


def _target(arguments: Arguments) -> tuple[str, JobId | None]:
    words = arguments.values("log") + arguments.words
    if len(words) not in (1, 2):
        raise UsageError("give a user log, and at most one job id")
    if not os.path.exists(words[0]):
        raise Error(f"there is no log {words[0]}")
    if len(words) == 1 or words[1] == "-1":
        return words[0], None
    return words[0], parse_job_id(".".join(words[1].split(".")[:2]))


def _profile() -> Profile | None:
    """A log can be read without any pool."""
    try:
        return find_profile()
    except Error:
        return None


def _read(reader: LogReader, roll: Roll, wanted: int | None, arguments: Arguments) -> bool:
    """Take in the new events, and say whether there were any."""
    echo, status, start = arguments.has("echo"), arguments.has("status", "debug"), reader.offset
    while events := reader.read():
        for event in filter(roll.concerns, events):
            roll.record(event)
            if echo:
                print(event.text, end=END)
            if status and event.kind in _NEWS:
                where = f" {event.host}" if event.kind == EventKind.EXECUTE else ""
                print(f"{event.job[0]}.{event.job[1]}.0 {_NEWS[event.kind]}{where}")
            if roll.ended == wanted:
                return True
    sys.stdout.flush()
    return reader.offset != start
