"""Reading a user log while it grows. An event is seen only once it is whole."""

import os
import re
import time
from collections.abc import Iterator
from typing import NamedTuple

from condorpool.errors import Error
from condorpool.job import JobId
from condorpool.job.events import EventKind
from condorpool.userlog import END

MAX_READ = 4 << 20
"""Bytes in one reading, and so also in one event."""

_END = f"\n{END}"
_HEAD = re.compile(r"^(\d{3}) \((\d{1,18})\.(-?\d{1,18})\.\d+\) ", re.MULTILINE)
_KINDS = {f"{kind:03}": kind for kind in EventKind}
_WITH_REASON = (EventKind.HELD, EventKind.RELEASED, EventKind.ABORTED)


class JobEvent(NamedTuple):
    kind: EventKind
    job: JobId
    text: str
    """The whole event, less the line that closes it."""

    @property
    def time(self) -> float:
        stamp = " ".join(self.text.split(maxsplit=4)[2:4])
        return time.mktime(time.strptime(stamp, "%Y-%m-%d %H:%M:%S"))

    @property
    def is_last(self) -> bool:
        """Whether the job has ended, by itself or by removal."""
        return self.kind in (EventKind.TERMINATED, EventKind.ABORTED)

    @property
    def exit_code(self) -> int | None:
        return self._exit(r"\(1\) Normal termination \(return value (-?\d+)\)")

    @property
    def signal(self) -> int | None:
        """The signal that ended the job, if one did."""
        return self._exit(r"\(0\) Abnormal termination \(signal (\d+)\)")

    @property
    def reason(self) -> str:
        """Why the job was held, released, aborted or evicted."""
        return self._find(r"\n\t(.*)" if self.kind in _WITH_REASON else r"\n\tReason: (.*)")

    @property
    def host(self) -> str:
        """Where the job was submitted, or is executing."""
        return self._find(r"\A.* host: (.*)")

    @property
    def node(self) -> str:
        """In a submit event, the name of the job's DAG node."""
        return self._find(r"\n    DAG Node: (.*)")

    def _exit(self, pattern: str) -> int | None:
        found = "" if self.kind in _WITH_REASON else self._find(rf"\n\t{pattern}")
        return int(found) if found else None

    def _find(self, pattern: str) -> str:
        found = re.search(pattern, self.text)
        return found[1] if found else ""


class LogReader:
    """A log that does not exist yet is empty. One that shrinks is read again from its start."""

    def __init__(self, path: str | os.PathLike[str], offset: int = 0) -> None:
        self.path = os.fspath(path)
        self.offset = offset
        """Where the first unread event starts."""

    def read(self) -> list[JobEvent]:
        """The next events, without waiting. None at all means that the end has been reached."""
        while data := self._whole_events():
            texts = data.decode(errors="replace").split(_END)
            if events := [event for text in texts if (event := _parse(text))]:
                return events
        return []

    def _whole_events(self) -> bytes:
        try:
            size = os.stat(self.path).st_size
            if size == self.offset:
                return b""
            if size < self.offset:
                self.offset = 0
            with open(self.path, "rb", buffering=0) as file:
                file.seek(self.offset)
                data = file.read(min(size - self.offset, MAX_READ))
        except FileNotFoundError:
            return b""
        except OSError as error:
            raise Error(f"cannot read the log {self.path}: {error.strerror}") from error
        whole, end, _ = data.rpartition(_END.encode())
        if not end and len(data) == MAX_READ:
            raise Error(f"{self.path} is not a job event log")
        self.offset += len(whole) + len(end)
        return whole + end


def _parse(text: str) -> JobEvent | None:
    """Kinds of event that only HTCondor writes are passed over."""
    head = _HEAD.search(text)
    if not head or head[1] not in _KINDS:
        return None
    return JobEvent(_KINDS[head[1]], (int(head[2]), int(head[3])), text[head.start() :] + "\n")


class Pace:
    """The pauses of one who polls: short just after news, longer as the quiet lasts."""

    def __init__(self, timeout: float | None = None, longest: float = 0.1) -> None:
        self._news = time.monotonic()
        self._deadline = float("inf") if timeout is None else self._news + timeout
        self._longest = longest

    @property
    def expired(self) -> bool:
        return time.monotonic() >= self._deadline

    def hurry(self) -> None:
        self._news = time.monotonic()

    def pause(self) -> None:
        time.sleep(min(self._longest, 0.002 + (time.monotonic() - self._news) / 20))


def follow(*logs: str | os.PathLike[str], timeout: float | None = None) -> Iterator[JobEvent]:
    """Every event in these logs, then each new one, until `timeout` seconds have passed."""
    readers, pace = [LogReader(log) for log in logs], Pace(timeout)
    while True:
        if events := [event for reader in readers for event in reader.read()]:
            yield from events
            pace.hurry()
        elif pace.expired:
            return
        else:
            pace.pause()
