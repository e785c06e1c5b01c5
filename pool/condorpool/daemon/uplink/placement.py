"""Which shard a daemon belongs to.

Rendezvous hashing: a new shard takes an even part from each of the others, and nobody else moves.
"""

from hashlib import blake2b

OVERLAP = 5.0
"""Seconds for which a daemon that moves is on both shards, so that no query can miss it."""


def shard_of(name: str, shards: int) -> int:
    return max(range(shards), key=lambda i: blake2b(f"{i} {name}".encode(), digest_size=8).digest())
