"""Which workers are there, and when a job that was sent to one may run elsewhere.

Only on proof that it no longer runs: the worker says that it does not have it, or says goodbye; a
successor on its disk has cleared up after it; Kubernetes has seen it die; or its lease has run out.
A lost connection proves nothing.

What concerns every worker is a generator, which yields wherever other work may come between.
"""

from collections.abc import Iterable, Iterator

from condorpool.job import Status, counted_as
from condorpool.schedd.state.claims import Activation, Claim, StopReason, Worker
from condorpool.schedd.state.dispatcher import Dispatcher
from condorpool.schedd.state.jobs import Job
from condorpool.schedd.state.journal import Close, Link, Send
from condorpool.schedd.state.lifecycle import Lifecycle
from condorpool.schedd.state.queue import Queue
from condorpool.schedd.state.suspects import Crash
from condorpool.wire.errors import ProtocolError
from condorpool.wire.incarnation import incarnation
from condorpool.wire.message import Message
from condorpool.wire.messages.files import Attempt
from condorpool.wire.messages.stories import DisconnectedJob
from condorpool.wire.messages.worker import (
    ClaimEnded,
    ClaimGranted,
    Goodbye,
    JobDequeued,
    JobEnded,
    JobsReturned,
    JobStarted,
    JobUsage,
    Renew,
    Renewed,
    StopJob,
    Welcome,
    WorkerHello,
)

NOTICES = (
    WorkerHello,
    Renew,
    ClaimGranted,
    ClaimEnded,
    JobDequeued,
    JobsReturned,
    JobStarted,
    JobUsage,
    JobEnded,
    Goodbye,
)

LEASE_MARGIN, CLOCK_DRIFT = 2.0, 1.01
"""The schedd waits this much longer than the worker, in seconds and as a factor."""
LEASE_INTERVAL, OWN_PAUSE = 0.5, 5.0
"""The gap between ticks, and one so long as to mean that the schedd itself was not running."""


class Leases:
    """Each worker's link, and the leases of its attempts. It routes what workers say."""

    def __init__(self, queue: Queue, dispatcher: Dispatcher, lifecycle: Lifecycle) -> None:
        self._queue, self._dispatcher, self._lifecycle = queue, dispatcher, lifecycle
        self._now, self._log = self._queue.clock.steady, lifecycle.decisions.log
        self._by_link: dict[Link, Worker] = {}
        self._ticked = self._overlap_ends = self._now()

    def allow_for_predecessor(self, overlap: float) -> None:
        """Count no lease from earlier than the last renewal that it can give."""
        self._overlap_ends = self._now() + overlap

    def receive(self, link: Link, message: Message) -> None:
        """Handle one of `NOTICES`."""
        if isinstance(message, WorkerHello):
            self.greet(link, message)
            return
        dispatcher, worker = self._dispatcher, self._worker_on(link)
        match message:
            case JobEnded():
                dispatcher.ended(worker, message)
            case JobDequeued():
                dispatcher.dequeued(worker, message.attempt)
            case JobStarted() if job := self.running(link, message.attempt):
                self._lifecycle.started(job, message.time)
            case JobUsage() if job := self.running(link, message.attempt):
                self._lifecycle.measured(job, message.usage)
            case ClaimGranted():
                dispatcher.granted(worker, message)
            case ClaimEnded():
                dispatcher.declined(worker, message)
            case Renew():
                self._renew(worker, link, message)
            case JobsReturned():
                dispatcher.returned(worker, message.attempts)
            case Goodbye():
                self._take_back(worker, worker.attempts.keys())
                self._mark_dead(worker, "its worker shut down")

    def running(self, link: Link, attempt: Attempt) -> Job | None:
        """The job of this attempt, if the attempt is current and this link's."""
        activation = self._worker_on(link).attempts.get(attempt)
        return activation.running if activation else None

    def confirm(self, link: Link, attempt: Attempt) -> float:
        """Renew a current attempt's lease, and return its length. 0 if its files are unwanted."""
        job, worker = self.running(link, attempt), self._worker_on(link)
        if job is None or job.status == Status.REMOVED:
            return 0.0
        worker.heard = self._now()
        return worker.attempts[attempt].lease

    def link_lost(self, link: Link) -> None:
        if worker := self._by_link.get(link):
            if count := len(worker.attempts):
                self._log(
                    "lost the link to %s: its %d job(s) keep their leases", worker.name, count
                )
            self._unlink(worker, "the connection was lost")
            self._log_connection(worker, disconnected=True)

    def disconnected(self, worker: Worker, activation: Activation) -> DisconnectedJob | None:
        """The job of one of a worker's attempts, if the worker has no link."""
        if worker.link or not (job := activation.running):
            return None
        to_wall = self._queue.clock.wall() - self._now()
        ends = self._lease_start(worker, activation) + activation.lease * CLOCK_DRIFT + LEASE_MARGIN
        reruns = job.status not in (Status.HELD, Status.REMOVED)
        since = worker.unlinked + to_wall
        return DisconnectedJob(
            job.id, job.cluster.owner, worker.name, since, ends + to_wall, reruns
        )

    def died(self, instances: list[str], reason: str, overused: bool) -> Iterator[None]:
        dead = set(filter(None, instances))
        for worker in list(self._dispatcher.workers.values()):
            if worker.instance in dead:
                self._mark_dead(worker, reason, may_blame=overused)
                yield None

    def tick(self) -> Iterator[None]:
        now = self._now()
        gap, self._ticked = now - self._ticked, now
        if gap > OWN_PAUSE and self._dispatcher.claims:
            self._log("the schedd did not run for %.0f s, which counts against no lease", gap)
        for worker in list(self._dispatcher.workers.values()):
            if gap > OWN_PAUSE:
                self._give_back(worker, gap - LEASE_INTERVAL)
            if _over(worker.shortest_lease, now - worker.heard):
                self._expire(worker, now)
            if not (worker.link or worker.claims or worker.attempts):
                del self._dispatcher.workers[worker.incarnation]
            yield None

    def _give_back(self, worker: Worker, lost: float) -> None:
        """Its renewals, and perhaps its results, went unread for so long."""
        first_sent = min((each.since for each in worker.attempts.values()), default=worker.heard)
        worker.heard = min(max(worker.heard, first_sent) + lost, self._now())

    def _worker_on(self, link: Link) -> Worker:
        if link not in self._by_link:
            raise ProtocolError("a worker must say hello first")
        return self._by_link[link]

    def greet(self, link: Link, hello: WorkerHello, owner: str = "") -> None:
        """`owner` is that of the link's certificate, which has vouched for the worker's name."""
        dispatcher = self._dispatcher
        worker = dispatcher.worker(incarnation(hello.token), hello.name)
        if owner and not _is_own(worker, hello.name, owner):
            raise ProtocolError("this token is another worker's")
        if link in self._by_link or link.serial <= worker.last_serial:
            # Delayed on a link that the worker has since given up, it knows nothing of newer jobs.
            raise ProtocolError("this hello is out of date")
        if worker.link:
            self._unlink(worker, "replaced by a newer connection")
        self._by_link[link], worker.link, worker.last_serial = worker, link, link.serial
        worker.heard, worker.instance, worker.owner = self._now(), hello.instance, owner
        for token in hello.cleared:
            predecessor = dispatcher.workers.get(incarnation(token))
            if predecessor is None or predecessor is worker:
                continue
            if not owner or _is_own(predecessor, hello.name, owner):
                self._mark_dead(predecessor, "its worker restarted", may_blame=True)
        if count := len(worker.attempts):
            self._log("%s is back within the leases of its %d job(s)", worker.name, count)
        self._compare(worker, hello.attempts)
        dispatcher.send(worker, Welcome([a for a in hello.attempts if a not in worker.attempts]))
        worker.welcomed_in = self._queue.journal.latest
        self._log_connection(worker, disconnected=False)
        for claim in [each for each in worker.claims.values() if not each.activations]:
            dispatcher.request(claim)
        for activation in worker.attempts.values():
            self._repeat_stop(activation)

    def _compare(self, worker: Worker, held: list[Attempt]) -> None:
        """Bring what we know of a worker's attempts into line with those that it holds."""
        self._take_back(worker, worker.attempts.keys() - set(held))
        for attempt in sorted(worker.attempts.keys() - set(held)):
            self._lose(worker.attempts[attempt], "its worker no longer has it")
        for attempt in worker.attempts:
            self._dispatcher.dequeued(worker, attempt)

    def _take_back(self, worker: Worker, attempts: Iterable[Attempt]) -> None:
        """The worker says that it does not have these, so those sent ahead have not started."""
        for attempt in sorted(attempts, reverse=True):
            if (activation := worker.attempts[attempt]).job.is_ahead:
                self._dispatcher.take_back(activation)
                self._end_if_unused(activation.claim)

    def _repeat_stop(self, activation: Activation) -> None:
        worker, status, run = activation.claim.worker, activation.job.status, activation.job.run
        if activation.stop:
            self._dispatcher.send(worker, StopJob(activation.attempt, *activation.stop))
        elif counted_as(status) != Status.RUNNING:  # before a restart
            why: StopReason = "remove" if status == Status.REMOVED else "hold"
            self._dispatcher.send(worker, StopJob(activation.attempt, why))
        elif run and run.is_outdated:
            self._dispatcher.send(worker, StopJob(activation.attempt, "vacate", fast=True))

    def _renew(self, worker: Worker, link: Link, message: Renew) -> None:
        worker.heard = self._now()
        # Leases need no disk, so a full one stops no job. But the worker must not be given
        # more time before it has heard which of its attempts are stale, nor by a schedd that may
        # have been replaced.
        journal = self._queue.journal
        if journal.released >= worker.welcomed_in and journal.holds_volume():
            journal.instruct(Send(link, Renewed(message.sent)))
        else:
            self._dispatcher.send(worker, Renewed(message.sent))

    def _lease_start(self, worker: Worker, activation: Activation) -> float:
        """An idle worker renews nothing, so its silence before a job was sent does not count."""
        return max(worker.heard, activation.since, self._overlap_ends)

    def _expire(self, worker: Worker, now: float) -> None:
        expired = [
            activation
            for activation in worker.attempts.values()
            if _over(activation.lease, now - self._lease_start(worker, activation))
        ]
        if expired:
            self._log("the leases of %d job(s) on %s ran out", len(expired), worker.name)
            self._unlink(worker, "its leases ran out")
        for each in expired:
            self._lose(each, f"its worker was silent for the whole lease of {each.lease:g} s")
        leases = (activation.lease for activation in worker.attempts.values())
        worker.shortest_lease = min(leases, default=float("inf"))

    def _mark_dead(self, worker: Worker, reason: str, may_blame: bool = False) -> None:
        self._unlink(worker, reason)
        activations, crash = list(worker.attempts.values()), None
        if activations:
            self._log("%s is gone with %d job(s): %s", worker.name, len(activations), reason)
        if may_blame:
            jobs = [each.job for each in activations if not each.job.is_ahead]
            crash = Crash(worker.name, reason, [j.ad for j in jobs if not (j.run and j.run.ended)])
        for activation in activations:
            self._lose(activation, reason, crash if activation.running else None)

    def _lose(self, activation: Activation, reason: str, crash: Crash | None = None) -> None:
        """A job that was sent ahead may have had its turn unreported, so that counts as one."""
        if (job := activation.job).run:
            self._lifecycle.dequeued(job, is_certain=False)
            self._lifecycle.lost(job, reason, crash)
        self._dispatcher.detach(activation)
        self._end_if_unused(activation.claim)

    def _end_if_unused(self, claim: Claim) -> None:
        claim.is_retiring = True
        if not claim.is_busy:
            self._dispatcher.end(claim, "released")

    def _unlink(self, worker: Worker, reason: str) -> None:
        if worker.link:
            del self._by_link[worker.link]
            self._queue.journal.instruct(Close(worker.link, reason))
            worker.unlinked = self._now()
        worker.link = None
        self._dispatcher.end_unused(worker)

    def _log_connection(self, worker: Worker, disconnected: bool) -> None:
        for activation in worker.attempts.values():
            if job := activation.running:
                self._lifecycle.connection_changed(job, disconnected)


def _is_own(worker: Worker, name: str, owner: str) -> bool:
    """Whether an on-demand worker may speak for this one, even if it knows the token."""
    if worker.name != name or (worker.last_serial and worker.owner != owner):
        return False
    # After a restart of the schedd, only its jobs say whose it is.
    return all(each.job.cluster.owner == owner for each in worker.attempts.values())


def _over(lease: float, silence: float) -> bool:
    return silence > lease * CLOCK_DRIFT + LEASE_MARGIN
