"""The running text of a tree of markup."""

import re
from collections.abc import Callable, Mapping
from enum import Enum, auto
from html.entities import html5
from typing import Any


class Role(Enum):
    """What an element does to the text within it."""

    INLINE = auto()
    BLOCK = auto()  # a paragraph of its own
    LINE = auto()
    CELL = auto()
    WORD = auto()  # has a space on each side
    JOIN = auto()  # a break within a word
    VERBATIM = auto()
    NOTE = auto()  # moved to the end of its paragraph, so that it splits no sentence
    SKIP = auto()


_GLUE = "\0"
_MARKS = {Role.BLOCK: "\n\n", Role.LINE: "\n", Role.WORD: " ", Role.JOIN: _GLUE}


def roles(**names: str) -> dict[str, Role]:
    """Map names of elements to roles, given keywords such as `cell="td th"`."""
    return {name: Role[role.upper()] for role, listed in names.items() for name in listed.split()}


def parse(xml: bytes, recover: bool = False) -> Any:
    """Return the root of some XML, without loading any entity or DTD. With `recover`, faults are passed over."""
    from lxml import etree

    return etree.fromstring(
        xml, etree.XMLParser(resolve_entities=False, load_dtd=False, no_network=True, recover=recover)
    )


def name(element: Any) -> str:
    """Return an element's name without its XML namespace, or "" for a comment or an entity."""
    return element.tag.rpartition("}")[2] if isinstance(element.tag, str) else ""


def text(root: Any, role_of: Callable[[Any], Role], entities: Mapping[str, str] | None = None) -> str:
    """Return the text within `root`, laid out by each element's role. `entities` are those that the file declares."""
    from lxml import etree

    def within(element: Any, notes: list[str]) -> str:
        """Return the text inside an element. Notes that await the end of the paragraph are added to `notes`."""
        parts = [_spaced(element.text)]
        for child in element:
            if child.tag is etree.Entity:  # the document's own plain text or a standard character; never a file
                parts.append(_spaced((entities or {}).get(child.name) or html5.get(f"{child.name};")))
            elif name(child):
                piece = whole(child, notes)
                if piece.startswith("\n") and not piece.startswith("\n\n") and _ends_line(parts):
                    piece = piece[1:]
                parts.append(piece)
            parts.append(_spaced(child.tail))
        return "".join(parts)

    def whole(element: Any, notes: list[str]) -> str:
        """Return an element's text with the breaks or spaces that its role puts around it."""
        role = role_of(element)
        if role is Role.SKIP:
            return ""
        if role is Role.VERBATIM:
            return f"\n\n{''.join(element.itertext())}\n\n"
        own_notes: list[str] = [] if role is Role.BLOCK else notes
        inner = within(element, own_notes)
        if role is Role.BLOCK:
            inner = "\n\n".join([inner, *own_notes])
        elif role is Role.NOTE:
            notes.append(inner)
            return ""
        elif role is Role.CELL:
            return f"{' '.join(inner.split())} | " if inner.strip() else ""
        elif role is Role.LINE:
            return f"\n{inner.strip().removesuffix(' |')}\n" if inner.strip() else "\n"
        return _MARKS.get(role, "") + inner + _MARKS.get(role, "")

    last_notes: list[str] = []  # those that are in no paragraph
    body = within(root, last_notes)
    found = "\n\n".join([body, *last_notes])
    if _GLUE in found:
        found = re.sub(rf"-?\s*{_GLUE}[\s{_GLUE}]*", "", found)
    trimmed = "\n".join(" ".join(line.split()) for line in found.split("\n"))
    return re.sub(r"\n{3,}", "\n\n", trimmed).strip()


def _ends_line(parts: list[str]) -> bool:
    """Tell whether the text gathered in `parts` ends with a newline, ignoring parts that are only spaces."""
    return next((part for part in reversed(parts) if part.strip(" ")), "").endswith("\n")


def _spaced(text: str | None) -> str:
    """Return the text without soft hyphens, and with one space for each run of white space."""
    return re.sub(r"\s+", " ", text.replace("\xad", "")) if text else ""
