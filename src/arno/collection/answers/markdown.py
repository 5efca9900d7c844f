"""Putting the words of a document or of a model into an answer's Markdown."""

from collections.abc import Sequence

import regex
from markdown_it import MarkdownIt

from arno.collection.answers.sentences import BLOCK, CODE_OR_FORMULA

_ACTIVE = regex.compile(
    rf"(?P<code>{CODE_OR_FORMULA.pattern})|(?P<tag><(?=[A-Za-z/!?]))|(?P<link>!(?=\[)|\](?=[(:]))"
    r"|(?P<number>\[\d+)\]"
)
_BEFORE_AN_ITEM = regex.compile(r"\n(?=[ \t]*(?:[-*+\u2022]|\d{1,3}[.)])[ \t])")
_PICTURE_LINK_OR_TAG = regex.compile(r"!(?=\[)|\](?=\((?:\w+:|//))|<(?=[A-Za-z]+[\s/][^>]*=)")


def inert(text: str) -> str:
    """Return a text in which nothing but code and formulas is markup that loads, links or passes for a citation."""

    def disarmed(found: regex.Match[str]) -> str:
        if found["tag"]:
            return "&lt;"
        if found["link"]:
            return f"{found['link']} "
        if found["number"]:
            return rf"{found['number']}\]"
        if found["fence"]:
            return found["code"]
        return _PICTURE_LINK_OR_TAG.sub(r"\g<0> ", found["code"])  # A reader's program may not know formulas.

    shown = _ACTIVE.sub(disarmed, text)
    if regex.search("<(?!/?(?:p|pre|code|em|strong|[ou]l|li|h[1-6r]|br|blockquote)[ >])", MarkdownIt().render(shown)):
        return regex.sub(r"<|\](?=[(:])", r"\g<0> ", shown)  # What looked like code is not read as code.
    return shown


def cited(text: str, numbers: Sequence[int]) -> str:
    """Return a statement with the numbers of its citations, which after a block stand in a paragraph of their own."""
    shown = inert(text)
    marks = "".join(f"[{number}]" for number in numbers)
    last = next((block for block in BLOCK.finditer(shown) if block.end() == len(shown)), None)
    if not last:
        return f"{shown} {marks}"
    fence = last["fence"]
    if fence and not regex.search(rf"\n[ \t]*{fence}[`~]*[ \t]*\Z", last[0]):  # A passage may end within its code.
        shown += f"\n{fence}"
    return f"{shown}\n\n{marks}"


def quotation(text: str, number: int, has_points: bool = False) -> str:
    """Return a document's own words as a block quotation, with the number of their citation.

    Wrapped lines are joined, and the items of a list stay apart. With `has_points`, as on a slide, so does every line.
    """
    shown = text
    if not BLOCK.search(text):
        points = text.splitlines() if has_points else _BEFORE_AN_ITEM.split(text)
        shown = "\n\n".join(" ".join(point.split()) for point in points if point.strip())
    return "\n".join(f"> {line}".rstrip() for line in cited(shown, [number]).splitlines())
