"""The context in which the state handles an event: the time, the schedds, and the instructions."""

from collections import defaultdict
from dataclasses import dataclass

from condorpool.startd.events import Instruction, Send
from condorpool.wire.message import Message
from condorpool.wire.messages.worker import Renew

NEVER = float("inf")


@dataclass(slots=True)
class Peer:
    """A schedd, as the worker knows it."""

    welcomed: bool = False
    """Whether there is a link, and it has answered the hello."""
    asked: float = -NEVER
    """When the last hello or renewal was sent."""
    confirmed: float = -NEVER
    """When the last one that was answered was sent. Leases count from here."""
    ad_version: int = 0
    """Of the machine's ad, as this link has it."""


class Outbox:
    """Collects the instructions that one event causes."""

    def __init__(self, now: float) -> None:
        self.now = now
        self.peers: defaultdict[str, Peer] = defaultdict(Peer)
        self._instructions: list[Instruction] = []

    def put(self, *instructions: Instruction) -> None:
        self._instructions += instructions

    def take(self) -> list[Instruction]:
        instructions, self._instructions = self._instructions, []
        return instructions

    def tell(self, schedd: str, message: Message, is_urgent: bool = True) -> None:
        """Without a link it is dropped. What matters is said again after the next welcome."""
        if self.peers[schedd].welcomed:
            self.put(Send(schedd, message, is_urgent))

    def renew(self, schedd: str) -> None:
        peer = self.peers[schedd]
        if peer.welcomed and peer.asked < self.now:
            peer.asked = self.now
            self.put(Send(schedd, Renew(self.now)))
