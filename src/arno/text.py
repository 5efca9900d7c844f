"""Text from documents and logs, on its way to a terminal."""

import re


def printable(text: str) -> str:
    """Text from documents and logs may not steer the terminal."""
    return re.sub(r"\x1b\[[0-9;]*m|[\x00-\x08\x0b-\x1f\x7f-\x9f]", "", text)
