"""A user: their commands, and their real courier, `condor_transfer_data` and directory."""

import errno
import hashlib
import os
import stat
from collections import deque
from contextlib import contextmanager, suppress

from condorpool.agent.courier.delivery import Delivery
from condorpool.classad import Expr
from condorpool.client.outputs.fetching import Fetcher
from condorpool.errors import Error
from condorpool.job import SPOOL_OUTPUT, STDOUT, Status
from condorpool.job.events import EventKind
from condorpool.userlog.reader import LogReader
from condorpool.wire.codec import VERSION
from condorpool.wire.errors import Refused, Unreachable
from condorpool.wire.identity import Identity, Role
from condorpool.wire.messages.delivery import FetchEvents
from condorpool.wire.messages.files import File, MissingBlobs, WriteBlob
from condorpool.wire.messages.queue import Act, NewCluster, ReserveClusters, Selection, Submit
from tests.simulation.machinery import Actor
from tests.simulation.schedd import Connection

ACTIONS = ["hold", "hold", "release", "release", "vacate", "vacate-fast", "remove", "force-remove"]
MAILBOX = "laptop"
RETRIED = 0.4
"""The share of clusters whose failed jobs run again."""


class Program:
    """One process of a user, with a blocking connection that stands for its links too."""

    version = VERSION

    def __init__(self, user, main):
        self.world, self.user, self.identity = user.world, user.name, user.identity
        self.frozen_until, self.connection = 0, None
        self.is_asking, self.calls_until_nap = False, -1
        self.outbox, self.answers = deque(), deque()
        self.actor = Actor(lambda: self._run(main))

    def step(self):
        if self.world.now < self.frozen_until:
            return
        if self.outbox and self.connection.is_open:
            self.world.schedd.receive(self.connection, self.outbox.popleft(), self.answers.append)
        if not self.is_asking or self.answers or not self.connection.is_open:
            self.actor.resume()

    def nap_soon(self):
        """Perhaps stall at one of the next calls, for as long as a retry and a fetch take."""
        if self.world.mishap("stalled delivery", 0.6):
            self.calls_until_nap = self.world.random.randint(0, 2)
            self.nap()

    def nap(self):
        self.calls_until_nap -= 1
        if self.calls_until_nap == -1:
            self.frozen_until = self.world.now + 12
            self.actor.pause()

    def end(self):
        self.actor.kill()
        if self.connection:
            self.connection.close()

    def _run(self, main):
        self.connection = Connection(self.world, self.identity)
        with suppress(Error, OSError):
            main(self)

    def call(self, request, timeout=None):
        self.outbox.append(request)
        self.is_asking = True
        self.actor.pause()
        self.is_asking = False
        if not self.answers:
            raise Unreachable("the connection was lost")
        answer = self.answers.popleft()
        self.nap()
        if isinstance(answer, Refused):
            raise answer
        return answer

    def pipeline(self, requests):
        return map(self.call, requests)

    def stream(self, *arguments):
        return iter(self.call(arguments[-1]))

    @contextmanager
    def borrow(self, _):
        yield self


class User:
    def __init__(self, world, name, directory):
        self.world, self.name, self.identity = world, name, Identity(Role.USER, name)
        self.home = directory / name
        self.home.mkdir()
        self.journal = directory / f"{name}.journal"
        self.log = LogReader(self.home / "log")
        self.programs, self.courier, self.away_until = [], None, 0
        self.synced, self.names = {}, {}
        """What a power cut would leave: content by inode, and inodes by name."""
        self.newest = {}
        """For each file, the latest attempt that it has held the output of."""

    def start(self, main):
        self.programs.append(program := Program(self, main))
        return program

    def step(self):
        if self.world.now >= self.away_until and self.courier not in self.programs:
            is_due = self.world.chance(0.3) and self.has_mail()
            self.courier = self.start(self.deliver) if is_due else None
        for program in list(self.programs):
            program.step()
            if program.actor.has_ended:
                self.end(program)

    def end(self, program):
        program.end()
        self.programs.remove(program)

    def has_mail(self):
        query = f"SELECT 1 FROM pending_events WHERE owner = '{self.name}' LIMIT 1"
        return self.world.schedd.query(query) or self.journal.exists()

    # Programs.

    def deliver(self, program):
        delivery = Delivery(MAILBOX, "schedd", str(self.journal), lambda _: None)
        delivery.resume(program)
        while (batch := program.call(FetchEvents(MAILBOX))).events:
            if any(event.kind == EventKind.OUTPUT for event in batch.events):
                program.nap_soon()
            delivery.deliver(batch, program)
        delivery.caught_up()

    def fetch(self, program):
        fetcher = Fetcher(program, "schedd", Selection(mine=True))
        fetcher.fetch_waiting()
        self.world.seen["second fetch"] += len(fetcher.results)

    def submit(self, program):
        random, chance = self.world.random, self.world.chance
        id = program.call(ReserveClusters())
        ad = {
            "Requirements": Expr("TARGET.Cpus >= RequestCpus"),
            "RequestCpus": random.choice([1, 1, 2]),
            "RequestMemory": 1,
            "RequestDisk": 1,
            "JobLeaseDuration": random.choice([5, 8, 30]),
            "JobMaxVacateTime": 2,
            "Iwd": str(self.home),
            "UserLog": str(self.home / "log"),
            "StreamOut": chance(0.3),
            SPOOL_OUTPUT: chance(0.1),
        }
        if chance(0.2):
            ad["JobMaterializeMaxIdle"] = 1
        if chance(RETRIED):
            ad["OnExitRemove"] = Expr("ExitCode == 0")
        inputs = []
        if chance(0.3):
            data = bytes([random.randrange(3)]) * random.choice([5000, 60_000, 150_000])
            inputs.append(File("in", size=len(data), digest=hashlib.sha256(data).hexdigest()))
            for digest in program.call(MissingBlobs([inputs[0].digest], sizes=[len(data)])):
                program.call(WriteBlob(digest, len(data), 0, data))
        most = 20 if self.world.has_short_jobs else 4
        procs = [{"Out": f"out.{id}.{proc}"} for proc in range(random.randint(1, most))]
        program.call(Submit([NewCluster(id, procs, ad, inputs)], MAILBOX))
        self.world.acknowledged.update((id, proc) for proc in range(len(procs)))

    def act(self, action, jobs):
        if action == "remove":
            self.world.removal_asked.update(jobs)
        self.start(lambda program: program.call(Act(action, Selection(jobs))))

    def act_at_random(self):
        if jobs := self.jobs():
            self.act(self.world.random.choice(ACTIONS), [self.world.random.choice(jobs).id])

    def remove_during_delivery(self):
        if jobs := [job.id for job in self.jobs() if job.status == Status.TRANSFERRING_OUTPUT]:
            self.world.seen["removal during delivery"] += 1
            self.act("remove", jobs[:1])

    def tidy_up(self):
        """What it takes to see every job through."""
        if len(self.programs) > (self.courier in self.programs):
            return
        jobs = self.jobs()
        if held := [job.id for job in jobs if job.status == Status.HELD]:
            self.act("release", held)
        if any(job.status == Status.COMPLETED for job in jobs):
            self.start(self.fetch)

    def jobs(self):
        return [job for job in self.world.schedd.jobs() if job.cluster.owner == self.name]

    # Mishaps.

    def is_courier_frozen(self):
        return self.courier and self.world.now < self.courier.frozen_until

    def freeze_courier(self, until):
        if self.courier:
            self.courier.frozen_until = until

    def kill_courier(self, until):
        if self.courier in self.programs:
            self.end(self.courier)
            if self.journal.exists() and self.world.chance(0.3):
                self.world.seen["damaged journal"] += 1
                self.journal.write_bytes(self.journal.read_bytes()[:20])
        self.away_until = until

    def fsync(self, descriptor):
        if self.world.mishap("failed sync", 0.02):
            raise OSError(errno.EIO, os.strerror(errno.EIO))
        if stat.S_ISDIR(os.fstat(descriptor).st_mode):
            self.names = {entry.name: entry.inode() for entry in os.scandir(self.home)}
        else:
            with open(f"/proc/self/fd/{descriptor}", "rb") as file:
                self.synced[os.fstat(descriptor).st_ino] = file.read()

    def syncfs(self, _):
        if self.world.mishap("failed syncfs", 0.1):
            raise OSError(errno.EIO, os.strerror(errno.EIO))
        self.names = {entry.name: entry.inode() for entry in os.scandir(self.home)}
        self.synced = {inode: (self.home / name).read_bytes() for name, inode in self.names.items()}

    # Checks.

    def check_newer(self, path):
        """Call this after a file was written."""
        with open(path, "rb") as file:
            header = file.read(8)
        if header.isdigit():
            assert int(header) >= self.newest.get(path, 0), f"older output replaced {path}"
            self.newest[path] = int(header)

    def check_outputs(self, job, attempt):
        for name, content in self.world.results[(*job, attempt)].items():
            name = "out.{}.{}".format(*job) if name == STDOUT else name
            path = self.home / name
            assert path.exists() and path.read_bytes() == content, (
                f"{name} is not the last attempt's"
            )
            assert self.synced.get(self.names.get(name)) == content, f"{name} is not durable"

    def check_log(self):
        for event in self.log.read() if self.courier else ():
            self.world.events.setdefault(event.job, []).append(event.kind)
            if event.kind == EventKind.TERMINATED:
                ad = self.world.completed.get(event.job)
                assert ad, "a job that has not completed is logged as terminated"
                if not ad[SPOOL_OUTPUT]:
                    self.check_outputs(event.job, ad["NumShadowStarts"])
