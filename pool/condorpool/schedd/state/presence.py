"""Which submitters are away: those whose agents the schedd has not heard from for a while.

The DAGs and local jobs of such a machine stay as they were in the queue, so tools must say this.
"""

from collections import Counter
from collections.abc import Callable

from condorpool.schedd.state.jobs import Cluster, Mailbox

RECONNECT_TIME = 3.0
"""An agent that has just been started, or has lost its connection, is back within this time."""
SILENCE = 45.0
"""An agent asks at least every 10 seconds. The connection of one that sleeps may stay open."""
_MAX_REMEMBERED = 10_000


class Presence:
    """When each agent was last heard."""

    def __init__(self, wall: Callable[[], float]) -> None:
        self._wall, self._began = wall, wall()
        self._heard: dict[Mailbox, float] = {}
        self._connections: Counter[Mailbox] = Counter()

    def connected(self, mailbox: Mailbox) -> None:
        self._connections[mailbox] += 1

    def disconnected(self, mailbox: Mailbox) -> None:
        self._connections[mailbox] -= 1
        if not self._connections[mailbox]:
            del self._connections[mailbox]
        if self._wall() - self._heard.get(mailbox, 0.0) < SILENCE:
            self.heard(mailbox)

    def heard(self, mailbox: Mailbox) -> None:
        self._heard.pop(mailbox, None)
        self._heard[mailbox] = self._wall()
        if len(self._heard) > _MAX_REMEMBERED:
            del self._heard[next(iter(self._heard))]

    def is_connected(self, mailbox: Mailbox) -> bool:
        return mailbox in self._connections

    def away_since(self, cluster: Cluster) -> int:
        """For a DAG or a local job whose machine is away, since when at least. Otherwise 0."""
        if not (cluster.is_dag or cluster.is_local):
            return 0
        since = max(self._heard.get(cluster.mailbox, self._began), cluster.queued + 1)
        timeout = SILENCE if self.is_connected(cluster.mailbox) else RECONNECT_TIME
        return int(since) if self._wall() - since > timeout else 0
