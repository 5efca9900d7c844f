"""The types that a search returns."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

Matched = Literal["words", "meaning", "both"]


@dataclass(frozen=True)
class Hit:
    """A passage that a search found.

    `id`, `source` and `metadata` describe the passage's document. The hit also has the passage's `text`, its `score`,
    its number `passage` within the document, its `page` and its `release`. `label` is what to cite: the printed page,
    or the time in a recording. `matched` is `words`, `meaning` or `both`, and `spans` has the start and end in `text`
    of each match. `annotations` has each model-labelled field, with its `value`, `model`, `revision` and `prompt`.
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

    def __getitem__(self, field: str) -> Any:
        return vars(self)[field]


class Hits(list[Hit]):
    """A list of hits, with the search's `mode`, the `facets` that were asked for, and two counts.

    `total` counts the documents or passages that have the query's words, as the facets do. `ranked` counts the hits to
    page through, including the hits that are only near in meaning. Counting takes time, so both may be None unless
    `passages` or `facets` was given.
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


def label_at(row: Mapping[str, Any], offset: int) -> str | None:
    """Return the label that cites this offset of a passage, which may run over several printed pages."""
    earlier = [label for start, label in json.loads(row.get("labels") or "[]") if start <= offset]
    if earlier:
        return earlier[-1] or None
    return str(row["page"]) if row.get("page") else None
