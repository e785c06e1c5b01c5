"""A real kube-apiserver and etcd, with no kubelet and no controllers, and a proxy before them."""

import asyncio
import contextlib
import json
import os
import secrets
import ssl
import subprocess
import time
from base64 import b64encode
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator
from itertools import islice
from pathlib import Path

import aiohttp
from aiohttp import web

from condorpool_operator.kube.objects import Kind, Object

ETCD, SERVER, PROXY_PORT = "http://127.0.0.1:2379", "https://127.0.0.1:6443", 6444
TIMEOUT = 180
_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
PROGRAMS = Path(os.environ.get("CONDORPOOL_TOOLS") or _CACHE / "condorpool-tools", "kubernetes/bin")
"""Where `make demo` and `make e2e` install them."""
_FOLDERS = {Kind.POD: "pods", Kind.NODE: "minions"}


async def until(condition: Callable[[], Awaitable[object]]) -> None:
    deadline = time.monotonic() + TIMEOUT
    while True:
        try:
            if outcome := await condition():
                return
        except (aiohttp.ClientError, KeyError) as error:
            outcome = error
        assert time.monotonic() < deadline, f"still {outcome!r} after {TIMEOUT} s"
        await asyncio.sleep(0.2)


class ControlPlane:
    """Requests to the API server, and bulk writes to its etcd."""

    def __init__(self, session: aiohttp.ClientSession, token: str) -> None:
        self.expired = 0
        """How many watches the API server has refused as too old."""
        self._session, self._login = session, {"Authorization": f"Bearer {token}"}
        self._watches: set[aiohttp.ClientResponse] = set()
        self._open, self._to_expire = asyncio.Event(), set[str]()
        self._open.set()

    async def get(self, path: str) -> Object:
        return await self._ask("GET", SERVER + path)

    async def create(self, path: str, body: Object) -> Object:
        return await self._ask("POST", f"{SERVER}{path}?fieldManager=controller-manager", body)

    async def patch(self, path: str, body: Object) -> Object:
        url = f"{SERVER}{path}?fieldManager=kubelet"
        return await self._ask("PATCH", url, body, "application/merge-patch+json")

    async def store(self, kind: Kind, bodies: Iterable[Object]) -> None:
        """Straight into etcd, as 10,000 creations and status updates would take minutes."""
        await self._commit(
            {"requestPut": {"key": _key(kind, body), "value": _encoded(json.dumps(body))}}
            for body in bodies
        )

    async def remove(self, kind: Kind, bodies: Iterable[Object]) -> None:
        """One at a time: a watch that resumes within a transaction would miss the rest of it."""
        for body in bodies:
            await self._commit([{"requestDeleteRange": {"key": _key(kind, body)}}])

    @contextlib.contextmanager
    def watches_down(self) -> Iterator[None]:
        """Cuts the watches of pods and nodes. They resume at a version that has expired."""
        self._open.clear()
        for watch in self._watches:
            self._to_expire.add(watch.url.path)
            watch.close()
        yield
        self._open.set()

    async def forward(self, request: web.BaseRequest) -> web.StreamResponse:
        query = dict(request.query)
        is_ours = "watch" in query and request.path.endswith(("/pods", "/nodes"))
        if is_ours:
            await self._open.wait()
        if expires := is_ours and request.path in self._to_expire:
            self._to_expire.remove(request.path)
            query["resourceVersion"] = "1"
        async with self._session.request(
            request.method,
            SERVER + request.path,
            params=query,
            data=await request.read(),
            headers=self._login
            | {"Content-Type": request.headers.get("Content-Type", "application/json")},
        ) as answer:
            response = web.StreamResponse(status=answer.status)
            response.content_type = answer.content_type
            if is_ours:
                self._watches.add(answer)
            with contextlib.suppress(aiohttp.ClientError, ConnectionError):
                await response.prepare(request)
                async for data in answer.content.iter_any():
                    self.expired += expires and b'"code":410' in data
                    await response.write(data)
            self._watches.discard(answer)
        return response

    async def _commit(self, operations: Iterable[Object]) -> None:
        operations = iter(operations)
        while batch := list(islice(operations, 50)):
            await self._ask("POST", f"{ETCD}/v3/kv/txn", {"success": batch})

    async def _ask(
        self, method: str, url: str, body: object = None, content_type: str = "application/json"
    ) -> Object:
        data, headers = body and json.dumps(body), {"Content-Type": content_type}
        headers |= self._login if url.startswith(SERVER) else {}
        async with self._session.request(method, url, data=data, headers=headers) as answer:
            if not answer.ok:
                raise aiohttp.ClientError(await answer.text())
            return await answer.json()


def _encoded(text: str) -> str:
    return b64encode(text.encode()).decode()


def _key(kind: Kind, body: Object) -> str:
    place = (body["metadata"].get("namespace"), body["metadata"]["name"])
    return _encoded("/".join(("/registry", _FOLDERS[kind], *filter(None, place))))


@contextlib.contextmanager
def running(log: Path, *command: object, **options: object) -> Iterator[subprocess.Popen[bytes]]:
    with log.open("a") as output:
        process = subprocess.Popen([*map(str, command)], stdout=output, stderr=output, **options)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


@contextlib.asynccontextmanager
async def control_plane(directory: Path) -> AsyncIterator[ControlPlane]:
    """Leaves a `kubeconfig` that leads to the proxy. Its ports are fixed: use a new network."""
    key, certificate, token = directory / "key", directory / "crt", secrets.token_hex()
    command = f"openssl req -x509 -newkey rsa:2048 -nodes -keyout {key} -out {certificate}"
    subject = "-subj /CN=kubernetes -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*command.split(), *subject.split()], check=True, capture_output=True)
    (directory / "tokens").write_text(f"{token},admin,admin,system:masters\n")
    _write_kubeconfig(directory / "kubeconfig", certificate)
    flags = {
        "etcd-servers": ETCD,
        "storage-media-type": "application/json",
        "bind-address": "127.0.0.1",
        "advertise-address": "127.0.0.1",
        "endpoint-reconciler-type": "none",
        "tls-cert-file": certificate,
        "tls-private-key-file": key,
        "token-auth-file": directory / "tokens",
        "service-cluster-ip-range": "10.96.0.0/16",
        "service-account-key-file": key,
        "service-account-signing-key-file": key,
        "service-account-issuer": "https://kubernetes.default.svc",
    }
    async with contextlib.AsyncExitStack() as stack:
        session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(
                limit=0, ssl=ssl.create_default_context(cafile=certificate)
            ),
            skip_auto_headers=["Accept-Encoding"],
            timeout=aiohttp.ClientTimeout(),
        )
        plane = ControlPlane(await stack.enter_async_context(session), token)
        log = directory / "control-plane.log"
        stack.enter_context(running(log, PROGRAMS / "etcd", f"--data-dir={directory}/etcd"))

        async def has_history() -> bool:
            """So that version 1 is older than the API server's first."""
            for write in (plane.store, plane.remove):
                await write(Kind.NODE, [{"metadata": {"name": "first"}}])
            return True

        await until(has_history)
        arguments = (f"--{name}={value}" for name, value in flags.items())
        stack.enter_context(running(log, PROGRAMS / "kube-apiserver", *arguments))
        await until(lambda: plane.get("/api/v1/namespaces/default"))
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(certificate, key)
        proxy = web.ServerRunner(web.Server(plane.forward), shutdown_timeout=0.1)
        await proxy.setup()
        stack.push_async_callback(proxy.cleanup)
        await web.TCPSite(proxy, "127.0.0.1", PROXY_PORT, ssl_context=tls).start()
        yield plane


def _write_kubeconfig(path: Path, certificate: Path) -> None:
    server = f"https://127.0.0.1:{PROXY_PORT}"
    parts = {
        "cluster": {"server": server, "certificate-authority": str(certificate)},
        "user": {"token": "any"},
        "context": {"cluster": "it", "user": "it"},
    }
    lists = {f"{part}s": [{"name": "it", part: body}] for part, body in parts.items()}
    path.write_text(json.dumps(lists | {"current-context": "it"}))
