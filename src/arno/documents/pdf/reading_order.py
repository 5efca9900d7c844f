"""The reading order and paragraphs of a PDF's page, from where its words are."""

import itertools
import re
import statistics
from collections.abc import Iterator
from typing import NamedTuple

from arno.documents.lines import BREAK


class Box(NamedTuple):
    """A word, or a line of them. Heights are measured upwards."""

    text: str
    left: float
    bottom: float
    right: float
    top: float

    @property
    def height(self) -> float:
        return self.top - self.bottom


Line = list[Box]


def text(lines: list[Line]) -> str:
    """Return a page's text in reading order, with an empty line between paragraphs."""
    boxes = [_joined(line) for line in _ordered(lines)]
    gaps = [above.bottom - below.top for above, below in itertools.pairwise(boxes)]
    usual = statistics.median(gaps or [0])
    parts = [box.text for box in boxes[:1]]
    for (above, below), gap in zip(itertools.pairwise(boxes), gaps, strict=True):
        size = min(above.height, below.height)
        resized = abs(above.height - below.height) > size / 6  # a heading, a caption or a footnote
        apart = gap > usual + size / 2 or (gap < -3 * size and (resized or below.left < above.left))
        indented = above.text.endswith((".", "!", "?")) and below.left > above.left + size / 2
        if above.text.endswith(BREAK) and not apart:
            parts.append(below.text)
        elif re.search(r"[^\W\d]-$", above.text) and below.text[0].isalpha() and not apart:  # ends the left column
            parts[-1:] = [above.text[:-1], BREAK, below.text]
        else:
            new_paragraph = apart or indented or (resized and below.text[0].isupper())
            parts += ["\n\n" if new_paragraph else "\n", below.text]
    return "".join(parts)


def _joined(line: Line) -> Box:
    """Return one box for all the words of a line."""
    level = max(line, key=lambda word: len(word.text))  # not a raised or lowered mark
    return Box(" ".join(word.text for word in line), line[0].left, level.bottom, line[-1].right, level.top)


def _ordered(lines: list[Line]) -> Iterator[Line]:
    """Yield the lines in reading order.

    Most programs draw one column and then the next, and that order is kept. Some draw straight across both columns,
    or draw the right one first, and those lines are sorted into columns.
    """
    words = [word for line in lines for word in line]
    # Hebrew, Arabic and the scripts near them are read from the right, so their order is left alone.
    if len(lines) < 4 or any(re.search("[\u0590-\u08ff]", word.text) for word in words):
        yield from lines
        return
    left = min(word.left for word in words)
    right = max(word.right for word in words)
    crossings = [0] * 101  # how many words cross each hundredth of the width
    for word in words:
        start, end = (round(100 * (edge - left) / (right - left or 1)) for edge in (word.left, word.right))
        for step in range(max(start, 0), min(end, 100) + 1):
            crossings[step] += 1
    clearest = min(range(30, 71), key=lambda step: (sum(crossings[step - 1 : step + 2]), abs(step - 50)))
    gutter = left + (right - left) * clearest / 100
    parts = [part for line in lines for part in _split(line, gutter)]
    for spans, run in itertools.groupby(parts, lambda line: line[0].left < gutter < line[-1].right):
        band = list(run)
        sides = [line[0].left >= gutter for line in band]
        columns = [[line for line, on in zip(band, sides, strict=True) if on == side] for side in (False, True)]
        returns = sum(before and not after for before, after in itertools.pairwise(sides))
        if not spans and all(map(_is_prose, columns)) and (returns > 2 or _starts_late(columns, sides[0])):
            band = columns[0] + columns[1]
        yield from band


def _split(line: Line, gutter: float) -> list[Line]:
    """Split a line in two if it has a wide gap at the gutter between the columns."""
    for at, (before, after) in enumerate(itertools.pairwise(line), 1):
        if before.right <= gutter <= after.left and after.left - before.right > 0.7 * before.height:
            return [line[:at], line[at:]]
    return [line]


def _is_prose(column: list[Line]) -> bool:
    """Tell whether a column is prose, and not part of a table, whose cells are short or far apart."""
    full = [
        line
        for line in column
        if len(line) >= 4
        and all(after.left - before.right < 1.5 * before.height for before, after in itertools.pairwise(line))
    ]
    return len(column) >= 3 and len(full) > len(column) / 2


def _starts_late(columns: list[list[Line]], right_first: bool) -> bool:
    """Tell whether the left column is drawn after the right one, although the two stand side by side."""
    return right_first and columns[0][0][0].top > columns[1][-1][0].top
