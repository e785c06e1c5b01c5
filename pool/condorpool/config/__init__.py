"""A pool's configuration: layers in HTCondor's config language, over the defaults of the knobs."""

from condorpool.config.knob import ConfigError, Knob
from condorpool.config.reading import Config
from condorpool.layer import Layer

__all__ = ["Config", "ConfigError", "Knob", "Layer"]
