"""How many round trips to the pool one `condor_q` and one `condor_submit` wait for.

A plain user runs each whole process near the pool, and then 50 ms from it. Each user's agent is
where their tools are, and a held job keeps it running. The figure is the difference of the medians,
divided by the delay.
"""

import os
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import median

from benchmarks.delay import ROUND_TRIP, far_from
from benchmarks.sides import Ours

RUNS, WARM_UP = 15, 2
PAUSE = 0.1
"""Seconds after each command, in which the agent logs what was submitted."""
HELD = "request_memory = 1GB\nlog = log\nhold = true\nqueue"
PLAIN = f"executable = /bin/true\ntransfer_executable = false\n{HELD}"
WITH_INPUTS = (
    f"executable = script\ntransfer_input_files = input\nshould_transfer_files = YES\n{HELD}"
)
COMMANDS = {
    "submit round trips": ("condor_submit", "plain.sub"),
    "submit round trips with inputs": ("condor_submit", "inputs.sub"),
    "q round trips": ("condor_q",),
}


def round_trips(side: Ours) -> dict[str, float]:
    Path("plain.sub").write_text(PLAIN)
    Path("inputs.sub").write_text(WITH_INPUTS)
    with far_from(side._pool) as far:
        users = [_timer(side, "near", []), _timer(side, "far", far)]
        figures = {}
        for name, command in COMMANDS.items():
            pairs = [[timed(command) for timed in users] for _ in range(WARM_UP + RUNS)]
            near_time, far_time = map(median, zip(*pairs[WARM_UP:], strict=True))
            figures[name] = (far_time - near_time) / ROUND_TRIP
    return figures


def _timer(side: Ours, user: str, place: list[str]) -> Callable[[Sequence[str]], float]:
    """Times a command of this user, with a script and an input that the schedd has not seen."""
    prefix = [*place, "env", f"CONDORPOOL_POOL={side._pool.profile(user)}"]

    def timed(command: Sequence[str]) -> float:
        Path("script").write_text(f"#!/bin/sh\n# {os.urandom(500).hex()}\n")
        Path("input").write_bytes(os.urandom(4000))
        began = time.monotonic()
        side.run(*prefix, *command)
        seconds = time.monotonic() - began
        time.sleep(PAUSE)
        return seconds

    return timed
