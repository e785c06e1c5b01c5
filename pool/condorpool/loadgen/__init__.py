"""Thousands of simulated workers in one process: `python -m condorpool.loadgen --help`.

They speak the real protocol to shards and schedds, each over its own connections. They run no
program: a job "succeeds" after a set time. Never point them at a pool with real work in its queue.
"""
