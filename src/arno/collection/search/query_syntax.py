"""What a query asks for, and which characters of a passage answer it."""

import unicodedata
from dataclasses import dataclass

import regex

from arno.collection.search import words
from arno.collection.search.words import Language, Span
from arno.errors import Refused

MAX_OPERATORS = 20
MAX_PHRASE_CHARACTERS = 300
_QUOTES = '"\u201c\u201d\u201e\xab\xbb'
_PART = regex.compile(
    rf"(?P<minus>(?<!\S)-)?(?:[{_QUOTES}](?P<phrase>[^{_QUOTES}]*)[{_QUOTES}]|(?P<bare>[^\s{_QUOTES}]+))"
)


@dataclass(frozen=True)
class Query:
    """A parsed query: its words, its phrases, its prefixes, and what it excludes."""

    meaning: str  # the text for a model
    words: tuple[str, ...]  # any of them makes a match
    phrases: tuple[str, ...] = ()  # patterns that a passage must have
    prefixes: tuple[str, ...] = ()  # patterns, of which any makes a match
    excluded_words: tuple[str, ...] = ()
    excluded_patterns: tuple[str, ...] = ()
    in_phrases: tuple[str, ...] = ()  # words that count in the score, and not as matches of their own

    @property
    def is_literal(self) -> bool:
        """Whether the query has only phrases and prefixes, which nothing matches by meaning."""
        return not self.words and bool(self.phrases or self.prefixes)

    def spans(self, text: str, language: Language) -> tuple[Span, ...]:
        """Return the start and the end of each match in a text, in order, with overlapping matches merged."""
        wanted = {term for word in self.words for term in language.terms_of(word).split()}
        matching = {word for word in words.distinct(text) if not wanted.isdisjoint(language.terms_of(word).split())}
        found = [span for word, span in words.located(text) if word in matching] if matching else []
        for pattern in (*self.phrases, *self.prefixes):
            found += (match.span(1) for match in regex.finditer(pattern, text, overlapped=True))
        merged: list[Span] = []
        for start, end in sorted(found):
            if merged and start <= merged[-1][1]:
                merged[-1] = merged[-1][0], max(end, merged[-1][1])
            else:
                merged.append((start, end))
        return tuple(merged)


def parse(text: str, language: Language, operators: bool) -> Query:
    """Parse a query. With `operators`, read "phrases", prefix* and -excluded words in it."""
    text = unicodedata.normalize("NFC", text)
    if not operators:
        return Query(text, tuple(language.telling(text) or words.in_order(text)))
    if sum(map(text.count, _QUOTES)) % 2:
        raise Refused("The query opens a quotation mark and does not close it.")
    plain: list[str] = []
    in_phrases: list[str] = []
    phrases: list[str] = []
    prefixes: list[str] = []
    excluded_words: list[str] = []
    excluded_patterns: list[str] = []
    for part in _PART.finditer(text):
        written = part["bare"] or part["phrase"]
        if not (found := words.in_order(written)):
            continue
        is_prefix = written.rstrip(",;.?!").endswith("*")
        if not (is_prefix or part["phrase"] or part["minus"]):
            plain.append(written)
            continue
        _check(written, found, is_prefix)
        if part["minus"] and part["bare"] and len(found) == 1 and not is_prefix:
            excluded_words += found
        elif part["minus"]:
            excluded_patterns.append(words.pattern(found, is_prefix))
        elif part["phrase"]:
            phrases.append(words.pattern(found, is_prefix))
            in_phrases += found
        else:
            prefixes.append(words.pattern(found, is_prefix))
    if not (plain or phrases or prefixes):
        raise Refused("The query has nothing to look for. Add a word to it.")
    if len([*phrases, *prefixes, *excluded_patterns]) > MAX_OPERATORS:
        raise Refused(f"The query has over {MAX_OPERATORS} phrases and prefixes.")
    rest = " ".join(plain)
    telling = language.telling(rest)
    if not (telling or phrases or prefixes):  # a query of only stop words
        telling = words.in_order(rest)
    wanted_parts = [part["bare"] or part["phrase"] for part in _PART.finditer(text) if not part["minus"]]
    return Query(
        meaning=" ".join(written.rstrip("*") for written in wanted_parts),
        words=tuple(telling),
        phrases=tuple(phrases),
        prefixes=tuple(prefixes),
        excluded_words=tuple(excluded_words),
        excluded_patterns=tuple(excluded_patterns),
        in_phrases=tuple(in_phrases),
    )


def _check(written: str, found: list[str], is_prefix: bool) -> None:
    """Raise Refused if the phrase `written` is too long, or is a prefix whose last word has only one letter."""
    if len(written) > MAX_PHRASE_CHARACTERS:
        raise Refused(f"A phrase may have {MAX_PHRASE_CHARACTERS} characters, and one has {len(written)}.")
    if is_prefix and len(found[-1]) < 2:
        raise Refused(f"The prefix {written} is too short. Give at least two letters before the *.")
