"""Where a job's URL leads, and which of its owner's credentials goes there.

Nothing comes from the worker's own environment, files or cloud identity.
"""

import errno
import hashlib
import os
import re
import time
from base64 import b64encode
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple
from urllib.parse import quote, unquote, urlsplit

from condorpool.classad import ClassAd
from condorpool.classad.quoting import environment_of
from condorpool.job import credentials
from condorpool.job.urls import split_scheme
from condorpool.startd.direct.control import Failure
from condorpool.startd.direct.credential_files import SCITOKENS, one_line, token_in
from condorpool.startd.direct.http import Body, Headers, Remote
from condorpool.startd.direct.signing import Keys, signed_headers

_AWS = ".amazonaws.com"
_AWS_ENDPOINT = r"s3(\.[a-z0-9-]+)?\.amazonaws\.com"


class _Account(NamedTuple):
    """S3 keys, if any, and where they are for."""

    keys: Keys | None
    endpoint: str = ""
    region: str = ""


class Keyring:
    """One job's credentials: those from its schedd, and its owner's Secrets in a directory."""

    def __init__(self, job: ClassAd, sent: Mapping[str, bytes], secrets: str = "") -> None:
        self._job, self._sent, self._secrets = job, sent, secrets

    def revealed(self, url: str) -> str:
        """The URL as its user wrote it."""
        if not (reference := credentials.reference_in(url)):
            return url
        if reference not in self._sent:
            cause = "The schedd lacks its login or query, as after a restore. Submit the job again"
            raise Failure(cause, errno.EACCES)
        return credentials.revealed(url, self._sent[reference].decode())

    def remote(self, url: str) -> Remote:
        """For an http, https or s3 URL."""
        name, scheme, rest = split_scheme(self.revealed(url))
        if scheme == "s3":
            return self._s3(name, rest)
        authority = re.split("[/?#]", rest)[0]
        login, _, host = authority.rpartition("@")
        url = f"{scheme}://{host}{rest[len(authority) :]}"
        if name:
            kind, secret = "Bearer", self._token(name)
        elif login:
            pair = unquote(login if ":" in login else f"{login}:")
            kind, secret = "Basic", b64encode(pair.encode()).decode()
        else:
            return Remote(url)
        return Remote(url, lambda *_: {"Authorization": f"{kind} {secret}"}, (secret,))

    def _token(self, name: str) -> str:
        if name == SCITOKENS and credentials.TOKEN in self._sent:
            return token_in(self._sent[credentials.TOKEN])
        if token := self._read(name, "token"):
            return token_in(token)
        cause = f"The job has no scitokens_file or Secret that gives the token {name}"
        raise Failure(cause, errno.EACCES)

    def _s3(self, name: str, rest: str) -> Remote:
        """As in HTCondor, a first part with a dot or a port is a host, and any other a bucket."""
        first, _, key = rest.partition("/")
        if not re.fullmatch(r"[\w.-]+(:\d+)?|\[[\da-fA-F:]+\](:\d+)?", first, re.ASCII):
            raise Failure("It names no bucket or host", errno.EINVAL)
        if not {".", ".."}.isdisjoint(key.split("/")):
            raise Failure("An S3 key cannot have . or .. in it", errno.EINVAL)
        host = first.lower() if "." in first or ":" in first else ""
        given = self._variables.get("AWS_ENDPOINT_URL", "")
        given = given if not host or host == _host(given) else ""
        account = self._account(name, host or _host(given))
        endpoint = (account.endpoint or given).rstrip("/")
        has_bucket_in_path = host and (host == _host(endpoint) or re.fullmatch(_AWS_ENDPOINT, host))
        if not (key.partition("/")[2] if has_bucket_in_path else key):
            # S3 would list the bucket, or take an upload for a request to create it.
            raise Failure("It names a bucket, and no object in it", errno.EINVAL)
        in_host = re.search(r"(?:^|\.)s3[.-]([a-z]+(?:-[a-z]+)+-\d)\.amazonaws\.com$", host)
        region = self._job.text("AWSRegion") or account.region or self._variables.get("AWS_REGION")
        region = in_host[1] if in_host else region or "us-east-1"
        if not re.fullmatch(r"[\w-]+", region, re.ASCII):
            raise Failure("Its region is no name of one", errno.EINVAL)
        if host:
            base = f"{urlsplit(endpoint).scheme or 'https'}://{host}"
        elif endpoint:
            base = f"{endpoint}/{first}"
        elif re.fullmatch("[a-z0-9-]+", first):
            base = f"https://{first}.s3.{region}{_AWS}"
        else:
            base = f"https://s3.{region}{_AWS}/{first}"
        if not (keys := account.keys):
            return Remote(f"{base}/{quote(key)}", is_s3=True)

        def authorize(method: str, url: str, body: Body | None) -> Headers:
            digest = hashlib.sha256()
            for chunk in body.chunks() if body else ():
                digest.update(chunk)
            return signed_headers(keys, region, method, url, digest.hexdigest(), time.time())

        return Remote(f"{base}/{quote(key)}", authorize, keys, is_s3=True)

    def _account(self, name: str, host: str) -> _Account:
        """The keys that the URL names, or the submit file's, or the only Secret for this host."""
        if not name and credentials.ACCESS_KEY_ID in self._sent:
            contents = (self._sent.get(each, b"") for each in credentials.S3_KEY_FILES)
            return _Account(Keys(*map(one_line, contents)))
        found = {}
        for secret in [name] if name else self._secret_names():
            if (account := self._in_secret(secret)) and _serves(account, host):
                found[secret] = account
        if name and not found:
            where = f" for {host}" if host else ""
            raise Failure(f"The job has no Secret {name} with S3 keys{where}", errno.EACCES)
        if len(found) > 1:
            cause = f"The Secrets {' and '.join(found)} have S3 keys. Choose as in NAME+s3://"
            raise Failure(cause, errno.EINVAL)
        return next(iter(found.values()), _Account(None))

    def _in_secret(self, secret: str) -> _Account | None:
        names = ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "SESSION_TOKEN", "ENDPOINT_URL", "REGION")
        *keys, endpoint, region = (one_line(self._read(secret, f"AWS_{name}")) for name in names)
        return _Account(Keys(*keys), endpoint, region) if all(keys[:2]) else None

    def _secret_names(self) -> list[str]:
        return sorted(os.listdir(self._secrets)) if self._secrets else []

    def _read(self, secret: str, key: str) -> bytes:
        """It is read for each file, since the kubelet renews it in place."""
        if secret in self._secret_names():
            with suppress(FileNotFoundError), open(f"{self._secrets}/{secret}/{key}", "rb") as file:
                return file.read(credentials.MAX_CREDENTIAL)
        return b""

    @cached_property
    def _variables(self) -> dict[str, str]:
        return environment_of(self._job)


def _host(endpoint: str) -> str:
    found = re.fullmatch(r"https?://([^/\s@?#]+)[^\s?#]*", endpoint)
    if endpoint and not found:
        raise Failure(
            "AWS_ENDPOINT_URL must be a URL, such as https://s3.example.org", errno.EINVAL
        )
    return found[1].lower() if found else ""


def _serves(account: _Account, host: str) -> bool:
    """A Secret's keys go only to its endpoint, or to AWS if it has none."""
    own = _host(account.endpoint)
    return not host or host == own or (not own and host.endswith(_AWS))
