"""Names of images in registries: read strictly, completed as Docker does, aliased and allowed.

A full name has only letters, digits and `._-:/@[]`, and never begins with a hyphen, so it is safe
in a manifest and as an argument.
"""

import re
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase

from condorpool.errors import Error

DOCKER_HUB = "docker.io"
DOCKER_SCHEME = "docker://"
PULLED_SCHEMES = ("docker", "oras", "library", "http", "https")
"""Apptainer has others, which lead to what the host itself holds."""
MAX_REPOSITORY = 255
MAX_NAME = 1024

_HUB_SPELLINGS = ("index.docker.io", "registry-1.docker.io", "registry.hub.docker.com")
_LABEL = r"[a-z0-9](?:[a-z0-9-]*[a-z0-9])?"
_HOST = rf"(?:{_LABEL}(?:\.{_LABEL})*|\[[0-9a-f:]+\])(?::[1-9][0-9]{{0,4}})?"
_COMPONENT = r"[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*"
_TAG = r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,127}"
_DIGEST = r"sha256:[0-9a-f]{64}|sha512:[0-9a-f]{128}"
_FILE_ENDINGS = (".sif", ".simg")


def is_image_file(text: str) -> bool:
    return text.endswith(_FILE_ENDINGS)


def is_for_apptainer(text: str) -> bool:
    """Whether this is written as a file, a directory, or a URL that is not Docker's."""
    if text.startswith(DOCKER_SCHEME):
        return False
    return "://" in text or is_image_file(text) or text.startswith(("/", ".")) or text[-1:] == "/"


def full_name(text: str) -> str:
    """`debian` gives `docker.io/library/debian:latest`. Raises `Error` for what is no name."""
    if len(text) > MAX_NAME:
        raise Error("the name is too long")
    name, has_digest, digest = text.removeprefix(DOCKER_SCHEME).partition("@")
    host, slash, path = name.partition("/")
    if not (slash and (host.lower() == "localhost" or "." in host or ":" in host)):
        host, path = DOCKER_HUB, name
    host = _usual_host(host)
    path, has_tag, tag = path.partition(":")
    if not re.fullmatch(_HOST, host) or not name.isascii():
        raise Error("it must have the form [REGISTRY/]REPOSITORY[:TAG][@DIGEST]")
    if not all(re.fullmatch(_COMPONENT, part) for part in path.split("/")):
        raise Error("a repository's name has lower-case letters and digits, with . _ - / between")
    if has_tag and not re.fullmatch(_TAG, tag):
        raise Error("a tag has up to 128 letters, digits and _ . -, and begins with no . or -")
    if has_digest and not re.fullmatch(_DIGEST, digest):
        raise Error("a digest is sha256: and 64 lower-case hexadecimal digits")
    repository = (
        f"{host}/library/{path}" if host == DOCKER_HUB and "/" not in path else f"{host}/{path}"
    )
    if len(repository) > MAX_REPOSITORY:
        raise Error("the name is too long")
    # Runtimes ignore a tag beside a digest, so it must not help a name past the allow list.
    return f"{repository}@{digest}" if digest else f"{repository}:{tag or 'latest'}"


def aliased(text: str, aliases: Mapping[str, str]) -> str | None:
    """The text with its longest known beginning replaced, or None if it has none."""
    start = max(filter(text.startswith, aliases), key=len, default=None)
    return None if start is None else aliases[start] + text[len(start) :]


def resolved(text: str, aliases: Mapping[str, str]) -> str:
    """The full name after one alias: one for the name as written, or else for its full name."""
    name = text.removeprefix(DOCKER_SCHEME)
    # A name on Docker Hub may lack its `library/`, which a mirror needs.
    short = {start: rest for start, rest in aliases.items() if not start.startswith(DOCKER_HUB)}
    return full_name(aliased(name, short) or aliased(full_name(name), aliases) or name)


def is_allowed(name: str, patterns: Iterable[str]) -> bool:
    """Whether a pattern matches a full name, or its repository.

    The registry is matched by itself, so `*.example.org/*` says nothing of a path elsewhere.
    """
    host, _, path = name.partition("/")
    paths = path, re.split("[:@]", path)[0]
    for pattern in patterns:
        hosts, _, rest = pattern.removeprefix(DOCKER_SCHEME).partition("/")
        has_host = _usual_host(hosts) == host or fnmatchcase(host, _usual_host(hosts))
        if pattern == "*" or (has_host and any(fnmatchcase(each, rest) for each in paths)):
            return True
    return False


def _usual_host(host: str) -> str:
    host = host.lower().removesuffix(":443") if "." in host else host.lower()
    return DOCKER_HUB if host in _HUB_SPELLINGS else host
