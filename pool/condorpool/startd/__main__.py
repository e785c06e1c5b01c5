from condorpool.daemon.arguments import parse_arguments
from condorpool.daemon.process import run
from condorpool.startd.server import serve
from condorpool.wire.identity import Role

given = parse_arguments()
# The worker changes folder to start each job.
paths = given.dir.resolve(), given.credentials.absolute(), given.settings.absolute()
run(Role.WORKER, serve, given._replace(dir=paths[0], credentials=paths[1], settings=paths[2]))
