"""The placeholder `{resume:WORDS}`, whose words a command gets only when Arno has restored a checkpoint for it."""

import re
import shlex
from collections.abc import Iterable

from arno.errors import Refused

# Its words may hold other placeholders. `${resume:-0}` belongs to a shell, and `{{` starts no placeholder.
_PLACEHOLDER = re.compile(r"(?<![${])\{resume:((?:[^{}]|\{[^{}]*\})*)\}")


def occurs_in(texts: Iterable[str]) -> bool:
    """Tell whether any of some texts holds the placeholder."""
    return any(map(_PLACEHOLDER.search, texts))


def at_first(words: list[str]) -> list[str]:
    """Return the command for an attempt that starts from nothing. A word that is only the placeholder is dropped."""
    return [_PLACEHOLDER.sub("", word) for word in words if not _PLACEHOLDER.fullmatch(word)]


def on_resuming(words: list[str]) -> list[str]:
    """Return the command for an attempt that has a checkpoint.

    A word that is only the placeholder becomes as many words as it holds. Within a longer word, the text stays whole.
    """
    found = []
    for word in words:
        if whole := _PLACEHOLDER.fullmatch(word):
            try:
                found += shlex.split(whole[1])
            except ValueError as error:
                raise Refused(f"{word} cannot be split into words: {error}.") from None
        else:
            found.append(_PLACEHOLDER.sub(r"\1", word))
    return found
