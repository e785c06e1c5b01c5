"""The parts of a running schedd, put together from what is on its disk."""

import asyncio
import time
from collections.abc import Callable
from itertools import chain, islice

from condorpool.classad.allowance import Allowances
from condorpool.daemon.process import Daemon
from condorpool.schedd.effects import Effects
from condorpool.schedd.state.bulk import FEW_JOBS, BulkPauses
from condorpool.schedd.state.clock import Clock
from condorpool.schedd.state.jobs import Job
from condorpool.schedd.state.journal import Changes
from condorpool.schedd.state.memory import MemoryAccount
from condorpool.schedd.state.schedd import ScheddState
from condorpool.schedd.state.space import mebibytes
from condorpool.schedd.storage.committer import Committer
from condorpool.schedd.storage.queue_file import QueueFile
from condorpool.schedd.storage.spool import SPOOL_DIRECTORY, Spool
from condorpool.schedd.storage.store import Store
from condorpool.schedd.storage.volume import Volume
from condorpool.util.memory import memory_limit, resident
from condorpool.wire.errors import Refusal
from condorpool.wire.messages.files import File, one_for_each_pack
from condorpool.wire.messages.negotiator import Proposal


class Schedd:
    """What the schedd's services share: its state, and its storage."""

    def __init__(
        self,
        daemon: Daemon,
        clock: Clock,
        volume: Volume,
        reverse_connect: Callable[[Proposal], object],
    ) -> None:
        self.daemon, self.volume = daemon, volume
        self.file = QueueFile(daemon.dir)
        self.store = Store(self.file.path)
        self.spool = Spool(daemon.dir / SPOOL_DIRECTORY, self.store.is_held)
        self.committer = Committer(self.file, self.spool, volume)
        self.journal = self.committer.journal
        self.state = ScheddState(daemon.name, daemon.config, self.journal, clock)
        self.state.recover(self.store.clusters(), self.store.output_manifests())
        self.queue, self.space = self.state.queue, self.state.space
        self.queue.counters.recover(self.store.counted_subjects())
        for name in self.store.input_sets():  # one may have been held only for a submission
            self.queue.release_input_set(name)
        self.effects = Effects(self.state, self.journal, self.store, reverse_connect)
        self.pauses = BulkPauses()
        self.committer.send = self._committed
        self.committer.measure = self._measure
        self.admissions: set[asyncio.Task[object]] = set()
        """Submissions that have arrived whole, and are not yet queued or refused."""
        self.allowances = Allowances(time.monotonic)
        """For the constraints of users' queries and commands."""
        self.spool.collect(self.spool.names())
        volume.take_ballast()
        self._measure()
        self.memory = MemoryAccount(0, resident, time.monotonic)
        self._limit_memory()
        daemon.on_settings(self._limit_memory)
        daemon.on_settings(lambda: self.state.configure(daemon.config))

    def _limit_memory(self) -> None:
        limit, knob = memory_limit(), self.daemon.config.integer("MAX_SCHEDD_MEMORY")
        self.memory.limit = min(limit, knob << 20 or limit)

    def _measure(self) -> None:
        """Tell the spool's account what is on the volume now."""
        self.space.measured(self.volume.measure())
        self.space.committed(self.file.usage())

    def _committed(self, changes: Changes) -> None:
        self.effects.send(changes)
        self.pauses.committed(self.queue.clock.steady())
        jobs = islice(chain(changes.retired, changes.saved), FEW_JOBS)
        for owner in {job.cluster.owner for job in jobs}:
            self.note_step(owner)

    def note_step(self, owner: str, is_submitting: bool = False) -> None:
        """If this owner has few jobs, others' bulk work gives way to their next step."""
        self.pauses.stepped(owner, self.jobs_of(owner) + is_submitting, self.queue.clock.steady())

    def jobs_of(self, owner: str) -> int:
        return self.queue.counts[owner].total() if owner in self.queue.counts else 0

    async def give_way(self, owner: str) -> None:
        """Call this between the pieces of an owner's bulk work."""
        while pause := self.pauses.of_work(owner, self.queue.clock.steady()):
            await asyncio.sleep(max(pause, 0.001))

    def read_manifest(self, name: str) -> list[File]:
        """Its latest files, whether or not they are on disk yet. An empty name has none."""
        unstored = self.journal.unstored_files(name) if name else []
        return self.store.manifest(name) if unstored is None else unstored

    def require_room(self, size: int = 0) -> None:
        """Refuse what would take from the queue's reserve, and is charged to no owner."""
        self.committer.check()
        self.space.measured(self.volume.measure())
        if size > (room := self.space.room()):
            raise Refusal(
                f"the schedd's disk is full: {mebibytes(size)} are needed, and {mebibytes(room)} "
                f"are free beside the {mebibytes(self.space.reserve)} reserved for the queue",
                may_pass=size + self.space.reserve < self.volume.measure().size,
            )

    def is_whole(self, job: Job, manifest: str) -> bool:
        """Whether the spool still has all files of one of a job's manifests, as far as is known."""
        files = one_for_each_pack(self.store.manifest(manifest))
        return not any(self.spool.lacks(job.cluster.owner, file) for file in files)

    def close(self) -> None:
        """Leave the whole queue in its one file. Nothing may be committing."""
        self.store.close()
        self.file.close()
