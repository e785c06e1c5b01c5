"""Estimate pi with a function that runs on the pool.

condorpool local -- python examples/executor.py
"""

import random
from concurrent.futures import as_completed

import condorpool

TASKS, DARTS = 16, 100_000


def hits(seed: int) -> int:
    """How many darts, thrown at the unit square, land within the unit circle."""
    chance = random.Random(seed)
    return sum(chance.random() ** 2 + chance.random() ** 2 < 1 for _ in range(DARTS))


if __name__ == "__main__":
    with condorpool.Executor({"request_memory": "100MB"}) as executor:
        futures = [executor.submit(hits, seed) for seed in range(TASKS)]
        total = sum(future.result() for future in as_completed(futures))
    print(f"pi is about {4 * total / (TASKS * DARTS):.2f}")
