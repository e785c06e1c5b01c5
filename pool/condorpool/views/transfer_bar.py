"""The progress of an upload or a download, on a terminal."""

from __future__ import annotations

import sys
import time
from typing import TYPE_CHECKING, Self

if TYPE_CHECKING:
    from rich.progress import Progress

TRANSFER_DELAY = 0.3
"""A transfer that is over sooner shows nothing."""


class TransferBar:
    """A bar on standard error, if that is a terminal and the transfer takes a while."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._started: float | None = None
        self._live: Progress | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._live:
            self._live.stop()

    def show(self, done: int, total: int) -> None:
        self._started = self._started or time.monotonic()
        if self._live:
            self._live.update(self._live.task_ids[0], completed=done, total=total)
        elif time.monotonic() - self._started > TRANSFER_DELAY and sys.stderr.isatty():
            self._live = _transfer_bar()
            self._live.add_task(self._name, completed=done, total=total)
            self._live.start()


def _transfer_bar() -> Progress:
    from rich import progress
    from rich.console import Console

    return progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(bar_width=24),
        progress.DownloadColumn(),
        progress.TransferSpeedColumn(),
        progress.TimeRemainingColumn(),
        console=Console(stderr=True),
        transient=True,
    )
