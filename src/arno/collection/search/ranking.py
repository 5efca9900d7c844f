"""Putting passages or documents in order: by words, by meaning, or by both."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from arno.collection.search import headings
from arno.collection.search.filters import quoted
from arno.collection.search.open_index import OpenIndex
from arno.collection.search.phrases import Phrase
from arno.collection.search.query_syntax import Query

NEAR = 100  # so many passages match by meaning in a hybrid search
WORDS_SHARE = 0.55  # the share of words in a hybrid score; benchmarks/search_quality.py compares it with others
HEADING_WEIGHT = 0.2  # how much a word counts in a title or an author's name, beside its count in the text
QUOTATION_WORDS = 4  # A query of so many words, which a passage has in that very order, is taken for a quotation.
_QUOTATIONS_TRIED = 100  # of the passages that have all the words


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
        # A search for passages is a concordance of the text, in which titles and authors do not count.
        self.with_headings = index.has_headings and not passages
        self.filters = conditions
        # The row of the next passage, for each passage in which a phrase starts and does not end.
        self.continued: dict[int, dict[str, Any]] = {}
        # These are not `cached_property`s, which in Python 3.11 make the searches of all threads wait for one lock.
        self._known_heading_scores: Any = None
        self._known_to_have_all_words: Any = None
        self._headings_by_word: dict[str, Any] = {}
        self.conditions = [*conditions, *map(self._has_phrase, query.phrases)]
        self.condition = " AND ".join(self.conditions) or None
        self.excluded = self._excluded()
        if allowed is not True:
            self.excluded |= np.logical_not(allowed)

    def _has_phrase(self, phrase: Phrase) -> str:
        """Return the SQL condition that a phrase is in a passage, starts in it, or is in its document's heading.

        The passages in which it only starts are added to `continued`.
        """
        alternatives = [_matches("text", phrase.pattern)]
        if self.with_headings:
            alternatives.append(_matches(headings.TEXT, phrase.pattern))
        if phrase.opening:
            may_start = self.index.meeting(" AND ".join([*self.filters, _matches("text", phrase.opening)]))
            following = self.index.following(np.flatnonzero(may_start))
            rows = zip(self.index.read(list(following)), self.index.read(list(following.values())), strict=True)
            starting = {}
            for place, (row, next_row) in zip(following, rows, strict=True):
                if phrase.runs_on(row["text"], next_row["text"]):
                    starting[place] = next_row
            self.continued |= starting
            alternatives.append(self.index.among(starting))
        return f"({' OR '.join(alternatives)})"

    def _has_letters(self, letters: Phrase) -> Any:
        """Return, for each passage, whether it has a prefix or a run. A heading counts for its first passage."""
        has = _matches("text", letters.pattern)
        if self.with_headings:
            has = f"({has} OR (passage = 0 AND {_matches(headings.TEXT, letters.pattern)}))"
        return self.index.meeting(" AND ".join([*self.conditions, has]))

    def _of_same_documents(self, chosen: Any) -> Any:
        """Return, for each passage, whether its document has one of the `chosen` passages."""
        is_chosen = np.zeros(self.index.document_count, bool)
        is_chosen[self.index.documents[chosen]] = True
        return is_chosen[self.index.documents]

    def _excluded(self) -> Any:
        """Return, for each passage, whether the query excludes it. In a search by document, its whole document goes."""
        if not (self.query.excluded_words or self.query.excluded_phrases):
            return np.zeros(self.index.size, bool)
        found = self.index.scored(self.query.excluded_words) > 0
        if self.with_headings:
            found |= self.index.scored_headings(self.query.excluded_words) > 0
        if self.query.excluded_phrases:
            found |= self.index.meeting(" OR ".join(map(self._has_phrase, self.query.excluded_phrases)))
        if self.passages or not found.any():
            return found
        return self._of_same_documents(found)

    @property
    def _heading_scores(self) -> Any:
        """The score of each document's title and authors, at the place of its first passage, and otherwise 0."""
        if self._known_heading_scores is None:
            words = [*self.query.words, *self.query.in_phrases] if self.with_headings else []
            self._known_heading_scores = self.index.scored_headings(words)
        return self._known_heading_scores

    @property
    def _is_in_a_heading(self) -> bool:
        """Whether any document's title and authors have one of the query's words."""
        return self.with_headings and bool(self._heading_scores.any())

    def _headings_with(self, word: str) -> Any:
        """Return, for each passage, whether it is the first of a document whose heading has a word. This is cached."""
        if word not in self._headings_by_word:
            self._headings_by_word[word] = self.index.scored_headings([word]) > 0
        return self._headings_by_word[word]

    def _add_headings(self, scores: Any) -> None:
        """Add the score of each heading to its document's passages that have a score, or else to the first one."""
        documents = self.index.documents
        first_passages = np.flatnonzero(self._heading_scores > 0)
        by_document = np.zeros(self.index.document_count, "float32")
        by_document[documents[first_passages]] = HEADING_WEIGHT * self._heading_scores[first_passages]
        is_raised = scores > 0
        only_by_heading = (self._heading_scores > 0) & ~self._of_same_documents(is_raised)
        if only_by_heading.any():
            is_raised |= only_by_heading & self.index.meeting(self.condition)
        scores[is_raised] += by_document[documents[is_raised]]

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
        by_letters = [*(prefix for _, prefix in self.query.prefixes), *self.query.runs]
        needs_all = self.is_counting or by_letters or self.excluded.any() or self._is_in_a_heading
        first = max(at_least, 4 * self.wanted)
        limits_to_try = () if needs_all else (first, 16 * first)
        for count in limits_to_try:
            scores = self.index.scored(words, self.condition, count)
            worded = _best_first(scores)
            if len(worded) < count:
                return scores, worded, True
            # Which of the passages that tie for the last place are returned is arbitrary, and would differ from one
            # page to the next.
            if len(self._kept(worded[scores[worded] > scores[worded[-1]]])) >= self.wanted:
                return scores, worded, False
        scores = self.index.scored(words, self.condition)
        for letters in by_letters:  # A prefix scores like one occurrence of an equally rare word.
            has = self._has_letters(letters)
            scores[has] += np.log1p(self.index.size / max(1, has.sum()))
        if self._is_in_a_heading:
            self._add_headings(scores)
        scores[self.excluded] = 0
        return scores, _best_first(scores), True

    def _quoted_first(self, ranking: Ranking, bm25: Any) -> Ranking:
        """Show each document by a passage that has all the query's words, if it has one, and best by the very words.

        A passage with the very words of a long query goes to the front too, and its score is raised to the highest.
        """
        quotation = self.query.as_quotation(self.index.language)
        if not quotation or not self.query.words:
            return ranking
        typed = self.index.language.in_order(self.query.meaning)
        with_all = self._has_all_words & ~self.excluded
        if not with_all.any():
            return ranking
        with_stop_words = with_all
        # With no other words to ask for, and none found in a heading, the index would give the same answer again.
        if tuple(typed) != self.query.words or self._is_in_a_heading:
            with_stop_words = with_all & self.index.having_all(typed, self.condition)
        candidates = _descending(np.flatnonzero(with_stop_words), bm25)[:_QUOTATIONS_TRIED]
        is_quoted = [bool(quotation.spans(text)) for text in self.index.texts(candidates)]
        quoted_places = candidates[np.array(is_quoted, bool)]
        places = ranking.places
        scores = ranking.scores.copy()
        if not self.passages:
            documents = self.index.documents
            preferred = self._kept(np.r_[quoted_places, _descending(np.flatnonzero(with_all), scores)])
            by_document = np.full(self.index.document_count, -1, "int32")
            by_document[documents[preferred]] = preferred
            places = np.where(by_document[documents[places]] >= 0, by_document[documents[places]], places)
            scores[places] = ranking.scores[ranking.places]
        if len(typed) >= QUOTATION_WORDS and len(quoted_places):
            is_in_front = np.isin(places, quoted_places)
            front = np.r_[places[is_in_front], np.setdiff1d(quoted_places, places)]
            places = self._kept(np.r_[front, places[~is_in_front]])
            scores[front] = scores.max()
        return replace(ranking, places=places, scores=scores)

    def _named_first(self, ranking: Ranking, worded: Any) -> Ranking:
        """Move the documents whose title and authors have all the query's words to the front of a ranking.

        Each is shown by its best passage among `worded`, and its score is raised to the highest.
        """
        if not self._is_in_a_heading:
            return ranking
        is_named = self._heading_scores > 0
        for word in _rarest_first([*self.query.words, *self.query.in_phrases]):
            if is_named.any():
                is_named &= self._headings_with(word)
        if not is_named.any():
            return ranking
        documents = self.index.documents
        closeness = self.index.scored_headings(self.index.language.in_order(self.query.meaning), prefer_whole=True)
        by_document = np.zeros(self.index.document_count)
        by_document[documents[is_named]] = closeness[is_named]
        named = self._kept(worded[self._of_same_documents(is_named)[worded]])
        named = _descending(named, by_document[documents])
        scores = ranking.scores.copy()
        scores[named] = scores.max()
        return replace(ranking, places=self._kept(np.r_[named, ranking.places]), scores=scores)

    @property
    def _has_all_words(self) -> Any:
        """For each passage, whether it meets the conditions and has every word, in its text or in its heading."""
        if self._known_to_have_all_words is None:
            self._known_to_have_all_words = self._look_for_all_words()
        return self._known_to_have_all_words

    def _look_for_all_words(self) -> Any:
        """Ask the index for what `_has_all_words` remembers."""
        if not self.query.words:
            return self.index.meeting(self.condition)
        if not self._is_in_a_heading:
            return self.index.having_all(self.query.words, self.condition)
        has_all = self.index.meeting(self.condition)
        for word in _rarest_first(self.query.words):
            if has_all.any():
                in_headings = self._headings_with(word)
                has_all &= (self.index.scored([word]) > 0) | self._of_same_documents(in_headings)
        return has_all

    def count_with_all_words(self, matching: Any) -> int:
        """Count the hits that have every word and prefix in one passage and its heading.

        `matching` are the places of the hits that have any of them.
        """
        if len(set(self.query.words)) + len(self.query.prefixes) + bool(self.query.phrases) < 2:
            return len(matching)
        has_all = self._has_all_words
        for _, prefix in self.query.prefixes:
            has_all = has_all & self.index.meeting(self._has_phrase(prefix))
        return len(self._kept(np.flatnonzero(has_all)))

    def everything(self) -> Ranking:
        """Return all that meets the conditions, in the order of the index and with scores of zero."""
        places = self._kept(np.flatnonzero(self.index.meeting(self.condition)))
        return Ranking(places, scores=np.zeros(self.index.size), near=places[:0], matching=places)

    def by_words(self) -> Ranking:
        """Rank the passages that have the query's words by their BM25 scores."""
        scores, worded, is_whole = self._bm25()
        places = self._kept(worded)
        ranking = Ranking(places, scores, near=worded[:0], matching=places if is_whole else None)
        return self._named_first(self._quoted_first(ranking, scores), worded)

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
                ranking = Ranking(places, scores, near=np.r_[near[:NEAR], only_near], matching=matching)
                return self._named_first(self._quoted_first(ranking, bm25), worded)
            count *= 4


def _descending(places: Any, scores: Any) -> Any:
    """Return `places` sorted by their scores, with the highest first. Ties keep their order."""
    return places[np.argsort(-scores[places], kind="stable")]


def _best_first(scores: Any) -> Any:
    """Return the places that have a score, with the highest first."""
    return _descending(np.flatnonzero(scores != 0), scores)  # NumPy searches booleans many times faster than floats.


def _rarest_first(words: Iterable[str]) -> list[str]:
    """Return the distinct words with the longest first, since a long word is likely to be a rare one."""
    return sorted(dict.fromkeys(words), key=len, reverse=True)


def _matches(column: str, pattern: str) -> str:
    """Return the SQL condition that a column matches the regular expression `pattern`."""
    return f"regexp_like({column}, {quoted(pattern)})"
