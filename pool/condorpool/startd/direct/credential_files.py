"""The X.509 proxy and the token that a job and its plugins find in the sandbox."""

import errno
import json
import os
from collections.abc import Mapping
from contextlib import suppress

from condorpool.classad import ClassAd
from condorpool.job.credentials import PROXY, TOKEN
from condorpool.job.names import CREDENTIALS
from condorpool.startd.direct.control import Failure
from condorpool.startd.sandbox.files import Sandbox, write_all

SCITOKENS = "scitokens"
"""The name of the token from `scitokens_file`."""
_PROXY_FILE, _TOKEN_FILE = "x509_proxy", "bearer_token"


def variables_for(job: ClassAd, sandbox: str) -> dict[str, str]:
    directory, variables = f"{sandbox}/{CREDENTIALS}", {}
    if job.text(PROXY):
        variables["X509_USER_PROXY"] = f"{directory}/{_PROXY_FILE}"
    if job.text(TOKEN):
        variables |= {"BEARER_TOKEN_FILE": f"{directory}/{_TOKEN_FILE}", "_CONDOR_CREDS": directory}
    return variables


def token_in(content: bytes) -> str:
    """A token's file holds the bare token or, as HTCondor's do, JSON with `access_token`."""
    with suppress(ValueError, TypeError, KeyError, AttributeError, RecursionError):
        content = json.loads(content)["access_token"].encode()
    return one_line(content)


def one_line(content: bytes) -> str:
    text = content.decode("utf-8-sig", "replace").strip()
    if not (text.isascii() and text.isprintable()):
        raise Failure("A key or a token must be one line of ASCII", errno.EINVAL)
    return text


class CredentialFiles:
    """The sandbox's directory of credentials.

    Make it before any of the job's processes. Afterwards no link of theirs can mislead it.
    """

    def __init__(self, sandbox: Sandbox, secrets: str) -> None:
        os.mkdir(path := f"{sandbox.path}/{CREDENTIALS}", 0o700)
        for name in os.listdir(secrets) if secrets else ():
            os.symlink(f"{secrets}/{name}", f"{path}/{name}")
        self._directory = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
        self._written: dict[str, bytes] = {}

    def update(self, sent: Mapping[str, bytes]) -> None:
        contents = {_PROXY_FILE: sent[PROXY]} if PROXY in sent else {}
        if TOKEN in sent:
            token = token_in(sent[TOKEN])
            contents[_TOKEN_FILE] = token.encode()
            contents[f"{SCITOKENS}.use"] = json.dumps({"access_token": token}).encode()
        for name, content in contents.items():
            if content != self._written.get(name):
                self._replace(name, content)
                self._written[name] = content

    def close(self) -> None:
        os.close(self._directory)

    def _replace(self, name: str, content: bytes) -> None:
        here, draft = self._directory, f".{name}.new"
        with suppress(FileNotFoundError):
            os.unlink(draft, dir_fd=here)
        descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=here)
        try:
            write_all(descriptor, content)
        finally:
            os.close(descriptor)
        os.rename(draft, name, src_dir_fd=here, dst_dir_fd=here)
