"""ClassAds: HTCondor's language of attributes and expressions.

Importing this package loads neither the parser nor the functions; each loads when first needed.
Whole ads are read and printed by `formats`, and expressions are taken apart by `analysis`.
"""

from condorpool.classad.ad import ClassAd, matches
from condorpool.classad.convert import parse, store, unparse
from condorpool.classad.expr import Attrs, Expr, References, Stored
from condorpool.classad.values import ERROR, AbsTime, ErrorValue, ParseError, RelTime, Value

__all__ = [
    "ERROR",
    "AbsTime",
    "Attrs",
    "ClassAd",
    "ErrorValue",
    "Expr",
    "ParseError",
    "References",
    "RelTime",
    "Stored",
    "Value",
    "matches",
    "parse",
    "store",
    "unparse",
]
