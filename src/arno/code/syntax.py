"""Parsing Python source, in a process where other threads may be parsing too."""

import ast
from pathlib import Path

_TRIES = 5


def parse_source(source: str | bytes, file: Path | str = "<unknown>") -> ast.Module:
    """Return the syntax tree of some source, as `ast.parse` does.

    In early releases of Python 3.11, `ast.parse` raises SystemError if another thread parses meanwhile, as one
    does to format a traceback. Nothing is wrong with the source then, so it is parsed again.
    """
    for _ in range(_TRIES - 1):
        try:
            return ast.parse(source, file)
        except SystemError:
            continue
    return ast.parse(source, file)
