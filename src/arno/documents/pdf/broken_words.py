"""Words that are broken between one page and the next."""

import re
from collections import Counter
from typing import NamedTuple

from arno.documents.lines import BREAK

_FURNITURE = 3  # the most lines of running heads, page numbers and the like at either end of a page
_NUMBER = re.compile(r"\W*(?i:p(age|ag|agina)?\.? ?)?(\d+( ?(/|of|di) ?\d+)?|[ivxlc]+|[IVXLC]+)\W*")
_HYPHEN = re.compile(rf"[^\W\d][-\xad\u2010\xac\u2e17{BREAK}]$")


class _Line(NamedTuple):
    text: str
    start: int
    ends_paragraph: bool

    @property
    def pattern(self) -> str:
        """The text with each number as 0, so that a running head is the same on every page."""
        return re.sub(r"\d+", "0", self.text)


def joined(pages: list[str]) -> list[str]:
    """Move the end of each broken word to the page where it starts. Pages are in lines, as `lines.mended` takes."""
    pages = list(pages)
    ends = (lines[:_FURNITURE] + lines[-_FURNITURE:] for lines in map(_lines, pages))
    counts = Counter(pattern for lines in ends for pattern in {line.pattern for line in lines})
    repeated = {pattern for pattern, count in counts.items() if count > 1}
    for at in range(len(pages) - 1):
        page, following = pages[at : at + 2]
        above = _lines(page)
        below = _lines(following)
        width = max((len(line.text) for line in above + below), default=0)
        last = _broken_line(above, repeated)
        first = _continuing_line(below, repeated, width)
        if last and first:
            rest = first.text.split()[0]
            end = last.start + len(last.text)
            line_ending = "\n" if last.text.endswith(BREAK) else ""  # BREAK stood for the line ending too
            pages[at] = page[: end - 1] + BREAK + rest + line_ending + page[end:]
            pages[at + 1] = following[: first.start] + following[first.start + len(rest) :].lstrip()
    return pages


def _lines(page: str) -> list[_Line]:
    """Return the lines of a page that are not blank, each with its offset and whether it ends a paragraph."""
    found = re.finditer(rf"([^\s{BREAK}][^\n{BREAK}]*{BREAK}?)(\s*)", page)
    return [_Line(match[1].rstrip(), match.start(), match[2].count("\n") > 1) for match in found]


def _broken_line(lines: list[_Line], repeated: set[str]) -> _Line | None:
    """Return the last line of the page's body, if that line ends in a hyphen."""
    for at in reversed(range(len(lines))):
        line = lines[at]
        under = lines[at + 1 :]
        if not _HYPHEN.search(line.text[-2:]):
            continue
        if all(_NUMBER.fullmatch(each.text) for each in under):
            return line
        if under[0].text[0].islower() and not line.ends_paragraph:  # a word that is whole within the page
            continue
        footnotes = line.ends_paragraph and not under[0].text[0].isalpha()
        known = all(each.pattern in repeated or re.search(r"^\d|\d$", each.text) for each in under)
        if footnotes or (len(under) <= _FURNITURE and (line.ends_paragraph or known)):
            return line
    return None


def _continuing_line(lines: list[_Line], repeated: set[str], width: int) -> _Line | None:
    """Return the first line of the page's body, if that line starts in lower case."""
    for line in lines[: _FURNITURE + 1]:
        running = line.pattern in repeated or bool(re.search(r"^\d|\d$", line.text))
        short = len(line.text) < 0.8 * width
        if _NUMBER.fullmatch(line.text):
            continue
        if line.text[0].islower():
            if not (running and line.ends_paragraph):
                return line
        elif not (running or short or line.ends_paragraph or line.text.isupper()):
            return None
    return None
