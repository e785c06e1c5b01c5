"""Knobs of the schedd."""

from condorpool.config.knob import Knob

KNOBS: tuple[Knob, ...] = ()
