"""The text of a cell, without the space and the escapes that came from saving it."""

import re

_ESCAPED_CONTROL = re.compile(r"_x(00[01][0-9A-Fa-f])_")
_ONE_SPACE = (" ", "\xa0")
_BLANK_LINES = re.compile(r"\A\s*\n")


def unescaped(text: str) -> str:
    """Return a text without Excel's escapes of control characters, such as `_x000D_`, and with uniform line endings."""
    if "_x00" in text:
        text = _ESCAPED_CONTROL.sub(lambda match: chr(int(match[1], 16)), text)
        text = re.sub(r"[\x00-\x08\x0e-\x1f]", "", text.replace("\v", "\n"))
    return re.sub(r"\r+\n|\r", "\n", text) if "\r" in text else text


def indented(text: str) -> str:
    """Return a text without the space around it, except for the indentation of its first line.

    One space is no indentation, since many programs put it before every answer, unless the other lines start with one
    too. Nor is the space before a single line that is padded at both ends.
    """
    bare = text.strip()
    if not bare or not text[0].isspace():
        return bare
    text = _BLANK_LINES.sub("", text)
    indentation = text[: len(text) - len(text.lstrip(" \t\xa0"))]
    later_lines = [line for line in bare.split("\n")[1:] if line]
    if not later_lines and (indentation in _ONE_SPACE or text.endswith(" ")):
        return bare
    if indentation in _ONE_SPACE and not all(line.startswith(_ONE_SPACE) for line in later_lines):
        return bare
    return indentation + bare
