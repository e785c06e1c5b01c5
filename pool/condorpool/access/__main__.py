"""`python -m condorpool.access`, with the flags of every daemon. HOME is the lasting home."""

import resource
from functools import partial

from condorpool.access.server import main
from condorpool.daemon.process import run
from condorpool.wire.identity import Role

if __name__ == "__main__":
    run(Role.USER, partial(main, descriptors=resource.getrlimit(resource.RLIMIT_NOFILE)))
