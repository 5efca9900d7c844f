"""Choosing files by patterns."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from arno.errors import Refused


def _plain(text: str) -> str:
    return unicodedata.normalize("NFC", text).lower()


@dataclass(frozen=True)
class Choice:
    """Which files belong. Patterns are those of .gitignore, whatever the case or the Unicode form."""

    include: Sequence[str] = ()
    exclude: Sequence[str] = ()
    largest: int | None = None  # a larger file is listed, and never opened

    @cached_property
    def _patterns(self) -> list[Any]:
        from pathspec import GitIgnoreSpec

        try:
            return [GitIgnoreSpec.from_lines(map(_plain, lines)) for lines in (self.include, self.exclude)]
        except ValueError as error:
            raise Refused(f"A pattern cannot be read: {error}") from None

    def enters(self, folder: str) -> bool:
        return not self._patterns[1].match_file(f"{_plain(folder)}/")

    def takes(self, path: str) -> bool:
        include, exclude = self._patterns
        return (not self.include or include.match_file(_plain(path))) and not exclude.match_file(_plain(path))

    def reaches(self, path: str) -> bool:
        """Whether it takes a file, and enters each folder on the way to it."""
        folders = (path[:end] for end, mark in enumerate(path) if mark == "/")
        return self.takes(path) and all(map(self.enters, folders))
