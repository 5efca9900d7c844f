"""The language of a question, and the fixed phrases of an answer in that language."""

from functools import cache
from typing import Any, NamedTuple

from arno.collection.search import words


class Phrases(NamedTuple):
    """What Arno itself says in an answer. `language` is the language's English name, for the prompt."""

    language: str
    not_found: str
    one_withheld: str
    many_withheld: str
    look_here: str

    def withheld(self, count: int) -> str:
        """Return the note that so many statements were withheld."""
        return self.one_withheld if count == 1 else self.many_withheld.format(count)


PHRASES = {
    "en": Phrases(
        "English",
        "The collection does not answer this.",
        "1 statement was withheld, because the passages do not support it.",
        "{} statements were withheld, because the passages do not support them.",
        "This passage will help you.",
    ),
    "it": Phrases(
        "Italian",
        "La collezione non risponde a questa domanda.",
        "1 affermazione è stata omessa, perché i passi non la confermano.",
        "{} affermazioni sono state omesse, perché i passi non le confermano.",
        "Questo passo ti aiuterà.",
    ),
    "es": Phrases(
        "Spanish",
        "La colección no responde a esta pregunta.",
        "Se omitió 1 afirmación, porque los pasajes no la respaldan.",
        "Se omitieron {} afirmaciones, porque los pasajes no las respaldan.",
        "Este pasaje te ayudará.",
    ),
}
_ASKING = {
    "en": "explain define describe tell give show",
    "it": "quando cosa cos qual quali quanta quante quanti spiega spiegami definisci descrivi dimmi",
    "es": "cómo cuándo dónde quién quiénes cuál cuáles cuánto cuánta cuántos cuántas explica explícame dime",
}
_LIKELY = 0.6  # At this probability, the identifier is believed about a language that `PHRASES` lacks.
_SURE = 0.99  # Below this probability, the expected language wins unless the common words speak for another.


def language_of(text: str, expected: str = "en") -> str:
    """Return the code of a text's language, which is the `expected` one if the text gives no sign of another.

    A question is too short for statistics on its letters, so its commonest words count first.
    """
    ranked = _identifier().rank(text)
    likeliest, probability = ranked[0]
    if probability >= _LIKELY and likeliest not in PHRASES:
        return likeliest
    own = words.in_order(text.lower())
    votes = {code: sum(word in common for word in own) for code, common in common_words().items()}
    leading = [code for code, _ in ranked if votes.get(code) == max(votes.values())]
    if probability < _SURE and (expected in leading or not any(votes.values())):
        return expected
    return leading[0]


@cache
def common_words() -> dict[str, frozenset[str]]:
    """Return the stop words of each language of `PHRASES`, with the words that start a question."""
    from bm25s import stopwords

    lists = {"en": stopwords.STOPWORDS_EN_PLUS, "it": stopwords.STOPWORDS_ITALIAN, "es": stopwords.STOPWORDS_SPANISH}
    return {code: frozenset([*listed, *_ASKING[code].split()]) for code, listed in lists.items()}


def phrases_in(language: str) -> Phrases:
    """Return the fixed phrases in a language, or in English if Arno does not have them."""
    return PHRASES.get(language, PHRASES["en"])


@cache
def _identifier() -> Any:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)
