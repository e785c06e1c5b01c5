"""Progress on standard error or output: live bars on a terminal, and plain lines anywhere else."""

from __future__ import annotations

import sys
import time
from collections import Counter
from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple, Self, TextIO

from condorpool.util.text import printable

if TYPE_CHECKING:
    from rich.progress import Progress, TaskID

PLAIN_INTERVAL = 5.0
"""Without a terminal, changes are reported at most once in so many seconds."""


class Tally(NamedTuple):
    """How far one batch of jobs has come."""

    name: str
    total: int
    done: int
    running: int = 0
    idle: int = 0
    held: int = 0
    failed: int = 0
    removed: int = 0
    """These and the failed are not among those that are done."""
    note: str = ""
    """What the figures leave unsaid, such as that a DAG has failed."""

    @property
    def ended(self) -> int:
        return self.done + self.failed + self.removed

    def having(self, failed: int, removed: int) -> Tally:
        """With so many of those that were taken for done counted apart."""
        return self._replace(
            done=max(0, self.done - failed - removed), failed=failed, removed=removed
        )

    @property
    def rest(self) -> str:
        counts = {"running": self.running, "idle": self.idle, "held": self.held}
        counts |= {"failed": self.failed, "removed": self.removed}
        parts = [f"{count} {state}" for state, count in counts.items() if count]
        return ", ".join([*parts, self.note] if self.note else parts)

    def __str__(self) -> str:
        return f"{self.name}: {self.done} of {self.total} done, {self.rest}".removesuffix(", ")


class Bars:
    """A bar for each batch of jobs, with its rate and the time left. Use it with `with`."""

    def __init__(self, file: TextIO | None = None) -> None:
        self._file = file or sys.stdout
        self._live = _job_bars(self._file) if self._file.isatty() else None
        self._tasks: dict[str, TaskID] = {}
        self._latest: list[Tally] = []
        self._printed: set[Tally] = set()
        self._printed_at = -PLAIN_INTERVAL

    def __enter__(self) -> Self:
        if self._live:
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._live:
            self._live.stop()
        else:
            self._print_changes()

    def show(self, tallies: Iterable[Tally]) -> None:
        """These take the place of all shown so far. Batches of one name are numbered."""
        self._latest, seen = [], Counter[str]()
        for tally in tallies:
            seen[name := printable(tally.name)] += 1
            number = f" ({seen[name]})" if seen[name] > 1 else ""
            self._latest.append(tally._replace(name=name + number))
        if self._live:
            self._draw(self._live)
        elif time.monotonic() - self._printed_at >= PLAIN_INTERVAL:
            self._print_changes()

    def say(self, text: str) -> None:
        """Print a line above the bars."""
        if self._live:
            self._live.console.print(printable(text), markup=False, highlight=False, emoji=False)
        else:
            print(printable(text), file=self._file, flush=True)

    def _draw(self, live: Progress) -> None:
        for name in self._tasks.keys() - {tally.name for tally in self._latest}:
            live.remove_task(self._tasks.pop(name))
        for tally in self._latest:
            if tally.name not in self._tasks:
                self._tasks[tally.name] = live.add_task(
                    tally.name, total=tally.total, completed=tally.done, rate="", rest=""
                )
            live.update(
                self._tasks[tally.name], total=tally.total, completed=tally.done, rest=tally.rest
            )
        for task in live.tasks:
            live.update(task.id, rate=_rate(task.speed))

    def _print_changes(self) -> None:
        for tally in self._latest:
            if tally not in self._printed:
                self.say(str(tally))
                self._printed_at = time.monotonic()
        self._printed = set(self._latest)


def _job_bars(file: TextIO) -> Progress:
    from rich import progress
    from rich.console import Console

    return progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(bar_width=24),
        progress.MofNCompleteColumn(),
        progress.TextColumn("{task.fields[rate]}"),
        progress.TimeRemainingColumn(elapsed_when_finished=True),
        progress.TextColumn("{task.fields[rest]}"),
        console=Console(file=file),
        refresh_per_second=4,
    )


def _rate(per_second: float | None) -> str:
    if not per_second:
        return ""
    return f"{per_second:.1f} jobs/s" if per_second >= 1 else f"{60 * per_second:.1f} jobs/min"
