"""One spelling, NFC, for letters that Unicode can write in several ways."""

import unicodedata
from collections.abc import Iterator, Mapping
from typing import Any

from arno.documents.document_types import Document, Mark


def nfc(text: str) -> str:
    return unicodedata.normalize("NFC", text)


def composed(document: Document) -> Document:
    """Return the document with all its strings in NFC, and its marks moved to match."""
    return Document(
        record=_within(document.record),
        row=document.row,
        pages=tuple((number, nfc(text)) for number, text in document.pages),
        metadata=_within(document.metadata),
        marks=tuple(_moved(document)),
        member=_within(document.member),
    )


def _within(value: Any) -> Any:
    """Return a value with every string in it in NFC, however deeply nested."""
    if isinstance(value, str):
        return nfc(value)
    if isinstance(value, list | tuple):
        return [_within(item) for item in value]
    if isinstance(value, Mapping):
        return {_within(key): _within(item) for key, item in value.items()}
    return value


def _moved(document: Document) -> Iterator[Mark]:
    """Yield each mark with the offset that it has once its page is in NFC."""
    texts = dict(document.pages)
    reached: dict[int | None, tuple[int, int]] = {}  # each page's last offset, before and after composing
    for page, offset, label in document.marks:
        text = texts.get(page, "")
        while 0 < offset < len(text) and _continues_a_letter(text[offset]):
            offset += 1
        before, after = reached.get(page, (0, 0))
        after += len(nfc(text[before:offset]))
        reached[page] = (offset, after)
        yield Mark(page, after, nfc(label))


def _continues_a_letter(character: str) -> bool:
    """Tell whether a character joins the one before, as a combining mark or a Hangul vowel or final does."""
    return unicodedata.category(character).startswith("M") or "\u1160" <= character <= "\u11ff"  # Hangul's parts
