"""Time, as an argument."""

from collections.abc import Callable
from typing import NamedTuple


class Clock(NamedTuple):
    wall: Callable[[], float]
    """For what people read."""
    steady: Callable[[], float]
    """For leases and deadlines, which setting the date must not move."""
