"""What a tool that keeps watching says when its figures can no longer be trusted."""

import time
from collections.abc import Callable
from contextlib import suppress

from condorpool.client.stories import LostWorker
from condorpool.views.stories import lost_worker_lines
from condorpool.views.watching import QueueWatch
from condorpool.wire.errors import Unreachable

CHECK_INTERVAL = 2.0


class Outages:
    """Tells once of a silent schedd or a lost worker, and once of its return."""

    def __init__(self, say: Callable[[str], object], watch: QueueWatch | None) -> None:
        self._say, self._watch = say, watch
        self._answered_at = self._silent = ""
        self._lost: set[str] = set()
        self._checked = -CHECK_INTERVAL

    def silent(self, peer: str, cause: str = "it does not answer") -> None:
        if not self._silent:
            self._silent = peer
            age = f". The figures are from {self._answered_at}" if self._answered_at else ""
            self._say(f"Waiting for {peer}: {cause}{age}")

    def answered(self, has_running_jobs: bool) -> None:
        if self._silent:
            self._say(f"The figures are current: {self._silent} answers.")
        self._answered_at, self._silent = time.strftime("%H:%M:%S"), ""
        is_due = time.monotonic() - self._checked >= CHECK_INTERVAL
        if self._watch and is_due and (has_running_jobs or self._lost):
            self._checked = time.monotonic()
            with suppress(Unreachable):  # the next look at the queue meets that too
                self._check(self._watch.lost_workers())

    def _check(self, workers: list[LostWorker]) -> None:
        for line in lost_worker_lines([each for each in workers if each.name not in self._lost]):
            self._say(line)
        if self._lost and not workers:
            self._say("No job is disconnected any more.")
        self._lost = {worker.name for worker in workers}
