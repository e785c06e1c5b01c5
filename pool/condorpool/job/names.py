"""Finding two files that would land on one name."""

from condorpool.job import STDERR, STDOUT

JOB_AD, MACHINE_AD = ".job.ad", ".machine.ad"
CREDENTIALS = ".condor_creds"
RESERVED_NAMES = (JOB_AD, MACHINE_AD, STDOUT, STDERR, CREDENTIALS)
"""The files that a worker itself puts at the top of a sandbox."""


class Names:
    """The names taken in one tree, each with where its file comes from. Directories merge."""

    def __init__(self, base: "Names | None" = None) -> None:
        """The names in `base` are taken too."""
        self._base = base
        self._taken: dict[str, tuple[str, bool]] = {}

    def take(self, name: str, origin: str, is_directory: bool = False) -> str | None:
        """Take a normalized path and the directories above it, or return the origin in the way."""
        new = {}
        while name:
            if earlier := self._find(name):
                if not (is_directory and earlier[1]):
                    return earlier[0]
                break
            new[name] = origin, is_directory
            name, is_directory = name.rpartition("/")[0], True
        self._taken |= new
        return None

    def file_at(self, name: str) -> str | None:
        """The origin of the file with this name, unless that is free or a directory."""
        found = self._find(name)
        return found[0] if found and not found[1] else None

    def _find(self, name: str) -> tuple[str, bool] | None:
        return self._taken.get(name) or (self._base._find(name) if self._base else None)
