"""One call in a thread of its own.

An executor takes no work once the main thread has ended, and a user's threads may outlast that.
"""

from collections.abc import Callable
from threading import Thread


class Aside:
    """Work that begins at once, while the caller goes on."""

    def __init__(self, name: str, work: Callable[[], object]) -> None:
        self._error: BaseException | None = None
        self._thread = Thread(target=self._run, args=(work,), name=name)
        self._thread.start()

    def join(self) -> None:
        self._thread.join()

    def wait(self) -> None:
        """Like `join`, but raises what the work raised."""
        self.join()
        if self._error:
            raise self._error

    def _run(self, work: Callable[[], object]) -> None:
        try:
            work()
        except BaseException as error:
            self._error = error
