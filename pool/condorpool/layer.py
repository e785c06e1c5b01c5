"""One source of configuration, as it is stored and sent.

It stands outside `config`, so that a tool can read the settings without loading the language.
"""

import msgspec


class Layer(msgspec.Struct):
    """`text` is in the config language. `knobs` follow it, and are never read as lines."""

    source: str
    text: str = ""
    knobs: dict[str, str] = {}
