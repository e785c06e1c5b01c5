"""Knobs of `condor_submit`."""

from condorpool.config.knob import Knob

KNOBS: tuple[Knob, ...] = ()
