"""Fetching one URL: whole, of one version, and in parts if it is large."""

import os
import re
from contextlib import suppress
from email.utils import parsedate_to_datetime
from functools import partial
from typing import NamedTuple

from condorpool.startd.direct.control import FEW_TRIES, Control, Failure, Transient, in_parallel
from condorpool.startd.direct.http import Answer, Remote, Session, discard, explained, refusal

PART, CHUNK = 16 << 20, 256 << 10
SETTLED = 2
"""Seconds. A file that is younger may change again under the same time, and so the same ETag."""


class Version(NamedTuple):
    """What tells one content of a URL from another."""

    place: str
    """Where its redirects led, without the query."""
    etag: str
    modified: str
    size: int


class Changed(Failure):
    def __init__(self) -> None:
        super().__init__("It changed while it was being fetched")


class Download:
    """One job's fetch of a URL. `begin` and `write` block, and each job asks the server itself."""

    def __init__(self, session: Session, remote: Remote, control: Control) -> None:
        self.version: Version | None = None
        """After `begin`: the present one, if the server gives enough to know it again."""
        self._session, self._remote, self._control = session, remote, control
        self._answer: Answer | None = None
        """One whose body is yet to be read."""

    def begin(self, known: Version | None) -> None:
        """Learn the version. No body is sent if it is `known`."""
        self._control.retrying(partial(self._begin, known), FEW_TRIES)
        if self.version and self.version == known:
            self.close()

    def write(self, descriptor: int) -> None:
        """Fill a file with the content. Raises `Changed` if that is no longer of `version`.

        Without `begin`, the content comes in one response.
        """
        self._control.retrying(partial(self._write, descriptor), FEW_TRIES)

    def close(self) -> None:
        answer, self._answer = self._answer, None
        if answer:
            discard(answer.response)

    def _begin(self, known: Version | None) -> None:
        if known and self._is_still(known):
            self.version = known
            return
        self._answer = self._answer or self._get()
        self.version = self._version_of(self._answer)

    def _is_still(self, known: Version) -> bool:
        if not known.etag:
            # If-Modified-Since would miss a file that was replaced by an older one.
            answer = self._session.request(self._remote, "HEAD")
            discard(answer.response)
            return answer.response.status == 200 and self._version_of(answer) == known
        answer = self._session.request(self._remote, "GET", {"If-None-Match": known.etag})
        if answer.response.status == 200:
            self._answer = answer
            return False
        if answer.response.status != 304:
            raise refusal(self._remote, answer.response)
        discard(answer.response)
        return _place(answer) == known.place

    def _get(self) -> Answer:
        answer = self._session.request(self._remote, "GET")
        if answer.response.status != 200:
            raise refusal(self._remote, answer.response)
        return answer

    def _version_of(self, answer: Answer) -> Version | None:
        headers = answer.response.headers
        etag, modified = headers.get("ETag", ""), headers.get("Last-Modified", "")
        size, is_settled = headers.get("Content-Length", ""), not modified or self._remote.is_s3
        with suppress(ValueError, TypeError):
            age = parsedate_to_datetime(headers.get("Date", "")) - parsedate_to_datetime(modified)
            is_settled = is_settled or age.total_seconds() >= SETTLED
        etag = "" if etag.startswith("W/") else etag
        if "no-store" in headers.get("Cache-Control", "") or not re.fullmatch("[0-9]{1,18}", size):
            return None
        return (
            Version(_place(answer), etag, modified, int(size))
            if is_settled and (etag or modified)
            else None
        )

    def _write(self, descriptor: int) -> None:
        answer, self._answer = self._answer or self._get(), None
        try:
            if (version := self.version) and self._version_of(answer) != version:
                raise Changed
            os.ftruncate(descriptor, 0)
            has_ranges = answer.response.headers.get("Accept-Ranges") == "bytes"
            if not (version and has_ranges and version.size > PART):
                self._copy(answer, descriptor, 0, None)
                return
            unread = [answer]

            def part(start: int) -> None:
                stop = min(start + PART, version.size)
                each = unread.pop() if unread and not start else self._range(version, start, stop)
                self._copy(each, descriptor, start, stop)

            retrying = partial(self._control.retrying, tries=FEW_TRIES)
            in_parallel(
                partial(retrying, partial(part, start)) for start in range(0, version.size, PART)
            )
        finally:
            discard(answer.response)

    def _range(self, version: Version, start: int, stop: int) -> Answer:
        wanted = f"{start}-{stop - 1}"
        answer = self._session.request(self._remote, "GET", {"Range": f"bytes={wanted}"})
        if answer.response.status >= 300 and answer.response.status != 416:
            raise refusal(self._remote, answer.response)
        headers = answer.response.headers
        same = ("ETag", version.etag) if version.etag else ("Last-Modified", version.modified)
        is_same = headers.get(same[0]) == same[1]
        if not is_same or headers.get("Content-Range") != f"bytes {wanted}/{version.size}":
            discard(answer.response)
            raise Changed
        return answer

    def _copy(self, answer: Answer, descriptor: int, offset: int, stop: int | None) -> None:
        try:
            while offset != stop:
                self._control.check()
                with explained(self._remote):
                    data = answer.response.read1(min(CHUNK, stop - offset) if stop else CHUNK)
                if not data and stop:
                    raise Transient(f"The server left out {stop - offset} bytes")
                if not data:
                    return
                while data:
                    written = os.pwrite(descriptor, data, offset)
                    data, offset = data[written:], offset + written
        finally:
            discard(answer.response)


def _place(answer: Answer) -> str:
    return answer.url.partition("?")[0]
