"""The names of an ad's attributes, kept apart from its values.

The ads of a pool have only a few different sets of names. Sharing them leaves each ad a bare list
of values, and spares it from putting its names in lower case.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Final

if TYPE_CHECKING:
    from condorpool.classad.expr import Stored

MAX_SHARED_NAMES: Final = 500


class Layout:
    """Names as spelled, and the position of each by its lower case. Neither ever changes."""

    __slots__ = ("model", "names", "positions")

    def __init__(self, names: tuple[str, ...], positions: dict[str, int]) -> None:
        self.names = names
        self.positions = positions
        self.model: Sequence[Stored] = ()
        """The values of the last ad that offered to share them."""

    def extended(self, name: str) -> Layout:
        extend = _shared_extension if len(self.names) < MAX_SHARED_NAMES else _extension
        return extend(self, name)


def layout_of(names: tuple[str, ...]) -> Layout:
    return _shared_layout(names) if len(names) <= MAX_SHARED_NAMES else _layout(names)


def _layout(names: tuple[str, ...]) -> Layout:
    return Layout(names, {name.lower(): position for position, name in enumerate(names)})


def _extension(layout: Layout, name: str) -> Layout:
    return Layout((*layout.names, name), layout.positions | {name.lower(): len(layout.names)})


_shared_layout = lru_cache(1024)(_layout)
_shared_extension = lru_cache(1024)(_extension)
