"""The worker's state machine, with imaginary processes and a watchdog that keeps its deadlines."""

from signal import SIGKILL

from condorpool.config import Config, Layer
from condorpool.job.slots import Host
from condorpool.startd import events as e
from condorpool.startd.state import Identity, WorkerState
from condorpool.wire.incarnation import incarnation
from condorpool.wire.messages.files import File

SCHEDD = "schedd"
SIZE = {"NUM_CPUS": "2", "MEMORY": "4096", "DISK": "10000000", "DRAIN_TIMEOUT": "3"}
CONFIG = Config([Layer("simulation", knobs=SIZE)], "STARTD")


class Process:
    def __init__(self, ends, deadline):
        self.ends, self.deadline, self.signal = ends, deadline, None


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
        self.processes, self.inbox, self.summoned = {}, [], False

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
            self.handle(e.Unlinked(SCHEDD))

    def receive(self, message):
        self.handle(e.Heard(SCHEDD, message))

    def tick(self):
        self.run_processes()
        if self.frozen:
            return
        self.handle(e.Tick())
        while self.inbox and self.world.chance(0.8):
            self.handle(self.inbox.pop(0))
        if not (self.wire or self.partitioned) and (self.summoned or self.state.needs_link(SCHEDD)):
            self.wire, self.summoned = self.world.connect(self), False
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
                self.end(e.Exited(key, code=0))

    def end(self, exited):
        del self.processes[exited.key]
        self.inbox.append(exited)

    def handle(self, event):
        for instruction in self.state.handle(event, self.world.now):
            self.carry_out(instruction)

    def carry_out(self, instruction):
        match instruction:
            case e.Send(_, message) | e.Report(_, message) if self.wire:
                self.wire.up.append(message)
            case e.Stage(key):
                self.inbox.append(e.Staged(key))
            case e.Spawn(key, deadline):
                length = self.world.random.choice([0, 1, 3, 20])
                self.processes[key] = Process(self.world.now + length, deadline)
                self.inbox.append(e.Spawned(key))
            case e.Extend(key, deadline) if key in self.processes:
                self.processes[key].deadline = deadline
            case e.Signal(key, signal):
                self.send_signal(key, signal)
            case e.Collect(key, wanted):
                has_files = wanted is not e.Wanted.NOTHING and self.world.chance(0.5)
                self.inbox.append(e.Collected(key, [File("out", data=b"x")] * has_files))
            case e.Exit():
                assert not self.processes
                self.crash()

    def send_signal(self, key, signal):
        process = self.processes.get(key)
        if process is None or signal == SIGKILL:
            self.processes.pop(key, None)
            self.inbox.append(e.Exited(key, signal=signal if process else None))
        elif self.world.chance(0.7):  # or else it ignores the signal
            process.ends, process.signal = self.world.now, signal
