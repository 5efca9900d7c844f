"""Finding the words that support a model's statement, if there are any."""

from collections.abc import Iterator, Sequence

from arno.collection.answers import literals, reading_models
from arno.collection.answers.sentences import CODE_OR_FORMULA, passage_sentences, unmarked
from arno.collection.answers.statements import Statement
from arno.collection.search import words
from arno.collection.search.hits import Hit, citing, title_of
from arno.collection.search.words import Span

LEAST_ENTAILMENT = 0.9
_MOST_SENTENCES = 3  # So many sentences in a row are tried as evidence, before the whole passage is.
_STEM = 5  # letters, by which two forms of a word are taken to be the same


def support_for(statement: Statement, passages: Sequence[Hit], may_ask: bool = False) -> Hit | None:
    """Return the passage that supports a statement, citing the words that do, or None if no passage does.

    With `may_ask`, a question about a passage needs no entailment, since it asserts nothing.
    """
    claim = statement.claim
    if len(words.in_order(claim)) == 1:  # A bare "Yes." says nothing that could be checked.
        return None
    whole = f"{statement.lead_in}\n{unmarked(statement.text)}"
    candidates = [hit for hit in passages if literals.has_every_literal(hit, whole)]
    candidates.sort(key=lambda hit: -len(_stems(whole) & _stems(hit.text)))
    for hit in candidates:
        if not claim:
            return citing(hit, literals.place_of(statement.text, hit.text))
        sentences = passage_sentences(hit)
        for start, end in sentences:
            if literals.in_words(hit.text[start:end]) == literals.in_words(claim) and not CODE_OR_FORMULA.search(whole):
                return citing(hit, (start, end))
        for start, end in _stretches(claim, hit.text, sentences):
            if may_ask and claim.endswith("?") and _stems(claim) & _stems(hit.text):
                return citing(hit, (start, end))
            evidence = f"{title_of(hit)}: {' '.join(hit.text[start:end].split())}"
            if reading_models.entailment(evidence, claim) >= LEAST_ENTAILMENT:
                return citing(hit, (start, end))
    return None


def _stretches(claim: str, text: str, sentences: Sequence[Span]) -> Iterator[Span]:
    """Yield the shortest run of sentences that has the most of a claim's words, and then the whole passage."""
    if not sentences:
        return
    wanted = _stems(claim)
    runs = [(start, end) for at, (start, _) in enumerate(sentences) for _, end in sentences[at : at + _MOST_SENTENCES]]
    best = max(runs, key=lambda run: (len(wanted & _stems(text[run[0] : run[1]])), run[0] - run[1]))
    yield from dict.fromkeys([best, (sentences[0][0], sentences[-1][1])])


def _stems(text: str) -> set[str]:
    """Return the first letters of each word of a text, without case and accents. Short words are left out."""
    return {words.folded(word)[:_STEM] for word in words.in_order(text) if len(word) > 3 or not word.isalpha()}
