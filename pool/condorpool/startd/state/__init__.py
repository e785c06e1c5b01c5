"""A worker's decisions: events in, instructions out, and time as an argument. No I/O."""

from condorpool.startd.state.worker import Identity, WorkerState

__all__ = ["Identity", "WorkerState"]
