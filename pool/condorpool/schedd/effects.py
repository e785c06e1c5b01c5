"""Carries out what the state has decided for the network."""

import asyncio
from collections.abc import Callable

from condorpool.schedd.decision_log import DecisionLog
from condorpool.schedd.state.journal import (
    Changes,
    Close,
    Journal,
    PendingStart,
    Send,
)
from condorpool.schedd.state.schedd import ScheddState
from condorpool.schedd.storage.store import Store
from condorpool.wire.errors import ProtocolError
from condorpool.wire.messages.negotiator import Proposal

_TOO_LONG = "The job's ad and list of input files are too long to send to a worker"


class Effects:
    """Sends a batch's messages after its commit, and does at once what needs no commit."""

    def __init__(
        self,
        state: ScheddState,
        journal: Journal,
        store: Store,
        reverse_connect: Callable[[Proposal], object],
    ) -> None:
        """`reverse_connect` asks a proposed worker's broker to have it connect."""
        self._state, self._journal, self._store = state, journal, store
        self._reverse_connect = reverse_connect
        self._log = DecisionLog(state.queue.clock.steady)
        journal.on_instruction = lambda: asyncio.get_running_loop().call_soon(self._carry_out)

    def send(self, changes: Changes) -> None:
        self._carry_out()  # a link that was given up gets nothing more
        for link, message in changes.messages:
            if not isinstance(message, PendingStart):
                link.send(message)
                continue
            try:
                link.send(message.with_files(self._store.manifest))
            except ProtocolError:
                self._state.start_failed(message.start.attempt, _TOO_LONG)
        self._log.write(changes.decisions)

    def tick(self) -> None:
        self._log.tick()

    def _carry_out(self) -> None:
        for instruction in self._journal.take_instructions():
            match instruction:
                case Send(link, message):
                    link.send(message)
                case Close(link, reason):
                    link.close(reason)
                case Proposal():
                    self._reverse_connect(instruction)
