"""What a query asks for."""

import unicodedata
from dataclasses import dataclass

import regex

from arno.collection.search.messages import Message
from arno.collection.search.phrases import Phrase
from arno.collection.search.words import UNSPACED, Language
from arno.errors import Refused

MAX_OPERATORS = 20
MAX_PHRASE_CHARACTERS = 300
_MOST_RUNS = 3
_QUOTES = '"\u201c\u201d\u201e\xab\xbb'
_PART = regex.compile(
    rf"(?P<minus>(?<!\S)-)?(?:[{_QUOTES}](?P<phrase>[^{_QUOTES}]*)[{_QUOTES}]|(?P<bare>[^\s{_QUOTES}]+))"
)


@dataclass(frozen=True)
class Query:
    """A parsed query: its words, its phrases, its prefixes, and what it excludes."""

    meaning: str  # the text for a model
    words: tuple[str, ...]  # any of them makes a match
    phrases: tuple[Phrase, ...] = ()  # a passage must have them all
    prefixes: tuple[tuple[str, Phrase], ...] = ()  # each as it was written and as a phrase; any of them makes a match
    runs: tuple[Phrase, ...] = ()  # of letters with no spaces between their words; any of them makes a match
    excluded_words: tuple[str, ...] = ()
    excluded_phrases: tuple[Phrase, ...] = ()
    in_phrases: tuple[str, ...] = ()  # words that count in the score, and not as matches of their own

    @property
    def is_literal(self) -> bool:
        """Whether the query has only phrases and prefixes, which nothing matches by meaning."""
        return not self.words and bool(self.phrases or self.prefixes)

    def as_quotation(self, language: Language) -> Phrase | None:
        """Return the whole query as a phrase, since people type quotations without quotation marks.

        Return None for one word, and for a query that is too long to be a phrase.
        """
        words = language.in_order(self.meaning)
        return Phrase.of(words) if len(words) > 1 and len(self.meaning) <= MAX_PHRASE_CHARACTERS else None


def parse(text: str, language: Language, operators: bool) -> Query:
    """Parse a query. With `operators`, read "phrases", prefix* and -excluded words in it."""
    text = unicodedata.normalize("NFC", text)
    if not operators:
        return Query(text, tuple(language.telling(text) or language.in_order(text)), runs=_runs(text))
    if sum(map(text.count, _QUOTES)) % 2:
        raise Refused(Message("The query opens a quotation mark and does not close it."))
    plain: list[str] = []
    in_phrases: list[str] = []
    phrases: list[Phrase] = []
    prefixes: list[tuple[str, Phrase]] = []
    excluded_words: list[str] = []
    excluded_phrases: list[Phrase] = []
    for part in _PART.finditer(text):
        written = part["bare"] or part["phrase"]
        if not (found := language.in_order(written)):
            continue
        is_prefix = written.rstrip(",;.?!").endswith("*")
        if not (is_prefix or part["phrase"] or part["minus"]):
            plain.append(written)
            continue
        _check(written, found, is_prefix)
        if part["minus"] and part["bare"] and len(found) == 1 and not is_prefix:
            excluded_words += found
        elif part["minus"]:
            excluded_phrases.append(Phrase.of(found, is_prefix))
        elif part["phrase"]:
            phrases.append(Phrase.of(found, is_prefix))
            in_phrases += found
        else:
            prefixes.append((written, Phrase.of(found, is_prefix)))
    if not (plain or phrases or prefixes):
        raise Refused(Message("The query has nothing to look for. Add a word to it."))
    if len(phrases) + len(prefixes) + len(excluded_phrases) > MAX_OPERATORS:
        raise Refused(Message("The query has over {most} phrases and prefixes.", most=MAX_OPERATORS))
    rest = " ".join(plain)
    telling = language.telling(rest)
    if not (telling or phrases or prefixes):  # a query of only stop words
        telling = language.in_order(rest)
    wanted_parts = [part["bare"] or part["phrase"] for part in _PART.finditer(text) if not part["minus"]]
    return Query(
        meaning=" ".join(written.rstrip("*") for written in wanted_parts),
        words=tuple(telling),
        phrases=tuple(phrases),
        prefixes=tuple(prefixes),
        runs=_runs(rest),
        excluded_words=tuple(excluded_words),
        excluded_phrases=tuple(excluded_phrases),
        in_phrases=tuple(in_phrases),
    )


def _runs(text: str) -> tuple[Phrase, ...]:
    """Return a query's longest runs of kana or the like, to be looked for letter by letter.

    A dictionary may split such a run in one way when it stands alone, and in another way within a sentence.
    """
    runs = [run for run in dict.fromkeys(UNSPACED.findall(text)) if 2 < len(run) <= MAX_PHRASE_CHARACTERS]
    return tuple(Phrase.of([run]) for run in sorted(runs, key=len, reverse=True)[:_MOST_RUNS])


def _check(written: str, found: list[str], is_prefix: bool) -> None:
    """Raise Refused if the phrase `written` is too long, or is a prefix whose last word has only one letter."""
    if len(written) > MAX_PHRASE_CHARACTERS:
        raise Refused(
            Message(
                "A phrase may have {most} characters, and one has {count}.",
                most=MAX_PHRASE_CHARACTERS,
                count=len(written),
            )
        )
    if is_prefix and len(found[-1]) < 2:
        raise Refused(
            Message("The prefix {prefix} is too short. Give at least two letters before the *.", prefix=written)
        )
