"""Which jobs have changed lately, for clients that keep a copy of the queue.

Nothing is noted until a client asks, and noting stops again when none does.
"""

from array import array

from condorpool.wire.messages.queue import JobChanges

KEPT = 250_000
"""The changes by which a client may lag. At most twice as many are held, at 16 bytes each."""
PAGE = 20_000


class ChangeLog:
    """A bounded log of job ids. A cursor is a position in it, counted from the schedd's start."""

    def __init__(self) -> None:
        self.is_followed = False
        self._ids = array("q")
        """Cluster and process number, in turn."""
        self._first = 0
        self._was_read = False

    def note(self, cluster: int, proc: int) -> None:
        """Call this only if it `is_followed`."""
        self._ids.extend((cluster, proc))
        if len(self._ids) >= 4 * KEPT:
            self.is_followed, self._was_read = self._was_read, False
            dropped = KEPT if self.is_followed else 2 * KEPT + 1  # which outdates every cursor
            del self._ids[: 2 * dropped]
            self._first += dropped

    def since(self, cursor: int | None) -> JobChanges:
        self.is_followed = self._was_read = True
        end = self._first + len(self._ids) // 2
        if cursor is None or not self._first <= cursor <= end:
            return JobChanges(cursor=end, is_reset=True)
        start, stop = cursor - self._first, min(cursor + PAGE, end) - self._first
        page = self._ids[2 * start : 2 * stop]
        ids = sorted(set(zip(page[::2], page[1::2], strict=True)))
        return JobChanges(cursor=self._first + stop, jobs=ids, has_more=self._first + stop < end)
