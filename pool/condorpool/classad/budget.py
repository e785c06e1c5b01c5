"""The bound on one evaluation, so that no expression can stall a daemon."""

from typing import Final

MAX_STEPS: Final = 1_000_000
MAX_REFERENCE_DEPTH: Final = 100
STEP_SECONDS: Final = 1e-7
CHARACTERS_PER_STEP: Final = 4


class Exhausted(Exception):
    """The evaluation went past a limit, and its whole result is `error`."""


class Budget:
    """The work that an evaluation may still do. Class defaults make a fresh one nearly free."""

    steps = MAX_STEPS
    depth = 0

    def spend(self, steps: int) -> None:
        self.steps -= steps
        if self.steps < 0:
            raise Exhausted

    def spend_on_text(self, length: int) -> None:
        self.spend(length // CHARACTERS_PER_STEP)
