"""`condorpool dashboard`: serves a web page of the pool until it is interrupted."""

import signal
import sys
import threading

from condorpool.cli.options import Command, Option, UsageError
from condorpool.client.pool import connect
from condorpool.dashboard.recorder import Recorder
from condorpool.dashboard.server import Server
from condorpool.dashboard.site import routes
from condorpool.errors import Error

COMMAND = Command(
    "condorpool dashboard [options]",
    "Serve a read-only page of the pool on this machine, and print its address, which is a secret.",
    (Option("p|ort", "PORT", "Listen on this port of 127.0.0.1; by default, on any free one"),),
    ("condorpool dashboard", "kubectl condor --pool demo dashboard --port 8080"),
)


def main(argv: list[str]) -> int:
    arguments = COMMAND.parse(argv)
    if arguments.words or not 0 <= (port := arguments.integer("port") or 0) < 2**16:
        raise UsageError("dashboard takes only -port, with a number up to 65535")
    with connect() as pool:
        recorder = Recorder(pool)
        with Server(port, routes(recorder)) as server:
            for number in (signal.SIGINT, signal.SIGTERM):
                signal.signal(number, lambda *_: sys.exit(0))
            threading.Thread(target=server.serve_forever, daemon=True).start()
            print(server.url, flush=True)
            print("Open this address in a browser. Ctrl-C stops the page.", file=sys.stderr)
            recorder.run()
    raise Error("the pool is gone")
