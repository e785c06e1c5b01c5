"""The real schedd, with its services, committer and files, on a small imaginary volume."""

import asyncio
import errno
import os
import sqlite3
from collections import Counter
from collections.abc import AsyncGenerator, Awaitable
from itertools import chain
from types import SimpleNamespace

from condorpool.config import Config
from condorpool.errors import Error
from condorpool.schedd import context, periodic
from condorpool.schedd.services import Services
from condorpool.schedd.state.clock import Clock
from condorpool.schedd.state.space import Disk, on_disk
from condorpool.schedd.storage.volume import Volume
from condorpool.wire.codec import VERSION
from condorpool.wire.connection import Routes
from condorpool.wire.errors import ProtocolError, Refused, code_of
from condorpool.wire.settings import OnDemandRules

CONFIG = Config([], "SCHEDD")
VOLUME, RESERVE = 800_000, 160_000
QUEUE_GROWTH = 100_000
"""What the reserve is there for: events, history and SQLite's pages."""


class Connection:
    """The schedd's end of a connection."""

    version, congested = VERSION, False

    def __init__(self, world, peer):
        self.world, self.peer, self.serial = world, peer, next(world.serials)
        self.is_open, self.callbacks, self.tasks = True, [], []
        world.schedd.connections.append(self)

    def on_close(self, callback):
        self.callbacks.append(callback)

    def close(self, reason=""):
        if self.is_open:
            self.is_open = False
            for task in self.tasks:
                task.cancel()
            for callback in self.callbacks:
                self.world.loop.call_soon(callback, self)


class SmallVolume(Volume):
    """It has the spool's real files and the queue's real pages, and what others fill it with."""

    def __init__(self, schedd):
        self.schedd, self.ballast_size = schedd, 0
        super().__init__(schedd.directory)

    def usage(self):
        if self.schedd.is_filled:
            return Disk(0 if self.has_ballast else self.ballast_size, VOLUME)
        ballast = self.ballast_size if self.has_ballast else 0
        return Disk(max(0, VOLUME - self.schedd.used - ballast), VOLUME)


class Schedd:
    def __init__(self, world, directory):
        self.world, self.directory, self.loop = world, directory, world.loop
        self.stalled_until = self.filled_until = self.used = 0
        self.connections = []
        self.loop.spin(self.start)

    def start(self):
        daemon = SimpleNamespace(
            name="schedd",
            dir=self.directory,
            config=CONFIG,
            network=SimpleNamespace(schedds=["schedd"]),
            settings=SimpleNamespace(pool="test", closed_schedds=[], on_demand=OnDemandRules()),
            on_settings=lambda _: None,
        )
        clock, self.routes = Clock(self.loop.time, self.loop.time), Routes()
        self.real = real = context.Schedd(daemon, clock, SmallVolume(self), self.reverse_connect)
        self.queue, self.state = real.queue, real.state
        real.space.reserve = RESERVE
        real.file.commit = self.failing(real.file.commit)
        services = Services(real, self.routes)
        self.chores = [
            asyncio.create_task(work)
            for work in (
                real.committer.run(),
                services.commands.pass_on(),
                periodic.free_space(real, services.transfers),
                periodic.tidy(real),
            )
        ]

    def stop(self):
        for connection in self.connections:
            connection.is_open = False
        self.connections.clear()
        self.loop.threads.clear()
        while tasks := asyncio.all_tasks(self.loop):
            for task in tasks:
                task.cancel()
            self.loop.spin()
        self.loop.threads.clear()
        self.real.close()

    def crash(self):
        if self.world.chance(0.5) and self.real.file.db.in_transaction:
            self.real.file.db.commit()  # but nobody hears of it
        self.stop()
        self.world.seen["schedd crash"] += 1
        self.loop.spin(self.start)
        self.world.seen["recovered while sent ahead"] += any(job.is_ahead for job in self.jobs())

    def failing(self, commit):
        def commit_or_fail():
            if not self.real.volume.usage().free or self.world.mishap("failed commit", 0.01):
                raise sqlite3.OperationalError("database or disk is full")
            commit()

        return commit_or_fail

    @property
    def is_filled(self):
        return self.world.now < self.filled_until

    def fsync(self, _):
        if self.is_filled or self.world.mishap("failed spool sync", 0.02):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def reverse_connect(self, proposal):
        for worker in self.world.workers:
            worker.requested |= worker.name == proposal.machine

    def damage_a_blob(self):
        if names := sorted(self.real.spool.names()):
            with open(self.real.spool.directory / self.world.random.choice(names), "r+b") as blob:
                blob.write(b"damaged") if self.world.chance(0.5) else blob.truncate(10)
            self.world.seen["damaged blob"] += 1

    # Messages.

    def receive(self, connection, message, answer=None):
        """`answer` gets the reply to a request, or a `Refused`."""
        self.loop.spin(self.dispatch, connection, message, answer or (lambda _: None))

    def dispatch(self, connection, message, answer):
        async def finish(pending):
            try:
                if isinstance(pending, AsyncGenerator):
                    reply([item async for item in pending])
                else:
                    reply(await pending)
            except Error as error:
                refuse(error)

        def reply(value):
            if connection.is_open:
                answer(value)

        def refuse(error):
            if isinstance(error, ProtocolError):
                assert "out of date" in str(error) or not connection.is_open, error
                self.world.seen["late hello"] += 1
                connection.close()
            reply(Refused(str(error), code_of(error)))

        try:
            result = self.routes.table[message.tag][1](connection, message)
        except Error as error:
            refuse(error)
            return
        if isinstance(result, Awaitable | AsyncGenerator):
            connection.tasks = [task for task in connection.tasks if not task.done()]
            connection.tasks.append(task := asyncio.create_task(finish(result)))
            task.add_done_callback(_raise_failure)
        else:
            reply(result)

    def tick(self):
        work = chain(
            self.state.sort_backlog(), self.state.check_claims(), self.state.check_leases()
        )
        self.loop.spin(list, work)
        self.measure()
        for chore in self.chores:
            assert not chore.done(), chore.result()

    def work(self):
        """The disk does some of what it was asked."""
        if self.world.now >= self.stalled_until and any(self.loop.threads.values()):
            for _ in range(3):
                self.loop.work(lambda: self.world.chance(0.7))
            self.measure()

    def measure(self):
        spool = self.real.spool
        files = chain(os.scandir(spool.directory), os.scandir(spool.drafts))
        self.used = self.real.store.size()
        self.used += sum(on_disk(file.stat().st_size) for file in files if file.is_file())

    # Checks.

    def jobs(self):
        return [job for cluster in self.queue.clusters.values() for job in cluster.jobs.values()]

    def query(self, sql):
        return self.real.store._db.execute(sql).fetchall()

    def is_done(self):
        if self.queue.clusters or self.state.claims or self.real.admissions:
            return False
        stored = self.query("SELECT 1 FROM jobs UNION ALL SELECT 1 FROM pending_events")
        return not (stored or list(self.real.spool.names()))

    def check(self):
        jobs, queue = self.jobs(), self.queue
        assert +queue.totals() == Counter(job.status for job in jobs)
        assert +queue.outstanding == Counter(job.cluster.mailbox for job in jobs if job.is_open)
        pending = Counter(c.want for c in self.state.claims.values() if c.state == "pending")
        assert self.state.demand.covered == pending
        for worker in self.state.workers.values():
            assert all(claim.id in worker.claims for claim in worker.suspects)
            if worker.link:
                runs = [each.job.run for each in worker.attempts.values() if each.running]
                assert not any(run.disconnected for run in runs), "a reconnection was not logged"
        free = VOLUME - self.used - self.real.volume.ballast_size
        assert free >= RESERVE - QUEUE_GROWTH, "the spool has taken the queue's reserve"
        self.world.seen["paused owner"] += bool(self.state.demand.paused)

    def check_disk(self):
        stored = self.query(
            "SELECT cluster, proc FROM jobs UNION ALL SELECT cluster, proc FROM history"
        )
        assert len(stored) == len(set(stored)), "a job has two records"
        assert self.world.acknowledged <= set(stored), "an acknowledged job was lost"

    def check_the_end(self):
        for table in ("manifests", "blob_refs", "usage WHERE bytes"):
            assert not self.query(f"SELECT * FROM {table}")
        assert not os.listdir(self.real.spool.drafts)
        space = self.real.space
        self.real._measure()
        assert space.room() == self.real.volume.measure().free - RESERVE, "room is still reserved"
        assert not (space.undelivered() or space.paused_owners())


def _raise_failure(task):
    if not task.cancelled():
        task.result()
