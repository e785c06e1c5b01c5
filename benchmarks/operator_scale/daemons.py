"""Stand-ins for a large pool's collector, negotiator and schedd, on the real wire protocol.

Every worker is busy, with a core to spare but too little memory for any idle job. So the
autoscaler has to try every autocluster on every worker.
"""

from collections.abc import AsyncIterator
from pathlib import Path

from benchmarks.operator_scale.objects import uid_of
from condorpool.classad import Attrs, Expr
from condorpool.errors import Error
from condorpool.job import Status
from condorpool.wire.address import COLLECTOR_PORT
from condorpool.wire.connection import Connection, Routes
from condorpool.wire.identity import tls_context
from condorpool.wire.listener import Listener
from condorpool.wire.messages import collector, negotiator, queue
from condorpool.wire.settings import Settings

HOSTS = {"collector": "127.0.0.2", "negotiator": "127.0.0.3", "schedd": "127.0.0.4"}
AUTOCLUSTERS, IDLE_IN_EACH, JOBS_ON_EACH, ADS_IN_A_PAGE = 100, 1000, 3, 500


class Daemons:
    """The workers' ads, and the answers that follow from them."""

    def __init__(self, workers: list[str], settings: Settings) -> None:
        self.slots = {name: _slot(name, number) for number, name in enumerate(workers)}
        self._settings = settings
        self._routes = routes = Routes()
        routes.on(collector.QueryAds, self._ads)
        routes.on(collector.GetSettings, lambda *_: self._settings)
        routes.on(collector.PushSettings, self._push)
        routes.on(collector.Advertise, lambda *_: None)
        routes.on(collector.Invalidate, lambda *_: 0)
        routes.on(collector.Drain, self._drain)
        routes.on(queue.CountJobs, lambda *_: {Status.IDLE.value: AUTOCLUSTERS * IDLE_IN_EACH})
        routes.on(queue.BusyWorkers, self._busy)
        routes.on(negotiator.QueryDemand, lambda *_: [*map(_want, range(AUTOCLUSTERS))])
        routes.on(negotiator.QueryBounds, lambda _, query: [[] for _ in query.jobs])

    def listen(self, role: str, credential: Path) -> Listener:
        tls = tls_context(credential, server=True)
        return Listener(HOSTS[role], COLLECTOR_PORT, self._routes, lambda: tls, lambda _: "")

    async def _ads(self, _: Connection, query: collector.QueryAds) -> AsyncIterator[object]:
        ads: list[Attrs] = [
            {"MyType": "Collector", "Name": "collector", "Shards": 1},
            {"MyType": "Collector", "Name": "shard-0", "ShardIndex": 0},
            {"MyType": "Negotiator", "Name": "negotiator"},
            {"MyType": "Scheduler", "Name": "schedd-0"},
        ]
        if "Machine" in query.types:
            ads = list(self.slots.values()) if query.projection else []
        current = {"ConfigGeneration": self._settings.generation}
        for start in range(0, len(ads), ADS_IN_A_PAGE):
            yield collector.AdPage([ad | current for ad in ads[start : start + ADS_IN_A_PAGE]])

    def _push(self, _: Connection, push: collector.PushSettings) -> int:
        self._settings = push.settings
        return push.settings.generation

    def _drain(self, _: Connection, drain: collector.Drain) -> collector.DrainState:
        if drain.machine not in self.slots:
            raise Error("no such worker is connected")
        slot, by = self.slots[drain.machine], "" if drain.cancel else drain.by
        slot |= {"DrainedBy": by, "DrainReason": drain.reason}
        return collector.DrainState(bool(by), by, not slot["NumJobs"], "first")

    def _busy(self, *_: object) -> dict[str, str]:
        return {ad["WorkerInstance"]: name for name, ad in self.slots.items() if ad["NumJobs"]}


def _slot(name: str, number: int) -> Attrs:
    return {
        "MyType": "Machine",
        "Machine": name,
        "WorkerGroup": "default",
        "WorkerInstance": uid_of(name),
        "SlotID": 1,
        "State": "Unclaimed",
        "Cpus": 1,
        "TotalCpus": JOBS_ON_EACH + 1,
        "Memory": 128,
        "Disk": 10**7 + number,
        "GPUs": 0,
        "NumClaims": JOBS_ON_EACH,
        "NumJobs": JOBS_ON_EACH,
        "JobIsolation": "landlock",
        "RecentDaemonCoreDutyCycle": 1 / (number + 2),
    }


def _want(number: int) -> negotiator.ResourceRequest:
    ad = {"Owner": "alice", "Requirements": Expr("true"), "RequestMemory": 1024 + number}
    return negotiator.ResourceRequest(number, IDLE_IN_EACH, ad=ad)
