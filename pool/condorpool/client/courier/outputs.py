"""Writing a job's outputs into the submit folder, in bounded memory.

A file that the job named appears whole or not at all, and never through a link that leads out of
its folder. A file that the user named is written in place: it may be a device, or being tailed.
"""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import PurePath

from condorpool.client.courier import disk
from condorpool.client.courier.places import Place, moved, place_of
from condorpool.errors import Error
from condorpool.wire.blocking import BlockingConnection
from condorpool.wire.errors import Refused, Unreachable
from condorpool.wire.messages.delivery import Event, Undelivered
from condorpool.wire.messages.files import CHUNK, File, ReadBlob
from condorpool.wire.messages.queue import Selection

STRETCH = 32 * CHUNK
"""This much is fetched before any is written, so that a failed write leaves no answer in flight."""


class Undeliverable(Error):
    """Some of a job's outputs could not be written."""


class OutputWriter:
    """Nothing that it writes is durable until `sync`."""

    def __init__(
        self,
        connection: BlockingConnection,
        label: str,
        advance: Callable[[int], None] = lambda _: None,
    ) -> None:
        """`label` keeps its drafts apart from another writer's. `advance` hears of each piece."""
        self._label = label
        self._connection = connection
        self._advance = advance
        self._written: set[str] = set()

    def write(self, event: Event, elsewhere: str = "") -> None:
        """Write all that can be written, so that one bad output does not hide stderr.

        With `elsewhere`, everything goes below that folder, whatever the job's ad says.
        """
        problems = []
        for file in event.files:
            try:
                self._write(file, event, elsewhere)
            except Unreachable:
                raise
            except Error as error:
                problems.append(str(error))
        if problems:
            raise Undeliverable(problems[0])

    def sync(self) -> None:
        disk.sync(self._written)
        self._written.clear()

    def _write(self, file: File, event: Event, elsewhere: str) -> None:
        place = place_of(file.name, event.ad)
        spared = (os.devnull, event.ad.get("UserLog"), event.ad.get("DAGManNodesLog"))
        if place.path in spared or file.kind == "url":
            return
        if elsewhere:
            place = moved(place, event.ad, elsewhere)
        path = place.path
        content = self._content(file, str(event.ad.get("Owner", "")))
        try:
            _make_way(place, file, "" if elsewhere else str(event.ad.get("Iwd", "")))
            if file.kind == "folder":
                os.makedirs(path, file.mode & 0o777 | 0o700, exist_ok=True)
            elif place.rest:
                _replace(path, content, file.mode, ".{}-{}.{}".format(self._label, *event.job))
            else:
                _overwrite(path, content, file.mode, file.offset)
        except OSError as error:
            raise Undeliverable(f"cannot write {path}: {error.strerror}") from error
        except Refused as error:
            if self._is_owed(event):
                raise Undeliverable(f"cannot fetch {file.name}: {error}") from error
        except (ValueError, OverflowError) as error:
            raise Undeliverable(f"cannot write {path!r}: {error}") from error
        self._written.add(path)

    def _content(self, file: File, owner: str) -> Iterator[bytes]:
        if not file.digest:
            self._advance(file.size)
            yield file.data
            return
        for start in range(0, file.size, STRETCH):
            offsets = range(start, min(start + STRETCH, file.size), CHUNK)
            requests = (ReadBlob(file.digest, offset, owner=owner) for offset in offsets)
            for piece in list(self._connection.pipeline(requests)):
                if not piece:
                    raise Refused("it is shorter than the worker said")
                self._advance(len(piece))
                yield piece

    def _is_owed(self, event: Event) -> bool:
        """The courier and condor_transfer_data may fetch the same job. The slower one yields."""
        return bool(list(self._connection.stream(Undelivered(Selection([event.job])))))


def _make_way(place: Place, file: File, home: str) -> None:
    """Make the folders above a file, but for `home`, once sure that no link leads elsewhere."""
    above = os.path.dirname(place.path)
    if above == home and file.kind == "file":
        return
    root = os.path.realpath(place.chosen)
    reached = os.path.realpath(place.path if file.kind == "folder" else above)
    if place.rest and os.path.commonpath([root, reached]) != root:
        raise Undeliverable(f"cannot write {place.path}: a link leads out of {place.chosen}")
    if home and PurePath(above).is_relative_to(home):
        os.stat(home)  # a submit folder that was deleted is not made again
    os.makedirs(above, exist_ok=True)


def _replace(path: str, content: Iterable[bytes], mode: int, draft_name: str) -> None:
    draft = os.path.join(os.path.dirname(path), draft_name)
    flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NOFOLLOW | os.O_NONBLOCK
    try:
        with open(os.open(draft, flags, mode & 0o777), "wb", buffering=CHUNK) as file:
            file.writelines(content)
        os.replace(draft, path)
    except BaseException:
        with suppress(OSError):
            os.unlink(draft)
        raise


def _overwrite(path: str, content: Iterable[bytes], mode: int, offset: int) -> None:
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_NONBLOCK, mode & 0o777 | 0o600)
    with open(descriptor, "wb", buffering=CHUNK) as file:
        before = os.fstat(descriptor).st_size
        if offset:
            file.seek(offset)
        file.writelines(content)
        if before and before > file.tell():
            file.truncate()
