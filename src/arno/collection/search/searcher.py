"""`Searcher` and `search`: querying a release, which takes only the right to read the namespace."""

import json
import threading
from collections.abc import Collection, Mapping, Sequence
from copy import copy
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal, Self, get_args
from weakref import WeakValueDictionary

from arno.collection import annotations
from arno.collection.annotations import Annotation
from arno.collection.origins import LeftOut, Origins
from arno.collection.search import filters, reranking
from arno.collection.search.filters import quoted
from arno.collection.search.hits import Hit, Hits, PageStart, citing, is_time, labels_of
from arno.engine.inputs import look_up, record_read
from arno.errors import Damaged, Refused, choices
from arno.models import embedding_models
from arno.namespace import artifacts, tombstones, withheld
from arno.namespace.history import Release
from arno.ref import Ref, announce_read
from arno.worker import job

if TYPE_CHECKING:
    from arno.collection.search.query_syntax import Query
    from arno.collection.search.ranking import Ranker, Ranking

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
    count: bool = False,
    reading_order: bool = False,
) -> Hits:
    """Return the `k` best documents of release `name` or `name@3`, as `Searcher.search` gives them.

    The index and the model stay loaded between calls.
    """
    return searcher_of(name).search(
        query,
        k,
        where,
        mode,
        operators=operators,
        passages=passages,
        offset=offset,
        facets=facets,
        rerank=rerank,
        count=count,
        reading_order=reading_order,
    )


class Searcher:
    """One version of a release, given as `name` or `name@3`, with its index and its model open. Threads may share it.

    `release` is the version's label, `size` its number of passages, and `language` that of its keyword index.
    """

    def __init__(self, name: str | Release) -> None:
        release = _release_to_search(name) if isinstance(name, str) else name
        self._release = release
        self.release = release.label
        self._store = self._find_store()
        self._origins = Origins(self._store, release)
        self._parts = self._origins.searchable
        self._annotations = self._origins.annotations
        self._withdrawn = LeftOut()
        self._honouring = threading.Lock()
        self._honour_withdrawals()
        tombstones.refuse_if_gone(self._store.storage, self._parts.index.address)
        embedding_models.require_stack()
        from arno.collection.search.open_index import OpenIndex

        announce_read(self._parts.index)
        facts = self._origins.facts
        self.language: str | None = (facts.get("language") or {}).get("name")
        self._index: OpenIndex = OpenIndex(self._intact(self._parts.index), facts)
        self._model: embedding_models.Model | None = None
        self._opened_annotations: dict[tuple[tuple[str, Ref], ...], dict[str, tuple[Annotation, str]]] = {}
        self._left_out: frozenset[str] = frozenset()
        self._hidden: dict[str, list[str]] = {}  # the ids of other documents that are left out, by their source
        self.size = self._index.size

    def fields(self) -> list[str]:
        """Return the names that `where` and `facets` take."""
        return sorted({*self._index.fields(), *self._labelled})

    def model_labelled(self) -> dict[str, dict[str, Any]]:
        """Return the fields that a model gave, each with its `model`, `revision` and `prompt`."""
        return {field: dict(annotation.provenance) for field, (annotation, _) in self._labelled.items()}

    @property
    def _labelled(self) -> dict[str, tuple[Annotation, str]]:
        """A map from each model-labelled field's name in search to its annotation and the field's name there."""
        shown = tuple(self._shown_annotations().items())
        if shown not in self._opened_annotations:
            self._opened_annotations[shown] = self._open_annotations(dict(shown))
        return self._opened_annotations[shown]

    def _shown_annotations(self) -> dict[str, Ref]:
        """Return the release's annotations by name, without any that a withdrawal takes."""
        parts = self._annotations.items()
        return {name: part for name, part in parts if part.address not in self._withdrawn.annotations}

    def _open_annotations(self, parts: dict[str, Ref]) -> dict[str, tuple[Annotation, str]]:
        """Map each model-labelled field's name in search to the opened annotation and the field's name there.

        An annotation of passages is left out if the passages were cut otherwise than the index's.
        """
        found: dict[str, tuple[Annotation, str]] = {}
        if not self.size:
            return found
        for name, part in parts.items():
            facts = self._store.value(part)
            cut_as = self._store.value(self._parts.index)["settings"]["passages"]
            if facts["request"]["per"] != "passage" or facts["passages"] == cut_as:
                annotation = Annotation(self._intact(part / annotations.ANSWERS), facts, self._index)
                for field, name_in_answers in facts["fields"].items():
                    taken = {*self._index.fields(), *found}
                    found[annotations.free_name(field, name, taken)] = (annotation, name_in_answers)
        return found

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
        count: bool = False,
        reading_order: bool = False,
    ) -> Hits:
        """Return the `k` best documents after the first `offset`, each with its best passage.

        Titles and authors are searched too, and a document whose title and authors have all the words comes first.

        - `where`: maps `id`, `source` or a field of the metadata or of an annotation to a value, a list, a range such
          as `"1860..1890"`, or a pattern such as `"letters/*"`.
        - `mode`: hybrid for a collection, vector for a research release, and keyword for `passages`, by default.
        - `operators`: the query may have `"exact phrases"`, `prefix*` and `-excluded`.
        - `passages`: give every passage that matches, and not each document once.
        - `facets`: fields whose values are counted over all that has the query's words, in every mode.
        - With `where`, `facets` or `count`, an empty query matches every document.
        - `rerank`: order the first 20 by a cross-encoder. True takes the default, and a text names a model or a folder.
        - `count`: give the counts that `Hits` describes.
        - `reading_order`: give only what has the query's words, in the order of the files and of their text.
        """
        from arno.collection.search import query_syntax
        from arno.collection.search.ranking import Ranker

        fields = [facets] if isinstance(facets, str) else list(facets)
        _check(query, k=k, where=where, mode=mode, offset=offset, is_counting=count or bool(fields))
        self._require_present()
        index = self._index
        if not index.size:
            return Hits(facets={field: {} for field in fields})
        asked = query_syntax.parse(query, index.language, operators and bool(query.strip()))
        conditions, allowed = self._filter(where or {})
        is_reranking = rerank and query.strip() and not reading_order
        end = max(offset + k, reranking.DEPTH) if is_reranking else offset + k
        is_counting = count or passages or reading_order or bool(fields)
        ranker = Ranker(
            index, asked, conditions, passages=passages, wanted=end, is_counting=is_counting, allowed=allowed
        )
        if reading_order or (passages and not mode):
            mode = "keyword"
        elif not mode:
            mode = "hybrid" if self._origins.collection else "vector"
        if mode == "hybrid" and asked.is_literal:
            mode = "keyword"
        ranking = self._ranking(ranker, mode)
        places = index.in_reading_order(ranking.places) if reading_order else ranking.places

        if is_reranking:
            hits = self._ranked_hits(places[:end], ranker, ranking, mode)
            hits = reranking.reranked(rerank, asked.meaning, hits)[offset : offset + k]
        else:
            hits = self._ranked_hits(places[offset:end], ranker, ranking, mode)
        self._record("search", hits, query=query)
        if ranking.matching is None:
            return Hits(hits, total=None, mode=mode)
        counts = {field: self._counts(field, ranking.matching, None if passages else allowed) for field in fields}
        found = Hits(hits, total=len(ranking.matching), facets=counts, mode=mode, ranked=len(ranking.places))
        if is_counting:
            # The index may have split a run of kana into other words than the query's, which a hit's text shows.
            seen_with_all = sum(bool(hit.spans) and not hit.missing for hit in hits)
            found.with_all_words = max(ranker.count_with_all_words(ranking.matching), seen_with_all)
            found.undated = self._count_undated(asked, where or {}, passages)
        return found

    def _ranking(self, ranker: "Ranker", mode: Mode) -> "Ranking":
        """Rank in one of the modes. An empty query gives all that passes the filters."""
        if not ranker.query.meaning.strip():
            return ranker.everything()
        if mode == "keyword":
            return ranker.by_words()
        vector = self._encoded(ranker.query.meaning)
        return ranker.by_meaning(vector) if mode == "vector" else ranker.by_both(vector)

    def _ranked_hits(self, places: Any, ranker: "Ranker", ranking: "Ranking", mode: Mode) -> list[Hit]:
        """Return the hits at some places of a ranking, each with its score and with how it matched."""
        from arno.collection.search.matching import Matcher

        rows = zip(places.tolist(), self._index.read(places), strict=True)
        if not ranker.query.meaning.strip():
            return [self._hit(place, row) for place, row in rows]
        matcher = Matcher(ranker.query, self._index.language)
        near = set(ranking.near.tolist())
        hits = []
        for place, row in rows:
            hit = self._hit(place, row, float(ranking.scores[place]))
            next_row = ranker.continued.get(place)
            following = self._hit(place, next_row) if next_row else None
            marked, has_words = matcher.marked(hit, following=following, with_heading=ranker.with_headings)
            if mode == "vector":
                hits.append(replace(hit, missing=marked.missing, matched="meaning"))
            elif place not in near:
                hits.append(replace(marked, matched="words"))
            else:
                hits.append(replace(marked, matched="both" if has_words else "meaning"))
        return hits

    def _count_undated(self, asked: "Query", where: Mapping[str, Any], passages: bool) -> int | None:
        """Count what has the query's words and is left out only for want of a year. Return None with no range."""
        from arno.collection.search.ranking import Ranker

        of_year = [field for field in where if filters.field_name(str(field)) == "year"]
        if not any(filters.range_starts(where[field]) for field in of_year) or self._labels_of("year"):
            return None
        conditions, allowed = self._filter({field: value for field, value in where.items() if field not in of_year})
        conditions.append(self._index.lacking("year"))
        ranker = Ranker(self._index, asked, conditions, passages=passages, wanted=1, is_counting=True, allowed=allowed)
        return len(self._ranking(ranker, "keyword").matching)

    def _labels_of(self, field: str) -> tuple[Annotation, str] | None:
        """Return the annotation that holds a field and the field's name there, or None if no model labelled it."""
        return self._labelled.get(filters.known_field(field, self.fields())) if self._labelled else None

    def _filter(self, where: Mapping[str, Any]) -> tuple[list[str], Any]:
        """Return the conditions on the index, and whether each passage has the labels that are asked for."""
        conditions = list(self._conditions)
        allowed = True
        for field, given in where.items():
            for value in given if isinstance(given, filters.AllOf) else [given]:
                if labels := self._labels_of(field):
                    annotation, name_in_answers = labels
                    allowed = allowed & annotation.meeting(name_in_answers, value)
                else:
                    conditions.append(self._index.condition(field, value))
        if allowed is not True:
            conditions += self._index.narrowing(allowed)
        return conditions, allowed

    def _counts(self, field: str, places: Any, allowed: Any) -> dict[str, int]:
        """Return the counts of a field's values at `places`, from the field's annotation or else from the index."""
        labels = self._labels_of(field)
        if not labels:
            return self._index.counts(field, places)
        annotation, name_in_answers = labels
        return annotation.counts(name_in_answers, places, allowed)

    def passages(
        self, id: str, source: str | None = None, first: int = 0, count: int | None = None, query: str = ""
    ) -> Hits:
        """Return a document's passages in order, or `count` of them from `first`, with the spans that match `query`.

        `source` is needed if several files have a document with that id.
        """
        import numpy as np

        from arno.collection.search import query_syntax
        from arno.collection.search.matching import Matcher

        places = np.flatnonzero(self._index.meeting(self._of_document(id, source)))
        if len(set(self._index.documents[places].tolist())) > 1:
            raise Refused(f"Several files have a document with the id {id}. Give its source too.")
        shown = self._index.in_reading_order(places)[first:][:count]
        hits = [self._hit(place, row) for place, row in zip(shown, self._index.read(shown), strict=True)]
        if query.strip() and hits:
            matcher = Matcher(query_syntax.parse(query, self._index.language, True), self._index.language)
            neighbours = zip([None, *hits[:-1]], hits, [*hits[1:], None], strict=True)
            hits = [matcher.marked(hit, preceding, following)[0] for preceding, hit, following in neighbours]
        self._record("read", hits)
        return Hits(hits, len(places))

    def passages_with_digest(self, digest: str, source: str) -> list[Hit]:
        """Return the passages of all a file's documents whose text has a SHA-256 that starts with `digest`."""
        self._require_present()
        places = self._index.with_digest(digest, " AND ".join([*self._conditions, f"source = {quoted(source)}"]))
        hits = [self._hit(place, row) for place, row in zip(places, self._index.read(places), strict=True)]
        self._record("read", hits)
        return hits

    def pages(self, id: str, source: str) -> list[PageStart]:
        """Return where each page of a document starts, in order. A document with no pages gives an empty list."""
        starts: list[PageStart] = []
        for row in self._index.labels(self._of_document(id, source)):
            for offset, label in labels_of(row):
                is_same_page = starts and (starts[-1].label, starts[-1].page) == (label, row.get("page"))
                if not is_same_page and not is_time(label):
                    starts.append(PageStart(label, row["passage"], offset, row.get("page")))
        return starts

    def _of_document(self, id: str, source: str | None) -> str:
        """Take note of new withdrawals, and return the SQL condition that a passage is of a document that is shown."""
        self._require_present()
        named = [f"{field} = {quoted(value)}" for field, value in (("id", id), ("source", source)) if value is not None]
        return " AND ".join([*self._conditions, *named])

    def _find_store(self) -> artifacts.Artifacts:
        """Return the store to read through, which is that of the present run or of the user's site."""
        return artifacts.current()

    def _record(self, action: str, hits: list[Hit], **more: Any) -> None:
        """Record in the audit trail that these hits were read from the release. A worker records nothing."""
        if not job.in_worker:  # A worker has no key to sign an event with.
            record_read(action, self._release, digests=self._origins.digests_of(hits), **more)

    def without(self, sources: Collection[str], labels: Collection[str] = ()) -> "Searcher":
        """Return a searcher that leaves out the documents of some files, and the annotations at some addresses."""
        other = copy(self)
        other._left_out = self._left_out | set(sources)
        other._annotations = {name: table for name, table in self._annotations.items() if table.address not in labels}
        return other

    def _document_versions(self) -> dict[tuple[str, str], str | None]:
        """Map the source and id of each document to its version, which is None if the index records none."""
        return self._index.document_versions() if self.size else {}

    def _without_documents(self, hidden: Collection[tuple[str, str]]) -> Self:
        """Return a copy of this searcher that leaves out the documents with these sources and ids."""
        other = copy(self)
        still_shown = {source for source, id in self._document_versions() if (source, id) not in hidden}
        other._left_out = self._left_out | {source for source, _ in hidden if source not in still_shown}
        other._hidden = {}
        for source, id in sorted(hidden):
            if source in still_shown:
                other._hidden.setdefault(source, []).append(id)
        return other

    def sources(self) -> list[str]:
        """Return the paths of the files whose documents are shown."""
        self._require_present()
        left_out = self._left_out | self._withdrawn.paths
        return [path for path in self._index.sources() if path not in left_out] if self.size else []

    def has_source(self, path: str) -> bool:
        """Tell whether any of the collection's documents came from a file."""
        self._require_present()
        is_hidden = path in self._left_out or path in self._hidden or path in self._withdrawn.paths
        return not is_hidden and self._index.has_source(path)

    @property
    def _conditions(self) -> list[str]:
        """The SQL conditions that keep out the files and documents that are left out, withdrawn or hidden."""
        left_out = sorted(self._left_out | self._withdrawn.paths)
        conditions = [f"source NOT IN ({', '.join(map(quoted, left_out))})"] if left_out else []
        # One list for all files, since a condition for each would nest too deeply for the index's parser.
        names = [quoted(f"{source}\n{id}") for source, ids in self._hidden.items() for id in ids]
        if names:
            conditions.append(f"concat(source, '\n', id) NOT IN ({', '.join(names)})")
        return conditions

    def _require_present(self) -> None:
        """Take note of new withdrawals, refuse if the index or a shown annotation is gone, and announce each read."""
        self._honour_withdrawals()
        for part in (self._parts.index, *self._shown_annotations().values()):
            tombstones.refuse_if_gone(self._store.storage, part.address)
            announce_read(part)

    def _honour_withdrawals(self) -> None:
        """Read what is now withheld, and update the files and annotations that this searcher leaves out."""
        held = withheld.now(self._store.storage)
        with self._honouring:
            self._withdrawn = self._origins.left_out(held, self._withdrawn)

    def _hit(self, at: int, row: dict[str, Any], score: float = 0.0) -> Hit:
        """Make a Hit that cites the whole of the index's `row` at the place `at`, with the model's labels."""
        model_labels = {}
        for field, (annotation, name_in_answers) in self._labelled.items():
            value = annotation.answer_at(at).get(name_in_answers)
            if value not in (None, []):
                model_labels[field] = {"value": value, **annotation.provenance}
        hit = Hit(
            id=row["id"],
            score=score,
            text=row["text"],
            source=row["source"],
            metadata=json.loads(row["metadata"]),
            page=row.get("page"),
            release=self.release,
            labels=labels_of(row),
            passage=row.get("passage", 0),
            annotations=model_labels,
        )
        return citing(hit, None)

    def _encoded(self, query: str) -> Any:
        """Return a query's embedding, loading the release's model at first use."""
        if not self._model:
            with _loading:  # The versions of a collection share one loaded model.
                part = self._parts.model
                model = _models.get(part) or embedding_models.Model(self._intact(part))
                self._model = model
                _models[part] = model
        return self._model.encode([query], "query")[0]

    def _intact(self, part: Ref) -> Any:
        """Check a part's files and return their path. On a mount they are used in place, and may have changed."""
        folder = self._store.path(part)  # This raises an error that names any missing file.
        if not self._store.is_intact(part):
            raise Damaged(f"{self._store.uri(part)} is not as it was published. See: arno verify")
        return folder


def searcher_of(label: str) -> Searcher:
    """Return a searcher of the release `name` or `name@3`, which stays open for later calls."""
    return _kept(_release_to_search(label))


def _release_to_search(label: str) -> Release:
    """Look up the release `name` or `name@3`, even if an unfinished withdrawal withholds part of the release."""
    with withheld.ignored():  # A searcher leaves out what is withheld, and shows the rest of a collection.
        release = look_up(label)
    assert release
    return release


def _check(query: str, k: int, where: Any, mode: str | None, offset: int, is_counting: bool) -> None:
    """Raise Refused if the query is too long, nothing is asked for, or `k`, `offset`, `where` or `mode` is invalid."""
    if not (query.strip() or is_counting or where):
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
_models = WeakValueDictionary[Ref, embedding_models.Model]()
_opening = threading.Lock()
_loading = threading.Lock()


def _kept(release: Release) -> Searcher:
    """Return a searcher of a release. Those of the last few releases that were used stay open."""
    key = release.label, release.created, *release.parts.items()
    with _opening:
        searcher = _recent.pop(key, None) or Searcher(release)
        _recent[key] = searcher
        if len(_recent) > 4:
            del _recent[next(iter(_recent))]
    return searcher
