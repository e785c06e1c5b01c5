"""What has happened to a job, and which jobs are out of touch: the types that `Pool` returns."""

from condorpool.client.job_queue import JobQueue
from condorpool.client.selection import select
from condorpool.errors import Error
from condorpool.job import JobId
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
