"""The parts of a statement that must be in its passage exactly, since a model of entailment is easily misled."""

import unicodedata

import regex

from arno.collection.answers.sentences import BLOCK, CODE_OR_FORMULA, sentence_spans
from arno.collection.search.hits import Hit, title_of
from arno.collection.search.words import Span

_NUMBER = regex.compile(r"\d+(?:(?:[.,]|[ \u00a0\u202f](?=\d{3}\b))\d+)*")
_QUOTATION = regex.compile(r'"([^"]+)"|“([^”]+)”|«([^»]+)»|„([^“”]+)[“”]|(?<!\w)[\'\u2018](\S.*?\S)[\'\u2019](?!\w)')
_ADDRESS = regex.compile(r"(?:\w+://|www\.)[^\s<>)\]]*[^\s<>)\].,;:!?\"']|[\w.+-]+@[\w-]+(?:\.[\w-]+)+")
_TYPESETTING = r"\\(?:left|right|cdot|times|mathrm|text|[()\[\],;! ])|[\s${}^_*\\\u00b7\u00d7\u22c5]"
# A block is not a passage's own if the passage's expression starts before it or goes on after it.
_OPERATOR = r"(?:[-=+*/^\u00b7\u00d7\u22c5]|\\cdot|\\times)"
_WHOLE = rf"(?<!\w|\S *{_OPERATOR} *)%s(?![\w(]|\}}* *{_OPERATOR})"


def has_every_literal(hit: Hit, text: str) -> bool:
    """Tell whether a passage has each quotation, number, address, piece of code and formula of a statement."""
    passage = f"{title_of(hit)}\n{hit.text}"
    prose = CODE_OR_FORMULA.sub(" ", text)
    quotations = (found[found.lastindex or 0] for found in _QUOTATION.finditer(prose))
    return (
        all(in_words(quotation) in in_words(passage) for quotation in quotations)
        and _numbers(prose) <= _numbers(passage)
        and set(_ADDRESS.findall(prose)) <= set(_ADDRESS.findall(passage))
        and all(_has_code_or_formula(hit.text, found[0]) for found in CODE_OR_FORMULA.finditer(text))
    )


def place_of(block: str, passage: str) -> Span:
    """Return where a passage has a block of code, or the sentence in which it has a formula, or else all of it."""
    if _is_code(block) and (found := _code_pattern(block).search(passage)):
        return found.span()
    having = (span for span in sentence_spans(passage) if _has_code_or_formula(passage[slice(*span)], block))
    return next(having, (0, len(passage)))


def _is_code(piece: str) -> bool:
    return piece.lstrip().startswith(("`", "~"))


def _has_code_or_formula(passage: str, piece: str) -> bool:
    """Tell whether a passage has some code, whatever its white space, or a formula, however that is typeset."""
    if _is_code(piece):
        return bool(_code_pattern(piece).search(passage))
    signs = regex.sub(_TYPESETTING, "", _spelt_out(piece)).rstrip(".,")
    pattern = f"(?:{_TYPESETTING})*".join(map(regex.escape, signs))
    return bool(regex.search(_WHOLE % pattern if BLOCK.match(piece) else pattern, _spelt_out(passage)))


def _code_pattern(piece: str) -> regex.Pattern[str]:
    """Return the pattern that matches some fenced or inline code, whatever its white space."""
    code = regex.sub(r"^\s*(?:`{3,}|~{3,}).*\n|^`|[`~]+\s*$", "", piece)
    pattern = r"\s*".join(map(regex.escape, regex.findall(r"\w+|\S", code)))
    return regex.compile(_WHOLE % pattern if BLOCK.match(piece) else rf"(?<!\w){pattern}(?!\w)")


def _spelt_out(text: str) -> str:
    """Return a text with plain digits and minus signs, and with Greek letters by their names in LaTeX."""

    def named(letter: regex.Match[str]) -> str:
        name = unicodedata.name(letter[0], "").rpartition(" ")[2].replace("LAMDA", "LAMBDA")
        return name.lower() if letter[0].islower() else name.capitalize()

    plain = unicodedata.normalize("NFKC", text).replace("\N{MINUS SIGN}", "-")
    return regex.sub(r"\p{Greek}", named, plain)


def in_words(text: str) -> str:
    """Return a text's words and signs of arithmetic without case, each between spaces."""
    found = regex.findall(r"\w+|[=<>+%]|-(?=[0-9])", unicodedata.normalize("NFKC", text).casefold())
    return f" {' '.join(found)} "


def _numbers(text: str) -> set[str]:
    """Return a text's numbers, with one sign for the separators that differ between languages."""
    found = _NUMBER.findall(unicodedata.normalize("NFKC", text))
    return {regex.sub(r"[., ](?=\d{3}(?!\d))", "", number).replace(",", ".") for number in found}
