"""Waiting for what a courier brings, without taking on trust that it runs."""

import time

from condorpool.client.courier.post import revive_couriers
from condorpool.client.profile import Profile
from condorpool.userlog.reader import Pace

REVIVAL = 1.0


class Vigil(Pace):
    """A pace that, about once a second, starts any courier that has died with its parent."""

    def __init__(
        self, profile: Profile | None, timeout: float | None = None, longest: float = 0.1
    ) -> None:
        super().__init__(timeout, longest)
        self._profile = profile
        self._revived = -REVIVAL

    def pause(self) -> None:
        if self._profile and time.monotonic() - self._revived >= REVIVAL:
            self._revived = time.monotonic()
            revive_couriers(self._profile, waiting=True)
        super().pause()
