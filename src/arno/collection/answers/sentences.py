"""The sentences of a passage or of a model's draft, among which code and formulas stay whole."""

import regex
from icu4py.breakers import SentenceBreaker

from arno.collection.search.hits import Hit
from arno.collection.search.words import Span

# A block that is not closed runs to the end of the text, as it does in Markdown.
BLOCK = regex.compile(
    r"(?ms)^[ \t]*(?P<fence>`{3,}|~{3,})[^\n`]*(?:\n.*?(?:^[ \t]*(?P=fence)[`~]*[ \t]*$|\Z)|\Z)"
    r"|\$\$.*?(?:\$\$|\Z)|\\\[.*?(?:\\\]|\Z)"
)
# In "$5 and $6" the dollars are money, since a formula ends with no space before its sign and no digit after it.
_INLINE = r"(?<!`)`[^`\n]+`(?!`)|\$(?=\S)[^$\n]+(?<=\S)\$(?!\d)|\\\([^\n]*?\\\)"
CODE_OR_FORMULA = regex.compile(f"{BLOCK.pattern}|{_INLINE}")
LIST_MARK = regex.compile(r"(?m)^[ \t]*(?:[-*+\u2022]|\d{1,3}[.)]|#{1,6})[ \t]+")
_WRAPPED_LINE = regex.compile(r"(?m)(?<!\n[ \t]*|^#+ .*)\n(?![ \t]*(?:\n|[-*+\u2022#]+[ \t]|\d{1,3}[.)][ \t]))")
_SHORTENED = r"\p{Lu}|[Dd]ott|Sig|Sra?|Dra?|Prof|St|No|[Ff]ig|[Aa]rt|[Cc]ap|pp?|vs?|ca|cf|e\.g|i\.e|EE|UU"
_ABBREVIATION = regex.compile(rf"(?<![\p{{L}}\p{{N}}°])(?:{_SHORTENED})\.(?= )")


def sentence_spans(text: str) -> list[Span]:
    """Return the start and the end of each sentence, item of a list and fenced block of code, without outer space."""
    spans = []
    for start, end in SentenceBreaker(_masked(text), "en@ss=standard").segments():
        piece = text[start:end]
        if piece.strip():
            spans.append((start + len(piece) - len(piece.lstrip()), start + len(piece.rstrip())))
    return spans


def passage_sentences(hit: Hit) -> list[Span]:
    """Return the spans of a passage's sentences. The title with which a table's row starts is in none of them."""
    title = f"{hit.metadata.get('title')} "
    is_row = hit.id != hit.source and hit.passage == 0
    skipped = len(title) if is_row and hit.text.startswith(title) else 0
    return [(start + skipped, end + skipped) for start, end in sentence_spans(hit.text[skipped:])]


def _masked(text: str) -> str:
    """Return a text of the same length, in which only the ends of sentences look like ends of sentences."""
    masked = regex.sub(r"[^\x01-\ud7ff\ue000-\uffff]|\r", " ", text)  # ICU counts in units of UTF-16.
    masked = _WRAPPED_LINE.sub(" ", masked)
    masked = LIST_MARK.sub(lambda mark: mark[0].replace(".", ")"), masked)
    characters = list(_ABBREVIATION.sub(lambda word: word[0].replace(".", "-"), masked))
    for found in CODE_OR_FORMULA.finditer(text):
        start, end = found.span()
        characters[start:end] = "X" * (end - start)
        if found["fence"]:
            for edge in (start - 1, end):
                if 0 <= edge < len(text):
                    characters[edge] = "\n"
    return "".join(characters)


def unmarked(text: str) -> str:
    """Return an item of a list, or a heading, without the mark that it starts with."""
    mark = LIST_MARK.match(text)
    return text[mark.end() :] if mark else text


def prose_of(text: str) -> str:
    """Return a text without its blocks of code and its displayed formulas."""
    return BLOCK.sub(" ", text).strip()
