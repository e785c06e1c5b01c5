"""Why jobs are not running, and what would help, in a few plain lines for each."""

import errno
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import islice

from condorpool.classad import ClassAd
from condorpool.client.absence import explain_absence
from condorpool.client.agent_state.state_dir import start_agents
from condorpool.client.job_queue import JobQueue
from condorpool.client.links import NEGOTIATOR
from condorpool.client.stories import DisconnectedJob, lost_workers_of, moment, story
from condorpool.errors import Error
from condorpool.job import HoldCode, JobId, Status
from condorpool.wire.errors import Refused, Unreachable
from condorpool.wire.messages.delivery import ExplainTransfer
from condorpool.wire.messages.negotiator import CheckJobs, Explain
from condorpool.wire.messages.queue import WHOLE_CLUSTER, Selection

MAX_CLUSTERS = 20
TIMEOUT = 20.0
"""Seconds to wait for the negotiator."""

_JOB_TOOLS = re.compile(r"\bcondor_(release|qedit|rm|hold|transfer_data|tail)(?= [-\d])")
_RESUBMIT = "Correct the submit file and submit again, or mend the cause and run {release}."
_REMEDIES: dict[int, str] = {
    HoldCode.USER_REQUEST: "To let it run: {release}",
    HoldCode.SUBMITTED_ON_HOLD: "To let it run: {release}",
    HoldCode.JOB_POLICY: "Its own periodic_hold or on_exit_hold did this. To try again: {release}",
    HoldCode.JOB_POLICY_UNDEFINED: "Correct the expression with condor_qedit, then run {release}.",
    HoldCode.FAILED_TO_CREATE_PROCESS: (
        "Check that the executable, and the interpreter on its first line, can run on a worker. "
        "Then submit again."
    ),
    HoldCode.TRANSFER_INPUT_ERROR: "Check its input files and URLs. To try again: {release}",
    HoldCode.MISSED_DEFERRED_EXECUTION_TIME: (
        "Give it another time with condor_qedit {job} DeferralTime SECONDS_SINCE_1970, or let it "
        "be later with DeferralWindow SECONDS. Then run {release}."
    ),
    HoldCode.SYSTEM_POLICY: "The pool's SYSTEM_PERIODIC_HOLD did this: ask its admin.",
    HoldCode.OUT_OF_RESOURCES: (
        "Ask for more with condor_qedit {job} RequestMemory MIB (or RequestDisk KIB), "
        "then run {release}."
    ),
    HoldCode.JOB_DURATION_EXCEEDED: (
        "Allow more with condor_qedit {job} AllowedJobDuration SECONDS, then run {release}."
    ),
    HoldCode.EXECUTE_DURATION_EXCEEDED: (
        "Allow more with condor_qedit {job} AllowedExecuteDuration SECONDS, then run {release}."
    ),
}
_OUTPUT_REMEDIES = {
    errno.ENOENT: (
        "Check that the job makes each file in transfer_output_files. To run it again: {release}"
    ),
    errno.EFBIG: ("Have the job return less, or have the limit raised. To run it again: {release}"),
}


class _Negotiator:
    """Asks the negotiator about idle jobs. If it is silent, it is waited for only once."""

    def __init__(self, pool: JobQueue) -> None:
        self._pool, self._failure = pool, ""

    def why_idle(self, job: ClassAd) -> list[str]:
        if not self._failure:
            try:
                return analyze_match(self._pool, job)
            except Unreachable as error:
                self._failure = str(error)
        return [
            f"The negotiator, which matches jobs with workers, does not answer: {self._failure}"
        ]


def explain(pool: JobQueue, selection: Selection) -> list[list[str]]:
    """The lines about each job that stands for the selection."""
    return [lines for _, lines in explain_each(pool, selection)]


def explain_each(pool: JobQueue, selection: Selection) -> list[tuple[JobId, list[str]]]:
    """The same, each with the id of its job."""
    lost = {each.job: each for worker in lost_workers_of(pool, selection) for each in worker.jobs}
    jobs = {_id(job): job for job in _samples(pool, selection)}
    # One job of a cluster stands for those that are disconnected.
    firsts = {id[0]: id for id in sorted(lost, key=lambda id: (id in jobs, -id[1]))}
    if unseen := [id for id in firsts.values() if id not in jobs][:MAX_CLUSTERS]:
        jobs |= {_id(job): job for job in pool.jobs(*unseen)}
    absent = _absent(selection, jobs)
    for id in absent:
        ended = pool.history(id, constraint=selection.constraint, limit=1)
        jobs |= {_id(job): job for job in ended}
    negotiator = _Negotiator(pool)
    answers = [
        (id, _disconnected(pool, job, lost[id]) if id in lost else _answer(pool, job, negotiator))
        for id, job in jobs.items()
    ]
    unknown = [] if selection.constraint else _absent(Selection(absent), jobs)
    told = [(id, _forgotten(pool, id)) for id in unknown]
    if selection.jobs and not (answers or any(lines for _, lines in told)):
        raise Error(f"{pool.schedd} has no such job, in its queue or in its history{_others(pool)}")
    for id, lines in told:
        answers.append((id, lines or [f"Job {_name(id)} is in neither the queue nor the history."]))
    if len(pool.profile.schedds()) > 1:
        return [(id, _with_schedd(lines, pool.schedd)) for id, lines in answers]
    return answers


def _id(job: ClassAd) -> JobId:
    return job.integer("ClusterId"), job.integer("ProcId")


def _name(id: JobId) -> str:
    return str(id[0]) if id[1] == WHOLE_CLUSTER else f"{id[0]}.{id[1]}"


def _absent(selection: Selection, jobs: Collection[JobId]) -> list[JobId]:
    """The ids and clusters that were named, and that none of these jobs stands for."""
    clusters = {(cluster, WHOLE_CLUSTER) for cluster, _ in jobs}
    named = list(dict.fromkeys(selection.jobs))
    if any(proc == WHOLE_CLUSTER for _, proc in named):  # then all were sampled by cluster
        named = [id for id in named[:MAX_CLUSTERS] if (id[0], WHOLE_CLUSTER) not in clusters]
    return [id for id in named if id not in jobs]


def _forgotten(pool: JobQueue, id: JobId) -> list[str]:
    with suppress(Refused):
        return ["Job {}.{} has left the history.".format(*story(pool, id).job)]
    return []


def _others(pool: JobQueue) -> str:
    others = [name for name in pool.profile.schedds() if name != pool.schedd]
    return f"; -name asks {' or '.join(others)}" if others else ""


def _with_schedd(lines: list[str], schedd: str) -> list[str]:
    """Each schedd numbers its own jobs, so a command without -name could strike another."""
    first = re.sub(r"^Job \S+", lambda found: f"{found[0]} of {schedd}", lines[0])
    return [first, *(_JOB_TOOLS.sub(lambda t: f"{t[0]} -name {schedd}", one) for one in lines[1:])]


def _disconnected(pool: JobQueue, job: ClassAd, lost: DisconnectedJob) -> list[str]:
    silence = f"the schedd lost touch with {lost.worker} at {moment(lost.since)}."
    if not lost.reruns:
        return [
            *_answer(pool, job, _Negotiator(pool)),
            f"Its last attempt may still run: {silence}",
            f"That is given up at {moment(lost.lease_ends)}, unless the worker is back.",
        ]
    has_ended = job.integer("JobStatus") == Status.TRANSFERRING_OUTPUT
    return [
        f"Job {_name(lost.job)} is disconnected: {silence}",
        *(_transfer(pool, job) if has_ended else ["It may or may not be running there."]),
        f"Unless the worker is back, the job reruns at {moment(lost.lease_ends)}, when its lease "
        "ends; or sooner, on proof that the worker is dead.",
    ]


def analyze_match(pool: JobQueue, job: ClassAd) -> list[str]:
    """The negotiator's lines about an idle job."""
    return pool._links.call(NEGOTIATOR, Explain(job.flat(), pool.schedd), TIMEOUT)


def can_ever_match(pool: JobQueue, job: ClassAd) -> bool:
    """False if the negotiator finds that nothing in the pool could run it."""
    return not any(pool._links.call(NEGOTIATOR, CheckJobs([job.flat()]), TIMEOUT))


def _samples(pool: JobQueue, selection: Selection) -> Iterator[ClassAd]:
    if selection.jobs and all(proc != WHOLE_CLUSTER for _, proc in selection.jobs):
        yield from pool.jobs(selection)
        return
    clusters, also = pool.summaries(selection), f" && ({selection.constraint or 'true'}\n)"
    clusters.sort(key=lambda each: not {Status.IDLE, Status.HELD} & each.counts.keys())
    for cluster in islice(clusters, MAX_CLUSTERS):
        present = [status for status, count in cluster.counts.items() if count]
        waiting = [status for status in present if status in (Status.IDLE, Status.HELD)]
        if Status.RUNNING in present:
            stalled = f"JobStatus == {Status.TRANSFERRING_OUTPUT}{also}"
            if jobs := list(pool.jobs(cluster.id, constraint=stalled, limit=1)):
                yield from jobs
                present = []
        for status in sorted(waiting) or present[:1]:
            wanted = f"JobStatus == {status}{also}"
            yield from pool.jobs(cluster.id, constraint=wanted, limit=1)


def _answer(pool: JobQueue, job: ClassAd, negotiator: _Negotiator) -> list[str]:
    id = f"{job.integer('ClusterId')}.{job.integer('ProcId')}"
    if lines := explain_absence(pool, job):
        return lines
    match job.integer("JobStatus"):
        case Status.IDLE:
            return [f"Job {id} is idle.", *(_transfer(pool, job) or negotiator.why_idle(job))]
        case Status.HELD:
            return [
                f"Job {id} is held: {job.text('HoldReason')}",
                _remedy(job).format(job=id, release=f"condor_release {id}"),
            ]
        case Status.REMOVED:
            return [f"Job {id} was removed: {job.text('RemoveReason', 'no reason was given')}"]
        case Status.COMPLETED if job.holds("ExitBySignal"):
            return [
                f"Job {id} was ended by signal {job.integer('ExitSignal')}.",
                *_transfer(pool, job),
            ]
        case Status.COMPLETED:
            ending = f"Job {id} has completed, with exit code {job.integer('ExitCode')}."
            return [ending, *_transfer(pool, job)]
        case Status.TRANSFERRING_OUTPUT:
            start_agents(pool.profile, pool.schedd)
            return [f"Job {id} has ended, and is transferring output.", *_transfer(pool, job)]
    where = f" on {host}" if (host := job.text("RemoteHost")) else ""
    return [f"Job {id} is running{where}."]


def _remedy(job: ClassAd) -> str:
    code = job.integer("HoldReasonCode")
    if code != HoldCode.TRANSFER_OUTPUT_ERROR:
        return _REMEDIES.get(code, _RESUBMIT)
    if "CompletionDate" in job:
        return (
            "Mend that, and run {release} to deliver them; the job does not run again. "
            "Or fetch them with condor_transfer_data -directory DIR {job}"
        )
    if job.holds("ExitBySignal") or job.integer("ExitCode") != job.integer("JobSuccessExitCode"):
        return (
            "The job itself failed: see its stderr. Fix the executable or its inputs, and run "
            "{release} on the machine that submitted it, which sends them again."
        )
    return _OUTPUT_REMEDIES.get(job.integer("HoldReasonSubCode"), "To run it again: {release}")


def _transfer(pool: JobQueue, job: ClassAd) -> list[str]:
    request = ExplainTransfer((job.integer("ClusterId"), job.integer("ProcId")))
    with suppress(Refused):
        return pool._call(pool.schedd, request)
    return []
