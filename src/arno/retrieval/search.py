"""`Searcher` and `search`: querying a release, which takes only the right to read the namespace."""

import json
import threading
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal, get_args

from arno.engine.inputs import look_up
from arno.errors import Damaged, Refused, choices
from arno.namespace import artifacts, tombstones
from arno.namespace.history import Release
from arno.ref import Ref, announce_read
from arno.retrieval import models, reranking
from arno.retrieval.hits import Hit, Hits, label_at

if TYPE_CHECKING:
    from arno.retrieval.queries import Query
    from arno.retrieval.ranking import Ranking

Mode = Literal["vector", "keyword", "hybrid"]
MAX_HITS = 10_000
MAX_QUERY_CHARACTERS = 100_000


def search(
    name: str,
    query: str,
    k: int = 10,
    where: Mapping[str, Any] | None = None,
    mode: Mode | None = None,
    *,
    operators: bool = False,
    passages: bool = False,
    offset: int = 0,
    facets: Sequence[str] = (),
    rerank: bool | str = False,
) -> Hits:
    """The `k` best documents of release `name` or `name@3`, as `Searcher.search` gives them.

    The index and the model stay loaded between calls.
    """
    release = look_up(name)
    assert release
    options: dict[str, Any] = {"operators": operators, "passages": passages, "offset": offset, "facets": facets}
    return _kept(release).search(query, k, where, mode, rerank=rerank, **options)


class Searcher:
    """One version of a release, given as `name` or `name@3`, with its index and its model open. Threads may share it.

    `release` is the version's label, and `language` that of its keyword index, if it has one.
    """

    def __init__(self, name: str | Release) -> None:
        release = look_up(name) if isinstance(name, str) else name
        assert release
        self.release, self._parts, self._store = release.label, release.parts, artifacts.current()
        if not {"model", "index"} <= self._parts.keys():
            listed = ", ".join(self._parts)
            raise Refused(f"{self.release} has no model and index to search. Its parts are: {listed}. See: arno get")
        tombstones.refuse_if_gone(self._store.storage, self._parts["index"].address)
        models.require_stack()
        from arno.retrieval.open_index import OpenIndex

        facts = self._parts["index"].value
        self.language: str | None = (facts.get("language") or {}).get("name")
        self._index: OpenIndex = OpenIndex(self._intact(self._parts["index"]), facts)
        self._model: models.Model | None = None
        self._loading = threading.Lock()

    def fields(self) -> list[str]:
        """The names that `where` and `facets` take."""
        return self._index.fields()

    def search(
        self,
        query: str,
        k: int = 10,
        where: Mapping[str, Any] | None = None,
        mode: Mode | None = None,
        *,
        operators: bool = False,
        passages: bool = False,
        offset: int = 0,
        facets: Sequence[str] = (),
        rerank: bool | str = False,
    ) -> Hits:
        """The `k` best documents after the first `offset`, each with its best passage.

        - `where`: maps `id`, `source` or a field of the metadata to a value, a list, a range such as `"1860..1890"`, or
          a pattern such as `"letters/*"`.
        - `mode`: hybrid for a collection, vector for a research release, and keyword for `passages`, by default.
        - `operators`: the query may have `"exact phrases"`, `prefix*` and `-excluded`.
        - `passages`: give every passage that matches, and not each document once.
        - `facets`: fields whose values are counted over all that matches. The query may then be empty.
        - `rerank`: order the first 20 by a cross-encoder. True takes the default, and a text names a model or a folder.
        """
        from arno.retrieval import queries
        from arno.retrieval.ranking import Ranker

        fields = [facets] if isinstance(facets, str) else list(facets)
        _check(query, k, where, mode, offset, fields)
        tombstones.refuse_if_gone(self._store.storage, self._parts["index"].address)  # since it was opened
        announce_read(self._parts["index"])
        if not (index := self._index).size:
            return Hits(facets={field: {} for field in fields})
        asked = queries.parse(query, index.language, operators and bool(query.strip()))
        ranker = Ranker(index, asked, [index.condition(*each) for each in (where or {}).items()], passages)
        mode = mode or ("keyword" if passages else "hybrid" if "collection" in self._parts else "vector")
        end = max(offset + k, reranking.DEPTH * bool(rerank))
        if not query.strip():
            ranking, end = ranker.everything(), 0
        elif mode == "keyword" or (mode == "hybrid" and asked.is_literal):
            ranking, mode = ranker.by_words(), "keyword"
        else:
            rank = ranker.by_meaning if mode == "vector" else ranker.by_both
            ranking = rank(self._encoded(asked.meaning), end)
        if rerank:
            hits = reranking.reranked(rerank, asked.meaning, self._hits(ranking, asked, 0, end))[offset : offset + k]
        else:
            hits = self._hits(ranking, asked, offset, end)
        counted = ranker.everything().places if fields and mode == "vector" else ranking.places
        return Hits(hits, ranking.total, {field: index.counts(field, counted) for field in fields}, mode)

    def _hits(self, ranking: "Ranking", query: "Query", start: int, end: int) -> list[Hit]:
        places, hits = ranking.places[start:end], []
        for place, row in zip(places, self._index.read(places), strict=True):
            matched, metadata = ranking.matched(place), json.loads(row["metadata"])
            spans = () if matched == "meaning" else query.spans(row["text"], self._index.language)
            score, page = float(ranking.scores[place]), row.get("page")
            hit = Hit(row["id"], score, row["text"], row["source"], metadata, page, self.release)
            label = label_at(row, spans[0][0] if spans else 0)
            hits.append(replace(hit, label=label, passage=row.get("passage", 0), matched=matched, spans=spans))
        return hits

    def _encoded(self, query: str) -> Any:
        with self._loading:
            self._model = self._model or models.Model(self._intact(self._parts["model"]))
        return self._model.encode([query], "query")[0]

    def _intact(self, part: Ref) -> Any:
        """On a mount the files are used in place, where nothing else would notice a change."""
        folder = self._store.path(part)  # says what is missing
        if not self._store.is_intact(part):
            raise Damaged(f"{self._store.uri(part)} is not as it was published. See: arno verify")
        return folder


def _check(query: str, k: int, where: Any, mode: str | None, offset: int, facets: list[str]) -> None:
    if not query.strip() and not facets:
        raise Refused("The query is empty.")
    if len(query) > MAX_QUERY_CHARACTERS:
        raise Refused(f"The query has {len(query):,} characters, and the limit is {MAX_QUERY_CHARACTERS:,}.")
    if not 1 <= k <= MAX_HITS:
        raise Refused(f"k is {k}; give a number from 1 to {MAX_HITS}.")
    if not isinstance(offset, int) or offset < 0:
        raise Refused(f"offset is {offset!r}; give the number of hits to pass over, from 0.")
    if not isinstance(where, Mapping | None):
        raise Refused("where maps fields to values, as in where={'year': [2020, 2021]}.")
    if mode not in (None, *get_args(Mode)):
        raise Refused(f"{mode!r} is not a mode of search. {choices(str(mode), get_args(Mode))}")


_recent: dict[tuple[Any, ...], Searcher] = {}
_opening = threading.Lock()


def _kept(release: Release) -> Searcher:
    """One of the last few that were used."""
    key = release.label, release.created, *release.parts.items()
    with _opening:
        _recent[key] = searcher = _recent.pop(key, None) or Searcher(release)
        if len(_recent) > 4:
            del _recent[next(iter(_recent))]
    return searcher
