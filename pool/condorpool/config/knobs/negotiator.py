"""Knobs of the negotiator."""

from condorpool.config.knob import Knob

KNOBS: tuple[Knob, ...] = ()
