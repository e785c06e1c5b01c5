"""A private image registry on the embedded node's loopback, for an image that the node has.

Only the manifest is served: the node asks for no layer that it holds already.
"""

import threading
from base64 import b64encode
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from e2e.harness import run

CTR = ("ctr", "--namespace", "k8s.io")


@contextmanager
def private_registry(image, user, password):
    """Gives its host and port. Every name in it stands for `image`."""
    _, listing = run(*CTR, "images", "ls", f"name=={image}").stdout.splitlines()
    _, media_type, digest, *_ = listing.split()
    manifest = run(*CTR, "content", "get", digest).stdout.encode()
    login = "Basic " + b64encode(f"{user}:{password}".encode()).decode()

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(200 if self.headers["Authorization"] == login else 401)
            self.send_header("WWW-Authenticate", 'Basic realm="private"')
            self.send_header("Content-Type", media_type)
            self.send_header("Content-Length", len(manifest))
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(manifest)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
