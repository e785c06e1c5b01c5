"""Delivers one batch of events: the outputs first, then the user logs, then the DAGs' event files.

The steps are: stage the outputs, place those that are still current, confirm them, journal the
text, append it to the files, acknowledge. So by the time a job's terminated event can be read,
its outputs are on disk and it has completed; and after a death at any step, repeating is harmless.
"""

import os
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress

from condorpool.agent.courier import journal
from condorpool.agent.courier.background import Background
from condorpool.client.agent_state.state_dir import dag_events_path
from condorpool.client.outputs.user_logs import LogsInUse, logs_of
from condorpool.client.outputs.writer import OutputWriter, Staged
from condorpool.dag import events as dag_events
from condorpool.job import JobId
from condorpool.job.events import EventKind
from condorpool.userlog.text import text_of
from condorpool.wire.blocking import BlockingConnection
from condorpool.wire.messages.delivery import (
    Acknowledge,
    ConfirmOutputs,
    CurrentOutputs,
    Event,
    EventBatch,
)

MAX_REPEATS = 3
"""Of a batch whose files another writer keeps changing. Then those jobs are held."""


class _Repeat(Exception):
    """The batch must be fetched again."""


class Delivery:
    """The writing of one mailbox's events, across batches and connections.

    The journal is in the state directory, and the DAGs' event files go beside it.
    """

    def __init__(
        self,
        mailbox: str,
        schedd: str,
        journal_path: str,
        note: Callable[[str], None],
        background: Background | None = None,
    ) -> None:
        """With `background`, each batch must have been fetched with its `to_skip`."""
        self._background = background
        self._mailbox, self._schedd, self._journal, self._note = mailbox, schedd, journal_path, note
        self._logs = background.logs if background is not None else LogsInUse()
        self._repeats = 0
        self._may_be_logged = False
        """Whether the logs may already have some of the next batch."""

    def resume(self, connection: BlockingConnection) -> None:
        """Finish the batch that was in hand when an agent died, or lost its connection."""
        try:
            if entry := journal.load(self._journal):
                self._finish(entry, connection)
        except journal.DamagedJournal as error:
            self._note(f"{error}; its events are fetched again")
            self._may_be_logged = True

    def deliver(self, batch: EventBatch, connection: BlockingConnection) -> bool:
        """Returns False if the batch has become out of date, and must be fetched again."""
        receipt = Acknowledge(self._mailbox, batch.queue, batch.cursor)
        if self._background is None:
            return self._deliver(batch.events, receipt, connection)
        events, large = self._background.split(batch.events)
        receipt.skip = [*self._background.skipped]
        if events and not self._deliver(events, receipt, connection):
            self._background.drop(large)
            return False
        self._background.start(large, self._mailbox)
        return True

    def _deliver(
        self, events: list[Event], receipt: Acknowledge, connection: BlockingConnection
    ) -> bool:
        texts: dict[str, list[str]] = defaultdict(list)
        lines: dict[str, list[str]] = defaultdict(list)
        with OutputWriter(connection, in_use=self._logs) as writer:
            logs = [list(map(writer.real_path, logs_of(event.ad))) for event in events]
            writer.logs.update(*logs)
            if self._background:
                self._background.note_logs(writer.logs)
            for event, paths in zip(events, logs, strict=True):
                self._logs.note(event, paths)
            try:
                unlogged = self._write_outputs(events, receipt, writer, connection)
            except _Repeat:
                return False
        for event, paths in zip(events, logs, strict=True):
            if id(event) in unlogged:
                continue
            if paths and (text := text_of(event, self._schedd)):
                for path in set(paths):
                    texts[path].append(text)
            for dag, line in dag_events.lines_of(event):
                lines[dag_events_path(os.path.dirname(self._journal), dag)].append(line)
        if texts or lines or self._may_be_logged:
            additions = journal.plan(texts, self._may_be_logged)
            additions += journal.plan(lines, self._may_be_logged, dag_events.END)
            entry = journal.Entry(receipt=receipt, additions=additions)
            entry.save(self._journal)
            self._may_be_logged = False
            self._finish(entry, connection)
        else:
            connection.call(receipt)
        return True

    def caught_up(self) -> None:
        """The mailbox is empty, so a damaged journal held nothing that is still owed."""
        if self._may_be_logged:
            self._may_be_logged = False
            with suppress(FileNotFoundError):
                os.unlink(self._journal)

    def _write_outputs(
        self,
        events: list[Event],
        receipt: Acknowledge,
        writer: OutputWriter,
        connection: BlockingConnection,
    ) -> set[int]:
        """Notes failures in the receipt. Returns the `id` of each event that must not be logged."""
        staged = self._stage(_latest(events), writer)
        revocable = {each.event.serial for each in staged} - {0}
        if revocable:
            revoked = revocable.difference(
                connection.call(CurrentOutputs(self._mailbox, receipt.cursor))
            )
            staged = [each for each in staged if each.event.serial not in revoked]
        paths = [list(each.steps) for each in staged]
        if self._background:
            self._background.make_way(set[str]().union(*paths))
        writer.place(staged)
        for each, placed in zip(staged, paths, strict=True):
            if self._background and not each.problem:
                self._background.note_placed(each.event, placed)
        if any(each.is_overtaken for each in staged) and self._repeats < MAX_REPEATS:
            self._repeats += 1
            raise _Repeat
        self._repeats = 0
        for each in (each for each in staged if each.problem):
            self._note("job {}.{}: ".format(*each.event.job) + each.problem)
            if each.event.kind == EventKind.TERMINATED:
                receipt.failures.append((each.event.job, each.problem))
        endings = [event for event in events if event.files and event.kind == EventKind.TERMINATED]
        if any(event.serial for event in endings):
            # The schedd has the last word: a job that failed here may have been fetched meanwhile.
            completed = set(connection.call(ConfirmOutputs(receipt)))
            return {id(event) for event in endings if event.serial not in completed}
        failures = dict(receipt.failures)
        return {id(event) for event in endings if event.job in failures}

    def _stage(self, events: list[Event], writer: OutputWriter) -> list[Staged]:
        """Those that were staged in the background come first, as they ended first."""
        ready, others = [], []
        for event in events:
            if self._background and (staged := self._background.take(event)):
                writer.adopt(staged)
                ready.append(staged)
            else:
                others.append(event)
        return ready + writer.stage(others)

    def _finish(self, entry: journal.Entry, connection: BlockingConnection) -> None:
        for problem in journal.append(entry.additions):
            self._note(problem)
        connection.call(entry.receipt)
        os.unlink(self._journal)


def _latest(events: list[Event]) -> list[Event]:
    """The events with files, each left with those that no later event of its job writes anew."""
    kept, seen = [], set[tuple[JobId, str]]()
    for event in reversed(events):
        if files := [file for file in event.files if (event.job, file.name) not in seen]:
            seen.update((event.job, file.name) for file in files if not file.offset)
            event.files = files
            kept.append(event)
    return kept[::-1]
