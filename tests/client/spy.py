"""Runs a tool, and tells what it sent and what it imported."""

import json
import sys

SPY = """
import os, signal, sys
from condorpool.cli.main import run
from condorpool.wire import codec
from condorpool.wire.frame_socket import FrameSocket

def write(self, data, timeout, write=FrameSocket.write):
    reader = codec.FrameReader()
    tags = [frame.kind for frame in reader.feed(codec.GREETING + data) if frame.number]
    write(self, data, timeout)
    if tags:
        writes.append(tags)
    if tags == ["Submit"] and (victim := os.environ.pop("KILL_AT_SUBMIT", "")):
        self.read(60)  # the answer, which is so lost
        os.kill(int(victim), signal.SIGKILL)

writes, FrameSocket.write = [], write
status = run("condorpool", sys.argv[1:])
modules = list(sys.modules)
import json
with open("spied", "w") as file:
    json.dump({"writes": writes, "modules": modules}, file)
sys.exit(status)
"""


def spied(pool, *argv, **options):
    """A tool's output, the requests in each of its writes, and the modules that it imported."""
    done = pool.run(sys.executable, "-c", SPY, *argv, **options)
    seen = json.loads((pool.work / "spied").read_text())
    return done, seen["writes"], set(seen["modules"])
