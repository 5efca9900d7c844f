"""Choosing the passages and the sentences that answer a question, and deciding whether they do.

The weights and the least scores were chosen on half of CLAPNQ's questions. `benchmarks/answers.py` scores the rest.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from arno.collection.answers import follow_ups, languages, reading_models
from arno.collection.answers.reading_models import Reading
from arno.collection.answers.sentences import BLOCK, LIST_MARK, passage_sentences
from arno.collection.search.hits import Hit, citing
from arno.collection.search.words import Span

CANDIDATES = 5  # passages that the ranker reads
MOST_PASSAGES = 3
MOST_SENTENCES = 3
_LEAST_RELEVANCE = 1.0  # A passage answers a query if the ranker alone scores it so high.
_LEAST_WITH_READING = 0.0  # This takes that threshold's place when a reading's confidence is added to the score.
_HOPELESS = -5.0  # No reading makes up for such a relevance.
_READING_WEIGHT = 0.5
_PASSAGE_MARGIN = 3.0  # A passage or a sentence that scores so much below the best one is left out.
_SENTENCE_MARGIN = 3.0


@dataclass(frozen=True)
class Evidence:
    """The passages that were found for a query, the best first, each with the ranker's score.

    `reading` says where the best passage has an answer. Only an English passage is read, for an English query.
    """

    query: str
    language: str  # of the query
    ranked: Sequence[tuple[float, Hit]]
    reading: Reading | None = None

    @property
    def is_enough(self) -> bool:
        """Whether the best passage answers the query, and is not merely on its subject."""
        if not self.ranked:
            return False
        relevance = self.ranked[0][0]
        if self.reading:
            return relevance + _READING_WEIGHT * self.reading.confidence >= _LEAST_WITH_READING
        return relevance >= _LEAST_RELEVANCE

    @property
    def passages(self) -> list[Hit]:
        """The passages that an answer is written from."""
        return [hit for score, hit in self.ranked[:MOST_PASSAGES] if score >= self.ranked[0][0] - _PASSAGE_MARGIN]

    def nearest(self) -> list[Hit]:
        """Return the passages to offer in place of an answer, each cited whole."""
        return [citing(hit, (0, len(hit.text))) for _, hit in self.ranked[:MOST_PASSAGES]]

    def best_sentences(self) -> list[Hit]:
        """Return the best passage once for each of its sentences that answer the query, citing it, the best first."""
        hit = self.ranked[0][1]
        spans = _quotable(hit)
        scores = reading_models.relevance(self.query, [_titled(hit, hit.text[start:end]) for start, end in spans])
        if self.reading:
            readings = map(self.reading.best_within, spans)
            scores = [score + _READING_WEIGHT * read for score, read in zip(scores, readings, strict=True)]
        best = sorted(zip(scores, spans, strict=True), key=lambda scored: -scored[0])[:MOST_SENTENCES]
        return [citing(hit, span) for score, span in best if score >= best[0][0] - _SENTENCE_MARGIN]


def gather(question: str, earlier: Sequence[str], search: Callable[[str, int], Sequence[Hit]]) -> Evidence:
    """Return the evidence for a question, which may be a follow-up to the `earlier` ones."""
    first, *others = follow_ups.queries_for(question, earlier)
    found = _evidence_for(first, search)
    if found.is_enough or not others:
        return found
    in_context = _evidence_for(others[0], search)
    is_answered = in_context.is_enough and follow_ups.is_touched_on(question, in_context.passages[0].text)
    return in_context if is_answered else found


def _evidence_for(query: str, search: Callable[[str, int], Sequence[Hit]]) -> Evidence:
    """Search for a query and rank the passages. Read the best one, if it is in English and may hold an answer."""
    hits = [hit for hit in search(query, CANDIDATES) if hit.text.strip()]
    scores = reading_models.relevance(query, [_titled(hit, hit.text) for hit in hits])
    ranked = sorted(zip(scores, hits, strict=True), key=lambda scored: -scored[0])
    text = ranked[0][1].text if ranked else ""
    text_language = languages.language_of(text)
    language = languages.language_of(query, expected=text_language)
    is_worth_reading = ranked and ranked[0][0] >= _HOPELESS and language == text_language == "en"
    return Evidence(query, language, ranked, reading_models.read(query, text) if is_worth_reading else None)


def _quotable(hit: Hit) -> list[Span]:
    """Return the sentences of a passage that can stand as an answer.

    A sentence keeps the list, the code or the formula that it introduces. A heading or a question answers nothing.
    """
    spans: list[Span] = []
    is_introduced = False
    for start, end in passage_sentences(hit):
        sentence = hit.text[start:end]
        if spans and (BLOCK.match(sentence) or (is_introduced and LIST_MARK.match(sentence) and sentence[0] != "#")):
            spans[-1] = (spans[-1][0], end)
        else:
            spans.append((start, end))
            is_introduced = sentence.endswith(":")
    telling = [(start, end) for start, end in spans if not _is_heading_or_question(hit.text[start:end])]
    return telling or spans or [(0, len(hit.text))]


def _is_heading_or_question(sentence: str) -> bool:
    return sentence.endswith("?") or (sentence.startswith("#") and "\n" not in sentence)


def _titled(hit: Hit, text: str) -> str:
    """Return some of a passage's text on one line, after its document's title, which often names its subject."""
    title = hit.metadata.get("title")
    return " ".join((f"{title}. {text}" if title else text).split())
