from condorpool.daemon.process import run
from condorpool.negotiator.server import serve
from condorpool.wire.identity import Role

run(Role.NEGOTIATOR, serve)
