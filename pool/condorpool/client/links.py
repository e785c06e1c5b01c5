"""A client's connections to the daemons of one pool: made when needed, and kept for reuse.

A peer is `COLLECTOR`, `NEGOTIATOR`, or a schedd's name. Threads may share one `Links`, since each
request borrows a connection for itself.

Work on jobs needs only a schedd. What it would like to know of the collector or the negotiator
goes through `ask_briefly`, and has another source or can be done without.

With `asks_agent`, a request that may be repeated first tries a connection that the user's agent has
open. If that fails in any way, it is repeated on a connection of our own.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import TYPE_CHECKING, TypeVar

from condorpool.client import relay
from condorpool.client.memory import Memory
from condorpool.client.profile import Profile
from condorpool.client.waiting import awaited, waiting_for
from condorpool.wire.blocking import CALL_TIMEOUT, BlockingConnection
from condorpool.wire.errors import Refused, Unreachable, WireError
from condorpool.wire.identity import Role
from condorpool.wire.message import Message, Request, Stream
from condorpool.wire.settings import CLUSTER, Settings

if TYPE_CHECKING:
    from condorpool.client.prefetch import Prefetch

COLLECTOR, NEGOTIATOR = Role.COLLECTOR.value, Role.NEGOTIATOR.value
RESTART_TIMEOUT = 5.0
"""How long a daemon that refuses connections is given to come back."""
BRIEF_TIMEOUT, LEAST_TIMEOUT = 3.0, 0.5
"""For an optional question: for its connection and for its answer; for a connection begun ahead."""
MAX_IDLE = 5.0
"""An older connection is not reused. To a dead node, a new one fails sooner than a request does."""

R = TypeVar("R")


class Links:
    """A cache of connections to one pool's daemons, with the settings that say where they are."""

    def __init__(self, profile: Profile) -> None:
        self.profile = profile
        self.memory = Memory(profile)
        self._settings = profile.settings()
        self._idle = defaultdict[str, list[BlockingConnection]](list)
        self._used: dict[str, float] = {}
        self._dialling: dict[str, Prefetch[BlockingConnection]] = {}
        self.asks_agent = False
        self._relayed: dict[str, list[relay.RelayedConnection]] = {}
        """What the agent has lent, while it is not in use. It is asked once for each peer."""
        self._ahead: dict[str, list[Message]] = {}

    @property
    def settings(self) -> Settings:
        """The settings as last seen. A profile's copy may lag behind the pool: see `refresh`."""
        if not self._settings:
            from condorpool.wire.messages.collector import GetSettings

            told = self.ask_briefly(COLLECTOR, GetSettings())
            self._settings = told or self.profile.estimated_settings()
        return self._settings

    def ask_ahead_for_settings(self) -> None:
        if not self._settings and self._lent(COLLECTOR):
            from condorpool.wire.messages.collector import GetSettings

            self.ask_ahead(COLLECTOR, [GetSettings()])

    @cached_property
    def user(self) -> str:
        return self.profile.user()

    @property
    def schedds(self) -> list[str]:
        return list(self.settings.networks[CLUSTER].schedds)

    @cached_property
    def home(self) -> str:
        """The schedd that has this user's jobs."""
        if len(schedds := self.schedds if self._settings else self.profile.schedds()) == 1:
            return schedds[0]
        from condorpool.client.home import find_home

        return find_home(self)

    def has_schedd(self, name: str) -> bool:
        """The collector is asked only about a name that is not known here."""
        if (not self._settings and name in self.profile.schedds()) or name in self.schedds:
            return True
        return name in self.refresh().networks[CLUSTER].schedds

    def refresh(self) -> Settings:
        """Ask the collector for the settings now in force."""
        from condorpool.wire.messages.collector import GetSettings

        self._settings = settings = self.call(COLLECTOR, GetSettings())
        return settings

    def ask_briefly(self, peer: str, request: Request[R]) -> R | None:
        """The answer, or None if the daemon is down, refuses, or takes more than a few seconds."""
        if (lent := self._lent(peer, request)) and not self.memory.was_silent(peer):
            relayed = lent[0]
            try:
                with self._using(lent):
                    return relayed.call(request, BRIEF_TIMEOUT)
            except Unreachable:
                if relay.PING_TIMEOUT <= relayed.age < relay.LOAN:
                    self.memory.keep_silent(peer)
                    return None
            except WireError:
                return None
        if peer not in self._dialling:
            self.preconnect(peer, optional=True)
        if not (dialling := self._dialling.pop(peer, None)):
            return None
        try:
            with dialling.result(max(LEAST_TIMEOUT, BRIEF_TIMEOUT - dialling.age)) as connection:
                return connection.call(request, BRIEF_TIMEOUT)
        except (TimeoutError, WireError):
            if dialling.age >= BRIEF_TIMEOUT:
                self.memory.keep_silent(peer)
            return None

    def begin_briefly(self, peer: str, request: Request[R]) -> Callable[[], R | None]:
        """Begin `ask_briefly` beside other work. The result waits for its answer."""
        if self._lent(peer, request):
            if not self.memory.was_silent(peer):
                self.ask_ahead(peer, [request])
            return lambda: self.ask_briefly(peer, request)
        from condorpool.client.prefetch import Prefetch

        return Prefetch(lambda: self.ask_briefly(peer, request)).result

    def ask_ahead(self, peer: str, requests: list[Message]) -> None:
        """Send together the requests that are about to be made in turn, to wait only once.

        They go now if the agent lends a connection, and otherwise with the next request.
        """
        if lent := self._lent(peer, *requests):
            with suppress(WireError, UnicodeEncodeError), self._using(lent) as each:
                each.ask_ahead(requests)  # a fault will recur when the request is made
        else:
            self._ahead[peer] = requests

    def call(self, peer: str, request: Request[R], timeout: float = CALL_TIMEOUT) -> R:
        """If a kept connection turns out to be dead, the request is repeated on a new one."""
        with waiting_for(peer):
            if lent := self._lent(peer, request):
                with suppress(Unreachable), self._using(lent) as connection:
                    return connection.call(request, timeout)
            if self._kept(peer):
                with suppress(Unreachable), self.borrow(peer) as connection:
                    return connection.call(request, timeout)
            with self.borrow(peer) as connection:
                return connection.call(request, timeout)

    def stream(self, peer: str, request: Stream[R], timeout: float = CALL_TIMEOUT) -> Iterator[R]:
        return awaited(peer, self._stream(peer, request, timeout))

    def _stream(self, peer: str, request: Stream[R], timeout: float) -> Iterator[R]:
        is_lent = bool(self._lent(peer, request))
        may_repeat = is_lent or bool(self._kept(peer))
        try:
            with self.borrow(peer, from_agent=is_lent) as connection:
                for item in connection.stream(request, timeout):
                    may_repeat = False
                    yield item
        except Unreachable:
            if not may_repeat:
                raise
            yield from self._stream(peer, request, timeout)

    @contextmanager
    def borrow(self, peer: str, from_agent: bool = False) -> Iterator[BlockingConnection]:
        """One connection for several requests. It is kept only if all goes well.

        It may be `from_agent` if they are small, and the caller repeats them after `Unreachable`.
        """
        if from_agent and (lent := self._lent(peer)):
            with self._using(lent) as relayed:
                yield relayed
            return
        idle = self._kept(peer)
        try:
            connection = idle.pop()
        except IndexError:
            prefetch = self._dialling.pop(peer, None)
            connection = prefetch.result() if prefetch else self.connect(peer)
        try:
            if ahead := self._ahead.pop(peer, None):
                connection.ask_ahead(ahead)
            yield connection
        except BaseException as error:
            connection.close()
            if isinstance(error, Unreachable):
                self._drop(peer)
            raise
        if not connection.closed:
            self._used[peer] = time.monotonic()
            idle.append(connection)

    def preconnect(self, peer: str, optional: bool = False) -> None:
        """Begin on the connection for the next request, which gets the error if there is one."""
        if self._lent(peer):
            return
        from condorpool.client.prefetch import Prefetch

        if not (self.memory.was_silent(peer) if optional else self._kept(peer)):
            timeout = 0 if optional else RESTART_TIMEOUT
            self._dialling[peer] = Prefetch(lambda: self.connect(peer, timeout))

    def connect(self, peer: str, timeout: float = RESTART_TIMEOUT) -> BlockingConnection:
        """A new connection, which the caller closes."""
        deadline = time.monotonic() + timeout
        while True:
            try:
                return self.profile.dial(*relay.role_of(peer))
            except Unreachable as error:
                if not isinstance(error.__cause__, ConnectionError) or time.monotonic() > deadline:
                    raise
            time.sleep(0.1)

    def close(self) -> None:
        for peer in list(self._idle):
            self._drop(peer)
        for lent in self._relayed.values():
            while lent:
                lent.pop().close()

    def _lent(self, peer: str, *requests: Message) -> list[relay.RelayedConnection]:
        """The agent's connection, if it is at hand and may take these requests; or else nothing."""
        if not (self.asks_agent and relay.STATELESS.issuperset(each.tag for each in requests)):
            return []
        if peer not in self._relayed:
            connection = relay.borrow(self.profile, peer)
            self._relayed[peer] = [connection] if connection else []
        return self._relayed[peer]

    @contextmanager
    def _using(self, lent: list[relay.RelayedConnection]) -> Iterator[BlockingConnection]:
        try:
            connection = lent.pop()
        except IndexError:
            raise Unreachable("another thread has taken the agent's connection") from None
        try:
            yield connection
        except Refused:
            lent.append(connection)
            raise
        except BaseException:
            connection.close()
            raise
        lent.append(connection)

    def _kept(self, peer: str) -> list[BlockingConnection]:
        if time.monotonic() - self._used.get(peer, 0.0) > MAX_IDLE:
            self._drop(peer)
        return self._idle[peer]

    def _drop(self, peer: str) -> None:
        with suppress(IndexError):
            while True:
                self._idle[peer].pop().close()
