"""A pool in virtual time: the real state machines of schedd and worker, and the real queue file.

One seed decides every delay, partition, crash and command. The negotiator proposes at random,
since nothing that it says may be trusted to be true or timely.

More seeds: `python -m tests.simulation.world 10000`.
"""

import sys
import tempfile
from collections import Counter, deque
from itertools import count
from pathlib import Path
from random import Random

from condorpool.job import Status
from condorpool.job.events import EventKind
from condorpool.wire.messages.negotiator import Proposal, Proposals, Recall
from condorpool.wire.messages.queue import Selection
from tests.simulation.schedd import Schedd
from tests.simulation.worker import Worker

STEP = 0.25
STORMY_STEPS, CALM_STEPS = 160, 2000
WORKERS = 3


class Wire:
    """A connection. Each direction keeps its order, and each end learns of a break by itself."""

    def __init__(self, world, worker):
        self.world, self.worker = world, worker
        self.serial = next(world.serials)
        self.up, self.down = deque(), deque()
        self.schedd_open = self.worker_open = True
        self.broken = False
        self.up_stalled_until = self.down_stalled_until = 0

    def send(self, message):
        if self.schedd_open:
            self.down.append(message)

    def close(self, reason):
        self.schedd_open = False

    def carry(self):
        world, chance = self.world, self.world.chance
        while self.up and self.passes(self.up_stalled_until) and self.schedd_open:
            world.schedd.receive(self, self.up.popleft())
        while self.down and self.passes(self.down_stalled_until) and self.worker_hears:
            self.worker.receive(self.down.popleft())
        if self.schedd_open and (self.broken or not (self.worker_open or self.up)) and chance(0.1):
            self.schedd_open = False
            world.schedd.presence.link_lost(self)
        stuck = self.up and world.now < self.up_stalled_until and chance(0.2)
        if self.worker_hears and (self.broken or stuck or not self.schedd_open) and chance(0.3):
            self.worker.hang_up()

    @property
    def worker_hears(self):
        return self.worker_open and not self.worker.frozen

    def passes(self, stalled_until):
        world = self.world
        clear = not (self.broken or self.worker.partitioned) and world.now >= stalled_until
        return clear and world.chance(0.85)


class World:
    def __init__(self, seed, folder):
        self.random = Random(seed)
        self.now = 1_000_000.0
        self.serials = count(1)
        self.wires = []
        self.acknowledged = set()
        self.removal_asked = set()
        self.exited = set()
        self.events = []
        self.seen = Counter()
        """How often each interesting thing happened."""
        self.schedd = Schedd(self, folder)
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

    def run(self):
        for _ in range(STORMY_STEPS):
            self.disturb()
            self.step()
        for _ in range(CALM_STEPS):
            self.schedd.act_on_all("release")
            self.step()
            if self.schedd.is_done():
                break
        self.check_the_end()
        self.schedd.stop()
        return self.seen

    def step(self):
        self.now += STEP
        self.schedd.tick()
        self.negotiate()
        for worker in (*self.workers, *self.abandoned):
            worker.tick()
        for _ in range(2):
            for wire in self.wires:
                wire.carry()
            if self.chance(0.7):
                self.schedd.commit()
        self.wires = [wire for wire in self.wires if wire.schedd_open or wire.worker_open]
        if self.chance(0.3):
            self.schedd.deliver_mail()
        self.check()

    def negotiate(self):
        dispatcher = self.schedd.dispatcher
        for want in list(dispatcher.queue.autoclusters.by_id):
            if self.chance(0.4):
                worker, claim = self.random.choice(self.workers), f"claim-{next(self.serials)}"
                proposal = Proposal(claim, want, "", worker.name, worker.incarnation, 0, 1.0)
                dispatcher.propose(Proposals(1, [proposal]))

    def disturb(self):
        random, worker = self.random, self.random.choice(self.workers)
        wire = random.choice(self.wires) if self.wires else None
        later = self.now + random.uniform(0, 14)
        claims = list(self.schedd.dispatcher.claims)[:1]
        for probability, disturbance in (
            (0.06, self.schedd.submit),
            (0.08, self.schedd.act_at_random),
            (0.02, self.schedd.crash),
            (0.01, lambda: self.schedd.stall_disk(later)),
            (0.02, lambda: self.schedd.dispatcher.recall(Recall(claims, random.choice([None, 0])))),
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
            list(self.schedd.presence.died([worker.instance], "its container ended"))

    def check(self):
        attempts = [key.attempt for w in (*self.workers, *self.abandoned) for key in w.processes]
        jobs = [attempt[:2] for attempt in attempts]
        assert len(jobs) == len(set(jobs)), f"a job runs in two places: {attempts}"
        self.schedd.check_counts()

    def check_the_end(self):
        assert self.schedd.is_done(), "some jobs never finished"
        history = [ad for _, ad in filter(None, self.schedd.store.history(Selection(), "", True))]
        outcomes = {(ad["ClusterId"], ad["ProcId"]): ad for ad in history}
        assert len(history) == len(outcomes)
        assert outcomes.keys() == self.acknowledged
        for job, ad in outcomes.items():
            kinds = [event.kind for event in self.events if event.job == job]
            endings = [kind for kind in kinds if kind in (EventKind.TERMINATED, EventKind.ABORTED)]
            if ad["JobStatus"] == Status.COMPLETED:
                assert (*job, ad["NumShadowStarts"]) in self.exited
                assert ad["NumJobCompletions"] == 1
                assert endings == [EventKind.TERMINATED] == kinds[-1:]
                assert kinds.count(EventKind.EXECUTE) == ad["NumJobStarts"] > 0
            else:
                assert job in self.removal_asked
                assert endings == [EventKind.ABORTED] == kinds[-1:]
            self.seen[Status(ad["JobStatus"]).name] += 1
        self.seen.update(event.kind.name for event in self.events)
        assert not self.schedd.db.execute("SELECT * FROM parcels").fetchall()


def simulate(seeds):
    seen = Counter()
    for seed in seeds:
        with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
            try:
                seen += World(seed, Path(folder)).run()
            except Exception as error:
                error.add_note(f"seed {seed}")
                raise
    return seen


if __name__ == "__main__":
    print(dict(simulate(range(*map(int, sys.argv[1:])))))
