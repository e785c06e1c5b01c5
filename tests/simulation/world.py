"""A pool in virtual time: the real schedd and couriers on real files, and workers' real states.

One seed decides every delay, partition, crash, failed sync and command. The negotiator proposes at
random, since nothing that it says may be trusted to be true or timely.

More seeds: `python -m tests.simulation.world 10000`, or `5000 10000` for the second half. With
`--short`, clusters have many short jobs, which are sent ahead.
"""

import logging
import os
import sys
import tempfile
from collections import Counter, deque
from contextlib import ExitStack
from functools import partial
from itertools import count, pairwise
from pathlib import Path
from random import Random
from types import SimpleNamespace
from unittest.mock import patch

from condorpool.client.outputs import disk
from condorpool.client.outputs.writer import OutputWriter
from condorpool.job import SPOOL_OUTPUT, Status
from condorpool.job.events import EventKind
from condorpool.schedd.state import claims, space
from condorpool.startd.state import attempts
from condorpool.util import timeslice
from condorpool.wire.identity import Identity, Role
from condorpool.wire.messages.negotiator import Proposal, Proposals, RetireClaims
from condorpool.wire.messages.queue import Selection
from tests.simulation.machinery import Loop
from tests.simulation.schedd import Connection, Schedd
from tests.simulation.user import User
from tests.simulation.worker import Worker

STEP = 0.25
STORMY_STEPS, CALM_STEPS = 160, 4000
WORKERS = 3


class Wire(Connection):
    """A worker's link. Each direction keeps its order, and each end learns of a break by itself."""

    def __init__(self, world, worker):
        super().__init__(world, Identity(Role.WORKER, "default"))
        self.worker = worker
        self.up, self.down = deque(), deque()
        self.worker_open = True
        self.broken = False
        self.up_stalled_until = self.down_stalled_until = 0

    def send(self, message):
        self.answer(self.worker.receive, message)

    def answer(self, receiver, message):
        if self.is_open and receiver:
            self.down.append(partial(receiver, message))

    def carry(self):
        world, chance = self.world, self.world.chance
        while self.up and self.passes(self.up_stalled_until) and self.is_open:
            message, receiver = self.up.popleft()
            world.schedd.receive(self, message, partial(self.answer, receiver))
        while self.down and self.passes(self.down_stalled_until) and self.worker_hears:
            self.down.popleft()()
        if self.is_open and (self.broken or not (self.worker_open or self.up)) and chance(0.1):
            world.loop.spin(self.close)
        stuck = self.up and world.now < self.up_stalled_until and chance(0.2)
        if self.worker_hears and (self.broken or stuck or not self.is_open) and chance(0.3):
            self.worker.hang_up()

    @property
    def worker_hears(self):
        return self.worker_open and not self.worker.frozen

    def passes(self, stalled_until):
        world = self.world
        clear = not (self.broken or self.worker.partitioned) and world.now >= stalled_until
        return clear and world.chance(0.85)


class World:
    def __init__(self, seed, directory, has_short_jobs=False):
        self.has_short_jobs = has_short_jobs
        self.random = Random(seed)
        self.now = 1_000_000.0
        self.serials = count(1)
        self.wires = []
        self.acknowledged = set()
        self.removal_asked = set()
        self.spawned, self.exited = set(), set()
        self.results = {}
        """The content of each attempt's outputs, by name."""
        self.events = {}
        """The kinds in each job's user log."""
        self.in_queue = []
        """The jobs at the last check, which may have completed and left since."""
        self.completed = {}
        self.seen = Counter()
        """How often each interesting thing happened."""
        self.is_stormy = False
        self.loop = Loop(self)
        self.users = {name: User(self, name, directory) for name in ("ann", "bob")}
        (directory / "schedd").mkdir()
        self.schedd = Schedd(self, directory / "schedd")
        self.workers = [Worker(self, f"worker-{n}") for n in range(WORKERS)]
        self.abandoned = []
        """Workers that were replaced without a successor on their disk, and may still run jobs."""

    def chance(self, probability):
        return self.random.random() < probability

    def connect(self, worker):
        self.wires.append(wire := Wire(self, worker))
        if self.chance(0.1):
            wire.up_stalled_until = self.now + self.random.uniform(0, 14)
        return wire

    def mishap(self, name, probability):
        happens = self.is_stormy and self.chance(probability)
        self.seen[name] += happens
        return happens

    def run(self):
        with self.instrumented():
            try:
                self.users["ann"].start(self.users["ann"].submit)
                self.is_stormy = True
                for _ in range(STORMY_STEPS):
                    self.disturb()
                    self.step()
                self.is_stormy = False
                self.calm_down()
                self.check_the_end()
            finally:
                for user in self.users.values():
                    for program in user.programs:
                        program.actor.kill()
                self.schedd.stop()
                self.loop.close()
        return self.seen

    def instrumented(self):
        """Syncs are watched and may fail, and sizes and times are scaled to this world's."""
        place = OutputWriter._place

        def checked_place(writer, staged, step):
            place(writer, staged, step)
            self.users[staged.event.ad["Owner"]].check_newer(step.path)

        stack = ExitStack()
        for owner, name, value in (
            (os, "fsync", partial(self.sync, "fsync")),
            (disk, "_syncfs", partial(self.sync, "syncfs")),
            (disk, "MANY", 4),
            (OutputWriter, "_place", checked_place),
            (space, "SMALL", 8000),
            (space, "STUCK_TIMEOUT", 30),
            (claims, "PIPELINE_TIME", 4 * self.has_short_jobs),
            (attempts, "MAX_QUEUE_TIME", 4),
            (timeslice, "time", SimpleNamespace(monotonic=lambda: self.now)),
        ):
            stack.enter_context(patch.object(owner, name, value))
        return stack

    def sync(self, call, descriptor):
        parts = os.readlink(f"/proc/self/fd/{descriptor}").split("/")
        if "spool" in parts:
            self.schedd.fsync(descriptor)
        for name in self.users.keys() & parts:
            getattr(self.users[name], call)(descriptor)

    def calm_down(self):
        for _ in range(CALM_STEPS):
            for user in self.users.values():
                user.tidy_up()
            self.step()
            is_quiet = not any(user.programs or user.has_mail() for user in self.users.values())
            if is_quiet and self.schedd.is_done():
                self.step()
                return
        raise AssertionError("some jobs never finished")

    def step(self):
        self.now += STEP
        self.schedd.tick()
        self.loop.spin(self.negotiate)
        for worker in (*self.workers, *self.abandoned):
            worker.tick()
        for _ in range(2):
            for wire in self.wires:
                wire.carry()
            for user in self.users.values():
                user.step()
            self.schedd.work()
            self.check_results()
        self.wires = [wire for wire in self.wires if wire.is_open or wire.worker_open]
        self.check()

    def negotiate(self):
        state = self.schedd.state
        for want in list(state.queue.autoclusters.by_id):
            if self.chance(0.4):
                worker, claim = self.random.choice(self.workers), f"claim-{next(self.serials)}"
                proposal = Proposal(claim, want, "", worker.name, worker.incarnation, 0, 1.0)
                state.negotiated(Proposals(1, [proposal]))

    def disturb(self):
        random, worker = self.random, self.random.choice(self.workers)
        wire = random.choice(self.wires) if self.wires else None
        later = self.now + random.uniform(0, 14)
        retired = list(self.schedd.state.claims)[:1]
        user = self.users[random.choice(["ann", "ann", "bob"])]
        for probability, disturbance in (
            (0.07, lambda: user.start(user.submit)),
            (0.08, user.act_at_random),
            (0.03, user.remove_during_delivery),
            (0.3 if user.is_courier_frozen() else 0.03, lambda: user.start(user.fetch)),
            (0.03, lambda: user.freeze_courier(later)),
            (0.02, lambda: user.kill_courier(random.choice([0, later]))),
            (0.015, self.schedd.crash),
            (0.01, self.schedd.damage_a_blob),
            (0.005, lambda: setattr(self.schedd, "stalled_until", later)),
            (0.005, lambda: setattr(self.schedd, "filled_until", later)),
            (
                0.02,
                lambda: self.loop.spin(
                    self.schedd.state.negotiated, RetireClaims(retired, random.choice([None, 0]))
                ),
            ),
            (0.02, lambda: wire and setattr(wire, "broken", True)),
            (0.02, lambda: wire and setattr(wire, "up_stalled_until", later)),
            (0.02, lambda: wire and setattr(wire, "down_stalled_until", later)),
            (0.02, worker.hang_up),
            (0.02, lambda: setattr(worker, "partitioned_until", later)),
            (0.015, lambda: setattr(worker, "frozen_until", later)),
            (0.01, worker.crash),
            (0.005, worker.shut_down),
            (0.005, lambda: self.abandon(worker)),
        ):
            if self.chance(probability):
                disturbance()

    def abandon(self, worker):
        """Its pod has vanished and been made again elsewhere, which proves nothing."""
        worker.partitioned_until = float("inf")
        self.abandoned.append(worker)
        self.workers[self.workers.index(worker)] = Worker(self, worker.name)
        if self.chance(0.5):  # unless the kubelet saw it die
            worker.crash()
            self.loop.spin(list, self.schedd.state.workers_died([worker.instance], "it ended"))

    def check(self):
        running = [key.attempt for w in (*self.workers, *self.abandoned) for key in w.processes]
        jobs = [attempt[:2] for attempt in running]
        assert len(jobs) == len(set(jobs)), f"a job runs in two places: {running}"
        self.schedd.check()
        if self.chance(0.1):
            self.schedd.check_disk()

    def check_results(self):
        """A job is completed, and logged as such, only with its last attempt's outputs durable."""
        for job in self.in_queue:
            if job.status == Status.COMPLETED:
                self.completed[job.id] = job.ad
                if not job.ad[SPOOL_OUTPUT]:
                    self.users[job.cluster.owner].check_outputs(job.id, job.ad["NumShadowStarts"])
        self.in_queue = self.schedd.jobs()
        for user in self.users.values():
            user.check_log()

    def check_the_end(self):
        self.schedd.check_disk()
        self.schedd.check_the_end()
        for owner, ad in filter(None, self.schedd.real.store.history(Selection(), "", True)):
            job = ad["ClusterId"], ad["ProcId"]
            kinds = self.events[job]
            endings = [kind for kind in kinds if kind in (EventKind.TERMINATED, EventKind.ABORTED)]
            if ad[SPOOL_OUTPUT] and self.seen["damaged blob"]:
                # Such a job is held after its terminated event if its outputs are lost.
                endings = endings[
                    list(pairwise(kinds)).count((EventKind.TERMINATED, EventKind.HELD)) :
                ]
            assert kinds.count(EventKind.SUBMIT) == 1
            if ad["JobStatus"] == Status.COMPLETED:
                assert (*job, ad["NumShadowStarts"]) in self.exited
                assert ad["NumJobCompletions"] == 1 or "OnExitRemove" in ad or "NumHolds" in ad
                assert endings == [EventKind.TERMINATED] == kinds[-1:]
                assert kinds.count(EventKind.EXECUTE) == ad["NumJobStarts"] > 0
                if not (ad[SPOOL_OUTPUT] and job in self.removal_asked):
                    self.users[owner].check_outputs(job, ad["NumShadowStarts"])
            else:
                assert job in self.removal_asked
                assert endings == [EventKind.ABORTED] == kinds[-1:]
            self.seen[Status(ad["JobStatus"]).name] += 1
            self.seen.update(kind.name for kind in kinds)


def simulate(seeds, has_short_jobs=False):
    seen = Counter()
    for seed in seeds:
        with tempfile.TemporaryDirectory(dir="/dev/shm") as directory:
            try:
                seen += World(seed, Path(directory), has_short_jobs).run()
            except Exception as error:
                error.add_note(f"seed {seed}")
                raise
    return seen


if __name__ == "__main__":
    logging.disable()
    bounds = [int(word) for word in sys.argv[1:] if word != "--short"]
    print(dict(simulate(range(*bounds), "--short" in sys.argv)))
