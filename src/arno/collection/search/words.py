"""The words of a text, and the terms that the keyword index knows them by."""

import threading
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache, lru_cache
from itertools import pairwise

import regex

Span = tuple[int, int]  # the start and the end of some characters of a passage

LETTER = r"[\p{L}\p{M}\p{N}]"
NOT_LETTER = r"[^\p{L}\p{M}\p{N}]"
_WORD = regex.compile(rf"(?V1)\p{{Han}}|[{LETTER}--\p{{Han}}]+")  # Chinese has no spaces, so a character is a word
_LINE_END = r"[-\u2010\xac\xad][ \t]*\n\s*"
_BROKEN = regex.compile(rf"(?<!{LETTER})({LETTER}++){_LINE_END}({LETTER}+)")
_APOSTROPHES = ("'", "\u2019")
_PLAIN = dict.fromkeys(range(0x300, 0x370)) | str.maketrans({"æ": "ae", "œ": "oe", "ø": "o", "ł": "l", "đ": "d"})


def folded(word: str) -> str:
    """Return a word without case and accents."""
    return unicodedata.normalize("NFKD", word).casefold().translate(_PLAIN)


def in_order(text: str) -> list[str]:
    """Return the words of a text in their order, with repeats."""
    return _WORD.findall(text)


def _with_broken_ones(text: str) -> list[str]:
    """Return a text's words, and also the whole form of each word that is hyphenated at the end of a line."""
    whole = map("".join, _BROKEN.findall(text)) if "\n" in text else ()
    return [*_WORD.findall(text), *whole]


def distinct(text: str) -> set[str]:
    """Return the set of a text's words, with the whole form of each word that is hyphenated at a line's end."""
    return set(_with_broken_ones(text))


def located(text: str) -> Iterator[tuple[str, Span]]:
    """Yield each word with its span. A word that is broken at the end of a line counts whole, and as its halves."""
    yield from ((match[0], match.span()) for match in _WORD.finditer(text))
    if "\n" in text:
        yield from ((match[1] + match[2], match.span()) for match in _BROKEN.finditer(text))


@cache
def _spellings() -> dict[str, str]:
    """Return, for each folded letter, all the letters that fold to it."""
    found = defaultdict[str, str](str)
    for letter in filter(str.isalpha, map(chr, [*range(0x500), *range(0x1E00, 0x2000)])):
        found[folded(letter)] += letter
    return dict(found)


def pattern(words: Iterable[str], is_prefix: bool = False) -> str:
    """Return a regular expression for these words in a row, in any case and with any accents, fit for LanceDB."""

    def spelt(word: str) -> str:
        """Return a regular expression for one word, in which each letter may have any accents."""
        letters = (letter for letter in unicodedata.normalize("NFC", word) if folded(letter))
        return "".join(f"[{_spellings().get(folded(letter), letter)}][\u0300-\u036f]*" for letter in letters)

    parts = [(spelt(word), bool(regex.match(r"\p{Han}", word))) for word in words]
    body = parts[0][0]
    for (_, was_han), (part, is_han) in pairwise(parts):
        body += NOT_LETTER + ("*" if was_han or is_han else "+") + part
    _, starts_with_han = parts[0]
    _, ends_with_han = parts[-1]
    before = "" if starts_with_han else f"(?:^|{NOT_LETTER})"
    after = "" if ends_with_han or is_prefix else f"(?:$|{NOT_LETTER})"
    rest_of_word = f"{LETTER}*" if is_prefix else ""
    return f"(?i){before}({body}{rest_of_word}){after}"


class Language:
    """The rules that turn one language's words into terms. With no language's name, words are only folded."""

    def __init__(self, name: str | None = None, stop_words: Iterable[str] = ()) -> None:
        import Stemmer

        self._stop_words = {unicodedata.normalize("NFC", word) for word in stop_words}
        self._stemmer = Stemmer.Stemmer(name, 0) if name else None
        self._lock = threading.Lock()
        self.terms_of = lru_cache(maxsize=200_000)(self._terms_of)

    def _terms_of(self, word: str) -> str:
        """Return a word's term, or two terms with a space between them.

        A stemmer needs the accents, which people often do not type, so the word is stemmed both with and without them.
        """
        if not self._stemmer:
            return folded(word)
        with self._lock:  # a stemmer has state
            stems = self._stemmer.stemWords([unicodedata.normalize("NFKC", word).lower(), folded(word)])
        return " ".join(dict.fromkeys(map(folded, stems)))

    def terms(self, text: str) -> str:
        """Return a text's terms as the index holds them. Stop words stay, so that a query of only stop words works."""
        return " ".join(map(self.terms_of, _with_broken_ones(text)))

    def telling(self, query: str) -> list[str]:
        """Return a query's words without its stop words and its elisions, as in l'acqua and Arno's."""

        def tells(word: str, start: int, end: int) -> bool:
            """Tell whether the word at this span of the query is neither an elision nor a stop word."""
            if len(word) == 1 and (query[end : end + 1] in _APOSTROPHES or query[:start].endswith(_APOSTROPHES)):
                return False
            return word.lower() not in self._stop_words

        return [word for word, span in located(query) if not self._stemmer or tells(word, *span)]
