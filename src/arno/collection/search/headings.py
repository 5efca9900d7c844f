"""A document's heading, which is its title with its authors, as the index holds it for searching."""

import hashlib
from collections.abc import Iterable, Mapping
from typing import Any

from arno.collection.search.filters import field_name
from arno.collection.search.words import Language, folded

TEXT = "heading"  # the column that has a document's heading beside each of its passages
TERMS = "heading_terms"  # the column that has the heading's terms, beside the document's first passage only


def names_in(metadata: Mapping[str, Any]) -> list[str]:
    """Return the title and each author that a document's metadata gives."""
    found: list[str] = []
    for field, value in metadata.items():
        if value and field_name(field) in ("title", "author"):
            found += map(str, value if isinstance(value, list) else [value])
    return found


def text_of(metadata: Mapping[str, Any]) -> str:
    """Return a heading's lines. "Aleramo, Sibilla" is also given as "Sibilla Aleramo", so that a phrase finds it."""
    lines = []
    for name in names_in(metadata):
        lines.append(name)
        surname, comma, given = name.partition(", ")
        if comma and name != metadata.get("title"):
            lines.append(f"{given} {surname}")
    return "\n".join(lines)


def terms_of(metadata: Mapping[str, Any], language: Language) -> str:
    """Return the terms of a heading's words, and one more term for the whole of each title or name."""
    names = names_in(metadata)
    wholes = [whole_term(language.in_order(name)) for name in names]
    return " ".join([*map(language.terms, names), *wholes])


def whole_term(words: Iterable[str]) -> str:
    """Return the one term that stands for exactly these words, in any order."""
    spelling = " ".join(sorted(map(folded, words)))
    return "=" + hashlib.blake2b(spelling.encode(errors="replace"), digest_size=8).hexdigest()
