"""How a message declares a field that holds an ad."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from condorpool.classad import Attrs
else:
    # msgspec cannot check a union that holds a class of ours. Evaluation takes a value of any
    # other type for an error, so nothing is gained by a second pass in Python.
    Attrs = dict[str, Any]

__all__ = ["Attrs"]
