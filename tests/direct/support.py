"""A web server on loopback that stores files, obeys conditions, and misbehaves on request."""

import hashlib
import http.server
import threading
from collections import defaultdict
from contextlib import suppress


class Web(http.server.ThreadingHTTPServer):
    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"http{'s' if tls else ''}://127.0.0.1:{self.server_port}"
        self.files = {}
        self.requests = []
        """The method, the path with its query, the headers and the status of each."""
        self.script = defaultdict(list)
        """For a method and a path, what to do first: a status with headers, or a function."""
        self.token = None
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()

    def statuses(self, method, path):
        return [r[3] for r in self.requests if (r[0], r[1].partition("?")[0]) == (method, path)]

    def handle_error(self, *_):
        """Clients hang up."""


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def serve(self):
        web, path = self.server, self.path.partition("?")[0]
        size = int(self.headers.get("Content-Length", 0))
        if len(body := self.rfile.read(size)) < size:
            raise ConnectionError
        self.sends = None
        with suppress(IndexError):
            step = web.script[self.command, path].pop(0)
            if not callable(step):
                return self.answer(*step)
            step(self)
        if web.token and self.headers["Authorization"] != f"Bearer {web.token}":
            return self.answer(403)
        content = web.files.get(path)
        etag = None if content is None else f'"{hashlib.md5(content).hexdigest()}"'
        if self.command == "PUT":
            if self.headers.get("If-Match", etag) != etag or (
                etag and self.headers["If-None-Match"]
            ):
                return self.answer(412)
            web.files[path] = body
            return self.answer(201)
        if self.command == "DELETE":
            return self.answer(404 if web.files.pop(path, None) is None else 204)
        if content is None:
            return self.answer(404)
        headers = {"ETag": etag, "Accept-Ranges": "bytes"}
        if self.headers["If-None-Match"] == etag:
            return self.answer(304, headers)
        if wanted := self.headers["Range"]:
            first, last = map(int, wanted.removeprefix("bytes=").split("-"))
            headers["Content-Range"] = f"bytes {first}-{last}/{len(content)}"
            return self.answer(206, headers, content[first : last + 1])
        return self.answer(200, headers, content)

    do_GET = do_HEAD = do_PUT = do_DELETE = serve

    def answer(self, status, headers=None, body=b""):
        self.server.requests.append((self.command, self.path, self.headers, status))
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body[: self.sends])
        self.close_connection = self.sends is not None

    def log_message(self, *_):
        pass


def cut_short(handler):
    handler.sends = 3
