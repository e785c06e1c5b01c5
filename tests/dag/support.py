import textwrap

from condorpool.dag.parser import Parser
from condorpool.errors import Error


def parser_of(text, **other_files):
    """`text` is the file `top`."""
    files = {"top": text, **other_files}

    def read(path):
        if path not in files:
            raise Error(f"cannot read {path}")
        return textwrap.dedent(files[path]).lstrip("\n")

    parser = Parser(read)
    parser.parse("top")
    return parser


def parse(text, **other_files):
    return parser_of(text, **other_files).finish()


def jobs(names):
    return "".join(f"JOB {name} x.sub\n" for name in names.split())
