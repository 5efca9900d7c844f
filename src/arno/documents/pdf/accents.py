"""Accents that a PDF draws apart from their letters, as LaTeX does."""

import re
import unicodedata
from collections.abc import Callable

Edges = tuple[float, float, float, float]  # left, bottom, right, top
Boxes = Callable[[int], Edges]

_ABOVE = {
    accent: mark
    for mark, accents in {
        "\u0300": "`\u02cb",
        "\u0301": "\xb4\u02ca",
        "\u0302": "^\u02c6",
        "\u0303": "~\u02dc",
        "\u0304": "\xaf\u02c9",
        "\u0306": "\u02d8",
        "\u0307": "\u02d9",
        "\u0308": "\xa8",
        "\u030a": "\u02da\xb0",
        "\u030b": "\u02dd",
        "\u030c": "\u02c7",
    }.items()
    for accent in accents + mark
}
_BELOW = {"\xb8": "\u0327", "\u0327": "\u0327", "\u02db": "\u0328", "\u0328": "\u0328", ".": "\u0323", "\xaf": "\u0331"}
_DOTLESS = {"\u0131": "i", "\u0237": "j"}
_ACCENT = re.compile(f"[{re.escape(''.join(_ABOVE | _BELOW))}]")
_REACH = 120  # characters: PDFium may put a capital's accent at the end of the line


def composed(text: str, cell: Boxes, ink: Boxes) -> list[tuple[int, str]]:
    """Return the characters with their accents joined on, each with its index in `text`.

    An accent joins only a letter that it stands over or under.
    `cell` gives the room that the character at an index takes in its line, and `ink` gives what the character covers.
    """
    characters = list(text)
    for match in _ACCENT.finditer(text):
        at = match.start()
        if found := _letter(characters, at, cell, ink):
            index, accented = found
            characters[index] = accented
            characters[at] = ""
            _close_gap(characters, at, cell)
    return [(index, character) for index, character in enumerate(characters) if character]


def _letter(characters: list[str], at: int, cell: Boxes, ink: Boxes) -> tuple[int, str] | None:
    """Find the nearest letter that the accent at `at` belongs to, and return its index and its accented form."""
    accent = characters[at]
    reach = 3 if accent == "." else _REACH
    middle = (cell(at)[0] + cell(at)[2]) / 2
    _, bottom, _, top = ink(at)
    within_reach = range(max(0, at - reach), min(len(characters), at + reach + 1))
    for index in sorted(within_reach, key=lambda other: abs(other - at)):
        if index == at or not characters[index].isalpha():
            continue
        left, floor, right, ceiling = cell(index)
        if not left < middle < right:
            continue
        _, foot, _, head = ink(index)
        near = (ceiling - floor) / 4
        letter = _DOTLESS.get(characters[index], characters[index])
        if accent in _ABOVE and abs(bottom - head) < near and top > head - near / 2:
            letter += _ABOVE[accent]
        elif accent in _BELOW and abs(top - foot) < near and bottom < foot - near / 4:
            letter += _BELOW[accent]
        else:
            continue
        # Where Unicode has no such letter, the accent is part of a formula, and stays apart.
        letter = unicodedata.normalize("NFC", letter)
        if len(letter) == 1:
            return index, letter
    return None


def _close_gap(characters: list[str], at: int, cell: Boxes) -> None:
    """Remove the space or new line that PDFium made of the jump to an accent and back. A real gap keeps one space."""
    before = next((i for i in range(at, -1, -1) if characters[i].strip()), None)
    after = next((i for i in range(at, len(characters)) if characters[i].strip()), None)
    if before is None or after is None:
        return
    spaces = [index for index in range(before + 1, after) if characters[index]]
    _, bottom, right, top = cell(before)
    if not spaces or abs(cell(after)[1] - bottom) > (top - bottom) / 2:
        return
    for index in spaces:
        characters[index] = ""
    if cell(after)[0] - right > (top - bottom) / 12:
        characters[spaces[0]] = " "
