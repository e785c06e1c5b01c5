"""Killed and frozen processes, slow readers, and what the negotiator's feed makes of them."""

import os
import signal
from pathlib import Path

import pytest

from condorpool.wire.messages.collector import QueryAds
from tests.collector.support import eventually, name_on, resident_bytes, slot, start_loadgen

pytestmark = pytest.mark.live
A, B = name_on(0, 2), name_on(1, 2)


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


async def test_200_workers_are_listed_again_after_a_shard_and_the_collector_are_killed(make_rig):
    rig = await make_rig(collector={"shards": 2})
    mirror = rig.follow()
    start_loadgen(rig.pool, "--workers=200")
    await eventually(lambda: len(mirror.ads) == 200)

    os.kill(rig.shard_pid(1), signal.SIGKILL)
    await rig.until("ShardRestarts == 1 && ShardsReady == 2", "Collector")
    await rig.until_count(200)

    shards = [rig.shard_pid(0), rig.shard_pid(1)]
    rig.pool.kill("collector")
    await eventually(lambda: not any(map(is_running, shards)) and not mirror.ads)
    rig.pool.start("collector")
    await rig.until_count(200)
    await eventually(lambda: len(mirror.ads) == 200 and mirror.feed.synced)

    shards = [rig.shard_pid(0), rig.shard_pid(1)]
    assert rig.pool.kill("collector", signal.SIGTERM) == 0
    assert not any(map(is_running, shards))


async def test_a_frozen_shard_makes_answers_partial_and_delays_no_other_change(rig):
    await rig.worker(A)
    worker, mirror = await rig.worker(B), rig.follow()
    await eventually(lambda: len(mirror.ads) == 2)
    os.kill(frozen := rig.shard_pid(0), signal.SIGSTOP)
    rig.callback(os.kill, frozen, signal.SIGCONT)
    worker.publish(slot(B, Fresh=True))
    await eventually(lambda: mirror.ads[f"slot1@{B}"].get("Fresh"))
    assert mirror.changes[-1].changed == {"Fresh": True}
    assert await rig.query(QueryAds(["Machine"], projection=["Machine"])) == ([{"Machine": B}], [0])


async def test_a_reader_that_stops_reading_grows_no_process(rig):
    worker = await rig.worker(A)
    worker.publish(slot(A, Bulk="x" * 100_000))
    for number in range(2000):
        worker.publish(slot(A, f"1_{number}"), parent=f"slot1@{A}")
    await rig.until_count(2001)
    pids = [rig.pool.pid("collector"), rig.shard_pid(0)]
    before = sum(map(resident_bytes, pids))
    with rig.pool.connect("collector") as reader:
        answer = reader.stream(QueryAds(["Machine"]))  # 200 MB
        seen = len(next(answer).ads)
        quick = (await rig.admin()).stream(QueryAds(["Machine"]))
        assert sum([len(page.ads) async for page in quick]) == 2001
        assert sum(map(resident_bytes, pids)) - before < 20 << 20
        assert seen + sum(len(page.ads) for page in answer) == 2001
