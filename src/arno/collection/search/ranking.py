"""Putting passages or documents in order: by words, by meaning, or by both."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from arno.collection.search.filters import quoted
from arno.collection.search.open_index import OpenIndex
from arno.collection.search.query_syntax import Query

NEAR = 100  # so many passages match by meaning in a hybrid search
WORDS_SHARE = 0.55  # the share of words in a hybrid score; benchmarks/search_quality.py compares it with others


@dataclass(frozen=True)
class Ranking:
    """The outcome of ranking one query, as NumPy arrays. A place is a passage's position in the index."""

    places: Any  # the best first
    scores: Any  # of every passage, by its place
    near: Any  # the places of the passages that match by meaning
    matching: Any  # the places of all the passages with the query's words, or None if not all were looked for


def fused(bm25: Any, worded: Any, near: Any, similarities: Any) -> Any:
    """Return each passage's hybrid score, which says how far the passage stands out by words and by meaning.

    `worded` and `near` are the places that match by words and by meaning, each with the best first. Among many
    passages that score alike, none stands out.
    """
    scores = np.zeros(len(bm25))
    best = worded[:NEAR]
    floor = bm25[best[-1]] if len(best) == NEAR else 0
    scores[best] = WORDS_SHARE * _of_unit_length(bm25[best] - floor)
    nearest = similarities[:NEAR]
    if len(nearest):
        scores[near[:NEAR]] += (1 - WORDS_SHARE) * _of_unit_length(nearest - nearest[-1])
    return scores


def _of_unit_length(excess: Any) -> Any:
    """Scale a vector of scores to a Euclidean length of 1. A vector of zeros stays as it is."""
    return excess / (np.linalg.norm(excess) or 1)


class Ranker:
    """The ranking of one query. It ranks at least `wanted` hits, and with `is_counting` all that match.

    `allowed` tells, for each passage, whether it passes the filters that `conditions` cannot express.
    """

    def __init__(
        self,
        index: OpenIndex,
        query: Query,
        conditions: list[str],
        passages: bool,
        wanted: int,
        is_counting: bool,
        allowed: Any = True,
    ) -> None:
        self.index = index
        self.query = query
        self.passages = passages
        self.wanted = wanted
        self.is_counting = is_counting
        self.conditions = [*conditions, *map(_has, query.phrases)]
        self.condition = " AND ".join(self.conditions) or None
        self.excluded = self._excluded() | np.logical_not(allowed)

    def _excluded(self) -> Any:
        """Return, for each passage, whether the query excludes it. In a search by document, its whole document goes."""
        found = self.index.scored(self.query.excluded_words) > 0
        if self.query.excluded_patterns:
            found |= self.index.meeting(" OR ".join(map(_has, self.query.excluded_patterns)))
        if self.passages or not found.any():
            return found
        return np.isin(self.index.documents, self.index.documents[found])

    def _kept(self, places: Any) -> Any:
        """Return the places to show, in order. Unless passages are asked for, only a document's first is kept."""
        places = places[~self.excluded[places]]
        if self.passages:
            return places
        _, first_of_each_document = np.unique(self.index.documents[places], return_index=True)
        return places[np.sort(first_of_each_document)]

    def _bm25(self, at_least: int = 0) -> tuple[Any, Any, bool]:
        """Return the BM25 scores, the places that have a score with the best first, and whether that list is whole."""
        words = [*self.query.words, *self.query.in_phrases]
        needs_all = self.is_counting or self.query.prefixes or self.excluded.any()
        first = max(at_least, 4 * self.wanted)
        limits_to_try = () if needs_all else (first, 16 * first)
        for count in limits_to_try:
            scores = self.index.scored(words, self.condition, count)
            worded = _descending(np.flatnonzero(scores), scores)
            if len(worded) < count:
                return scores, worded, True
            # Which of the passages that tie for the last place are returned is arbitrary, and would differ from one
            # page to the next.
            if len(self._kept(worded[scores[worded] > scores[worded[-1]]])) >= self.wanted:
                return scores, worded, False
        scores = self.index.scored(words, self.condition)
        for prefix in self.query.prefixes:  # A prefix scores like one occurrence of an equally rare word.
            has = self.index.meeting(" AND ".join([*self.conditions, _has(prefix)]))
            scores[has] += np.log1p(self.index.size / max(1, has.sum()))
        scores[self.excluded] = 0
        return scores, _descending(np.flatnonzero(scores), scores), True

    def everything(self) -> Ranking:
        """Return all that meets the conditions, in the order of the index and with scores of zero."""
        places = self._kept(np.flatnonzero(self.index.meeting(self.condition)))
        return Ranking(places, scores=np.zeros(self.index.size), near=places[:0], matching=places)

    def by_words(self) -> Ranking:
        """Rank the passages that have the query's words by their BM25 scores."""
        scores, worded, is_whole = self._bm25()
        places = self._kept(worded)
        return Ranking(places, scores, near=worded[:0], matching=places if is_whole else None)

    def by_meaning(self, vector: Any) -> Ranking:
        """Rank passages by their similarity to the query's `vector`, fetching more until enough hits are kept."""
        count = self.wanted if self.passages else 4 * self.wanted
        while True:
            near, similarities = self.index.nearest(vector, count, self.condition)
            places = self._kept(near)
            if len(places) >= self.wanted or len(near) < count:
                break
            count *= 4
        scores = np.zeros(self.index.size)
        scores[near] = similarities
        if not self.is_counting:
            return Ranking(places, scores, near, matching=None)
        places = self._kept(np.r_[places, np.setdiff1d(self.everything().places, places)])
        return Ranking(places, scores, near, self.by_words().matching)

    def by_both(self, vector: Any) -> Ranking:
        """Rank by words and by meaning.

        Passages beyond the nearest are added only to fill the page, so that they change the rank of no earlier hit.
        """
        bm25, worded, is_whole = self._bm25(NEAR)
        count = NEAR
        while True:
            near, similarities = self.index.nearest(vector, count, self.condition)
            scores = fused(bm25, worded, near, similarities)
            only_near = near[bm25[near] == 0]
            places = self._kept(_descending(np.r_[worded, only_near], scores))
            if len(places) >= self.wanted or len(near) < count:
                matching = self._kept(worded) if is_whole else None
                return Ranking(places, scores, near=np.r_[near[:NEAR], only_near], matching=matching)
            count *= 4


def _descending(places: Any, scores: Any) -> Any:
    """Return `places` sorted by their scores, with the highest first. Ties keep their order."""
    return places[np.argsort(-scores[places], kind="stable")]


def _has(pattern: str) -> str:
    """Return the SQL condition that a passage's text matches the regular expression `pattern`."""
    return f"regexp_like(text, {quoted(pattern)})"
