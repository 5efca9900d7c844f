"""`search`: querying a release, which takes only the right to read the namespace."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, Literal, get_args

from arno.engine.inputs import look_up
from arno.errors import Damaged, Refused, choices
from arno.namespace import artifacts, tombstones
from arno.namespace.history import Release
from arno.ref import Ref
from arno.retrieval import index, models

Mode = Literal["vector", "keyword", "hybrid"]
MAX_HITS = MAX_VALUES = 10_000
_FUSION_DEPTH, _FUSION_OFFSET = 50, 60


@dataclass(frozen=True)
class Hit:
    """A document, with its passage that matched best.

    It has `id`, `score`, `text`, `source`, `metadata`, `page` and `release`.
    """

    id: str
    score: float
    text: str
    source: str
    metadata: dict[str, Any]
    page: int | None
    release: str

    def __getitem__(self, field: str) -> Any:
        return vars(self)[field]


def search(
    name: str, query: str, k: int = 10, where: Mapping[str, Any] | None = None, mode: Mode | None = None
) -> list[Hit]:
    """The `k` best documents of release `name` or `name@3`. The model stays loaded between calls.

    `where` maps `id`, `source` or a field of the metadata to the value that it must have, or to a list or range.
    `mode` is hybrid for a collection, and vector for a research release, whose scores are of that.
    """
    release = look_up(name)
    assert release
    return search_in(release, query, k, where, mode)


def search_in(release: Release, query: str, k: int, where: Mapping[str, Any] | None, mode: Mode | None) -> list[Hit]:
    if not query.strip():
        raise Refused("The query is empty.")
    if not 1 <= k <= MAX_HITS:
        raise Refused(f"k is {k}; give a number from 1 to {MAX_HITS}.")
    if not isinstance(where, Mapping | None):
        raise Refused("where maps fields to values, as in where={'year': [2020, 2021]}.")
    if mode not in (None, *get_args(Mode)):
        raise Refused(f"{mode!r} is not a mode of search. {choices(str(mode), get_args(Mode))}")
    storage, name = artifacts.current().storage, release.label
    if not {"model", "index"} <= (parts := release.parts).keys():
        raise Refused(f"{name} has no model and index to search. Its parts are: {', '.join(parts)}. See: arno get")
    tombstones.refuse_if_gone(storage, parts["index"].address)  # its table may be open from before
    models.require_stack()
    from lancedb.query import MatchQuery

    mode = mode or ("hybrid" if "collection" in parts else "vector")
    table, facts = _table(parts["index"]), parts["index"].value
    depth, rankings = max(k, _FUSION_DEPTH) if mode == "hybrid" else k, []
    if not table.count_rows():
        return []
    if mode != "vector":
        words = MatchQuery(query, "text")  # so that quotes and operators in a query stay text
        rankings.append(_best(table, lambda: table.search(words), "_score", depth, where, release.label))
    if mode != "keyword":
        vector = models.encode(models.kept(_intact(parts["model"])), [query], "query")[0]
        # What a filter keeps may lie in any partition, so a filtered search is exact.
        probes = None if where else (facts.get("approximate") or {}).get("probes")
        hits = _best(table, lambda: index.nearest(table, vector, probes), "_distance", depth, where, release.label)
        rankings.append([replace(hit, score=1 - hit.score) for hit in hits])
    return (_fused(rankings) if mode == "hybrid" else rankings[0])[:k]


def _best(
    table: Any, query: Callable[[], Any], score: str, k: int, where: Mapping[str, Any] | None, label: str
) -> list[Hit]:
    columns = [name for name in ("id", "text", "source", "metadata", "page") if name in table.schema.names]
    limit = 4 * k
    while True:
        ranked, hits = query().select([*columns, score]), dict[tuple[str, str], Hit]()
        rows = (ranked.where(predicate(where), prefilter=True) if where else ranked).limit(limit).to_list()
        for row in rows:
            if (name := (row["source"], row["id"])) not in hits:
                metadata = json.loads(row["metadata"])
                hits[name] = Hit(row["id"], row[score], row["text"], row["source"], metadata, row.get("page"), label)
        if len(hits) >= k or len(rows) < limit:
            return list(hits.values())[:k]
        limit *= 4


def _fused(rankings: list[list[Hit]]) -> list[Hit]:
    """Reciprocal rank fusion, scaled so that first in every ranking scores 1. A document keeps its best passage."""
    found: dict[tuple[str, str], Hit] = {}
    for rank, hit in sorted((each for hits in rankings for each in enumerate(hits)), key=lambda each: each[0]):
        best = found.get(name := (hit.source, hit.id)) or replace(hit, score=0)
        found[name] = replace(best, score=best.score + _FUSION_OFFSET / (_FUSION_OFFSET + rank) / len(rankings))
    return sorted(found.values(), key=lambda hit: -hit.score)


@lru_cache(maxsize=8)
def _intact(part: Ref) -> Ref:
    """On a mount the files are used in place, where nothing else would notice a change."""
    part.path()  # says what is missing
    if not part.is_intact():
        raise Damaged(f"{part.uri} is not as it was published. See: arno verify")
    return part


@lru_cache(maxsize=4)
def _table(part: Ref) -> Any:
    import lancedb

    return lancedb.connect(_intact(part).path()).open_table(index.TABLE)


def predicate(where: Mapping[str, Any]) -> str:
    return " AND ".join(_clause(field, value) for field, value in where.items())


def _clause(field: str, value: Any) -> str:
    values, column = value if isinstance(value, list | tuple | set | range) else [value], field in ("id", "source")
    if len(values) > MAX_VALUES:
        raise Refused(f"where gives {len(values):,} values for {field}, and the limit is {MAX_VALUES:,}.")
    try:
        texts = [str(each) if column else index.tag(field, each) for each in values]
    except TypeError:
        raise Refused(f"where takes text, numbers and dates, and {field} is given something else.") from None
    listed = ", ".join("'" + text.replace("'", "''") + "'" for text in texts)
    return "false" if not texts else f"{field} IN ({listed})" if column else f"array_has_any(tags, [{listed}])"
