"""Jobs that start at a set time. Until then they are idle, but in no autocluster.

So the negotiator, and through it the operator, do not know of them.
"""

import time
from collections.abc import Iterator
from contextlib import suppress

from condorpool.classad import ClassAd
from condorpool.errors import Error
from condorpool.job import HoldCode
from condorpool.job.deferral import PREP_TIME, TIME, deferral_of, has_deferral
from condorpool.schedd.state.jobs import Job
from condorpool.schedd.state.lifecycle import Lifecycle
from condorpool.schedd.state.policy import Verdict
from condorpool.schedd.state.queue import Queue


def check_timers(queue: Queue, lifecycle: Lifecycle) -> Iterator[None]:
    """Put in line those whose time has come, and hold or reschedule those that have missed it."""
    for job in queue.autoclusters.due():
        if verdict := _review(queue, job):
            lifecycle.hold_or_remove(job, verdict)
        job.repack()
        yield None


def _review(queue: Queue, job: Job) -> Verdict | None:
    ad, now = job.ad, queue.now
    try:
        with queue.autoclusters.charging(job.cluster.owner):
            deferral = deferral_of(ad, now)
    except Error as error:
        reason = f"The job has no valid time to start: {error}"
        return Verdict("hold", reason, HoldCode.INVALID_CRON_SETTINGS)
    if now > deferral.latest:
        reason = (
            f"The job missed its deferral time, {_shown(deferral.time)}, by more than its window "
            f"of {deferral.latest - deferral.time} seconds"
        )
        return Verdict("hold", reason, HoldCode.MISSED_DEFERRED_EXECUTION_TIME)
    if deferral.is_cron and ad.get(TIME) != deferral.time:
        queue.update(job, {TIME: deferral.time})
    else:
        queue.autoclusters.sort(job)
    return None


def delay_of(job: ClassAd, now: float) -> float:
    """For how long the worker of an idle job would have to wait, if it got the job now."""
    if PREP_TIME in job and has_deferral(job):
        with suppress(Error):
            return max(0.0, deferral_of(job, int(now)).time - now)
    return 0.0


def explain_wait(job: ClassAd, now: int) -> list[str]:
    """When an idle job will run, if it is too early for it to ask for a slot."""
    with suppress(Error):
        if has_deferral(job) and now < (deferral := deferral_of(job, now)).earliest:
            source = "cron schedule" if deferral.is_cron else "deferral_time"
            wait = deferral.time - now
            span = f"{wait // 86400}+{time.strftime('%H:%M:%S', time.gmtime(wait))}"
            lines = [f"By its {source}, it will run at {_shown(deferral.time)}, in {span}."]
            if deferral.earliest < deferral.time:
                lines.append(f"It asks for a slot from {_shown(deferral.earliest)}.")
            return lines
    return []


def _shown(moment: int) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S %Z", time.localtime(moment))
