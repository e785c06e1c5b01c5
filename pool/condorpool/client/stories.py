"""What has happened to a job, and which jobs are out of touch: the types that `Pool` returns."""

import time
from collections.abc import Set

from msgspec.structs import replace

from condorpool.client.job_queue import JobQueue
from condorpool.client.selection import WHOLE_CLUSTER, Selection, select
from condorpool.errors import Error
from condorpool.job import JobId
from condorpool.wire.errors import Refused
from condorpool.wire.messages import stories
from condorpool.wire.messages.stories import DisconnectedJob as DisconnectedJob
from condorpool.wire.messages.stories import JobAttempt as JobAttempt
from condorpool.wire.messages.stories import LostWorker as LostWorker
from condorpool.wire.messages.stories import StderrTail as StderrTail
from condorpool.wire.messages.stories import Story as Story
from condorpool.wire.messages.stories import StoryEvent as StoryEvent


def story(queue: JobQueue, job: int | JobId | str) -> Story:
    return queue._call(queue.schedd, stories.TellStory(one_job(job)))


def stderr_tail(queue: JobQueue, job: int | JobId | str) -> StderrTail:
    return queue._call(queue.schedd, stories.ReadStderr(one_job(job)))


def lost_workers(queue: JobQueue) -> list[LostWorker]:
    pages = queue._stream(queue.schedd, stories.QueryLostWorkers())
    return sorted((worker for page in pages for worker in page), key=lambda worker: worker.name)


def one_job(job: int | JobId | str) -> JobId:
    """A cluster stands for its first job."""
    if len(ids := select([job]).jobs) != 1:
        raise Error(f"{job!r} is not a job id: expected CLUSTER or CLUSTER.PROCESS")
    return ids[0][0], max(ids[0][1], 0)


def known_lost_workers(queue: JobQueue) -> list[LostWorker]:
    """An older schedd knows of none."""
    try:
        return lost_workers(queue)
    except Refused:
        return []


def lost_workers_of(queue: JobQueue, selection: Selection) -> list[LostWorker]:
    """Those with selected jobs, each with only these."""
    workers = known_lost_workers(queue)
    ids = selected_among(queue, {each.job for w in workers for each in w.jobs}, selection)
    narrowed = (replace(w, jobs=[each for each in w.jobs if each.job in ids]) for w in workers)
    return [worker for worker in narrowed if worker.jobs]


def selected_among(queue: JobQueue, ids: Set[JobId], selection: Selection) -> set[JobId]:
    """Those of these jobs that are selected."""
    named, owners, found = set(selection.jobs), set(selection.owners), set()
    only_these = replace(selection, jobs=sorted(ids), owners=[])
    wanted = ["ClusterId", "ProcId", "Owner"]
    for ad in queue.jobs(only_these, attributes=wanted) if ids else ():
        id = ad.integer("ClusterId"), ad.integer("ProcId")
        is_named = id in named or (id[0], WHOLE_CLUSTER) in named or ad.text("Owner") in owners
        if is_named or not (named or owners):
            found.add(id)
    return found


def moment(when: float) -> str:
    """A time for people, such as `14:05:09 (in 18 min)`."""
    seconds = abs(ahead := when - time.time())
    if seconds < 120:
        span = f"{seconds:.0f} s"
    else:
        span = f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.0f} h"
    clock = time.strftime("%H:%M:%S" if seconds < 43200 else "%m/%d %H:%M", time.localtime(when))
    return f"{clock} (in {span})" if ahead > 0 else f"{clock} ({span} ago)"
