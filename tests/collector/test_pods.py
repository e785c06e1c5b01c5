"""A collector of several pods, each on a loopback address of its own, and pods that are fenced."""

import asyncio
import os
import shutil
import signal
import socket
from contextlib import contextmanager

import pytest
from msgspec import Raw
from msgspec.structs import replace

from condorpool.daemon.uplink import Feed, Uplink
from condorpool.daemon.uplink.placement import home_of
from condorpool.wire import sockets
from condorpool.wire.address import Address
from condorpool.wire.codec import pack
from condorpool.wire.connection import Routes
from condorpool.wire.errors import Refused, Unreachable
from condorpool.wire.messages.collector import (
    Advertise,
    ConnectBack,
    Drain,
    DrainState,
    GetSettings,
    Invalidate,
    PushSettings,
    QueryAds,
)
from condorpool.wire.messages.shard import Join, Register, Update, Updates
from condorpool.wire.settings import CLUSTER
from tests.collector.support import SCHEDD, WORKER, Mirror, Rig, eventually, name_on, slot
from tests.harness import DEADLINE
from tests.negotiator.support import sleepers

pytestmark = pytest.mark.live
A, B = name_on(0, 2), name_on(1, 2)
POD = "collector-1"


def on(host, address):
    return str(Address.parse(address)._replace(host=host))


def start_pod(rig, host="127.0.0.2", instance="first"):
    """From the settings file, which is stale and does not name it."""
    pool = rig.pool
    flags = [f"--name={POD}", f"--dir={pool.state(POD)}", f"--bind={host}"]
    pool.processes.start(POD, [*pool.commands["collector"], *flags, f"--instance={instance}"])


async def push_map(rig, *shard_pods, pods=2, host="127.0.0.2", **fields):
    hosts, network = ["127.0.0.1", host], rig.pool.layout.settings.networks[CLUSTER]
    shards = [on(hosts[pod], network.shards[index]) for index, pod in enumerate(shard_pods)]
    collectors = [on(host, network.collector) for host in hosts] if pods > 1 else []
    networks = {CLUSTER: replace(network, shards=shards, collectors=collectors)}
    return await rig.push_fields(networks=networks, shard_pods=list(shard_pods), **fields)


async def grow(rig):
    """Add a pod, and move shard 1 to it, in the operator's order."""
    await push_map(rig, 0, 0)
    start_pod(rig)
    await rig.until(f'Name == "{POD}" && CollectorPod == 1 && ShardProcesses == 0', "Collector")
    await eventually((rig.pool.state(POD) / "ready").exists)
    return await push_map(rig, 0, 1)


def shard_pid(rig):
    return int((rig.pool.state(POD) / "shard-1.pid").read_text())


@contextmanager
def frozen(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


async def test_a_pod_comes_and_goes_and_no_worker_is_lost_or_repeated(make_rig):
    rig = await make_rig(collector={"shards": 2})
    names = [f"w{index}" for index in range(8)]
    workers = [await rig.worker(name) for name in names]
    slots, mirror = sorted(f"slot1@{name}" for name in names), rig.follow()
    await eventually(lambda: sorted(mirror.ads) == slots)

    async def watch():
        for version in range(10**6):
            assert await rig.names() == slots
            assert await rig.count() == len(slots)
            workers[version % 8].publish(slot(names[version % 8], Version=version))
            await asyncio.sleep(0.02)

    async def settled():
        assert not watcher.done(), watcher.result()
        ads = await rig.ads("Collector", "ShardIndex >= 0")
        held = sorted((ad["CollectorPod"], ad["ShardIndex"], ad["Workers"]) for ad in ads)
        homes = [home_of(name, rig.pool.layout.settings) for name in names]
        return held == sorted((*place, homes.count(place)) for place in set(homes))

    watcher = rig.spawn(watch())
    generation = await grow(rig)
    await eventually(settled)
    await rig.until("Shards == 2 && ShardsReady == 2 && ShardsStarting == 0", "Collector")
    await rig.until_listed(["collector", POD, "shard-0", f"shard-1@{POD}"], "Collector")
    assert await rig.ads("Collector", f"ConfigGeneration != {generation}") == []
    await push_map(rig, 0)
    await eventually(settled)
    await push_map(rig, 0, pods=1)
    assert await rig.names("Collector") == ["collector", "shard-0"]
    assert rig.pool.kill(POD, signal.SIGTERM) == 0
    assert await settled() and not any(change.gone for change in mirror.changes)
    watcher.cancel()
    workers[0].publish(slot(names[0], "last"))
    await eventually(lambda: f"slotlast@{names[0]}" in mirror.ads)


async def test_a_retiring_shard_of_another_pod_serves_through_every_restart_and_silence(make_rig):
    rig, asked, routes = await make_rig(collector={"shards": 2}), asyncio.Queue(), Routes()
    await grow(rig)
    routes.on(ConnectBack, lambda _, request: asked.put_nowait(request))
    routes.on(Drain, lambda _, drain: DrainState(True, drain.by, True, "b"))
    member, shards = rig.member(B), rig.pool.layout.settings.networks[CLUSTER].shards
    member.detours[on("127.0.0.1", shards[1])] = str(rig.pool.address("schedd-0"))  # closed
    stuck = rig.start(member, slot(B), routes=routes)
    await rig.worker(A)
    await rig.until_listed([f"slot1@{A}", f"slot1@{B}"])
    await push_map(rig, 0, 0)
    rig.pool.layout.publish(rig.pool.layout.settings)
    await rig.until("CollectorPod == 1 && Retiring && Workers == 1", "Collector")
    generation, pid = await rig.push_fields(closed_schedds=["x"]), shard_pid(rig)
    await eventually(lambda: member.settings.generation == generation)

    rig.pool.kill("collector")
    shutil.rmtree(rig.pool.state("collector"))
    stuck.publish(slot(B, Alone=True))
    await asyncio.to_thread(rig.pool.start, "collector")
    assert await rig.count("Alone") == 1 and shard_pid(rig) == pid
    await rig.until(f'Name == "collector" && ConfigGeneration == {generation}', "Collector")

    mirror, schedd = rig.follow(), Uplink(rig.member("schedd-0", SCHEDD))
    rig.push_async_callback(schedd.close)
    await eventually(lambda: mirror.shards == {f"slot1@{A}": 0, f"slot1@{B}": 1})

    async def connects():
        return await schedd.reverse_connect(B, 1) is None

    await eventually(connects)
    assert (await asked.get()).schedd == "schedd-0"
    assert (await rig.call(Drain(B, "admin"))).incarnation == "b"
    with pytest.raises(Refused, match="belongs to a running daemon"):
        await rig.call(Advertise([slot(B)]))

    query = QueryAds(["Machine"], projection=["Machine"])
    for silent in (pid, rig.pool.pid(POD)):
        with frozen(silent):
            assert await rig.query(query) == ([{"Machine": A}], [1])
        await rig.until_count(2)
    assert await rig.call(Invalidate("Machine", [f"slot1@{B}"])) == 1
    member.detours.clear()
    await rig.until(f'Name == "{POD}" && ShardProcesses == 0', "Collector")


async def test_a_fenced_pod_is_left_at_once_though_its_connections_seem_well(make_rig):
    rig = await make_rig(collector={"shards": 2}, config={"CCB_HEARTBEAT_INTERVAL": 1000})
    await grow(rig)
    asked, routes, mirror = asyncio.Queue(), Routes(), Mirror()
    routes.on(ConnectBack, lambda _, request: asked.put_nowait(request))
    worker, schedd = rig.member(B), rig.member("schedd-0", SCHEDD)
    follower = rig.member("negotiator", None)
    uplink, brokers = rig.start(worker, slot(B), routes=routes), Uplink(schedd)
    rig.push_async_callback(brokers.close)
    rig.spawn(Feed(follower, ["Machine"], mirror.apply).run())
    await eventually(lambda: mirror.ads)
    await brokers.reverse_connect(B, 1)
    await asked.get()

    # The old pod stays, silent. For the daemons, the same address leads to a new one.
    old, before = rig.pool.processes.children.pop(POD), rig.pool.layout.settings
    rig.callback(old.wait)
    rig.callback(old.kill)
    with frozen(shard_pid(rig)), frozen(old.pid):
        rig.pool.state(POD).rename(rig.pool.state("old"))
        start_pod(rig, "127.0.0.3", "second")
        generation = await push_map(rig, 0, 1, host="127.0.0.3", fenced={POD: ["first"]})
        address = before.networks[CLUSTER].shards[1]
        for member in (worker, schedd, follower):
            member.detours[address] = on("127.0.0.3", address)
            member.adopt(replace(before, generation=generation, fenced={POD: ["first"]}))
        uplink.publish(slot(B, Fresh=True))
        await rig.until("Fresh")
        await eventually(lambda: mirror.ads.get(f"slot1@{B}", {}).get("Fresh"))
        await brokers.reverse_connect(B, 1)
        await asked.get()
    assert await asyncio.to_thread(old.wait, DEADLINE) == 1
    assert "has been replaced by another" in rig.pool.log(POD)


async def test_jobs_run_on_while_their_shard_moves_and_start_through_the_new_pod(make_pool):
    pool = make_pool(collector={"shards": 1}).start()
    first = pool.submit(sleepers(1))
    pool.job_when(first, "JobStatus == 2")
    async with Rig(pool) as rig:
        await push_map(rig, 0)
        start_pod(rig)
        await rig.until(f'Name == "{POD}"', "Collector")
        await push_map(rig, 1)
        await rig.until_listed(["collector", POD, f"shard-0@{POD}"], "Collector")
    assert pool.finished(pool.submit("executable = /bin/true\nqueue"))["ExitCode"] == 0
    assert pool.jobs(f"ClusterId == {first} && JobStatus == 2 && NumJobStarts == 1")


async def test_a_shard_refuses_a_daemon_of_another_pool_but_not_one_that_names_none(rig):
    async def join(pool):
        connection = await rig.dial("shard-0", WORKER)
        connection.send(Join(A, 1, 0.0, CLUSTER, "token", pool))
        await connection.call(Register())

    await join("")
    with pytest.raises(Unreachable, match="another pool"):
        await join("deleted")
    ghost = rig.member(B, settings=replace(rig.pool.layout.settings, uid="deleted"))
    with pytest.raises(Unreachable, match="another pool"):
        await Uplink(ghost, token="secret")._settle()


async def test_a_worker_of_a_lost_pod_gets_the_new_map_from_another_pods_shard(make_rig):
    rig = await make_rig(collector={"shards": 2})
    await push_map(rig, 0, 1)
    member = rig.member(B)
    member.detours[member.network.collector] = member.network.shards[1]  # where nothing listens
    await push_map(rig, 0, 0)
    generation = rig.pool.layout.settings.generation
    await rig.until(f'Name == "shard-0" && ConfigGeneration == {generation}', "Collector")
    rig.start(member, slot(B))
    await rig.until_listed([f"slot1@{B}"])


async def test_a_map_with_a_shard_on_no_pod_is_refused(rig):
    current = rig.pool.layout.settings
    for shard_pods in ([0], [0, 1], [0, -1]):
        with pytest.raises(Refused, match="pod"):
            await rig.call(PushSettings(replace(current, generation=99, shard_pods=shard_pods)))
    assert await rig.call(GetSettings()) == current


async def test_a_dial_that_is_tied_to_a_dead_pod_is_overtaken(rig, monkeypatch):
    """A listener whose backlog is full drops packets, as a dead node does."""
    dead = rig.enter_context(socket.create_server(("127.0.0.1", 0), backlog=0))
    rig.enter_context(socket.create_connection(dead.getsockname()))
    service, connect = [Address(*dead.getsockname())], sockets.connect
    monkeypatch.setattr(sockets, "CONNECT_TIMEOUT", 2 * DEADLINE)
    monkeypatch.setattr(sockets, "connect", lambda live: connect((service or [live]).pop()))
    await asyncio.wait_for(rig.dial("collector"), DEADLINE)
    assert not service


async def test_copies_on_two_nodes_are_told_apart_by_their_senders_clock(rig):
    connection, mirror = await rig.dial("shard-0", WORKER), rig.follow()
    connection.send(Join(A, 1, 0.0, CLUSTER, "token", joined=5.0))
    connection.send(Updates([Raw(pack(Update("Machine", f"slot1@{A}", 1)))]))
    await connection.call(Register())
    assert (await eventually(lambda: mirror.changes))[0].since == 5.0
