"""Puts a job's story together, from its stored entries and from what its ad says."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from condorpool.classad import ClassAd
from condorpool.classad.values import readable
from condorpool.job import HoldCode, JobId, Status
from condorpool.schedd.state.decisions import MAX_TEXT, ending, final_attempt
from condorpool.schedd.state.jobs import Run
from condorpool.wire.messages.stories import DisconnectedJob, JobAttempt, Story, StoryEvent

MAX_ENTRIES = 200
"""The latest stored entries that one story shows."""


class Stored(NamedTuple):
    """What the queue file has of one job's story."""

    owner: str
    entries: Sequence[tuple[StoryEvent, JobAttempt | None]]
    """The oldest first."""
    is_cut: bool
    """Whether it has older entries too."""
    kept_since: float
    """Entries of this owner from before this time may be gone, or were never written."""


def tell(
    id: JobId,
    schedd: str,
    stored: Stored,
    ad: ClassAd | None,
    run: Run | None = None,
    disconnected: DisconnectedJob | None = None,
) -> Story:
    """`ad` is from the queue or the history, if either has the job."""
    attempts: dict[int, JobAttempt] = {}
    events: list[StoryEvent] = []
    for event, attempt in stored.entries:
        if not (attempt and attempt.number in attempts):
            events.append(event)
            attempts |= {attempt.number: attempt} if attempt else {}
    if ad is not None:
        last = _current_attempt(ad, run, bool(disconnected)) if run else final_attempt(ad)
        if last and last.number not in attempts:
            attempts[last.number] = last
            events += [] if run else [ending(last)]
    for attempt in attempts.values():
        _insert(events, _start_of(attempt))
    if ad is not None:
        events.insert(0, StoryEvent(ad.integer("QDate"), "submitted", _submission(ad, stored)))
        if closing := _closing(ad):
            _insert(events, closing, is_last=True)
    status = None if ad is None else ad.integer("JobStatus") or int(Status.IDLE)
    in_order = [attempts[number] for number in sorted(attempts)]
    gaps = _gaps(stored, ad, len(attempts))
    return Story(id, schedd, stored.owner, status, in_order, events, gaps, disconnected)


def _current_attempt(ad: ClassAd, run: Run, is_disconnected: bool) -> JobAttempt:
    slot = readable(ad.text("RemoteHost", run.machine)[:MAX_TEXT])
    started = ad.integer("JobCurrentStartDate")
    return JobAttempt(run.number, slot, started, "disconnected" if is_disconnected else "running")


def _start_of(attempt: JobAttempt) -> StoryEvent:
    text = f"attempt {attempt.number} started on {attempt.worker}"
    return StoryEvent(attempt.started, "started", text, attempt.number)


def _insert(events: list[StoryEvent], new: StoryEvent, is_last: bool = False) -> None:
    """Times are whole seconds, so a start is placed by its attempt's other events."""
    if is_last:
        later = (n for n, event in enumerate(events) if event.time > new.time)
    else:
        later = (n for n, event in enumerate(events) if event.attempt >= new.attempt)
    events.insert(next(later, len(events)), new)


def _submission(ad: ClassAd, stored: Stored) -> str:
    codes = ad.integer("HoldReasonCode"), ad.integer("LastHoldReasonCode")
    return f"submitted by {stored.owner}{', on hold' * (HoldCode.SUBMITTED_ON_HOLD in codes)}"


def _closing(ad: ClassAd) -> StoryEvent | None:
    when = ad.integer("EnteredCurrentStatus")
    if ad.integer("JobStatus") == Status.REMOVED:
        reason = readable(ad.text("RemoveReason", "no reason given")[:MAX_TEXT])
        return StoryEvent(when, "removed", f"removed: {reason}")
    if ad.integer("JobStatus") == Status.COMPLETED:
        return StoryEvent(when, "completed", "completed")
    return None


def _gaps(stored: Stored, ad: ClassAd | None, attempts: int) -> list[str]:
    gaps = []
    if ad is None:
        gaps.append("The history no longer has this job, so its submission and end are not known.")
    elif (started := ad.integer("NumShadowStarts")) > attempts:
        gaps.append(f"{started - attempts} of its {started} attempts are not shown.")
    if stored.is_cut:
        gaps.append(f"Only its last {MAX_ENTRIES} events are shown.")
    elif stored.kept_since and (ad is None or ad.integer("QDate") <= stored.kept_since):
        when = datetime.fromtimestamp(stored.kept_since, UTC).strftime("%Y-%m-%d %H:%M:%S UTC")
        gaps.append(f"Events up to {when} may be missing: the schedd has not kept them.")
    return gaps
