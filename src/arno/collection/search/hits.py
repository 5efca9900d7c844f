"""The types that a search returns."""

import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

from arno.documents.document_types import SLIDE_SUFFIXES

Matched = Literal["words", "meaning", "both"]


@dataclass(frozen=True)
class Hit:
    """A passage that a search found.

    `id`, `source` and `metadata` describe the passage's document. The hit also has the passage's `text`, its `score`,
    its number `passage` within the document, its `page` and its `release`. `label` is what to cite: the printed page,
    or the time in a recording. If the cited words run on to a later page, that is `last_label`. `labels` has each page
    or time of the passage, with the offset in `text` at which it starts.

    `matched` is `words`, `meaning` or `both`. `spans` has the start and end in `text` of each match, and `cited` those
    of the stretch that answers the query best, which ends beyond `text` if a phrase runs on into the next passage.
    `missing` has the query's words that neither the passage nor the document's title and authors have. `annotations`
    has each model-labelled field, with its `value`, `model`, `revision` and `prompt`.
    """

    id: str
    score: float
    text: str
    source: str
    metadata: dict[str, Any]
    page: int | None
    release: str
    label: str | None = None
    passage: int = 0
    matched: Matched | None = None
    spans: tuple[tuple[int, int], ...] = ()
    annotations: dict[str, dict[str, Any]] = field(default_factory=dict)
    last_label: str | None = None
    labels: tuple[tuple[int, str], ...] = ()
    cited: tuple[int, int] | None = None
    missing: tuple[str, ...] = ()

    def __getitem__(self, field: str) -> Any:
        return vars(self)[field]


class Hits(list[Hit]):
    """A list of hits, with the search's `mode`, the `facets` that were asked for, and some counts.

    `total` counts the documents or passages that have any of the query's words, as the facets do. `with_all_words`
    counts those that have them all within one passage, title and authors included. `ranked` counts the hits to page
    through, including the hits that are only near in meaning. `undated` counts what a range of years leaves out for
    want of a year. Counting takes time, so each may be None unless `count`, `passages` or `facets` was given.
    """

    def __init__(
        self,
        hits: Iterable[Hit] = (),
        total: int | None = 0,
        facets: Mapping[str, dict[str, int]] = {},
        mode: str = "keyword",
        ranked: int | None = None,
    ) -> None:
        super().__init__(hits)
        self.total = total
        self.facets = dict(facets)
        self.mode = mode
        self.ranked = total if ranked is None else ranked
        self.with_all_words: int | None = None
        self.undated: int | None = None

    def counts(self) -> dict[str, int | None]:
        """Return `total`, `ranked`, `with_all_words` and `undated` by their names."""
        return {name: getattr(self, name) for name in ("total", "ranked", "with_all_words", "undated")}


class PageStart(NamedTuple):
    """The place in a document's passages at which one of its pages starts."""

    label: str  # the printed number, which is empty for a page that has none
    passage: int
    offset: int
    page: int | None  # the page's number within its file, if the file has pages of its own


def title_of(hit: Hit) -> str:
    """Return the title of a hit's document on one line, or the document's id if there is no title."""
    title = hit.metadata.get("title")
    is_titled = title and title != "untitled"  # Some programs write "untitled" into each PDF.
    return " ".join(str(title if is_titled else hit.id).split())


def is_of_slides(source: str) -> bool:
    """Tell whether a file is a presentation, whose pages are slides and whose lines are separate points."""
    return source.lower().endswith(SLIDE_SUFFIXES)


def is_time(label: str | None) -> bool:
    """Tell whether a label is a time in a recording, as in `1:02:03`, and not a printed page."""
    return bool(re.fullmatch(r"\d+:\d\d:\d\d", label or ""))


def labels_of(row: Mapping[str, Any]) -> tuple[tuple[int, str], ...]:
    """Return each printed page or time of a row of the index, with the offset in the text at which it starts."""
    labels = [(offset, label) for offset, label in json.loads(row.get("labels") or "[]")]
    if row.get("page") and not (labels and labels[0][0] == 0):
        labels.insert(0, (0, str(row["page"])))
    return tuple(labels)


def label_at(hit: Hit, offset: int) -> str | None:
    """Return the printed page or the time at an offset of a hit's text, or None if there is none."""
    earlier = [label for start, label in hit.labels if start <= offset]
    return (earlier[-1] or None) if earlier else None


def citing(hit: Hit, cited: tuple[int, int] | None, following: Hit | None = None) -> Hit:
    """Return a hit with the labels that cite a stretch of its text, or with None the whole of its text.

    If the stretch ends beyond the text, it runs on into the passage `following`.
    """
    start, end = cited or (0, len(hit.text))
    end = max(end, start + 1)
    label = label_at(hit, start)
    last = label_at(following, 0) if following and end > len(hit.text) else label_at(hit, end - 1)
    is_range = last != label and not is_time(last)
    return replace(hit, cited=cited, label=label or last, last_label=last if label and is_range else None)


def pages_cited(hit: Hit, dash: str = "\N{EN DASH}") -> str:
    """Return the page, the range of pages or the time that a hit cites. It is empty if there is none."""
    return dash.join(filter(None, (hit.label, hit.last_label)))


def place_cited(hit: Hit, time: str, page: str, pages: str) -> str:
    """Return the words that follow a document's name to say where a hit is, or an empty text if it cites no place.

    `time`, `page` and `pages` are the templates for a time, one page and a range, each with `{}` for the place.
    """
    if not hit.label:
        return ""
    if is_time(hit.label):
        return time.format(hit.label)
    return (pages if hit.last_label else page).format(pages_cited(hit))
