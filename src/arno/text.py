"""Text that people type or read."""

import os
import re


def printable(text: str) -> str:
    """Remove colour codes and control characters, so that text from documents and logs cannot steer the terminal."""
    return re.sub(r"\x1b\[[0-9;]*m|[\x00-\x08\x0b-\x1f\x7f-\x9f]", "", text)


def trimmed(text: str) -> str:
    """Strip the space that comes with text pasted into a form.

    The text is left alone if it is all space, or if it is the path of something that exists.
    """
    stripped = text.strip()
    if text == stripped or os.path.lexists(text) or not stripped:
        return text
    return stripped


def titled(name: str, label: str | None) -> str:
    """Return `name (label)`, or only the name if there is no label."""
    return f"{name} ({label})" if label else name
