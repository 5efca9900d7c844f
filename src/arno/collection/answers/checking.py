"""Finding the words that support a model's statement, if there are any."""

import unicodedata
from collections.abc import Iterator, Sequence

import regex

from arno.collection.answers import reading_models
from arno.collection.answers.sentences import CODE_OR_FORMULA, LIST_MARK, sentence_spans
from arno.collection.answers.statements import Statement
from arno.collection.search import words
from arno.collection.search.hits import Hit, citing, title_of
from arno.collection.search.words import Span

LEAST_ENTAILMENT = 0.9
_MOST_SENTENCES = 3  # in a row, which are tried before the whole passage
_STEM = 5  # letters, by which two forms of a word are taken to be the same
_NUMBER = regex.compile(r"\d+(?:(?:[.,]|[ \u00a0\u202f](?=\d{3}\b))\d+)*")
_QUOTATION = regex.compile(r'"([^"]+)"|“([^”]+)”|«([^»]+)»|„([^“”]+)[“”]|(?<!\w)[\'\u2018](\S.*?\S)[\'\u2019](?!\w)')
_ADDRESS = regex.compile(r"(?:\w+://|www\.)[^\s<>)\]]*[^\s<>)\].,;:!?\"']|[\w.+-]+@[\w-]+(?:\.[\w-]+)+")
_TYPESETTING = regex.compile(r"\\(?:left|right|cdot|times|mathrm|text|[()\[\],;! ])|[\s${}^_*\\\u00b7\u00d7\u22c5]")


def support_for(statement: Statement, passages: Sequence[Hit], may_ask: bool = False) -> Hit | None:
    """Return the passage that supports a statement, citing the words that do, or None if no passage does.

    With `may_ask`, a question needs no entailment, since it asserts nothing.
    """
    claim = statement.claim
    whole = f"{statement.lead_in}\n{LIST_MARK.sub('', statement.text, count=1)}"
    candidates = [hit for hit in passages if _has_every_literal(hit, whole)]
    candidates.sort(key=lambda hit: -len(_stems(whole) & _stems(hit.text)))
    for hit in candidates:
        if not claim:
            return citing(hit, _place_of(statement.text, hit.text))
        sentences = sentence_spans(hit.text)
        for start, end in sentences:
            if _in_words(hit.text[start:end]) == _in_words(claim) and not CODE_OR_FORMULA.search(whole):
                return citing(hit, (start, end))
        for start, end in _stretches(claim, hit.text, sentences):
            if may_ask and claim.endswith("?"):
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


def _has_every_literal(hit: Hit, text: str) -> bool:
    """Tell whether a passage has each quotation, number, address, piece of code and formula of a statement.

    A model of entailment is easily misled about these, and they can be compared exactly.
    """
    passage = f"{title_of(hit)}\n{hit.text}"
    prose = CODE_OR_FORMULA.sub(" ", text)
    quotations = (found[found.lastindex or 0] for found in _QUOTATION.finditer(prose))
    return (
        all(_in_words(quotation) in _in_words(passage) for quotation in quotations)
        and _numbers(prose) <= _numbers(passage)
        and set(_ADDRESS.findall(prose)) <= set(_ADDRESS.findall(passage))
        and all(_has_code_or_formula(hit.text, found[0]) for found in CODE_OR_FORMULA.finditer(text))
    )


def _has_code_or_formula(passage: str, piece: str) -> bool:
    if piece.lstrip().startswith(("`", "~")):
        return _find_code(piece, passage) is not None
    return _bare_formula(piece) in _bare_formula(passage)


def _find_code(piece: str, passage: str) -> Span | None:
    """Return where a passage has some fenced or inline code, whatever its white space, or None if it does not."""
    code = regex.sub(r"^\s*(?:`{3,}|~{3,}).*\n|^`|[`~]+\s*$", "", piece)
    tokens = regex.findall(r"\w+|\S", code)
    found = regex.search(r"(?<!\w)" + r"\s*".join(map(regex.escape, tokens)) + r"(?!\w)", passage) if tokens else None
    return found.span() if found else None


def _place_of(block: str, passage: str) -> Span:
    """Return where a passage has a block of code, or the sentence in which it has a formula, or else all of it."""
    with_formula = (span for span in sentence_spans(passage) if _has_code_or_formula(passage[slice(*span)], block))
    return _find_code(block, passage) or next(with_formula, (0, len(passage)))


def _bare_formula(text: str) -> str:
    """Return a text without what differs between a formula in LaTeX and the same formula as read from a PDF."""

    def named(letter: regex.Match[str]) -> str:
        name = unicodedata.name(letter[0], "").rpartition(" ")[2].replace("LAMDA", "LAMBDA")
        return name.lower() if letter[0].islower() else name.capitalize()

    plain = unicodedata.normalize("NFKC", text).replace("\N{MINUS SIGN}", "-")
    return _TYPESETTING.sub("", regex.sub(r"\p{Greek}", named, plain)).rstrip(".,")


def _in_words(text: str) -> str:
    """Return a text's words and signs of arithmetic without case, each between spaces."""
    found = regex.findall(r"\w+|[=<>+%]|-(?=[0-9])", unicodedata.normalize("NFKC", text).casefold())
    return f" {' '.join(found)} "


def _numbers(text: str) -> set[str]:
    """Return a text's numbers, with one sign for the separators that differ between languages."""
    found = _NUMBER.findall(unicodedata.normalize("NFKC", text))
    return {regex.sub(r"[., ](?=\d{3}(?!\d))", "", number).replace(",", ".") for number in found}


def _stems(text: str) -> set[str]:
    return {words.folded(word)[:_STEM] for word in words.in_order(text) if len(word) > 3 or not word.isalpha()}
