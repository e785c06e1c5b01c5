"""Workloads that move many small files, or one large one, between the submitter and a job.

The content is random and new, so no cache has it. What comes back is compared after the timing.
"""

import hashlib
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.peer import time_until
from benchmarks.sides import TIMEOUT, Side

FILES, FILE_BYTES, LARGE_BYTES = 8000, 200, 10**9
PIECE = 1 << 20
JOB = """\
executable = /bin/sh
transfer_executable = false
arguments = "-c '{script}'"
should_transfer_files = YES
transfer_input_files = {inputs}
transfer_output_files = {outputs}
request_memory = 128
request_disk = 3GB
log = {outputs}.log
output = {outputs}.out
queue
"""


def run_job(side: Side, script: str, inputs: str, outputs: str) -> tuple[float, float]:
    """When, by the wall clock, the submit began and the terminated event could be read."""
    log = Path(f"{outputs}.log")
    os.sync()  # what the benchmark itself has written is neither side's cost
    began = time.time()
    side.run("condor_submit", stdin=JOB.format(script=script, inputs=inputs, outputs=outputs))
    time_until(lambda: log.exists() and b"\n005 (" in log.read_bytes(), TIMEOUT, 0.005)
    return began, time.time()


def warm_up(side: Side) -> None:
    """No timed job is a pool's first."""
    run_job(side, "touch warm", "", "warm")


def many_outputs(side: Side) -> dict[str, float]:
    """From the job's start by its own clock, as a late execute event would flatter a side."""
    Path("whole").write_bytes(content := os.urandom(FILES * FILE_BYTES))
    warm_up(side)
    script = f"date +%s.%N; mkdir pieces; split -a 4 -b {FILE_BYTES} whole pieces/"
    _, ended = run_job(side, script, "whole", "pieces")
    pieces = [path.read_bytes() for path in sorted(Path("pieces").iterdir())]
    assert len(pieces) == FILES and b"".join(pieces) == content
    return {"many outputs": ended - float(Path("pieces.out").read_text())}


def many_inputs(side: Side) -> dict[str, float]:
    pieces = [os.urandom(FILE_BYTES) for _ in range(FILES)]
    os.mkdir("pieces")
    for number, piece in enumerate(pieces):
        Path(f"pieces/{number:05}").write_bytes(piece)
    warm_up(side)
    began, ended = run_job(side, "cat pieces/* > whole", "pieces", "whole")
    assert Path("whole").read_bytes() == b"".join(pieces)
    return {"many inputs": ended - began}


@contextmanager
def large_round_trip() -> Iterator[tuple[str, str, str]]:
    """The script, input and output of a job that is to be run within the block.

    It adds a byte. Otherwise our spool would have the output, and that would not be sent.
    """
    expected = hashlib.sha256()
    with open("sent", "wb") as file:
        for start in range(0, LARGE_BYTES, PIECE):
            file.write(piece := os.urandom(min(PIECE, LARGE_BYTES - start)))
            expected.update(piece)
    expected.update(b"\n")
    yield "mv sent returned; echo >> returned", "sent", "returned"
    with open("returned", "rb") as returned:
        assert hashlib.file_digest(returned, "sha256").digest() == expected.digest()


def large_file(side: Side) -> dict[str, float]:
    with large_round_trip() as job:
        warm_up(side)
        began, ended = run_job(side, *job)
    return {"large file": ended - began}
