"""Requests to the API server, in plain dicts. Each has a deadline, and fails with `ApiError`."""

from collections.abc import AsyncGenerator, AsyncIterator, Mapping

import aiohttp
import msgspec
from kubernetes.aio.client import ApiClient

from condorpool.errors import Error
from condorpool_operator.kube.objects import Kind, Object, as_yaml
from condorpool_operator.metrics import API_REQUESTS
from condorpool_operator.names import MANAGER

TIMEOUT = 20.0
WATCH_SECONDS = 50
"""The server then ends a watch. One that lasts `TIMEOUT` longer is on a dead connection."""
PAGE_SIZE = 200
"""A page is decoded at once, and each pod in it is about 11 kB of JSON."""

# With a parameter, the client sends our text as it is, and does not encode it as JSON.
APPLY = "application/apply-patch+yaml; charset=utf-8"
MERGE = "application/merge-patch+json"
JSON = "application/json"


class ApiError(Error):
    """A request that the API server refused, or did not answer."""

    def __init__(self, code: int, message: str) -> None:
        """`code` is the HTTP status, or 0 if there was no answer."""
        super().__init__(message)
        self.code = code

    @property
    def is_stale(self) -> bool:
        """Whether the object has changed or gone since we saw it."""
        return self.code in (404, 409)

    @property
    def is_invalid(self) -> bool:
        # Server-side apply reports an unknown or mistyped field as an internal error.
        return self.code in (400, 422) or "typed patch object" in str(self)


class Api:
    """The operator's client of the Kubernetes API, and the seam at which tests fake it."""

    def __init__(self, client: ApiClient, watcher: ApiClient | None = None) -> None:
        """Each watch holds a connection of `watcher`, so that requests need not wait for one."""
        self._client, self._watcher = client, watcher or client

    async def get(self, kind: Kind, namespace: str, name: str) -> Object | None:
        try:
            return await self._request("GET", kind.path(namespace, name))
        except ApiError as error:
            if error.code == 404:
                return None
            raise

    async def list(self, kind: Kind, namespace: str, **selectors: str) -> Object:
        return await self._request("GET", kind.path(namespace), query=selectors)

    async def watch(
        self, kind: Kind, namespace: str, version: str, **selectors: str
    ) -> AsyncGenerator[tuple[str, Object], None]:
        """The type and the object of each event after this resourceVersion."""
        path, query = kind.path(namespace), {"watch": "true", "resourceVersion": version}
        query |= {"allowWatchBookmarks": "true", "timeoutSeconds": str(WATCH_SECONDS), **selectors}
        try:
            sent = _send(self._watcher, "GET", path, query, timeout=WATCH_SECONDS + TIMEOUT)
            async with await sent as response:
                if not response.ok:
                    _decode(response, await response.read())
                async for line in response.content:
                    event = _decode(response, line)
                    if event["type"] == "ERROR":
                        raise ApiError(event["object"]["code"], event["object"].get("message", ""))
                    yield event["type"], event["object"]
        except (aiohttp.ClientError, TimeoutError) as error:
            raise ApiError(0, f"the watch of {path} broke off: {error!r}") from error

    async def create(self, kind: Kind, namespace: str, body: Object) -> Object:
        return await self._request("POST", kind.path(namespace), body)

    async def apply(self, manifest: Object, *, dry_run: bool = False, part: str = "") -> Object:
        """Server-side apply, which takes over any field of `manifest` that another has set."""
        metadata = manifest["metadata"]
        path = Kind.of(manifest).path(metadata["namespace"], metadata["name"]) + part
        query = {"fieldManager": MANAGER, "force": "true"} | ({"dryRun": "All"} if dry_run else {})
        return await self._request("PATCH", path, as_yaml(manifest), APPLY, query)

    async def patch(self, kind: Kind, namespace: str, name: str, changes: Object) -> Object:
        query = {"fieldManager": MANAGER}
        return await self._request("PATCH", kind.path(namespace, name), changes, MERGE, query)

    async def delete(self, kind: Kind, namespace: str, name: str, options: Object) -> Object:
        return await self._request("DELETE", kind.path(namespace, name), options)

    async def _request(
        self,
        method: str,
        path: str,
        body: Object | str | None = None,
        content_type: str = JSON,
        query: Mapping[str, str] | None = None,
    ) -> Object:
        API_REQUESTS.labels(method).inc()
        try:
            response = await _send(self._client, method, path, query or {}, body, content_type)
            return _decode(response, await response.read())
        except (aiohttp.ClientError, TimeoutError) as error:
            raise ApiError(0, f"{method} {path} got no answer: {error!r}") from error


async def pages(api: Api, kind: Kind, namespace: str, **selectors: str) -> AsyncIterator[Object]:
    """One consistent list, in parts. It fails with 410 if its version expires before the last."""
    query = {"limit": str(PAGE_SIZE), **selectors}
    while True:
        page = await api.list(kind, namespace, **query)
        yield page
        if not page["metadata"].get("continue"):  # a page may be empty, and not be the last
            return
        query["continue"] = page["metadata"]["continue"]


async def _send(
    client: ApiClient,
    method: str,
    path: str,
    query: Mapping[str, str],
    body: Object | str | None = None,
    content_type: str = JSON,
    timeout: float = TIMEOUT,
) -> aiohttp.ClientResponse:
    request = await client.param_serialize(
        method,
        path,
        query_params=list(query.items()),
        header_params={"Accept": JSON, "Content-Type": content_type},
        body=body,
        auth_settings=["BearerToken"],
    )
    answer = await client.call_api(*request, _request_timeout=timeout)
    response: aiohttp.ClientResponse = answer.response
    return response


def _decode(response: aiohttp.ClientResponse, text: bytes) -> Object:
    """Raises `ApiError` if the response is a refusal."""
    try:
        answer: Object = msgspec.json.decode(text)
    except ValueError as error:  # as for a path that it does not serve
        code, asked = (
            0 if response.ok else response.status,
            f"{response.method} {response.url.path}",
        )
        raise ApiError(code, f"{asked} was answered with {text[:100]!r}") from error
    if not response.ok:
        raise ApiError(response.status, str(answer.get("message", response.reason)))
    return answer
