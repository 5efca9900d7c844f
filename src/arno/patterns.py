"""Choosing files by patterns."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from arno.errors import Refused


def _plain(text: str) -> str:
    """Return text in lower case and in one Unicode form, so that patterns ignore both differences."""
    return unicodedata.normalize("NFC", text).lower()


@dataclass(frozen=True)
class Choice:
    """Says which files of a folder are chosen. Patterns are as in .gitignore, but ignore case and Unicode form."""

    include: Sequence[str] = ()
    exclude: Sequence[str] = ()
    largest: int | None = None  # In bytes. A larger file is listed, and never opened.

    @cached_property
    def _patterns(self) -> list[Any]:
        """The compiled `include` and `exclude` patterns, in that order. An invalid pattern raises `Refused`."""
        from pathspec import GitIgnoreSpec

        try:
            return [GitIgnoreSpec.from_lines(map(_plain, lines)) for lines in (self.include, self.exclude)]
        except ValueError as error:
            raise Refused(f"A pattern cannot be read: {error}") from None

    def enters(self, folder: str) -> bool:
        """Tell whether a folder is to be looked into, which it is unless it is excluded."""
        return not self._patterns[1].match_file(f"{_plain(folder)}/")

    def takes(self, path: str) -> bool:
        """Tell whether a file's path is included and is not excluded."""
        include, exclude = self._patterns
        return (not self.include or include.match_file(_plain(path))) and not exclude.match_file(_plain(path))

    def reaches(self, path: str) -> bool:
        """Tell whether a file is taken, and each folder on the way to the file is entered."""
        folders = (path[:end] for end, mark in enumerate(path) if mark == "/")
        return self.takes(path) and all(map(self.enters, folders))
