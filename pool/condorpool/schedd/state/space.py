"""The account of the spool's space: who uses it, who may have more, and who waits for it.

Room is reserved before bytes arrive, and `SCHEDD_RESERVED_DISK` is never part of it. Three rules
keep the queue draining:

- One owner takes at most `SPOOL_OWNER_QUOTA` of what the others leave.
- What stays until jobs end (ads, inputs and checkpoints) is admitted only up to `INPUT_SHARE`,
  so that there is room for what leaves by itself (outputs, streamed pieces and events).
- Outputs wait for room, while everything else is refused. Meanwhile their owner starts no job.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum
from functools import cache, partial
from typing import NamedTuple

from condorpool.config import Config
from condorpool.wire.errors import Refusal

INPUT_SHARE = 2 / 3
MAX_STREAMED = 64 << 20
"""Bytes of one owner's streamed output that may wait for couriers."""
SMALL = 1 << 20
"""So much output always enters a spool that holds none, even below the reserve."""
SETTLE_TIME, STUCK_TIMEOUT, FOREIGN_TIMEOUT = 5.0, 600.0, 86400.0
"""When outputs are given up that no delivery can make room for: if nothing is under way that could
free some; if something is; and if the room is taken by files that are not the schedd's."""
SET_ASIDE_TIME = 30.0
"""For so long, new inputs leave outputs the room that they wait for. It may never come free."""
OVERHEAD = 0.1
"""So much of a volume can go to the file system's and SQLite's own needs."""
BLOCK = 4096


class Kind(StrEnum):
    """What takes space. The values are stored in the queue file."""

    INPUT = "input"
    """Also job ads and checkpoints."""
    OUTPUT = "output"
    STREAM = "stream"
    EVENT = "event"


Usage = Counter[str]
"""Bytes of each `Kind`."""


class Disk(NamedTuple):
    """The schedd's volume, in bytes."""

    free: int
    size: int
    bytes_per_inode: int = 0
    """A blob is charged at least this, so that the volume runs out of bytes before inodes."""


class NoSpace(Refusal):
    """The spool cannot take something, now or ever."""


@dataclass(eq=False, slots=True)
class Reservation:
    """Room for one transfer. It counts as used until a commit has taken it over."""

    owner: str
    kind: Kind
    size: int = 0
    unwritten: int = 0
    """The part of `size` that the disk does not show yet."""
    wanted: int = 0
    """What it waits for."""
    replaces: int = 0
    """The size of the checkpoint that these files make obsolete."""
    waiting_since: float | None = None
    stuck_since: float | None = None
    refusal: str = ""
    """Why its wait was given up."""


class SpoolAccount:
    """The room in the spool: what is stored, what is reserved, and the outputs that wait."""

    def __init__(self, config: Config) -> None:
        self._disk = Disk(0, 0)
        self._stored: dict[str, Usage] = {}
        self._all_stored = Usage()
        self._reserved: defaultdict[str, Usage] = defaultdict(Counter)
        self._all_reserved = Usage()
        self._unwritten = 0
        self._waiting: dict[str, dict[Reservation, None]] = {}
        self._queue_size = 0
        self._set_aside = 0
        """The room that new inputs must leave to outputs that wait."""
        self.configure(config)

    def configure(self, config: Config) -> None:
        self.reserve = config.integer("SCHEDD_RESERVED_DISK") << 20
        self._quota = config.number("SPOOL_OWNER_QUOTA")

    def measured(self, disk: Disk) -> None:
        self._disk = disk

    def committed(self, stored: dict[str, Usage]) -> None:
        """Call this after each commit, with what the queue file holds for each owner."""
        self._stored, self._all_stored = stored, Usage()
        for usage in stored.values():
            self._all_stored.update(usage)

    @property
    def stored(self) -> dict[str, Usage]:
        """By owner, as of the last commit."""
        return self._stored

    @property
    def volume_size(self) -> int:
        return self._disk.size

    def room(self) -> int:
        return self._disk.free - self.reserve - self._unwritten

    def usage(self, owner: str) -> Usage:
        return self._stored.get(owner, _NONE) + self._reserved.get(owner, _NONE)

    def cost_of(self, blob_size: int) -> int:
        return max(on_disk(blob_size), self._disk.bytes_per_inode)

    def undelivered(self) -> int:
        """Everyone's outputs, streamed pieces and events."""
        return _leaving(self._everyone())

    def available(self, owner: str, kind: Kind, replaces: int = 0) -> int:
        """How much more of this kind an owner may put in the spool now."""
        room, own, everyone = self.room(), self.usage(owner), self._everyone()
        if kind is Kind.OUTPUT:
            least = SMALL if not everyone[Kind.OUTPUT] else 0
            return max(least, min(room, self._share(_leaving(own), room + replaces)))
        most = self._share(own.total() - replaces, room + replaces)
        if kind is Kind.STREAM:
            is_free = owner not in self._waiting
            return min(most, MAX_STREAMED - own[kind], room - self._set_aside) if is_free else 0
        for_inputs = int(INPUT_SHARE * (room + everyone.total())) - everyone[kind] + replaces
        of_inputs = self._share(own[kind] - replaces, for_inputs)
        return min(most, of_inputs, room, max(SMALL, room - self._set_aside))

    def grow(self, reservation: Reservation, size: int) -> None:
        """Add to a reservation, or raise `NoSpace`."""
        if reservation.refusal:
            raise NoSpace(reservation.refusal, may_pass=False)
        if size > 0:
            self.require(reservation, size)
            self.stop_waiting(reservation)
            self._add(reservation, size)

    def require(self, reservation: Reservation, size: int) -> None:
        """Raise `NoSpace` unless the reservation could grow by so much now."""
        owner, kind, had = reservation.owner, reservation.kind, reservation.size
        if size <= (available := self.available(owner, kind, reservation.replaces)):
            return
        what = "outputs" if kind is Kind.OUTPUT else "jobs and files"
        needed = f"these {what} take {mebibytes(had + size)}"
        if had + size > (most := self._most(kind)):
            limit = f"the schedd's spool can hold at most {mebibytes(most)} of one user's"
            raise NoSpace(f"{needed}, and {limit}", may_pass=False)
        left = f"{mebibytes(had + available)} are left for {owner}"
        raise NoSpace(f"the schedd's disk is full: {needed}, and {left}")

    def wrote(self, reservation: Reservation, size: int) -> None:
        """So many reserved bytes have reached the disk or, if negative, have left it again."""
        size = min(size, reservation.unwritten)
        self._expect(reservation, -size)
        self._disk = self._disk._replace(free=self._disk.free - max(0, size))

    def release(self, reservation: Reservation) -> None:
        self.stop_waiting(reservation)
        self._expect(reservation, -reservation.unwritten)
        self._charge(reservation, -reservation.size)

    # Outputs that wait.

    def wait(self, reservation: Reservation, size: int) -> None:
        """Have `serve` grow the reservation once there is room."""
        reservation.wanted = size
        self._waiting.setdefault(reservation.owner, {})[reservation] = None

    def serve(self, now: float, are_jobs_running: bool, queue_size: int) -> Iterator[Reservation]:
        """The reservations whose wait is over: grown, or with a refusal. Call it often."""
        self._set_aside, self._queue_size = 0, queue_size
        for owner, line in list(self._waiting.items()):
            available, drained = cache(partial(self.available, owner, Kind.OUTPUT)), self._drained()
            is_next = _leaving(self.usage(owner)) < SMALL
            for each in list(line):
                each.waiting_since = now if each.waiting_since is None else each.waiting_since
                if each.wanted <= available(each.replaces):
                    self._add(each, each.wanted)
                    available.cache_clear()
                elif each.wanted <= (most := min(drained, self._share(0, drained + each.replaces))):
                    each.stuck_since = None
                    if is_next and now - each.waiting_since < SET_ASIDE_TIME:
                        self._set_aside = max(self._set_aside, int(each.wanted / self._quota))
                    continue
                elif not self._is_given_up(each, most, now, are_jobs_running):
                    continue
                self.stop_waiting(each)
                yield each

    def paused_owners(self) -> set[str]:
        """Those who start no job, as their results already fill what they may use."""
        large = (name for name, used in self._stored.items() if _leaving(used) > SMALL)
        full = (name for name in large if self._share(_leaving(self.usage(name)), self.room()) < 0)
        return {*self._waiting, *full}

    def describe(self, owner: str) -> list[str]:
        own, room = self.usage(owner), max(0, self.available(owner, Kind.OUTPUT))
        state = (
            f"The spool has room for {mebibytes(room)} more of {owner}'s outputs, and holds "
            f"{mebibytes(_leaving(own))} of {owner}'s undelivered outputs and events."
        )
        remedy = "Room comes as outputs are delivered or fetched, and as jobs end or are removed."
        foreign = f"Other files take {mebibytes(self._foreign())} of the schedd's volume."
        return [state, remedy, foreign] if self._foreign() else [state, remedy]

    def _drained(self) -> int:
        """The room that there would be once every courier had fetched all."""
        return self.room() + self.undelivered()

    def _foreign(self) -> int:
        """What is on the volume and is not the schedd's, if that is more than overhead."""
        ours = self._everyone().total() - self._unwritten + self._queue_size
        foreign = self._disk.size - self._disk.free - ours
        return foreign if foreign > OVERHEAD * self._disk.size + 2 * SMALL else 0

    def _is_given_up(self, waiter: Reservation, most: int, now: float, is_busy: bool) -> bool:
        if waiter.stuck_since is None:
            waiter.stuck_since = now
        is_busy = is_busy or self._everyone()[Kind.OUTPUT] > 0
        timeout = FOREIGN_TIMEOUT if self._foreign() else STUCK_TIMEOUT if is_busy else SETTLE_TIME
        if now - waiter.stuck_since < timeout:
            return False
        waiter.refusal = (
            f"these outputs take {mebibytes(waiter.wanted)}, and beside the queue's inputs and "
            f"other files the schedd's spool can hold at most {mebibytes(most)} of one user's"
        )
        return True

    def _share(self, own: int, room: int) -> int:
        """What an owner who has `own` may add, of this room."""
        return int(self._quota * (own + room)) - own

    def _most(self, kind: Kind) -> int:
        """What one owner could put in an empty spool."""
        budget = self._disk.size - self.reserve
        if kind is Kind.OUTPUT:
            return max(SMALL, self._share(0, budget))
        if not (self._foreign() or self._everyone().total() > SMALL):
            budget = min(budget, self.room() + self._everyone().total())  # it is as good as empty
        return self._share(0, int(INPUT_SHARE * budget))

    def _everyone(self) -> Usage:
        return self._all_stored + self._all_reserved

    def _add(self, reservation: Reservation, size: int) -> None:
        self._charge(reservation, size)
        self._expect(reservation, size)

    def _expect(self, reservation: Reservation, size: int) -> None:
        reservation.unwritten += size
        self._unwritten += size

    def _charge(self, reservation: Reservation, size: int) -> None:
        reservation.size += size
        self._all_reserved[reservation.kind] += size
        (own := self._reserved[reservation.owner])[reservation.kind] += size
        if not own.total():
            del self._reserved[reservation.owner]

    def stop_waiting(self, reservation: Reservation) -> None:
        if reservation.wanted:
            reservation.wanted, reservation.waiting_since, reservation.stuck_since = 0, None, None
            del (line := self._waiting[reservation.owner])[reservation]
            if not line:
                del self._waiting[reservation.owner]


_NONE = Usage()


def on_disk(size: int) -> int:
    """What a blob of this size takes."""
    return -(-size // BLOCK) * BLOCK


def mebibytes(size: int) -> str:
    amount = max(0, size) / (1 << 20)
    return f"{amount:,.{0 if amount >= 100 else 1}f} MiB"


def _leaving(usage: Usage) -> int:
    """The bytes that go as soon as couriers fetch them."""
    return usage.total() - usage[Kind.INPUT]
