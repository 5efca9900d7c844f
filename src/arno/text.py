"""Text that people type or read."""

import os
import re


def printable(text: str) -> str:
    """Text from documents and logs may not steer the terminal."""
    return re.sub(r"\x1b\[[0-9;]*m|[\x00-\x08\x0b-\x1f\x7f-\x9f]", "", text)


def trimmed(text: str) -> str:
    """What is pasted into a form comes with space around it. A path that really has some keeps it."""
    return text if text == text.strip() or os.path.lexists(text) or not text.strip() else text.strip()


def titled(name: str, label: str | None) -> str:
    return f"{name} ({label})" if label else name
