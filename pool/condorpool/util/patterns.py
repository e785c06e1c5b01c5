"""Regular expressions that are compiled at their first use. A command needs few that it imports."""

import re
from typing import cast


class _Uncompiled:
    def __init__(self, text: str, flags: int) -> None:
        self._text, self._flags = text, flags

    def __getattr__(self, name: str) -> object:
        """Called once for each method, which is then kept."""
        setattr(self, name, method := getattr(re.compile(self._text, self._flags), name))
        return method


def lazy_pattern(text: str, flags: int = 0) -> re.Pattern[str]:
    """As `re.compile`, for a pattern of which only the methods are used."""
    return cast("re.Pattern[str]", _Uncompiled(text, flags))
