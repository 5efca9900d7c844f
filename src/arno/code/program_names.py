"""Which file a command runs."""

import os
import re
from collections.abc import Sequence

_INTERPRETER = re.compile(r"python[\d.]*|(ba|da|z)?sh|perl|ruby|Rscript|julia|node")


def is_python(program: str) -> bool:
    """Tell whether a program's file is named like a Python interpreter, such as `python` or `python3.12`."""
    return bool(re.fullmatch(r"python[\d.]*", os.path.basename(program)))


def program_of(words: Sequence[str]) -> str:
    """Return the program that a command runs: the first word, or the script if the first word is an interpreter."""
    if _INTERPRETER.fullmatch(os.path.basename(words[0])):
        return next((word for word in words[1:] if word not in ("-u", "-e", "-x", "-O", "-B")), words[0])
    return words[0]
