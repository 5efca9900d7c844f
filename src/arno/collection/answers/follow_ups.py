"""What to search for, when a question may lean on the ones before it."""

from collections.abc import Sequence
from functools import cache

from arno.collection.answers import languages
from arno.collection.search import words

EARLIER_QUESTIONS = 3
_STEM = 4  # letters, by which two forms of a word are taken to be the same
_POINTING_BACK = (
    "it its they them their this that these those he him his she her there then "
    "esso essa essi lui lei loro suo sua suoi sue questo questa questi queste quello quella cio ne "
    "eso esto ello ella ellos ellas su sus ese esa este estos esos"
)
_JOINING = "and but so also e ed ma quindi y pero entonces"
_ONLY_ASKING = (
    "why how what when where who which more explain mean means example examples give tell please else again happen "
    "happened many much long perche come cosa quando dove chi quale quanto quanti spiega spiegami meglio esempio "
    "significa fammi successo por que como cuando donde quien cual cuanto cuantos explica explicame ejemplo mas paso"
)


def queries_for(question: str, earlier: Sequence[str]) -> list[str]:
    """Return the queries to try for a question, the likeliest first, given the earlier questions in their order."""
    if not earlier or not _leans_back(question):
        return [question]
    context: list[str] = []
    for asked in reversed(earlier[-EARLIER_QUESTIONS:]):
        context.insert(0, asked)
        if not _leans_back(asked):
            break
    joined = " ".join([*context, question])
    return [question, joined] if len(subject_words(question)) > 1 else [joined]


def subject_words(question: str) -> set[str]:
    """Return the words that say what a question is about, without case and accents."""
    return set(map(words.folded, words.in_order(question))) - _empty_words()


def is_touched_on(question: str, passage: str) -> bool:
    """Tell whether a passage has a word of a question's own, and so is not only about the earlier questions."""
    starts = {word[:_STEM] for word in subject_words(passage)}
    return any(word[:_STEM] in starts for word in subject_words(question))


def _leans_back(question: str) -> bool:
    """Tell whether a question has no subject, has a pronoun, or starts as the continuation of another."""
    folded = list(map(words.folded, words.in_order(question)))
    if not subject_words(question):
        return True
    return folded[0] in _JOINING.split() or not set(folded).isdisjoint(_POINTING_BACK.split())


@cache
def _empty_words() -> frozenset[str]:
    """Return the words that say nothing of a question's subject, without case and accents."""
    listed = [word for common in languages.common_words().values() for word in common]
    return frozenset(map(words.folded, [*listed, *f"{_POINTING_BACK} {_JOINING} {_ONLY_ASKING}".split()]))
