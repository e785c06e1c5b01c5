"""One source of configuration, as it is stored and sent."""

import msgspec


class Layer(msgspec.Struct):
    """`text` is in the config language. `knobs` follow it, and are never read as lines."""

    source: str
    text: str = ""
    knobs: dict[str, str] = {}
