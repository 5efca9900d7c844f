"""Putting passages or documents in order: by words, by meaning, or by both."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from arno.retrieval.filters import quoted
from arno.retrieval.hits import Matched
from arno.retrieval.open_index import OpenIndex
from arno.retrieval.queries import Query

NEAR = 100  # so many passages match by meaning in a hybrid search
WORDS_SHARE = 0.55  # of a hybrid score. benchmarks/search_quality.py compares it with others


@dataclass(frozen=True)
class Ranking:
    places: Any  # the best first
    scores: Any  # of every passage, by its place
    by_words: Any
    by_meaning: Any
    total: int

    def matched(self, place: int) -> Matched:
        return "meaning" if not self.by_words[place] else "both" if self.by_meaning[place] else "words"


def fused(bm25: Any, places: Any, similarities: Any) -> Any:
    """A passage scores by how far it stands out, by words and by meaning. Among many that are alike, none does."""
    scores = np.zeros(len(bm25))
    best = np.argpartition(-bm25, min(NEAR, len(bm25)) - 1)[:NEAR]
    floor = bm25[best].min() if len(bm25) > NEAR else 0
    scores[best] = WORDS_SHARE * _of_unit_length(bm25[best] - floor)
    if len(near := similarities[:NEAR]):
        scores[places[:NEAR]] += (1 - WORDS_SHARE) * _of_unit_length(near - near[-1])
    return scores


def _of_unit_length(excess: Any) -> Any:
    return excess / (np.linalg.norm(excess) or 1)


class Ranker:
    """For one query."""

    def __init__(self, index: OpenIndex, query: Query, conditions: list[str], passages: bool) -> None:
        self.index, self.query, self.passages = index, query, passages
        self.conditions = [*conditions, *map(_has, query.phrases)]
        self.condition = " AND ".join(self.conditions) or None
        self.nothing = np.zeros(index.size, bool)
        self.excluded = self._excluded()

    def _excluded(self) -> Any:
        found = self.index.scored(self.query.excluded_words) > 0
        if self.query.excluded_patterns:
            found |= self.index.meeting(" OR ".join(map(_has, self.query.excluded_patterns)))
        if self.passages or not found.any():
            return found
        return np.isin(self.index.documents, self.index.documents[found])

    def _kept(self, places: Any) -> Any:
        """In the same order. Unless passages are asked for, a document keeps its first."""
        places = places[~self.excluded[places]]
        if self.passages:
            return places
        return places[np.sort(np.unique(self.index.documents[places], return_index=True)[1])]

    def _best_first(self, places: Any, scores: Any) -> Any:
        return self._kept(_descending(places, scores))

    def _bm25(self) -> Any:
        scores = self.index.scored([*self.query.words, *self.query.in_phrases], self.condition)
        for prefix in self.query.prefixes:  # it scores as one occurrence of a word that is as rare
            has = self.index.meeting(" AND ".join([*self.conditions, _has(prefix)]))
            scores[has] += np.log1p(self.index.size / max(1, has.sum()))
        scores[self.excluded] = 0
        return scores

    def everything(self) -> Ranking:
        places = self._kept(np.flatnonzero(self.index.meeting(self.condition)))
        return Ranking(places, np.zeros(self.index.size), self.nothing, self.nothing, len(places))

    def by_words(self) -> Ranking:
        scores = self._bm25()
        places = self._best_first(np.flatnonzero(scores), scores)
        return Ranking(places, scores, scores > 0, self.nothing, len(places))

    def by_meaning(self, vector: Any, wanted: int) -> Ranking:
        count = wanted if self.passages else 4 * wanted
        while True:
            near, similarities = self.index.nearest(vector, count, self.condition)
            if len(places := self._kept(near)) >= wanted or len(near) < count:
                break
            count *= 4
        scores = np.zeros(self.index.size)
        scores[near] = similarities
        return Ranking(places, scores, self.nothing, ~self.nothing, self.everything().total)

    def by_both(self, vector: Any, wanted: int) -> Ranking:
        """Passages beyond the nearest are added only to fill the page, so that they change no earlier one."""
        bm25, count = self._bm25(), NEAR
        worded = _descending(np.flatnonzero(bm25), bm25)
        while True:
            near, similarities = self.index.nearest(vector, count, self.condition)
            scores, is_near = fused(bm25, near, similarities), self.nothing.copy()
            is_near[near[:NEAR]] = True
            places = self._best_first(np.r_[worded, near[bm25[near] == 0]], scores)
            if len(places) >= wanted or len(near) < count:
                return Ranking(places, scores, bm25 > 0, is_near, len(places))
            count *= 4


def _descending(places: Any, scores: Any) -> Any:
    return places[np.argsort(-scores[places], kind="stable")]


def _has(pattern: str) -> str:
    return f"regexp_like(text, {quoted(pattern)})"
