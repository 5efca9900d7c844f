"""Where TEI's printed pages begin in its running text.

Each run of words in the tree is given a tag with its page, which follows it when a note is moved. A tag touches the
next letter, so the text is spaced and joined exactly as it is without tags.
"""

import re
from typing import Any

from arno.documents.markup import prose
from arno.documents.values import Mark

_OPEN, _CLOSE = "\ufdd0", "\ufdd1"  # Unicode keeps these for a program's inner use
_LETTER = re.compile(r"[^\s\xad|-]")


def plant(root: Any) -> list[str]:
    """Tags the tree, and returns the labels that the tags count. A page with no number has an empty label."""
    numbered = next((each for each in root.iter("{*}pb") if each.get("n", "").strip()), None)
    if numbered is None:
        return []
    edition = numbered.get("ed")  # a text may record the pages of several
    labels: list[str] = []

    def tagged(text: str | None, page: int | None) -> str | None:
        if page is None or not text or not (letter := _LETTER.search(text)):
            return text
        return f"{text[: letter.start()]}{_OPEN}{page}{_CLOSE}{text[letter.start() :]}"

    def walk(element: Any, page: int | None) -> int | None:
        if prose.name(element) == "pb" and element.get("ed") == edition:
            labels.append(" ".join(element.get("n", "").split()))
            page = len(labels) - 1
        element.text = tagged(element.text, page)
        for child in element:
            if name := prose.name(child):
                reached = walk(child, page)
                page = page if name == "note" else reached  # a footnote may run on to the next page alone
            child.tail = tagged(child.tail, page)
        return page

    walk(root, None)
    return labels


def lift(tagged: str, labels: list[str]) -> tuple[str, tuple[Mark, ...]]:
    """The text without its tags, and a mark wherever the page changes."""
    if not labels:
        return tagged, ()
    pieces = re.split(rf"{_OPEN}(\d+){_CLOSE}", tagged)
    marks, offset, current = [], len(pieces[0]), ""
    for page, piece in zip(pieces[1::2], pieces[2::2], strict=True):
        if labels[int(page)] != current:
            current = labels[int(page)]
            marks.append(Mark(None, offset, current))
        offset += len(piece)
    return "".join(pieces[::2]), tuple(marks)
