"""Writing one file to an http(s) or S3 URL, so that it never replaces a later attempt's.

An upload looks at what the URL holds, then has the schedd confirm that its attempt is current, and
then writes on condition that the URL still holds the same. Whatever a later attempt writes comes
after the look, so a request that was delayed, for however long, is refused by the server.
"""

import errno
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from urllib.parse import quote

from urllib3 import BaseHTTPResponse

from condorpool.job.urls import has_fragment
from condorpool.startd.direct.control import Control, Failure, Transient, in_parallel
from condorpool.startd.direct.http import (
    Body,
    Headers,
    Remote,
    Session,
    discard,
    element,
    read_small,
    refusal,
)

PART, CHUNK = 16 << 20, 256 << 10
MAX_PARTS = 10_000
_ABSENT = {"If-None-Match": "*"}


class Upload:
    """One file on its way to a URL. All of this blocks."""

    def __init__(self, session: Session, remote: Remote, control: Control, descriptor: int) -> None:
        self._session, self._remote, self._control = session, remote, control
        self._descriptor, self._size = descriptor, os.fstat(descriptor).st_size
        self._is_conditional = True
        """False once the server has shown that it cannot take a condition from this job."""
        self._is_write_only = False
        """Whether the job may write the URL, but not read it."""

    def write(self, has_earlier_attempts: bool) -> None:
        """Upload the file, with retries."""
        if has_fragment(self._remote.url):
            raise Failure("A # in a URL must be written as %23", errno.EINVAL)
        is_large = self._remote.is_s3 and self._size > PART
        part = max(PART, -(-self._size // MAX_PARTS))
        write = partial(self._in_parts, part) if is_large else self._whole
        is_same = self._control.retrying(write)
        if is_same and has_earlier_attempts and self._remote.is_s3:
            # S3's ETag follows from the content, so an earlier attempt's condition would still
            # hold. The same bytes in other parts get another.
            self._control.retrying(partial(self._in_parts, part + CHUNK))

    def _whole(self) -> bool:
        """Upload it in one request. Returns whether the ETag is as it was."""
        condition = self._look_and_confirm()
        body = self._body(0, self._size)
        response = self._session.request(self._remote, "PUT", condition, body).response
        if response.status in (200, 201, 204):
            discard(response)
            return _is_same(condition, response.headers.get("ETag", ""))
        raise self._write_failure(condition, response.status, refusal(self._remote, response))

    def _in_parts(self, size: int) -> bool:
        created = read_small(*self._call("POST", "uploads=", Body(0, tuple)))
        if not (upload := element(created, "UploadId")):
            raise Transient("The server did not begin a multipart upload")
        query, etags = f"uploadId={quote(upload, safe='')}", dict[int, str]()

        def send(number: int, start: int) -> None:
            body = self._body(start, min(start + size, self._size))
            _, response = self._call("PUT", f"partNumber={number}&{query}", body)
            discard(response)
            etags[number] = response.headers.get("ETag", "")

        try:
            in_parallel(
                partial(self._control.retrying, partial(send, number, start))
                for number, start in enumerate(range(0, self._size or 1, size), 1)
            )
            return self._complete(query, etags)
        except BaseException:
            with suppress(Failure):
                discard(self._call("DELETE", query, None)[1])
            raise

    def _complete(self, query: str, etags: dict[int, str]) -> bool:
        parts = "".join(
            f"<Part><PartNumber>{number}</PartNumber><ETag>{etag}</ETag></Part>"
            for number, etag in sorted(etags.items())
        )
        xml = f"<CompleteMultipartUpload>{parts}</CompleteMultipartUpload>".encode()
        remote, condition = self._with(query), self._look_and_confirm()
        body = Body(len(xml), lambda: [xml])
        response = self._session.request(remote, "POST", condition, body).response
        text = read_small(remote, response)
        # S3 may send the status 200 first, and an error afterwards.
        if response.status == 200 and "<CompleteMultipartUploadResult" in text:
            return _is_same(condition, element(text, "ETag"))
        raise self._write_failure(condition, response.status, refusal(remote, response, text))

    def _look_and_confirm(self) -> Headers:
        """The condition under which the URL may be written."""
        condition = self._precondition() if self._is_conditional else {}
        self._control.confirm()
        return condition

    def _precondition(self) -> Headers:
        response = self._session.request(self._remote, "HEAD").response
        discard(response)
        self._is_write_only = response.status not in (200, 404)
        etag, modified = response.headers.get("ETag", ""), response.headers.get("Last-Modified")
        if response.status != 200:
            return _ABSENT
        if etag and not etag.startswith("W/"):
            return {"If-Match": etag}
        return {"If-Unmodified-Since": modified} if modified else {}

    def _write_failure(self, condition: Headers, status: int, failure: Failure) -> Failure:
        """The error for a refused write: `Transient` if only its precondition was at fault."""
        was_deleted = status == 404 and "If-Match" in condition
        has_changed = status == 412 or (status == 409 and self._remote.is_s3) or was_deleted
        if condition and (status == 501 or (status == 412 and self._is_write_only)):
            self._is_conditional = False
        elif not (condition and has_changed):
            return failure
        return Transient(str(failure.strerror))

    def _call(self, method: str, query: str, body: Body | None) -> tuple[Remote, BaseHTTPResponse]:
        remote = self._with(query)
        response = self._session.request(remote, method, body=body).response
        if response.status >= 300:
            raise refusal(remote, response)
        return remote, response

    def _with(self, query: str) -> Remote:
        return self._remote._replace(url=f"{self._remote.url}?{query}")

    def _body(self, start: int, stop: int) -> Body:
        def chunks() -> Iterator[bytes]:
            for offset in range(start, stop, CHUNK):
                data = os.pread(self._descriptor, size := min(CHUNK, stop - offset), offset)
                if len(data) != size:
                    raise Failure("It changed while it was being read", errno.EIO)
                self._control.check()
                yield data

        return Body(stop - start, chunks)


def delete(session: Session, remote: Remote) -> None:
    discard(session.request(remote, "DELETE").response)


def _is_same(condition: Headers, etag: str) -> bool:
    return bool(etag) and condition.get("If-Match", "").strip('"') == etag.strip('"')
