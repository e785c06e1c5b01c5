"""Stages large deliveries in threads, while the courier goes on with other jobs' events.

An event that is put off stays in the mailbox, and the courier skips it until its drafts are ready
to be placed. The later events of its job are skipped until it has been delivered, so each job's
events stay in order. A streamed output has no draft: the thread writes it in place.
"""

import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack
from dataclasses import dataclass, field

from condorpool.client.outputs.user_logs import LogsInUse
from condorpool.client.outputs.writer import OutputWriter, Staged
from condorpool.job import JobId
from condorpool.job.events import EventKind
from condorpool.wire.blocking import BlockingConnection
from condorpool.wire.messages.delivery import CurrentOutputs, Event, EventBatch

LARGE_BATCH, LARGE_EVENT = 16 << 20, 1 << 20
"""In a batch that weighs over the first, the events that weigh over the second are put off."""
FILE_WEIGHT = 16 << 10
"""Making a file takes about as long as fetching so many bytes."""
THREADS = 4
MAX_EVENTS, MAX_FILES = 1000, 200_000
"""That are put off at once. Further ones are delivered in order."""
MAX_FOLLOWING = 10_000
"""Events that wait behind those. Then the courier waits too."""


class _Abandoned(BaseException):
    """The event is no longer owed."""


@dataclass(eq=False)
class _Staging:
    event: Event
    abandoned: threading.Event = field(default_factory=threading.Event)
    result: Future[Staged] = field(default_factory=Future)
    logs: set[str] = field(default_factory=set)
    """The user logs that have had events since it began."""
    superseded: set[str] = field(default_factory=set)
    """The paths that later events have written meanwhile."""
    following: list[int] = field(default_factory=list)
    """The numbers of its job's later events."""
    writes: set[str] = field(default_factory=set)
    """The streamed outputs that its thread writes in place."""
    contested: set[str] = field(default_factory=set)
    """The paths that the courier has been about to write since it began."""

    def abandon(self) -> None:
        """Afterwards it has no drafts, and makes none."""
        self.abandoned.set()
        if not self.result.cancel():
            wait([self.result])
            if not self.result.exception():
                self.result.result().discard()


class Background:
    """The events that are put off. Each is staged over a connection of its own, from `dial`."""

    def __init__(self, dial: Callable[[], BlockingConnection]) -> None:
        self.logs = LogsInUse()
        self._dial = dial
        self._threads = ThreadPoolExecutor(THREADS, "staging")
        self._jobs: dict[JobId, _Staging] = {}
        self._paths_lock = threading.Lock()
        """Over each staging's sets of paths."""
        self.skipped: list[int] = []
        """The serials that the batch in hand has left out, or that have been put off from it."""

    def __bool__(self) -> bool:
        return bool(self._jobs)

    def to_skip(self) -> list[int]:
        """The serials that the next batch must leave out."""
        stagings = self._jobs.values()
        following = [number for each in stagings for number in each.following]
        if len(following) > MAX_FOLLOWING:
            wait([max(stagings, key=lambda each: len(each.following)).result])
        self.skipped = [each.event.serial for each in stagings if not each.result.done()]
        self.skipped += following
        return self.skipped

    def review(self, batch: EventBatch) -> bool:
        """Give up what the schedd has taken back. If False, the batch must be fetched again."""
        if not self._jobs:
            return True
        serials, skipped = {event.serial for event in batch.events}, set(self.skipped)
        # Drafts are named after their job, so no other event of it may be staged meanwhile.
        moved_on = {event.job for event in batch.events if self._has_moved_on(event)}
        for job, staging in list(self._jobs.items()):
            serial = staging.event.serial
            is_due = serial not in skipped and (not batch.more or serial <= batch.cursor)
            if job in moved_on or (is_due and serial not in serials):
                self._jobs.pop(job).abandon()
                if staging.following:  # they come before any that the batch has
                    moved_on.add(job)
        return not moved_on

    def split(self, events: list[Event]) -> tuple[list[Event], list[Event]]:
        """The events to deliver now, and those that are put off. `start` or `drop` those next."""
        new = [event for event in events if event.files and event.job not in self._jobs]
        is_heavy = sum(map(_weight, new)) > LARGE_BATCH
        if not (is_heavy or self._jobs):
            return events, []
        last = {event.job: event for event in events}
        files = sum(len(each.event.files) for each in self._jobs.values())
        now: list[Event] = []
        large: list[Event] = []
        for event in events:
            staging = self._jobs.get(event.job)
            is_large = is_heavy and not staging and event.serial and _weight(event) > LARGE_EVENT
            can_wait = last[event.job] is event if _is_final(event) else event.number
            if staging and event.number > staging.event.serial:
                staging.following.append(event.number)
                self.skipped.append(event.number)
            elif is_large and can_wait and len(self._jobs) < MAX_EVENTS and files < MAX_FILES:
                self._jobs[event.job] = _Staging(event)
                self.skipped.append(event.serial)
                large.append(event)
                files += len(event.files)
            else:
                now.append(event)
        return now, large

    def start(self, events: list[Event], mailbox: str) -> None:
        """Call this once the earlier events of their jobs have been delivered."""
        for event in events:
            staging = self._jobs[event.job]
            staging.contested.clear()
            staging.result = self._threads.submit(self._stage, staging, mailbox)

    def drop(self, events: list[Event]) -> None:
        for event in events:
            del self._jobs[event.job]

    def make_way(self, paths: set[str]) -> None:
        """Call this before writing to these. It waits for any thread that writes one."""
        with self._paths_lock:
            self._contest(paths)
            writing = [each.result for each in self._jobs.values() if each.writes & paths]
        wait(writing)

    def note_placed(self, event: Event, paths: Iterable[str]) -> None:
        with self._paths_lock:
            self._supersede(event, paths)

    def note_logs(self, logs: set[str]) -> None:
        with self._paths_lock:
            for staging in self._jobs.values():
                staging.logs |= logs
        self.make_way(logs)

    def take(self, event: Event) -> Staged | None:
        """The drafts of an event that was put off. Without them, it must be staged now."""
        staging = self._jobs.get(event.job)
        if staging is None or staging.event.serial != event.serial:
            return None
        staged = None if staging.result.exception() else staging.result.result()
        with self._paths_lock:
            del self._jobs[event.job]
            self._contest(staged.steps if staged else ())
        if staged is None:
            return None
        if staging.logs.isdisjoint(staged.steps):
            staged.leave_out(staging.superseded)
            return staged
        staged.discard()
        return None

    def abandon_all(self) -> None:
        for staging in self._jobs.values():
            staging.abandoned.set()
        while self._jobs:
            self._jobs.popitem()[1].abandon()
        self.skipped = []

    def _has_moved_on(self, event: Event) -> bool:
        """Whether it follows a terminated event that is put off, which must then be void."""
        staging = self._jobs.get(event.job)
        return bool(staging and _is_final(staging.event) and staging.event.serial != event.serial)

    def _contest(self, paths: Iterable[str]) -> None:
        for staging in self._jobs.values():
            staging.contested.update(paths)

    def _supersede(self, event: Event, paths: Iterable[str]) -> None:
        for staging in list(self._jobs.values()):
            if staging.event.serial < event.serial:
                staging.superseded.update(paths)

    def _claim(self, staging: _Staging, paths: set[str]) -> set[str]:
        """Those that its thread may write, as nothing else does. The courier writes the rest."""
        with self._paths_lock:
            taken = (each.writes for each in list(self._jobs.values()))
            paths = paths.difference(staging.contested, staging.superseded, staging.logs, *taken)
            staging.writes = paths
            self._supersede(staging.event, paths)
        return paths

    def _stage(self, staging: _Staging, mailbox: str) -> Staged:
        def check(_: int) -> None:
            if staging.abandoned.is_set():
                raise _Abandoned

        check(0)
        with self._dial() as connection, ExitStack() as on_failure:
            writer = on_failure.enter_context(
                OutputWriter(connection, in_use=self.logs, advance=check)
            )
            (staged,) = writer.stage([staging.event])
            serial, streams = staging.event.serial, staged.streams()
            if streams and serial in connection.call(CurrentOutputs(mailbox, serial)):
                writer.place_streams(staged, self._claim(staging, streams))
            on_failure.pop_all()
        return staged


def _is_final(event: Event) -> bool:
    return event.kind == EventKind.TERMINATED


def _weight(event: Event) -> int:
    return sum(file.size + FILE_WEIGHT for file in event.files)
