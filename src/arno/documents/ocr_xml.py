"""ALTO and PAGE, the XML in which libraries keep the text of their scans."""

from typing import Any

from arno.documents.values import Document, Unreadable

ROOTS = ("alto", "PcGts")


def read(root: Any) -> Document:
    raise Unreadable("unsupported", "ALTO and PAGE are not read yet.")
