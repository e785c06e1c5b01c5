"""The language of config files and submit files: definitions, `$(NAME)`, `if` and `include`."""

from condorpool.macros.files import read_file
from condorpool.macros.functions import RANDOM
from condorpool.macros.place import MacroError, Place
from condorpool.macros.reader import Command, Reader
from condorpool.macros.table import Definition, Macros

__all__ = [
    "RANDOM",
    "Command",
    "Definition",
    "MacroError",
    "Macros",
    "Place",
    "Reader",
    "read_file",
]
