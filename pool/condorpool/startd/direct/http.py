"""HTTP requests for a job's URLs. Only the origin that the user named gets a credential."""

import errno
import logging
import socket
import ssl
import string
import struct
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from html import unescape
from http.client import HTTPException
from typing import NamedTuple
from urllib.parse import quote, unquote, urljoin, urlsplit
from urllib.request import getproxies, proxy_bypass

import urllib3
from urllib3 import BaseHTTPResponse
from urllib3 import exceptions as errors

from condorpool.job.urls import redacted
from condorpool.startd.direct.control import Failure, Transient
from condorpool.util.text import printable
from condorpool.version import VERSION

TIMEOUT = 60.0
"""Seconds for which a server may be silent."""
MAX_REDIRECTS, MAX_CONNECTIONS, MAX_ANSWER = 10, 32, 64 << 10
_REDIRECTS, _BUSY, _PASSING = (301, 302, 303, 307, 308), (429, 503), (408, 500, 502, 504)
_SOCKET_OPTIONS: list[tuple[int, int, int | bytes]] = [
    (socket.IPPROTO_TCP, socket.TCP_NODELAY, 1),
    # What was given up must not be delivered by the kernel when a broken network returns.
    (socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0)),
]

logging.getLogger("urllib3").setLevel(logging.CRITICAL)  # its warnings quote whole URLs

Headers = dict[str, str]


class Body(NamedTuple):
    """What a request sends. It can be sent again."""

    size: int
    chunks: Callable[[], Iterable[bytes]]


class Remote(NamedTuple):
    """An http(s) URL, and how to log in there."""

    url: str
    authorize: Callable[[str, str, Body | None], Headers] | None = None
    """Gives the headers for a method, a URL and a body."""
    secrets: tuple[str, ...] = ()
    """What no message may quote."""
    is_s3: bool = False


class Answer(NamedTuple):
    response: BaseHTTPResponse
    url: str
    """After any redirects."""


class Session:
    """The connections of one attempt's transfers. Threads may share it."""

    def __init__(self, ca_file: str | None = None) -> None:
        self._ca_file = ca_file
        self._managers: dict[tuple[str, bool], urllib3.PoolManager] = {}

    def close(self) -> None:
        for manager in list(self._managers.values()):
            manager.clear()

    def request(
        self, remote: Remote, method: str, headers: Headers | None = None, body: Body | None = None
    ) -> Answer:
        """Follow redirects; those of a request that writes, only within the origin.

        The caller must `discard` the response. Raises `Transient` for a status that may pass.
        """
        with explained(remote):
            url = quote(remote.url.partition("#")[0], string.punctuation)
            home, has_left = origin_of(url), False
            for _ in range(MAX_REDIRECTS):
                login = (
                    {} if has_left or not remote.authorize else remote.authorize(method, url, body)
                )
                response = self._send(method, url, (headers or {}) | login, body)
                if response.status in _BUSY + _PASSING:
                    raise refusal(remote, response)
                location = response.headers.get("Location")
                # After the others, such as one to a login page, a write is not to be repeated.
                followed = _REDIRECTS if method in ("GET", "HEAD") else (307, 308)
                if response.status not in followed or not location:
                    return Answer(response, url)
                url = urljoin(url, quote(location, string.punctuation, "latin-1"))
                has_left = has_left or origin_of(url) != home
                if urlsplit(url).scheme not in ("http", "https") or (has_left and method != "GET"):
                    return Answer(response, url)
                discard(response)
        raise Failure("It is redirected too many times")

    def _send(self, method: str, url: str, headers: Headers, body: Body | None) -> BaseHTTPResponse:
        headers = {"User-Agent": f"condorpool/{VERSION}", "Accept-Encoding": "identity"} | headers
        return self._manager(url).urlopen(
            method,
            url,
            headers=headers | ({"Content-Length": str(body.size)} if body else {}),
            body=body.chunks() if body else None,
            redirect=False,
            retries=False,
            preload_content=False,
            decode_content=False,
            timeout=TIMEOUT,
        )

    def _manager(self, url: str) -> urllib3.PoolManager:
        parts = urlsplit(url)
        proxy = "" if proxy_bypass(parts.netloc) else getproxies().get(parts.scheme, "")
        if (key := (proxy, parts.scheme == "https")) not in self._managers:
            self._managers[key] = _new_manager(proxy, _tls(self._ca_file) if key[1] else None)
        return self._managers[key]


def origin_of(url: str) -> tuple[str, str | None, int]:
    parts = urlsplit(url)
    return parts.scheme, parts.hostname, parts.port or (443 if parts.scheme == "https" else 80)


def read_small(remote: Remote, response: BaseHTTPResponse) -> str:
    """The start of a response's body. This is the end of the response."""
    try:
        with explained(remote):
            return response.read(MAX_ANSWER).decode(errors="replace")
    finally:
        discard(response)


def discard(response: BaseHTTPResponse) -> None:
    """Keep its connection if nothing is left to read."""
    if response.length_remaining == 0:
        response.drain_conn()
    else:
        response.close()
    response.release_conn()


def refusal(remote: Remote, response: BaseHTTPResponse, text: str | None = None) -> Failure:
    """The failure that an unwanted response stands for. `text` is its body, if that was read."""
    status, cause = response.status, f"HTTP {response.status} {response.reason}"
    if status in _REDIRECTS and (where := response.headers.get("Location", "").partition("?")[0]):
        cause += f": the transfer does not follow it to {where}"
    elif status in _REDIRECTS and (region := response.headers.get("x-amz-bucket-region")):
        cause += f": the bucket needs aws_region = {region}"
    with suppress(Failure):
        text = read_small(remote, response) if text is None and status >= 400 else text
    discard(response)
    if code := element(text or "", "Code"):
        cause += f": {code}: {element(text or '', 'Message')}".removesuffix(": ")
    cause = _scrubbed(remote, cause)
    if status in _BUSY:
        return Transient(cause, _retry_after(response.headers))
    if status in _PASSING or status < 300 or code == "RequestTimeout":
        return Transient(cause)
    return Failure(
        cause, {401: errno.EACCES, 403: errno.EACCES, 404: errno.ENOENT}.get(status, errno.EIO)
    )


def element(xml: str, name: str) -> str:
    """The text of the first such element in one of S3's answers."""
    return unescape(xml.partition(f"<{name}>")[2].partition(f"</{name}>")[0])


@contextmanager
def explained(remote: Remote) -> Iterator[None]:
    """Turn the errors of a connection into a `Failure`."""
    try:
        yield
    except (errors.HTTPError, HTTPException, ValueError) as error:
        causes = [error, *(each for each in error.args if isinstance(each, Exception))]
        if failure := next((each for each in causes if isinstance(each, Failure)), None):
            raise failure from None  # it came from the body
        cause = error.__cause__ if isinstance(error.__cause__, OSError) else causes[-1]
        is_final = isinstance(error, ValueError) or isinstance(cause, ssl.SSLCertVerificationError)
        text = _scrubbed(remote, getattr(cause, "strerror", None) or str(cause))
        raise (Failure(text) if is_final else Transient(text)) from None


def _scrubbed(remote: Remote, text: str) -> str:
    query = remote.url.partition("?")[2]
    values = (pair.partition("=")[2] for pair in query.split("&"))
    for secret in (*remote.secrets, query, *(value for value in values if len(value) > 7)):
        for spelling in {secret, unquote(secret)} - {""}:
            text = text.replace(spelling, "...")
    return printable(" ".join(redacted(text).split()))[:500]


def _retry_after(headers: Mapping[str, str]) -> float:
    try:
        return urllib3.Retry().parse_retry_after(headers.get("Retry-After", "0"))
    except errors.InvalidHeader:
        return 0.0


def _new_manager(proxy: str, tls: ssl.SSLContext | None) -> urllib3.PoolManager:
    if not proxy:
        return urllib3.PoolManager(
            maxsize=MAX_CONNECTIONS, ssl_context=tls, socket_options=_SOCKET_OPTIONS
        )
    parsed = urllib3.util.parse_url(proxy if "://" in proxy else f"http://{proxy}")
    login = urllib3.make_headers(proxy_basic_auth=unquote(parsed.auth)) if parsed.auth else None
    return urllib3.ProxyManager(
        parsed._replace(auth=None).url,
        proxy_headers=login,
        maxsize=MAX_CONNECTIONS,
        ssl_context=tls,
        socket_options=_SOCKET_OPTIONS,
    )


@cache
def _tls(ca_file: str | None) -> ssl.SSLContext:
    return ssl.create_default_context(cafile=ca_file)
