"""The operator's memory and stalls, with one pool of many pods on half as many nodes.

The operator's real process runs against a real API server, in a network of its own, which takes
root. Kubelets, the StatefulSet controller and the pool's daemons are stand-ins. A stall is the
operator's CPU time between two answers to `/healthz`, which is asked every 10 ms.
"""

import argparse
import asyncio
import contextlib
import http.client
import multiprocessing
import re
import sys
import time
from collections.abc import AsyncIterator, Iterator
from multiprocessing.sharedctypes import Synchronized
from pathlib import Path
from subprocess import Popen
from tempfile import TemporaryDirectory

import aiohttp
import msgspec
import yaml

from benchmarks.operator_scale.control_plane import ControlPlane, control_plane, running, until
from benchmarks.operator_scale.daemons import HOSTS, Daemons
from benchmarks.operator_scale.objects import REVISION, copy_of, first_node, first_pod
from benchmarks.peer import new_network
from condorpool.spec import API_VERSION, KIND
from condorpool.wire.settings import Settings
from condorpool_operator.endpoints import HEALTH_PORT, METRICS_PORT
from condorpool_operator.kube.objects import Kind, Object, name_of, secret_files
from tests.collector.support import cpu_seconds

CRD = Path(__file__).parents[2] / "charts/condorpool/files/crd.yaml"
NAMESPACE, GROUP = "default", "demo-worker-default"
POOL = Kind.POOL.path(NAMESPACE, "demo")
STEADY_SECONDS, SCRAPE_PERIOD = 10, 3


def probe(pid: int, longest: Synchronized) -> None:
    """Runs in a process of its own, so that the stand-ins do not delay it."""
    connection, last = http.client.HTTPConnection("127.0.0.1", HEALTH_PORT), cpu_seconds(pid)
    while True:
        connection.request("GET", "/healthz")
        connection.getresponse().read()
        before, last = last, cpu_seconds(pid)
        with longest.get_lock():
            longest.value = max(longest.value, last - before)
        time.sleep(0.01)


async def metric(name: str) -> float:
    async with aiohttp.request("GET", f"http://127.0.0.1:{METRICS_PORT}/metrics") as answer:
        return float(re.search(rf"^condorpool_operator_{name} (.*)", await answer.text(), re.M)[1])


class Scenario:
    """The cluster's side of the benchmark."""

    def __init__(self, plane: ControlPlane, directory: Path, pods: int) -> None:
        self._plane, self._directory, self._pods = plane, directory, pods
        self._present = pods
        self._longest = multiprocessing.Value("d")

    async def run(self) -> None:
        await self._make_pool()
        with self._operator() as self._process:
            await until(lambda: metric("leader"))
            prober = multiprocessing.Process(target=probe, args=(self._process.pid, self._longest))
            prober.start()
            try:
                async with asyncio.TaskGroup() as tasks:
                    chores = [tasks.create_task(each()) for each in (self._scrape, self._control)]
                    await self._phases()
                    for chore in chores:
                        chore.cancel()
            finally:
                prober.kill()
            print(f"Failed passes: {await metric('reconcile_errors_total'):.0f}. It still leads.")

    async def _phases(self) -> None:
        plane, pods = self._plane, self._pods
        print("Phase         Wall s   CPU s  Passes  Longest stall, ms  Peak RSS, MB")
        async with self._phase("first list"):
            await self._until_group("ready", pods)
            await self._until_counted(pods)
        async with self._phase("steady"):
            await asyncio.sleep(STEADY_SECONDS)
        async with self._phase("all change"):
            await plane.store(Kind.POD, (self._pod(n, restarts=1) for n in range(pods)))
            await plane.store(Kind.POD, [self._pod(1, problem="Changed")])
            await self._until_group("problem", "Changed: ")
        async with self._phase("410, relist"):
            with plane.watches_down():
                await self._remove_above(pods - pods // 100)
                await plane.store(Kind.POD, [self._pod(1, problem="Missed")])
            await self._until_group("problem", "Missed: ")
            assert plane.expired, "no watch has expired"
        await self._until_counted(self._present)
        async with self._phase("scale down"):
            await plane.patch(POOL, {"spec": _spec(pods // 2)})
            for number in range(pods - pods // 10, self._present):
                self._daemons.slots[f"{GROUP}-{number}"] |= {"NumJobs": 0, "NumClaims": 0}
            await self._until_counted(pods - pods // 10)
            await self._until_group("draining", pods - pods // 10 - pods // 2)

    @contextlib.asynccontextmanager
    async def _phase(self, name: str) -> AsyncIterator[None]:
        pid, passes = self._process.pid, await metric("reconcile_seconds_count")
        began, cpu = time.monotonic(), cpu_seconds(pid)
        yield
        wall, cpu = time.monotonic() - began, cpu_seconds(pid) - cpu
        passes = await metric("reconcile_seconds_count") - passes
        with self._longest.get_lock():
            stall, self._longest.value = 1000 * self._longest.value, 0
        peak = int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1])
        figures = f"{wall:8.1f}{cpu:8.1f}{passes:8.0f}{stall:19.0f}{peak * 1024 / 1e6:14.0f}"
        print(f"{name:12}{figures}", flush=True)

    @contextlib.contextmanager
    def _operator(self) -> Iterator[Popen[bytes]]:
        env = {"CONDORPOOL_IMAGE": "example.org/condorpool:1", "POD_NAME": "operator"}
        env |= {"KUBECONFIG": str(self._directory / "kubeconfig"), "POD_NAMESPACE": NAMESPACE}
        log = self._directory / "operator.log"
        try:
            with running(log, sys.executable, "-m", "condorpool_operator", env=env) as process:
                yield process
        except BaseException:
            print(log.read_text()[-3000:], file=sys.stderr)
            raise

    async def _make_pool(self) -> None:
        """An earlier operator makes the pool's objects, from which the pods are made."""
        plane = self._plane
        await plane.create(Kind.CRD.path(""), yaml.safe_load(CRD.read_text()))
        account = {"metadata": {"name": "default"}}
        await plane.create(f"/api/v1/namespaces/{NAMESPACE}/serviceaccounts", account)
        pool = {"apiVersion": API_VERSION, "kind": KIND, "metadata": {"name": "demo"}}
        pool["spec"] = _spec(self._pods)
        await until(lambda: plane.create(Kind.POOL.path(NAMESPACE), pool))
        with self._operator():
            await self._until_group("replicas", self._pods)
        config = await plane.get(Kind.CONFIG_MAP.path(NAMESPACE, "demo-config"))
        settings = msgspec.json.decode(config["data"]["settings.json"], type=Settings)
        self._daemons = Daemons([f"{GROUP}-{n}" for n in range(self._pods)], settings)
        for role, host in HOSTS.items():
            await first_pod(plane, await self._observe(f"demo-{role}"), host)
            secret = await plane.get(Kind.SECRET.path(NAMESPACE, f"demo-{role}"))
            (credential := self._directory / role).mkdir()
            for name, text in secret_files(secret).items():
                (credential / name).write_text(text)
            self._daemons.listen(role, credential)
        node, nodes = await first_node(plane), self._pods // 2
        await plane.store(Kind.NODE, (copy_of(node, f"node-{n}") for n in range(1, nodes)))
        self._model = await first_pod(plane, await self._observe(GROUP), "10.244.0.2")
        await plane.remove(Kind.POD, [self._model])
        await plane.store(Kind.POD, map(self._pod, range(self._pods)))
        sizes = [len(msgspec.json.encode(each)) for each in (self._model, node)]
        print(f"{self._pods:,} pods of {sizes[0]:,} bytes, and {nodes:,} nodes of {sizes[1]:,}")

    def _pod(self, number: int, restarts: int = 0, problem: str = "") -> Object:
        pod = copy_of(self._model, f"{GROUP}-{number}")
        container = pod["status"]["containerStatuses"][0] | {"restartCount": restarts}
        if problem:
            container["state"] = {"waiting": {"reason": problem}}
        return pod | {
            "spec": pod["spec"] | {"nodeName": f"node-{number // 2}"},
            "status": pod["status"] | {"containerStatuses": [container]},
        }

    async def _remove_above(self, count: int) -> None:
        pods = [self._pod(number) for number in range(count, self._present)]
        self._present -= len(pods)
        for pod in pods:
            del self._daemons.slots[name_of(pod)]
        await self._plane.remove(Kind.POD, pods)

    async def _observe(self, name: str) -> Object:
        path = Kind.STATEFUL_SET.path(NAMESPACE, name)
        generation = (await self._plane.get(path))["metadata"]["generation"]
        status = {"observedGeneration": generation, "updateRevision": REVISION}
        return await self._plane.patch(f"{path}/status", {"status": status})

    async def _control(self) -> None:
        """The StatefulSet controller's part in scaling down."""
        while True:
            await self._remove_above((await self._observe(GROUP))["spec"]["replicas"])
            await asyncio.sleep(0.3)

    async def _scrape(self) -> None:
        while True:
            assert await metric("leader")
            await asyncio.sleep(SCRAPE_PERIOD)

    async def _until_group(self, field: str, value: object) -> None:
        async def is_shown() -> bool:
            return (await self._plane.get(POOL))["status"]["workers"]["default"][field] == value

        await until(is_shown)

    async def _until_counted(self, pods: int) -> None:
        async def is_shown() -> bool:
            return (await self._plane.get(POOL))["status"]["replicas"] == pods

        await until(is_shown)


def _spec(workers: int) -> Object:
    resources = {"limits": {"cpu": 4, "memory": "8Gi"}}
    group = {"autoscale": {"min": workers, "max": workers}, "resources": resources}
    return {"collector": {"shards": 1}, "workers": {"default": group}}


async def measure(pods: int) -> None:
    with TemporaryDirectory(prefix="condorpool-bench-") as directory:
        async with control_plane(Path(directory)) as plane:
            await Scenario(plane, Path(directory), pods).run()


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.operator_scale", description=__doc__)
    parser.add_argument("--pods", type=int, default=10_000)
    pods = parser.parse_args().pods
    if pods < 100:
        parser.error("--pods must be at least 100")
    new_network()
    asyncio.run(measure(pods))


if __name__ == "__main__":
    main()
