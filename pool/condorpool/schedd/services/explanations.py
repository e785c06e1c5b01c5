"""Says what a job waits for, where only the schedd knows: a transfer, room, or a suspect."""

from condorpool.job import Status
from condorpool.job.urls import OUTPUT_URL_ATTRIBUTES, redacted, urls_of
from condorpool.schedd.context import Schedd
from condorpool.schedd.services.transfers import Transfers
from condorpool.schedd.state.deferrals import explain_wait
from condorpool.schedd.state.jobs import Job
from condorpool.schedd.state.space import mebibytes
from condorpool.schedd.state.suspects import CRASHES, limit_of
from condorpool.wire.connection import Connection, Routes
from condorpool.wire.messages.delivery import ExplainTransfer


class Explanations:
    """Answers `ExplainTransfer`, for `condor_why`."""

    def __init__(self, schedd: Schedd, routes: Routes, transfers: Transfers) -> None:
        self._schedd, self._transfers = schedd, transfers
        routes.on(ExplainTransfer, self._explain)

    def _explain(self, _: Connection, request: ExplainTransfer) -> list[str]:
        if (job := self._schedd.queue.find(request.job)) is None:
            return []
        is_waiting = job.status == Status.IDLE and not job.run
        if is_waiting and (lines := explain_wait(job.ad, self._schedd.queue.now)):
            return lines
        if job.cluster.is_local:
            return self._on_submitter(job)
        if job.run:
            return self._on_worker(job, job.run.machine)
        if job.status == Status.TRANSFERRING_OUTPUT:
            return self._in_spool(job)
        if job.status == Status.COMPLETED and job.undelivered:
            return [f"Its outputs wait in the spool. To fetch them: condor_transfer_data {job}"]
        owner = job.cluster.owner
        if job.status == Status.IDLE and owner in self._schedd.state.demand.paused:
            return [
                f"No job of {owner} starts until the schedd's spool has room for their results.",
                *self._schedd.space.describe(owner),
            ]
        if worker := self._schedd.state.kept_from(job):
            return [_kept_apart(job, worker)]
        return []

    def _on_worker(self, job: Job, worker: str) -> list[str]:
        link = self._schedd.state.link_to(job)
        if job.is_ahead and link:
            return [f"It waits on {worker}, behind short jobs of its cluster."]
        if job.is_ahead:
            return [
                f"It was sent to {worker}, which is disconnected, and may have started there. "
                "If that is not back within the job's lease, the job runs elsewhere."
            ]
        if size := self._transfers.wanted(link, job.attempt):
            return [
                f"Its outputs wait on {worker} for {mebibytes(size)} of room in the spool.",
                *self._schedd.space.describe(job.cluster.owner),
            ]
        if job.status != Status.TRANSFERRING_OUTPUT:
            return []
        if link and (url := next(urls_of(job.ad, OUTPUT_URL_ATTRIBUTES[:-1]), "")):
            return [f"{worker} is sending its outputs, such as those for {redacted(url)}."]
        if link:
            return [f"{worker} is sending its outputs to the schedd."]
        return [
            f"Its outputs are on {worker}, which is disconnected. "
            "If that is not back within the job's lease, the job runs again."
        ]

    def _on_submitter(self, job: Job) -> list[str]:
        host = job.cluster.state.host or "the machine that submitted it"
        if job.run:
            return [] if job.status == Status.RUNNING else [f"It is being stopped on {host}."]
        if job.status != Status.IDLE:
            return []
        if obstacle := self._schedd.state.local.obstacle(job):
            return [f"{obstacle} for {host}, the only machine that can run it."]
        return [f"The agent on {host} is about to start it. If it does not, see its courier.log."]

    def _in_spool(self, job: Job) -> list[str]:
        host = job.cluster.state.host or "the machine that submitted it"
        state = (
            "is connected; if nothing arrives, its courier.log says why"
            if self._schedd.state.presence.is_connected(job.cluster.mailbox)
            else "is not connected; run condor_why there to start it, or see its courier.log"
        )
        return [
            f"Its outputs wait in the spool for the courier on {host}, which {state}.",
            f"To fetch them from any machine: condor_transfer_data {job}",
        ]


def _kept_apart(job: Job, worker: str) -> str:
    if limit_of(job.ad) is None:
        return (
            f"{worker} has room, but is left to one job that is suspected of taking its workers "
            "down. This job waits for that one to end, or for another worker."
        )
    return (
        f"Its worker has died under it {job.ad.integer(CRASHES)} times, so it is kept apart from "
        f"jobs with such a record, to find which is to blame. {worker} has room, but runs such "
        "jobs. This job waits for one of them to end, or for another worker."
    )
