"""ALTO and PAGE, the XML in which libraries keep the text of their scans."""

import re
from collections.abc import Iterator
from typing import Any

from arno.documents import lines
from arno.documents.document_types import Document, Mark, Unreadable
from arno.documents.pdf import broken_words

ROOTS = ("alto", "PcGts")
_ALTO_SPACES = {"TopMargin": 0, "PrintSpace": 1}  # the file has all four margins first


def read(root: Any) -> Document:
    """Read an ALTO or PAGE tree. Blank pages are given too, so that the pages can be matched to a scan's."""
    if not (pages := list(root.iter("{*}Page"))):
        raise Unreadable("damaged", f"Its <{_name(root)}> holds no <Page>. Export it again.")
    if _name(root) == "alto":
        _join_alto_words(root)
        order = [each for reference in root.iter("{*}ElementRef") for each in reference.get("REF", "").split()]
        texts = [_alto_text(page, order) for page in pages]
        labels = [page.get("PRINTED_IMG_NR", "").strip() for page in pages]
    else:
        texts = [_paragraphs(list(map(_region_text, _regions(page)))) for page in pages]
        printed = (page.find("{*}TextRegion[@type='page-number']") for page in pages)
        labels = ["" if region is None else " ".join(_region_text(region).split()) for region in printed]
    numbers = _numbers(pages)
    marks = tuple(Mark(number, 0, label) for number, label in zip(numbers, labels, strict=True) if label)
    return Document(pages=tuple(zip(numbers, running_text(texts), strict=True)), marks=marks)


def running_text(pages: list[str]) -> list[str]:
    """Join the lines and broken words of pages transcribed line by line, which may use the hyphens of older print."""
    pages = [re.sub(r"(?m)(?<=[^\W\d])[-\xad\u2010\xac\u2e17][ \t]*$", "-", page) for page in pages]
    pages = [lines.broken(re.sub(r"(?m)^[ \t]+", "", page)) for page in pages]
    return lines.mended(broken_words.joined(pages))


def _name(element: Any) -> str:
    """Return an XML element's tag without the namespace."""
    return element.tag.rpartition("}")[2]


def _numbers(pages: list[Any]) -> list[int]:
    """Return the numbers that the pages state, as in a file with only part of a volume, or else count from 1."""
    written = [page.get("PHYSICAL_IMG_NR", "") for page in pages]
    stated = [int(number) for number in written if number.isdecimal()]
    if len(stated) == len(pages) and stated == sorted(set(stated) - {0}):
        return stated
    return list(range(1, len(pages) + 1))


def _join_alto_words(root: Any) -> None:
    """Put each broken word whole in its first part, where the file spells it out."""
    first = None
    for string in root.iter("{*}String"):
        part = string.get("SUBS_TYPE")
        whole = string.get("SUBS_CONTENT")
        if part == "HypPart1" and whole:
            first = string
            string.set("CONTENT", whole)
            for hyphen in string.itersiblings("{*}HYP"):
                hyphen.clear()
                hyphen.tag = "SP"
        elif part == "HypPart2" and first is not None:
            punctuation = re.findall(r"\W*$", string.get("CONTENT", ""))[0]
            first.set("CONTENT", first.get("CONTENT").removesuffix(punctuation) + punctuation)
            string.set("CONTENT", "")
            first = None
        elif part == "HypPart2" and whole:  # the word starts in the file of the page before
            string.set("CONTENT", whole)


def _alto_text(page: Any, order: list[str]) -> str:
    """Return the text of an ALTO page, with the blocks whose ids are in `order` first, in that order."""
    spaces = sorted(page.iterchildren("{*}*"), key=lambda space: _ALTO_SPACES.get(_name(space), 2))
    blocks = [block for space in spaces for block in space.iter("{*}TextBlock")]
    ranks = {name: rank for rank, name in enumerate(order)}
    blocks.sort(key=lambda block: ranks.get(block.get("ID"), len(order)))
    texts = []
    for block in blocks:
        block_lines = map(_alto_line, block.iter("{*}TextLine"))
        texts.append("\n".join(filter(None, block_lines)))
    return _paragraphs(texts)


def _alto_line(line: Any) -> str:
    """Return the words of an ALTO `TextLine`, ending in one hyphen if the line has a `HYP` element."""
    text = " ".join(filter(None, (string.get("CONTENT") for string in line.iter("{*}String"))))
    return text.removesuffix("-") + "-" if text and line.find("{*}HYP") is not None else text


def _paragraphs(blocks: list[str]) -> str:
    """Join blocks as paragraphs, except where a word is broken at the foot of a column."""
    text = "\n\n".join(filter(None, blocks))
    return re.sub(r"(?<=\w[-\xac\u2e17])\n\n(?=(\w))", lambda match: "\n" if match[1].islower() else match[0], text)


def _regions(page: Any) -> list[Any]:
    """Return a page's regions in their stated order, and then the others.

    A region within another, such as a cell, follows the one that holds it.
    """
    order = [name for group in page.iterfind("{*}ReadingOrder") for name in _references(group)]
    ranks = {name: rank for rank, name in enumerate(order)}

    def rank(region: Any) -> int:
        names = (each.get("id") for each in (region, *region.iterancestors()))
        return next((ranks[name] for name in names if name in ranks), len(order))

    return sorted(page.iter("{*}TextRegion", "{*}TableCell"), key=rank)


def _references(group: Any) -> Iterator[str]:
    """Yield the ids of the regions that a group of PAGE's reading order names, in order."""
    if name := group.get("regionRef"):
        yield name
    for member in sorted(group.iterchildren("{*}*"), key=_index):
        yield from _references(member)


def _index(element: Any) -> int:
    """Return an element's `index` attribute as a number, or 0 if the attribute is missing or is not an integer."""
    index = element.get("index", "")
    return int(index) if re.fullmatch(r"-?\d+", index) else 0


def _region_text(region: Any) -> str:
    """Return a region's text only once, although the region, its lines and their words may each hold it."""
    found = (
        _own_text(line) or " ".join(map(_own_text, line.iterfind("{*}Word"))).strip()
        for line in sorted(region.iterfind("{*}TextLine"), key=_index)
    )
    if text := "\n".join(filter(None, found)):
        return text
    return "" if any(map(_region_text, region.iterfind("{*}TextRegion"))) else _own_text(region)


def _own_text(element: Any) -> str:
    """Return the element's own text. Of several readings, the one with the lowest index is the main one."""
    readings = sorted(element.iterfind("{*}TextEquiv"), key=_index)
    texts = (reading.findtext("{*}Unicode") or reading.findtext("{*}PlainText") or "" for reading in readings)
    return next(texts, "").strip()
