"""The collector's part in access points: who waits for one, and the relay to those that run."""

import time
from dataclasses import dataclass

from msgspec.structs import replace

from condorpool.daemon.process import FENCED, Daemon
from condorpool.errors import Error
from condorpool.job.image_names import is_allowed, resolved
from condorpool.wire.connection import Connection, Routes
from condorpool.wire.errors import ProtocolError, Refusal, Refused, Unreachable
from condorpool.wire.identity import Role
from condorpool.wire.messages.access import (
    MAX_DATA,
    AccessPoint,
    AccessPointStatus,
    DescribeAccessPoints,
    ListAccessPoints,
    Relay,
    RetireAccessPoint,
    StartAccessPoint,
    State,
)
from condorpool.wire.settings import Settings

WANTED_FOR = 10.0
"""Seconds after its owner last asked."""
RETIRE_TIMEOUT = 1.5
MAX_REASONS, MAX_TEXT = 8, 80


@dataclass
class _Connected:
    connection: Connection
    status: AccessPointStatus


class AccessPoints:
    """Every user's access point, by owner. Nothing is stored: all who tell it repeat themselves."""

    def __init__(self, daemon: Daemon) -> None:
        self._daemon = daemon
        self._described: dict[str, AccessPoint] = {}
        self._connected: dict[str, _Connected] = {}
        self._wanted: dict[str, tuple[float, str | None]] = {}

    def add_routes(self, routes: Routes) -> None:
        routes.on(ListAccessPoints, self._on_list)
        routes.on(StartAccessPoint, self._on_start)
        routes.on(DescribeAccessPoints, self._on_describe)
        routes.on(RetireAccessPoint, self._on_retire)
        routes.on(AccessPointStatus, self._on_status)
        routes.on(Relay, self._on_relay)

    def _point(self, owner: str) -> AccessPoint:
        point = self._described.get(owner) or AccessPoint(owner)
        if connected := self._live(owner):
            status = connected.status
            point = replace(
                point,
                state=State.STOPPING if status.retired else State.RUNNING,
                reason="",
                instance=status.instance,
                busy=status.busy,
                idle_for=status.idle_for,
            )
        until, image = self._wanted.get(owner, (0.0, None))
        if time.monotonic() < until:
            return replace(point, wanted=True, wanted_image=image)
        return point

    def _live(self, owner: str) -> _Connected | None:
        connected = self._connected.get(owner)
        if not connected or connected.connection.reason or self._is_fenced(connected.status):
            return None
        return connected

    def _is_fenced(self, status: AccessPointStatus) -> bool:
        return any(status.instance in pods for pods in self._daemon.settings.fenced.values())

    def _on_list(self, *_: object) -> list[AccessPoint]:
        points = map(self._point, sorted({*self._described, *self._connected, *self._wanted}))
        return [each for each in points if each.owner in self._described or _is_active(each)]

    def _on_start(self, asker: Connection, request: StartAccessPoint) -> AccessPoint:
        owner, settings, image = asker.peer.name, self._daemon.settings, request.image
        if not (settings.access_points or self._live(owner)):
            raise Error(
                "this pool has no access points: it is a local pool, or spec.accessPoints.max is 0"
            )
        if image:
            try:
                image = resolved(image, settings.on_demand.aliases)
            except Error as error:
                raise Error(f"{image[:200]!r} is not the name of an image: {error}") from error
            if not is_allowed(image, settings.on_demand.images):
                raise Error(f"spec.onDemand.images does not allow the image {image}")
        # Whoever takes any image must not undo the wish of one who has named it.
        image = self._point(owner).wanted_image if image is None else image
        if request.image is not None or self._point(owner).state != State.RUNNING:
            self._wanted[owner] = time.monotonic() + WANTED_FOR, image
        point = self._point(owner)
        if point.state == State.RUNNING and (point.busy or image == point.image):
            self._wanted.pop(owner, None)
        return replace(point, wanted_image=None if request.image is None else image)

    def _on_describe(self, _: Connection, request: DescribeAccessPoints) -> None:
        self._described = {each.owner: each for each in request.points}

    def _on_status(self, connection: Connection, status: AccessPointStatus) -> Settings | None:
        owner, settings = connection.peer.name, self._daemon.settings
        if len(status.instance) > MAX_TEXT:
            raise ProtocolError("that is no UID of a pod")
        if not self._is_fenced(status):
            if (before := self._connected.get(owner)) and before.connection is not connection:
                before.connection.close(FENCED)
            status.busy = [text[:MAX_TEXT] for text in status.busy[:MAX_REASONS]]
            self._connected[owner] = _Connected(connection, status)
        return settings if status.generation < settings.generation else None

    async def _on_retire(self, _: Connection, request: RetireAccessPoint) -> bool:
        connected = self._live(request.owner)
        if not connected or connected.status.instance != request.instance:
            return False
        try:
            connected.status.retired = await connected.connection.call(request, RETIRE_TIMEOUT)
        except Error:
            return False
        return connected.status.retired

    async def _on_relay(self, asker: Connection, relay: Relay) -> bytes:
        if len(relay.question) > 2 * MAX_DATA:
            raise Error("the message for your access point is too long")
        if not (connected := self._live(asker.peer.name)):
            raise Refusal("your access point is not connected")
        if connected.connection.peer.role == Role.ADMIN and asker.peer.role != Role.ADMIN:
            raise Error("the access point of that name has an admin's credential")
        try:
            return await connected.connection.call(relay)
        except Refused:
            raise
        except Unreachable as error:
            raise Refusal(f"your access point does not answer: {error}") from error
        except Error as error:  # as a plain one, which leaves the asker's connection open
            raise Error(f"your access point: {error}") from error


def _is_active(point: AccessPoint) -> bool:
    return point.wanted or bool(point.instance)
