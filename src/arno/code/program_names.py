"""Which file a command runs."""

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress

_SHELL = re.compile(r"(ba|da|z)?sh")
_INTERPRETER = re.compile(r"python[\d.]*|(ba|da|z)?sh|perl|ruby|Rscript|julia|node")


def is_python(program: str) -> bool:
    """Tell whether a program's file is named like a Python interpreter, such as `python` or `python3.12`."""
    return bool(re.fullmatch(r"python[\d.]*", os.path.basename(program)))


def program_of(words: Sequence[str]) -> str:
    """Return the program that a command runs: the first word, or the script if the first word is an interpreter."""
    if _INTERPRETER.fullmatch(os.path.basename(words[0])):
        if is_python(words[0]) and (script := _script_of_python(words[1:])):
            return script
        return next((word for word in words[1:] if word not in ("-u", "-e", "-x", "-O", "-B")), words[0])
    return words[0]


def python_starts(words: Sequence[str]) -> Iterator[tuple[str, str | None]]:
    """Yield each Python that a command names, also within a shell's `-c`, with the script that it is given, if any."""
    for place, word in enumerate(words):
        if is_python(word):
            yield word, _script_of_python(words[place + 1 :])
        elif place > 1 and _SHELL.fullmatch(os.path.basename(words[place - 2])) and words[place - 1].endswith("c"):
            lexer = shlex.shlex(word, posix=True, punctuation_chars=True)
            lexer.whitespace_split = True
            with suppress(ValueError):  # The shell itself says that a quotation is not closed.
                yield from python_starts(list(lexer))


def _script_of_python(arguments: Sequence[str]) -> str | None:
    """Return the script among the arguments of a Python, or None if they give a module, some code or nothing to run."""
    remaining = iter(arguments)
    for word in remaining:
        if not word.startswith("-"):
            return word
        if re.match(r"-[^-WX]*[cm]", word):
            return None
        if re.fullmatch(r"-[^-WX]*[WX]", word):  # The next word is this option's value.
            next(remaining, None)
    return None
