"""Choosing the passages and the sentences that answer a question, and deciding whether they do."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from arno.collection.answers import follow_ups, reading_models
from arno.collection.answers.sentences import sentence_spans
from arno.collection.search.hits import Hit, citing

CANDIDATES = 6  # passages that the ranker reads
MOST_PASSAGES = 3
MOST_SENTENCES = 3
LEAST_RELEVANCE = 0.0
_PASSAGE_MARGIN = 3.0  # A passage or a sentence that scores so much below the best one is left out.
_SENTENCE_MARGIN = 1.5


@dataclass(frozen=True)
class Evidence:
    """The passages that were found for a query, the best first, each with the ranker's score."""

    query: str
    ranked: Sequence[tuple[float, Hit]]
    is_enough: bool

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
        spans = sentence_spans(hit.text)
        scores = reading_models.relevance(self.query, [_titled(hit, hit.text[start:end]) for start, end in spans])
        best = sorted(zip(scores, spans, strict=True), key=lambda scored: -scored[0])[:MOST_SENTENCES]
        return [citing(hit, span) for score, span in best if score >= best[0][0] - _SENTENCE_MARGIN]


def gather(question: str, earlier: Sequence[str], search: Callable[[str, int], Sequence[Hit]]) -> Evidence:
    """Return the evidence for a question, which may be a follow-up to the `earlier` ones."""
    first, *others = follow_ups.queries_for(question, earlier)
    found = _evidence_for(first, search)
    for query in others if not found.is_enough else ():
        in_context = _evidence_for(query, search)
        if in_context.is_enough and follow_ups.is_touched_on(question, in_context.passages[0].text):
            return in_context
    return found


def _evidence_for(query: str, search: Callable[[str, int], Sequence[Hit]]) -> Evidence:
    hits = [hit for hit in search(query, CANDIDATES) if hit.text.strip()]
    scores = reading_models.relevance(query, [_titled(hit, hit.text) for hit in hits])
    ranked = sorted(zip(scores, hits, strict=True), key=lambda scored: -scored[0])
    return Evidence(query, ranked, is_enough=bool(ranked) and ranked[0][0] >= LEAST_RELEVANCE)


def _titled(hit: Hit, text: str) -> str:
    """Return some of a passage's text on one line, after its document's title, which often names its subject."""
    title = hit.metadata.get("title")
    return " ".join((f"{title}. {text}" if title else text).split())
