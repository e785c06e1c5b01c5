"""An attempt's lease, as its uploads know it: from the schedd's own answers.

A clock cannot prove that an attempt is current, since a paused machine's may stand still. So the
step that makes an upload visible is preceded by a round trip to the schedd.
"""

import asyncio
import errno
from collections.abc import Callable

from condorpool.startd.direct.control import Abandoned, Control, Failure
from condorpool.startd.events import Key
from condorpool.startd.links import Links
from condorpool.startd.linux.watchdog import uptime
from condorpool.wire.errors import Refused, Unreachable
from condorpool.wire.message import R, Request
from condorpool.wire.messages.direct import ConfirmLease

INTERVAL = 2.0
"""Seconds within which an upload notices that its job has been removed."""
USED_SHARE = 0.5
"""Of a lease. The rest is for what has been sent to arrive."""
_PAUSE = 0.5


class Lease:
    """Lets uploads go on while the attempt is current. Without the schedd they wait."""

    def __init__(self, links: Links, key: Key, has_exited: bool) -> None:
        self.deadline = 0.0
        """The `uptime` after which nothing more may be sent."""
        self.on_renewal: Callable[[float], object] | None = None
        self._links, self._schedd = links, key.schedd
        self._request = ConfirmLease(key.attempt, has_exited)

    async def confirm(self) -> None:
        """Raises `Failure` if the attempt is over."""
        asked = uptime()
        if not (seconds := await ask(self._links, self._schedd, self._request)):
            raise Failure("The schedd has given up on this attempt", errno.ECANCELED)
        self.deadline = max(self.deadline, asked + USED_SHARE * seconds)
        if uptime() >= self.deadline:  # the answer was long in coming
            await self.confirm()
        elif self.on_renewal:
            self.on_renewal(self.deadline)

    async def keep(self) -> None:
        """Runs until it is cancelled, or raises as `confirm` does."""
        while True:
            await asyncio.sleep(min(INTERVAL, (self.deadline - uptime()) / 4))
            await self.confirm()


class UnderLease(Control):
    """The control of an upload."""

    def __init__(self, retry_time: float, lease: Lease) -> None:
        super().__init__(retry_time)
        self._lease, self._loop = lease, asyncio.get_running_loop()

    def check(self) -> None:
        super().check()
        if uptime() >= self._lease.deadline:
            self.confirm()

    def confirm(self) -> None:
        super().check()
        answer = asyncio.run_coroutine_threadsafe(self._lease.confirm(), self._loop)
        while not self._abandoned.is_set():
            try:
                answer.result(_PAUSE)
            except TimeoutError:
                continue
            super().check()
            return
        answer.cancel()
        raise Abandoned


async def ask(links: Links, schedd: str, request: Request[R]) -> R:
    """Repeat a request until the schedd answers it, or refuses for good."""
    while True:
        link = await links.wait_for(schedd)
        try:
            return await link.call(request)
        except Unreachable:
            pass
        except Refused as error:
            if not error.may_pass:
                raise Failure(str(error)) from None
        await asyncio.sleep(_PAUSE)
