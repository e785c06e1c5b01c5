"""F4: the cost of removing one ad, as the collector grows. `python -m benchmarks.invalidation`

Costs are the collector's CPU time. Each removal is a message of its own, and the next is sent only
when it has been dealt with, so nothing is gained by batching. Each figure is a median of rounds.
"""

import argparse
import asyncio
from itertools import count
from statistics import median

from msgspec import Raw

from benchmarks.collector_rig import collector, print_table
from condorpool.wire.codec import pack
from condorpool.wire.messages.collector import Advertise, Invalidate
from condorpool.wire.messages.shard import Enlist, Join, Update, Updates
from tests.collector.support import WORKER, cpu_seconds, slot

REMOVALS, ROUNDS, BATCH = 2000, 3, 500


async def dynamic_slots(size: int) -> float:
    """A worker withdraws its slots from a shard."""
    async with collector() as rig:
        worker, shard, serials = await rig.dial("shard-0", WORKER), rig.shard_pid(0), count(1)

        def send(names: list[str], **fields: object) -> None:
            updates = [Update("Machine", name, next(serials), **fields) for name in names]
            worker.send(Updates([Raw(pack(update)) for update in updates]))

        async def add(names: list[str]) -> None:
            for start in range(0, len(names), BATCH):
                send(names[start : start + BATCH], parent="slot1@w", changed={"Cpus": 1})
                await worker.call(Enlist())

        worker.send(Join("w", 1, 0.0, "cluster", "token"))
        send(["slot1@w"])
        names = [f"slot1_{number}@w" for number in range(size)]
        await add(names)
        costs, victims = [], names[:: size // REMOVALS]
        for _ in range(ROUNDS):
            before = cpu_seconds(shard)
            for name in victims:
                send([name], gone=True)
                await worker.call(Enlist())  # once enlisted, this only waits for the shard
            costs.append((cpu_seconds(shard) - before) / len(victims))
            assert await rig.count() == 1 + size - len(victims)
            await add(victims)
        return 1e6 * median(costs)


async def advertised(size: int) -> tuple[float, float]:
    """An admin invalidates ads by key; then as many expire."""
    async with collector() as rig:
        main = rig.pool.pid("collector")

        async def add(numbers: range, **attrs: object) -> None:
            for start in range(0, len(numbers), BATCH):
                batch = numbers[start : start + BATCH]
                await rig.call(Advertise([slot("fake", number, **attrs) for number in batch]))

        await add(range(size))
        keyed, expiring, victims = [], [], range(0, size, size // REMOVALS)
        for _ in range(ROUNDS):
            before = cpu_seconds(main)
            for number in victims:
                assert await rig.call(Invalidate("Machine", [f"slot{number}@fake"])) == 1
            keyed.append((cpu_seconds(main) - before) / len(victims))
            await add(victims, ClassAdLifetime=0)
            before = cpu_seconds(main)
            await asyncio.sleep(3.1)
            expiring.append((cpu_seconds(main) - before) / len(victims))
            assert await rig.count() == size - len(victims)
            await add(victims)
        return 1e6 * median(keyed), 1e6 * median(expiring)


async def main(sizes: list[int]) -> None:
    costs = [[await dynamic_slots(size), *await advertised(size)] for size in sizes]
    growth = [last / first for first, last in zip(costs[0], costs[-1], strict=True)]
    rows = [[size, *row] for size, row in zip(sizes, costs, strict=True)]
    print_table(["ads", "withdraw µs", "invalidate µs", "expire µs"], [*rows, ["growth", *growth]])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", nargs="*", type=int, default=[2000, 20_000, 200_000])
    asyncio.run(main(parser.parse_args().sizes))
