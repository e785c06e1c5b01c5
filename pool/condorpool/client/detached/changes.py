"""What moves between a directory and its copy. No clocks are compared.

Each side is compared with what it was when the two last agreed. So a file that has changed on one
side replaces the other's only if that has not changed, and if both have, both are kept.
"""

import re
from collections.abc import Callable, Mapping
from typing import NamedTuple

import msgspec

from condorpool.client.detached.tree import DIRECTORY, Entry

_RESCUE = re.compile(rb".*\.rescue\d{3}", re.DOTALL)

Look = Callable[[bytes], Entry | None]


class Agreed(msgspec.Struct, frozen=True, array_like=True):
    """A path on both sides, when it was last copied."""

    here: Entry | None = None
    there: Entry | None = None
    aside: tuple[bytes, Entry] | None = None
    """Where the copy's version was put, because the user's had changed too."""


NEVER = Agreed()


class Sending(NamedTuple):
    remove: list[bytes]
    """Children before their parents."""
    put: list[bytes]


def arrived(sent: Mapping[bytes, Entry], there: Mapping[bytes, Entry]) -> dict[bytes, Agreed]:
    """What the copy has of a send that was cut off. It must not be taken for results."""
    return {
        path: Agreed(entry, there[path])
        for path, entry in sent.items()
        if path in there and there[path].outline == entry.outline
    }


def to_fetch(
    agreed: Mapping[bytes, Agreed], there: Mapping[bytes, Entry], here: Look | None = None
) -> list[bytes]:
    """What has changed in the copy. Given `here`, also what the user no longer has."""
    return [
        path
        for path, entry in there.items()
        if entry != agreed.get(path, NEVER).there or (here and not here(path))
    ]


def may_replace(agreed: Agreed, here: Entry | None) -> bool:
    return here is None or (here != DIRECTORY and _is_unedited(agreed, here))


def outdated_rescue_files(
    agreed: Mapping[bytes, Agreed], there: Mapping[bytes, Entry], here: Look
) -> list[bytes]:
    """Those that `-force` has set aside in the copy. They would make a later run skip nodes.

    Nothing else is ever removed from the user's directory.
    """
    return [
        path
        for path, was in agreed.items()
        if path not in there and path + b".old" in there and _RESCUE.fullmatch(path)
        if _is_unedited(was, here(path))
    ]


def to_send(
    agreed: Mapping[bytes, Agreed],
    listed: Mapping[bytes, Entry],
    there: Mapping[bytes, Entry],
    here: Look,
) -> Sending:
    """What makes the copy like the directory, once its own changes have been fetched.

    An ignored file that the user has edited is removed too, so that no job reads its old content.
    """
    remove = [
        path
        for path, was in agreed.items()
        if was.there and there.get(path) == was.there
        if path not in listed and _is_outdated(was, here(path))
    ]
    put = [
        path
        for path, entry in listed.items()
        if path not in there or entry != agreed.get(path, NEVER).here
    ]
    return Sending(sorted(remove, reverse=True), put)


def _is_outdated(agreed: Agreed, here: Entry | None) -> bool:
    """Whether the user has deleted or edited what the copy has, where that is not to be sent."""
    if not here:
        return bool(agreed.here or agreed.aside)
    return bool(agreed.here) and not agreed.aside and not _is_unedited(agreed, here)


def _is_unedited(agreed: Agreed, here: Entry | None) -> bool:
    return bool(here and agreed.here and here.outline == agreed.here.outline)
