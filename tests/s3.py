"""A real S3 server."""

import http.client
import json
import os
import socket
import subprocess
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from tests.harness import wait_for
from tests.prerequisites import require

KEYS = {"AWS_ACCESS_KEY_ID": "the-key-id", "AWS_SECRET_ACCESS_KEY": "the-secret-key"}


@contextmanager
def seaweedfs(directory, host="127.0.0.1"):
    """Yields the endpoint of a server with the bucket `bucket`. Only S3 listens on `host`."""
    cache = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    weed = Path(os.environ.get("CONDORPOOL_TOOLS") or f"{cache}/condorpool-tools", "s3/bin/weed")
    require(weed.exists(), "SeaweedFS, which `e2e/prepare tests` installs")
    credential = dict(zip(("accessKey", "secretKey"), KEYS.values(), strict=True))
    identity = {"name": "tests", "credentials": [credential], "actions": ["Admin"]}
    (directory / "keys.json").write_text(json.dumps({"identities": [identity]}))
    with ExitStack() as held:
        ports = {
            f"{part}.port{kind}": held.enter_context(
                socket.create_server(("127.0.0.1", 0))
            ).getsockname()[1]
            for part in ("master", "volume", "filer", "s3")
            for kind in ("", ".grpc")
        }
    command = [
        *(weed, "server", "-dir=.", "-ip=127.0.0.1", "-s3", "-s3.config=keys.json"),
        *("-s3.port.iceberg=0", "-master.telemetry=false", f"-s3.ip.bind={host}"),
        *("-master.volumeSizeLimitMB=256", "-volume.max=50", "-volume.minFreeSpace=0"),
        *("-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"),
        *(f"-{name}={port}" for name, port in ports.items()),
    ]
    log = directory / "log"
    with log.open("w") as file:
        server = subprocess.Popen(command, cwd=directory, stdout=file, stderr=file)

    def answers(port, method, path, body=None):
        assert server.poll() is None, log.read_text()
        address = host if port == "s3.port" else "127.0.0.1"
        connection = http.client.HTTPConnection(address, ports[port], timeout=60)
        with suppress(OSError), closing(connection):
            connection.request(method, path, body)
            return connection.getresponse().status < 300

    try:
        wait_for(lambda: answers("filer.port", "PUT", "/buckets/bucket/first", b"x"))
        wait_for(lambda: answers("s3.port", "GET", "/status"))
        yield f"http://{host}:{ports['s3.port']}"
    finally:
        server.kill()
        server.wait()
        for name, port in ports.items():  # it has no option for where these go
            Path(f"/tmp/seaweedfs-{name.partition('.')[0]}-grpc-{port}.sock").unlink(
                missing_ok=True
            )


def bucket(endpoint):
    """A client that shares no code with the worker's."""
    from obstore.store import S3Store

    return S3Store(
        "bucket",
        endpoint=endpoint,
        region="us-east-1",
        access_key_id=KEYS["AWS_ACCESS_KEY_ID"],
        secret_access_key=KEYS["AWS_SECRET_ACCESS_KEY"],
        client_options={"allow_http": True},
    )
