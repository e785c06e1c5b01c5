"""The worker's state machine, with imaginary processes and a watchdog that keeps its deadlines."""

import hashlib
from functools import partial
from signal import SIGKILL

from condorpool.config import Config, Layer
from condorpool.job import STDOUT
from condorpool.job.slots import Host
from condorpool.startd import events as e
from condorpool.startd.state import Identity, WorkerState
from condorpool.wire.errors import Refused
from condorpool.wire.incarnation import incarnation
from condorpool.wire.messages.files import File, MissingBlobs, WriteBlob
from condorpool.wire.messages.worker import StreamOutput

SCHEDD = "schedd"
SIZE = {"NUM_CPUS": "2", "MEMORY": "4096", "DISK": "10000000", "DRAIN_TIMEOUT": "3"}
CONFIG = Config([Layer("simulation", knobs=SIZE)], "STARTD")
INLINE, PIECE = 3000, 50_000
SIZES = [10] * 6 + [2500] * 4 + [20_000] * 3 + [90_000] * 2 + [200_000]
TOO_LARGE = 500_000
FAILING, LENGTHS = 0.3, [0, 1, 3, 20]


def content(attempt, size):
    """It begins with the attempt's number."""
    return b"%08d" % attempt.number + bytes([attempt.cluster % 256, attempt.proc]) * (size // 2)


class Process:
    def __init__(self, ends, deadline):
        self.ends, self.deadline, self.signal = ends, deadline, None
        self.streamed = 0

    def sent(self, end, refusal):
        if not refusal:
            self.streamed = max(self.streamed, end)


class Upload:
    def __init__(self, steps):
        self.steps, self.due = steps, 0


class Worker:
    def __init__(self, world, name):
        self.world, self.name = world, name
        self.frozen_until = self.partitioned_until = 0
        self.tokens, self.instance = [], f"pod-{next(world.serials)}"
        self.wire = None
        self.start()

    def start(self):
        cleared, token = list(self.tokens), f"token-{next(self.world.serials)}"
        self.tokens.append(token)
        self.incarnation = incarnation(token)
        identity = Identity(token, self.instance, cleared)
        self.state = WorkerState(identity, CONFIG, Host(self.name), self.world.now)
        self.processes, self.inbox, self.requested = {}, [], False
        self.stdout, self.blobs, self.uploads = {}, {}, {}

    @property
    def frozen(self):
        return self.world.now < self.frozen_until

    @property
    def partitioned(self):
        return self.world.now < self.partitioned_until

    def crash(self):
        if self.wire:
            self.wire.worker_open, self.wire = False, None
        self.world.seen["worker restart"] += 1
        self.start()

    def shut_down(self):
        self.inbox.append(e.Shutdown(at_once=self.world.chance(0.5)))

    def hang_up(self):
        if self.wire and not self.frozen:
            self.wire.worker_open, self.wire = False, None
            self.uploads.clear()
            self.handle(e.Unlinked(SCHEDD))

    def receive(self, message):
        self.handle(e.Heard(SCHEDD, message))

    def tick(self):
        self.run_processes()
        if self.frozen:
            return
        self.handle(e.Tick())
        for key, upload in list(self.uploads.items()):
            if self.world.now >= upload.due:
                self.advance(key, upload, None)
        self.stream()
        while self.inbox and self.world.chance(0.8):
            self.handle(self.inbox.pop(0))
        if not (self.wire or self.partitioned) and (
            self.requested or self.state.needs_link(SCHEDD)
        ):
            self.wire, self.requested = self.world.connect(self), False
            self.handle(e.Linked(SCHEDD))

    def run_processes(self):
        now = self.world.now
        for key, process in list(self.processes.items()):
            if now >= process.deadline:
                self.world.seen["watchdog kill"] += 1
                self.end(e.Exited(key, signal=SIGKILL, lapsed=True))
            elif now >= process.ends and process.signal:
                self.end(e.Exited(key, signal=process.signal))
            elif now >= process.ends:
                self.world.exited.add(key.attempt)
                self.end(e.Exited(key, code=int(self.world.chance(FAILING))))

    def end(self, exited):
        del self.processes[exited.key]
        self.inbox.append(exited)

    def handle(self, event):
        for instruction in self.state.handle(event, self.world.now):
            self.carry_out(instruction)

    def carry_out(self, instruction):
        match instruction:
            case e.Send(_, message) if self.wire:
                self.world.seen[message.tag] += 1
                self.wire.up.append((message, None))
            case e.Report(key, ended) if self.wire:
                self.uploads[key] = upload = Upload(self.send_result(ended))
                self.advance(key, upload, None)
            case e.Forget(key):
                self.uploads.pop(key, None)
            case e.Stage(key):
                self.inbox.append(e.Staged(key))
            case e.Spawn(key, deadline):
                assert key.attempt not in self.world.spawned, "two runs have one number"
                self.world.spawned.add(key.attempt)
                length = 0 if self.is_short() else self.world.random.choice(LENGTHS)
                self.processes[key] = Process(self.world.now + length, deadline)
                self.stdout[key] = content(key.attempt, self.world.random.choice(SIZES[:-3]))
                self.inbox.append(e.Spawned(key))
            case e.Extend(key, deadline) if key in self.processes:
                self.processes[key].deadline = deadline
            case e.Signal(key, signal):
                self.send_signal(key, signal)
            case e.Collect(key, wanted):
                self.inbox.append(e.Collected(key, self.collect(key, wanted)))
            case e.Exit():
                assert not self.processes
                self.crash()

    def is_short(self):
        return self.world.has_short_jobs and self.world.chance(0.85)

    def collect(self, key, wanted):
        made, attempt, world = {}, key.attempt, self.world
        if self.is_short() and not self.is_streamed(key):
            wanted = e.Wanted.NOTHING
        if wanted is not e.Wanted.NOTHING and (self.is_streamed(key) or world.chance(0.7)):
            made[STDOUT] = self.stdout[key]
        if wanted is e.Wanted.OUTPUTS and world.chance(0.7):
            size = TOO_LARGE if world.chance(0.02) else world.random.choice(SIZES)
            made["result.{}.{}".format(*attempt)] = content(attempt, size)
        world.results[attempt] = made
        return [self.listed(name, data) for name, data in made.items()]

    def listed(self, name, data):
        if len(data) <= INLINE:
            return File.inline(name, data)
        self.blobs[digest := hashlib.sha256(data).hexdigest()] = data
        return File(name, size=len(data), digest=digest)

    def is_streamed(self, key):
        return self.state.runs[key].job.holds("StreamOut")

    def stream(self):
        for key, process in self.processes.items():
            if self.wire and self.is_streamed(key) and self.world.chance(0.3):
                offset = process.streamed
                if data := self.stdout[key][
                    offset : offset + self.world.random.choice([9, 17_000])
                ]:
                    request = StreamOutput(key.attempt, File.inline(STDOUT, data, offset=offset))
                    self.wire.up.append((request, partial(process.sent, offset + len(data))))

    def send_result(self, ended):
        """As `startd.uploads` does it. It yields a request for its answer, or None for a rest."""
        offer = MissingBlobs.of(ended.outputs, ended.attempt)
        offer.duration = ended.duration
        while offer.digests:
            if not isinstance(refusal := (yield offer), Refused):
                refusal = yield from self.send_blobs(refusal, ended.attempt)
            if refusal is None:
                break
            if not refusal.may_pass:
                self.world.seen["outputs refused"] += "at most" in str(refusal)
                ended = ended.without_outputs(str(refusal), 0)
                break
            yield None
        self.wire.up.append((ended, None))

    def send_blobs(self, digests, attempt):
        for digest in digests:
            for offset in range(0, len(data := self.blobs[digest]), PIECE):
                piece = data[offset : offset + PIECE]
                if refusal := (yield WriteBlob(digest, len(data), offset, piece, attempt)):
                    return refusal
        return None

    def advance(self, key, upload, answer):
        if self.uploads.get(key) is not upload:
            return
        try:
            request = upload.steps.send(answer)
        except StopIteration:
            del self.uploads[key]
            return
        upload.due = float("inf") if request else self.world.now + 10
        if request:
            self.wire.up.append((request, lambda answer: self.advance(key, upload, answer)))

    def send_signal(self, key, signal):
        process = self.processes.get(key)
        if process is None or signal == SIGKILL:
            self.processes.pop(key, None)
            self.inbox.append(e.Exited(key, signal=signal if process else None))
        elif self.world.chance(0.7):  # or else it ignores the signal
            process.ends, process.signal = self.world.now, signal
