"""Jobs' stories and lost workers, as lines for a terminal. Their text is not yet `printable`."""

import time
from collections.abc import Iterator

from condorpool.client.stories import JobAttempt, LostWorker, StderrTail, Story, moment

STDERR_LINES = 10
MAX_NAMED = 5
"""Workers in a warning, and jobs of each."""


def story_lines(story: Story) -> Iterator[str]:
    attempts = {attempt.number: attempt for attempt in story.attempts}
    for event in story.events:
        when = time.strftime("%m/%d %H:%M:%S", time.localtime(min(max(0, event.time), 2**33)))
        attempt = attempts.get(event.attempt) if event.kind == "ended" else None
        yield f"{when}  {event.text}{_usage(attempt) if attempt else ''}"
    yield from story.gaps


def stderr_lines(tail: StderrTail) -> Iterator[str]:
    lines = tail.text.rstrip().splitlines()[-STDERR_LINES:]
    yield f"The stderr of attempt {tail.attempt} {'ends with:' if lines else 'is empty.'}"
    yield from (f"| {line}" for line in lines)


def lost_worker_lines(workers: list[LostWorker]) -> Iterator[str]:
    for worker in workers[:MAX_NAMED]:
        ids = ", ".join("{}.{}".format(*job.job) for job in worker.jobs[:MAX_NAMED])
        more = f" and {len(worker.jobs) - MAX_NAMED} more" if worker.jobs[MAX_NAMED:] else ""
        line = (
            f"{worker.schedd} lost touch with {worker.name} at {moment(worker.since)}. "
            f"Disconnected, and perhaps not running: job {ids}{more}."
        )
        if ends := sorted(job.lease_ends for job in worker.jobs if job.reruns):
            until = f" to {moment(ends[-1])}" if ends[-1] - ends[0] > 60 else ""
            line += f" To rerun at {moment(ends[0])}{until}, unless the worker is back."
        yield line
    if rest := workers[MAX_NAMED:]:
        jobs = sum(len(worker.jobs) for worker in rest)
        yield f"{len(rest)} more worker(s) are lost, with {jobs} disconnected job(s)."


def _usage(attempt: JobAttempt) -> str:
    parts = [f"{max(0.0, (attempt.ended or attempt.started) - attempt.started):.0f} s"]
    if attempt.memory:
        parts.append(f"{attempt.memory} MiB")
    return f" ({', '.join(parts)})"
