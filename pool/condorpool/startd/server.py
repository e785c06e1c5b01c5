"""The worker's process: it feeds events to the state, and carries out the instructions."""

import asyncio
import logging
import os
import signal
import time
from collections import deque
from pathlib import Path
from typing import NamedTuple

from condorpool.classad import Attrs
from condorpool.daemon.process import Daemon
from condorpool.daemon.uplink import Uplink
from condorpool.errors import Error
from condorpool.job.slots import clock
from condorpool.startd import events
from condorpool.startd.cron import Cron
from condorpool.startd.events import Event, Instruction
from condorpool.startd.host import detect_host
from condorpool.startd.image.watch import PULL_SECRETS, own_image
from condorpool.startd.incarnations import rotate_token
from condorpool.startd.links import Links
from condorpool.startd.linux.isolation import Isolation
from condorpool.startd.linux.mounts import Mounts
from condorpool.startd.linux.processes import Processes
from condorpool.startd.linux.watchdog import uptime
from condorpool.startd.pool_deletion import Membership
from condorpool.startd.sandbox.private_tmp import under_scratch
from condorpool.startd.sandbox.temporary import temporary_directories
from condorpool.startd.sandbox.tmp_links import LINKS, make_links
from condorpool.startd.starter.inspection import Inspector
from condorpool.startd.starter.monitor import Monitor
from condorpool.startd.starter.node_disk import NodeDisk
from condorpool.startd.starter.starter import Starter
from condorpool.startd.state import Identity, WorkerState
from condorpool.startd.state.limits import memory_room
from condorpool.util.memory import limiting_cgroup, physical_memory
from condorpool.wire.connection import Connection, Routes
from condorpool.wire.messages.collector import ConnectBack, Drain, DrainState
from condorpool.wire.messages.worker import Inspect, ListExecuting
from condorpool.wire.settings import CLUSTER

TICK = 0.2

log = logging.getLogger(__name__)


class WorkerOptions(NamedTuple):
    """What the owner of a host has said on the command line."""

    cpus: int
    memory: int
    """MiB. With `cpus`, it stands in for what would be detected, unless it is 0."""
    hidden: list[Path]
    has_gpus: bool


class Server:
    """The startd daemon: it connects `WorkerState` to the starter, the links and the uplink."""

    def __init__(self, options: WorkerOptions, daemon: Daemon) -> None:
        config, arguments = daemon.config, daemon.arguments
        self._daemon = daemon
        self._epoch = time.time() - uptime()
        self._events: deque[Event] = deque()
        self._done = asyncio.Event()
        hidden = list(filter(None, map(str.strip, config.text("JOB_HIDDEN_PATHS").split(","))))
        if image := own_image(config, self.feed):
            daemon.spawn(image.learn_digest())
            hidden += [str(PULL_SECRETS)] if PULL_SECRETS.exists() else []
        isolation = Isolation(
            [daemon.dir, arguments.credentials, *options.hidden, *map(Path, hidden)],
            config.boolean("ISOLATE_JOBS"),
            LINKS if os.path.ismount(LINKS) else "",
        )
        needs_links = config.boolean("ISOLATE_JOBS") and not isolation.can_mount
        linked = make_links(under_scratch(config) if needs_links else ())
        processes = Processes(daemon.dir)
        self._member = Membership(daemon)
        self._links = Links(daemon, self._member, self.feed, self._needs_link, self._answer)
        mounts, cgroup, pod = Mounts.read(), limiting_cgroup(), arguments.instance
        shared = [os.path.realpath(p) for p in config.words("JOB_TMP_DIRS") if p not in linked]
        temporary = temporary_directories(mounts, pod, shared, daemon.dir)
        self._starter = Starter(
            daemon, self.feed, self._links, processes, isolation, temporary, linked, image
        )
        node_disk = None
        if mounts.is_on_node_disk(str(daemon.dir), pod):
            node_disk = NodeDisk(daemon.dir, config.number("NODE_EVICTION_THRESHOLD"))
        self._monitor = Monitor(self._starter, self.feed, mounts, cgroup, node_disk)
        self._inspector = Inspector(self._starter, processes)
        self._cron = Cron(processes, self.feed, daemon.spawn)
        token, cleared = rotate_token(daemon.dir)
        facts: Attrs = {"JobIsolation": isolation.level, "WorkerGroup": arguments.group}
        if pod:
            facts["WorkerInstance"] = pod
        host = detect_host(daemon, facts, options.has_gpus, cgroup)
        host = host._replace(cpus=options.cpus or host.cpus, memory=options.memory or host.memory)
        if node_disk:
            host = host._replace(disk=node_disk.room(0), on_node_disk=True)
        room = memory_room(cgroup.limit if cgroup else physical_memory())
        self._state = WorkerState(Identity(token, pod, cleared), config, host, self._now(), room)
        routes = Routes()
        routes.on(
            ConnectBack, lambda _, call: self._links.reverse_connect(call.schedd, call.address)
        )
        routes.on(Drain, self._drain)
        self._uplink = Uplink(self._member, routes, token)
        log.info("job isolation is %s", isolation.level)

    async def run(self) -> None:
        daemon, monitor = self._daemon, self._monitor
        os.chdir("/")
        daemon.on_settings(self._reconfigure)
        daemon.on_replaced(self._links.drop)
        loop = asyncio.get_running_loop()
        loop.add_signal_handler(signal.SIGINT, self.feed, events.Shutdown(at_once=True))
        loop.add_signal_handler(signal.SIGUSR1, self.feed, events.Shutdown(to_restart=True))
        for directory in self._starter.temporary:
            await directory.review(dict)  # what a predecessor's jobs have left
            daemon.spawn(monitor.watch_directory(directory))
        self._update_status()
        self._cron.configure(daemon.config)
        daemon.spawn(self._starter.containers.detect(self._add_facts))
        daemon.spawn(self._starter.direct.detect_plugins(self._add_facts))
        for work in (self._uplink.run, self._tick, monitor.watch_memory):
            daemon.spawn(work())
        daemon.spawn(monitor.watch_disk(self._state.machine.ad.integer("TotalDisk")))
        for schedd in daemon.network.schedds:
            self._links.tend(schedd)
        daemon.spawn(self._be_ready())
        if daemon.arguments.network == CLUSTER:
            daemon.spawn(self._leave_with_the_pool())
        await self._done.wait()
        self._cron.close()
        self._links.close()
        await self._uplink.close()
        self._starter.close()

    def feed(self, event: Event) -> None:
        """An event that an instruction causes waits until the other instructions are done."""
        self._events.append(event)
        if len(self._events) > 1:
            return
        try:
            while self._events:
                for instruction in self._state.handle(self._events[0], self._now()):
                    self._execute(instruction)
                self._events.popleft()
        except Exception:
            # The state may no longer be true. A successor starts clean, and proves the jobs gone.
            log.critical("stopping after a failure", exc_info=True)
            os._exit(1)

    def _execute(self, instruction: Instruction) -> None:
        starter = self._starter
        match instruction:
            case events.Stage():
                starter.stage(instruction)
            case events.Spawn(key, deadline):
                starter.spawn(key, deadline - self._epoch)
            case events.Collect(key, wanted):
                self._collect(key, wanted)
            case events.Report(key, ended, is_urgent):
                starter.report(key, ended, is_urgent)
            case events.Forget(key):
                starter.forget(key)
            case events.Send(schedd, message, is_urgent):
                self._links.send(schedd, message, is_urgent)
            case events.Extend(key, deadline):
                starter.extend(key, deadline - self._epoch)
            case events.Advertise(ad, parent):
                self._uplink.publish(ad, parent)
            case events.Withdraw(name):
                self._uplink.withdraw("Machine", name)
            case events.Release(claim):
                starter.release(claim)
            case _:
                self._interrupt(instruction)

    def _interrupt(self, instruction: Instruction) -> None:
        starter = self._starter
        match instruction:
            case events.Signal(key, number):
                self._log_signal(key, number)
                starter.signal(key, number)
            case events.Checkpoint(key):
                starter.checkpoint(key)
            case events.Abandon(key):
                starter.abandon(key)
            case events.Exit():
                self._done.set()

    def _log_signal(self, key: events.Key, number: int) -> None:
        if (run := self._state.runs.get(key)) and run.verdict:
            log.info(
                "sending %s to job %d.%d of %s (attempt %d, of %s): %s",
                signal.Signals(number).name,
                *key.attempt[:2],
                key.schedd,
                key.attempt.number,
                run.job.text("Owner"),
                run.verdict.reason,
            )

    def _collect(self, key: events.Key, wanted: events.Wanted) -> None:
        if verdict := self._state.runs[key].verdict:
            job = "job {}.{}".format(*key.attempt)
            log.info("%s of %s is %s: %s", job, key.schedd, verdict.outcome, verdict.reason)
        self._starter.collect(key, wanted)

    def _now(self) -> float:
        """The time of day, on a clock that is never set."""
        return self._epoch + uptime()

    def _needs_link(self, schedd: str) -> bool:
        return self._state.needs_link(schedd) and not self._done.is_set()

    def _answer(self, schedd: str, request: Inspect | ListExecuting) -> object:
        if isinstance(request, ListExecuting):
            return self._state.executing(schedd)
        return self._inspector.answer(schedd, request)

    def _drain(self, _: Connection, request: Drain) -> DrainState:
        self.feed(request)
        return self._state.drain_state()

    def _reconfigure(self) -> None:
        try:
            self._starter.configure()
        except Error as error:
            log.warning("jobs keep their earlier environment: %s", error)
        self.feed(events.Reconfigured(self._daemon.config))
        self._cron.configure(self._daemon.config)
        self._update_status()

    def _add_facts(self, facts: Attrs) -> None:
        self.feed(events.Reconfigured(self._daemon.config, facts))

    def _update_status(self) -> None:
        stats = self._daemon.ad()
        del stats["Name"]
        load = round(os.getloadavg()[0], 1)
        stats |= {"TotalLoadAvg": load} | clock(time.localtime().tm_gmtoff)
        shared = 0.0 if self._daemon.arguments.instance else load
        self.feed(events.StatusUpdated(stats, self._monitor.disk_full, shared))
        self._status_updated = self._now()

    async def _tick(self) -> None:
        daemon = self._daemon
        while True:
            await asyncio.sleep(TICK)
            if daemon.stopping.is_set():
                orphaned = daemon.arguments.parent not in (0, os.getppid())
                self.feed(events.Shutdown(at_once=orphaned or daemon.is_pool_gone))
            self.feed(events.Tick())
            if self._now() - self._status_updated > daemon.config.number("UPDATE_INTERVAL"):
                self._update_status()

    async def _leave_with_the_pool(self) -> None:
        await self._member.wait_until_gone(self._links.are_all_down)
        log.warning("the pool has been deleted: stopping without a drain")
        self.feed(events.Shutdown(at_once=True))

    async def _be_ready(self) -> None:
        await self._uplink.joined.wait()
        self._daemon.set_ready(True)


async def serve(options: WorkerOptions, daemon: Daemon) -> None:
    await Server(options, daemon).run()
