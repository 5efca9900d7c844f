"""The language of a question, and the fixed phrases of an answer in that language."""

from functools import cache
from typing import Any, NamedTuple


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
_SURE = 0.9


def language_of(text: str) -> str:
    """Return the code of a text's language. A few words fit many, so those of `PHRASES` go first when in doubt."""
    ranked = _identifier().rank(text)
    likeliest, probability = ranked[0]
    if probability >= _SURE:
        return likeliest
    return next(code for code, _ in ranked if code in PHRASES)


def phrases_in(language: str) -> Phrases:
    """Return the fixed phrases in a language, or in English if Arno does not have them."""
    return PHRASES.get(language, PHRASES["en"])


@cache
def _identifier() -> Any:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)
