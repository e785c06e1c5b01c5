"""The local jobs that could start. They wait for their own machine, and not for a match."""

from condorpool.schedd.state.jobs import Cluster, Job, Mailbox


class LocalLines:
    """For each agent, a line of jobs for each cluster."""

    def __init__(self) -> None:
        self._lines: dict[Mailbox, dict[Cluster, dict[Job, None]]] = {}

    def of(self, mailbox: Mailbox) -> dict[Cluster, dict[Job, None]]:
        return self._lines.get(mailbox, {})

    def join(self, job: Job) -> None:
        self._lines.setdefault(job.cluster.mailbox, {}).setdefault(job.cluster, {})[job] = None

    def leave(self, job: Job) -> None:
        lines = self.of(job.cluster.mailbox)
        if job in (line := lines.get(job.cluster, {})):
            del line[job]
            if not line:
                del lines[job.cluster]
            if not lines:
                del self._lines[job.cluster.mailbox]
