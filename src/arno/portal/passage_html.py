"""A passage's text as HTML: flowing, with its matches marked and its page breaks shown."""

import re
from collections.abc import Callable, Sequence
from itertools import pairwise

from markupsafe import Markup, escape

from arno.collection.search.hits import Hit, is_time, label_at

Spans = Sequence[Sequence[int]]
PageBreak = Callable[[Hit, int, str], Markup]  # It returns the sign of the page or the time at an offset of a hit.

_EXCERPT = 320  # the characters of an excerpt
_LEAD = 110  # how many of those characters precede the first match
_CONTEXT = 300  # the characters that are shown of a passage next to a hit
_WRAPPED_WIDTHS = range(50, 141)  # A narrower text fits a phone as it is, and may be verse.
_FULL_LINE = 0.8  # of the text's width
_NOTHING = "\0"  # This keeps the offsets of a text, and is not shown.
_ITEM = re.compile(r"\s*([-*•–—]|\d+[.)])\s| {2}|\t")  # noqa: RUF001


def _width_of(text: str) -> int:
    """Return the length of a text's longest line."""
    return max(map(len, text.split("\n")))


def flowing(text: str, usual_width: int = 0) -> str:
    """Return a text of the same length, without the line ends that are only there because a line was full.

    `usual_width` is that of the lines around it, which counts if the text is too short to show its own.
    """
    lines = text.split("\n")
    width = _width_of(text)
    if width < _WRAPPED_WIDTHS.start:
        width = usual_width
    is_verse = len(lines) > 3 and all(line[:1].isupper() for line in lines[1:] if line.strip())
    if width not in _WRAPPED_WIDTHS or is_verse:
        return text
    indent = min((len(line) - len(line.lstrip(" ")) for line in lines[1:] if line.strip()), default=0)
    pieces = [lines[0]]
    for number, (line, next_line) in enumerate(pairwise(lines)):
        next_words = next_line.split()
        is_full = bool(next_words) and len(line) + 1 + len(next_words[0]) > _FULL_LINE * width
        # A passage may start in the middle of a line, which then looks short.
        goes_on = number == 0 and next_line.lstrip()[:1].islower()
        if not (line.strip() and (is_full or goes_on)) or _ITEM.match(next_line[indent:]):
            pieces.append("\n")
        else:
            pieces.append(_NOTHING if re.search(r"\w[-\u2010\xad]$", line) else " ")
        pieces.append(next_line)
    return "".join(pieces)


def marked(text: str, spans: Spans, start: int = 0, end: int | None = None) -> Markup:
    """Return a text from `start` to `end` as HTML, with the spans marked."""
    parts = []
    end = len(text) if end is None else end
    for first, after in spans:
        first = max(first, start)
        after = min(after, end)
        if first < after:
            parts += [escape(text[start:first]), Markup("<mark>%s</mark>") % text[first:after]]
            start = after
    return Markup().join([*parts, escape(text[start:end])]).replace(_NOTHING, "")


def excerpt(text: str, spans: Spans, cited: Sequence[int] | None = None) -> Markup:
    """Return the part of a text that has the `cited` words, or else its first match, with the matches marked."""
    first_match = spans[0][0] if spans else 0
    first = cited[0] if cited else first_match
    start = max(0, min(first - _LEAD, len(text) - _EXCERPT))
    if start and (space := text.find(" ", start, first)) >= 0:
        start = space + 1
    end = min(len(text), start + _EXCERPT)
    if end < len(text) and (space := text.rfind(" ", first + 1, end)) >= 0:
        end = space
    before = "… " if start else ""
    after = " …" if end < len(text) else ""
    return before + marked(text, spans, start, end) + after


class Typesetter:
    """Sets the passages of one document that are shown together."""

    def __init__(self, passages: Sequence[Hit], page_break: PageBreak) -> None:
        self._page_break = page_break
        widths = (_width_of(hit.text) for hit in passages)
        self._usual_width = max((width for width in widths if width in _WRAPPED_WIDTHS), default=0)

    def with_pages(self, hit: Hit, previous: Hit | None, start: int = 0, end: int | None = None) -> Markup:
        """Return a passage from `start` to `end` as HTML, with a sign wherever a page begins.

        The page on which the text starts gets its sign too, unless the `previous` passage ends on that page. Of the
        times in a recording, only the first is shown. The place of any cited words has the id `cited`.
        """
        text = flowing(hit.text, self._usual_width)
        end = len(text) if end is None else end
        signs = [(offset, self._page_break(hit, offset, label)) for offset, label in hit.labels if start < offset < end]
        first_label = label_at(hit, start)
        if is_time(first_label):
            signs = []
        is_same_page = previous and (previous.page, label_at(previous, len(previous.text))) == (hit.page, first_label)
        if first_label and not is_same_page:
            signs.insert(0, (start, self._page_break(hit, start, first_label)))
        if hit.cited and start <= hit.cited[0] < end:
            signs.append((hit.cited[0], Markup('<span id="cited"></span>')))
        parts = []
        for offset, sign in sorted(signs, key=lambda each: each[0]):
            parts += [marked(text, hit.spans, start, offset), sign]
            start = offset
        return Markup().join([*parts, marked(text, hit.spans, start, end)])

    def end_of(self, hit: Hit) -> Markup:
        """Return the last lines of the passage before a linked one."""
        if len(hit.text) <= _CONTEXT:
            return self.with_pages(hit, None)
        earliest = len(hit.text) - _CONTEXT
        start = hit.text.find(" ", earliest) + 1 or earliest
        return self.with_pages(hit, None, start=start)

    def start_of(self, hit: Hit, previous: Hit) -> Markup:
        """Return the first lines of the passage after a linked one."""
        if len(hit.text) <= _CONTEXT:
            return self.with_pages(hit, previous)
        end = max(hit.text.rfind(" ", 0, _CONTEXT), _CONTEXT // 2)
        return self.with_pages(hit, previous, end=end) + " …"

    def continuous(self, passages: Sequence[Hit], start: int = 0, end: int | None = None) -> Markup:
        """Return consecutive passages as one text, from the offset `start` of the first to `end` of the last."""
        parts = []
        previous = None
        for hit in passages:
            if previous:  # The white space between two passages is not stored.
                parts.append(Markup(" " if hit.text[:1].islower() else "\n\n"))
            own_end = end if hit is passages[-1] else None
            parts.append(self.with_pages(hit, previous, start=0 if previous else start, end=own_end))
            previous = hit
        return Markup().join(parts)
