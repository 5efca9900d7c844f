"""Where TEI's printed pages begin in its running text.

Each run of words in the tree is given a tag that names its page, so a note that is moved keeps its page. A tag touches
the next letter, so the text is spaced and joined exactly as it is without tags.
"""

import re
from typing import Any

from arno.documents.document_types import Mark
from arno.documents.markup import prose

# These enclose a tag. Unicode keeps both characters for a program's inner use.
_OPEN = "\ufdd0"
_CLOSE = "\ufdd1"
_LETTER = re.compile(r"[^\s\xad|-]")


def plant(root: Any) -> list[str]:
    """Tag the tree's text with indexes of pages, and return each page's label, which is empty if it has no number."""
    numbered = next((each for each in root.iter("{*}pb") if each.get("n", "").strip()), None)
    if numbered is None:
        return []
    edition = numbered.get("ed")  # a text may record the pages of several editions
    labels: list[str] = []

    def tagged(text: str | None, page: int | None) -> str | None:
        if page is None or not text:
            return text
        letter = _LETTER.search(text)
        if not letter:
            return text
        return f"{text[: letter.start()]}{_OPEN}{page}{_CLOSE}{text[letter.start() :]}"

    def walk(element: Any, page: int | None) -> int | None:
        """Tag the text within an element that starts on `page`, and return the page on which the element ends."""
        if prose.name(element) == "pb" and element.get("ed") == edition:
            labels.append(" ".join(element.get("n", "").split()))
            page = len(labels) - 1
        element.text = tagged(element.text, page)
        for child in element:
            if name := prose.name(child):
                reached = walk(child, page)
                if name != "note":  # a footnote may run on to the next page alone
                    page = reached
            child.tail = tagged(child.tail, page)
        return page

    walk(root, None)
    return labels


def lift(tagged: str, labels: list[str]) -> tuple[str, tuple[Mark, ...]]:
    """Return the text without the tags that `plant` made, and a mark wherever the page changes."""
    if not labels:
        return tagged, ()
    pieces = re.split(rf"{_OPEN}(\d+){_CLOSE}", tagged)
    marks: list[Mark] = []
    offset = len(pieces[0])
    current = ""
    for page, piece in zip(pieces[1::2], pieces[2::2], strict=True):
        if labels[int(page)] != current:
            current = labels[int(page)]
            marks.append(Mark(None, offset, current))
        offset += len(piece)
    return "".join(pieces[::2]), tuple(marks)
