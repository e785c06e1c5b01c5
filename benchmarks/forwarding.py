"""1 GB in and out again through `kubectl condor`, beside a bare `kubectl port-forward`.

    make demo venv && e2e/cluster exec .venv/bin/python -m benchmarks.forwarding

The job is that of `benchmarks.transfers`, timed from the submit until its terminated event. The
bare forward leads to the same pod, and carries as many bytes in and then out, from and to memory.
"""

import argparse
import contextlib
import os
import re
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks import transfers
from benchmarks.peer import time_until
from benchmarks.report import spread

POD, TARGET, TIMEOUT = "pod/demo-schedd-0", 0.7, 600
SINK_AND_SOURCE = """
import os, socket, sys
size, piece = int(sys.argv[1]), os.urandom(1 << 20)
server = socket.create_server(("127.0.0.1", 0))
server.settimeout(60)
print(server.getsockname()[1], flush=True)
peer, left = server.accept()[0], size
while left:
    left -= len(peer.recv(len(piece)) or sys.exit("the sender has left"))
for start in range(0, size, len(piece)):
    peer.sendall(piece[: size - start])
peer.recv(1)
"""


@contextlib.contextmanager
def kubectl(*arguments: str) -> Iterator[str]:
    """Its first line, while it runs."""
    with subprocess.Popen(["kubectl", *arguments], stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().strip()
        finally:
            process.terminate()


def bare(size: int) -> tuple[float, float]:
    """Seconds until all was in, and until it was out again."""
    piece = os.urandom(transfers.PIECE)
    with (
        kubectl("exec", POD, "--", "python", "-c", SINK_AND_SOURCE, str(size)) as port,
        kubectl("port-forward", "--address=127.0.0.1", POD, f":{port}") as said,
        socket.create_connection(("127.0.0.1", re.search(r":(\d+) ", said)[1]), TIMEOUT) as peer,
    ):
        began = time.monotonic()
        for start in range(0, size, len(piece)):
            peer.sendall(piece[: size - start])
        left, arrived = size - len(peer.recv(1)), time.monotonic()
        while left:
            data = peer.recv(len(piece))
            assert data, "the forward was cut"
            left -= len(data)
        return arrived - began, time.monotonic() - began


def run_job(script: str, inputs: str, outputs: str) -> tuple[float, float]:
    """Seconds until the submit has returned, and until the terminated event can be read."""
    job = transfers.JOB.format(script=script, inputs=inputs, outputs=outputs)
    submit, log = ["kubectl", "condor", "--pool=demo", "submit"], Path(f"{outputs}.log")
    os.sync()
    began = time.monotonic()
    subprocess.run(submit, input=job, text=True, check=True, stdout=subprocess.DEVNULL)
    submitted = time.monotonic()
    time_until(lambda: b"\n005 (" in log.read_bytes(), TIMEOUT, 0.02)
    return submitted - began, time.monotonic() - began


def through_the_pool() -> tuple[float, float]:
    with (
        tempfile.TemporaryDirectory() as directory,
        contextlib.chdir(directory),
        transfers.large_round_trip() as job,
    ):
        run_job("touch warm", "", "warm")
        return run_job(*job)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--runs", type=int, default=3)
    runs = []
    for _ in range(parser.parse_args().runs):
        runs.append((*bare(transfers.LARGE_BYTES), *through_the_pool()))
        print(
            "bare {:.1f} and {:.1f} s; ours {:.1f} and {:.1f} s".format(*runs[-1]),
            flush=True,
        )
    bare_in, bare_both, ours_in, ours_both = map(list, zip(*runs, strict=True))
    for title, floor, ours in (("In", bare_in, ours_in), ("In and out", bare_both, ours_both)):
        shares = [a / b for a, b in zip(floor, ours, strict=True)]
        print(f"{title}: bare {spread(floor)} s; ours {spread(ours)} s; {spread(shares)} as fast")
    print(f"The target, for in and out, is {TARGET}")


if __name__ == "__main__":
    main()
