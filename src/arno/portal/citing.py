"""Permanent links to passages, and citations of them."""

import hashlib
import re
import unicodedata
from typing import Any
from urllib.parse import urlencode

from arno.collection.search.hits import Hit

_IN_LINK = 16  # characters of a digest
_LATEX = {mark: f"\\{mark}" for mark in "&%$#_"} | {
    "{": r"\textbraceleft{}",
    "}": r"\textbraceright{}",
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
}


def digest_of(text: str) -> str:
    """Return the SHA-256 of a passage's text, in hexadecimal."""
    return hashlib.sha256(text.encode()).hexdigest()


def path_of(hit: Hit, file_digest: str | None) -> str:
    """Return the link to a hit.

    The digests in the link find the passage in a later version, or show that the passage was withdrawn.
    """
    fields = {"id": hit.id, "source": hit.source if hit.source != hit.id else None, "passage": hit.passage}
    fields |= {"text": digest_of(hit.text)[:_IN_LINK], "file": file_digest and file_digest[:_IN_LINK]}
    if hit.label and hit.spans:  # a passage may run over several printed pages, and the match decides which is cited
        start, end = hit.spans[0]
        fields["mark"] = " ".join(hit.text[start:end].split()[:5])
    query = urlencode({name: value for name, value in fields.items() if value is not None})
    return f"/collections/{hit.release}/document?{query}"


def is_time(label: str | None) -> bool:
    """Tell whether a hit's label is a time in a recording, as in `1:02:03`, and not a printed page."""
    return bool(re.fullmatch(r"\d+:\d\d:\d\d", label or ""))


def title_of(hit: Hit) -> str:
    """Return the title of a hit's document on one line, or the document's id if there is no title."""
    title = hit.metadata.get("title")
    return _line(title if title and title != "untitled" else hit.id)  # Some programs write "untitled" into each PDF.


def authors_of(hit: Hit) -> list[str]:
    """Return the names in the `author` field of a hit's metadata. The list is empty if there is no such field."""
    named = next((value for field, value in hit.metadata.items() if field.casefold() == "author"), None) or []
    return list(map(_line, named if isinstance(named, list) else [named]))


def _line(value: Any) -> str:
    """Return a value as one line of text, in which each run of white space is a single space."""
    return " ".join(str(value).split())


def plain(hit: Hit, url: str) -> str:
    """Return a citation of a hit in plain text."""
    year = f" ({hit.metadata['year']})" if "year" in hit.metadata else ""
    if not hit.label:
        place = ""
    elif is_time(hit.label):
        place = f", {hit.label}"
    else:
        place = f", p. {hit.label}"
    parts = ["; ".join(authors_of(hit)), f"{title_of(hit)}{year}{place}", hit.release]
    sentences = [f"{part.rstrip('.')}." for part in parts if part]
    return " ".join([*sentences, url])


def bibtex(hit: Hit, url: str) -> str:
    """Return a citation of a hit as a BibTeX `@misc` entry that links to `url`."""

    def escaped(value: Any) -> str:
        return "".join(_LATEX.get(mark, mark) for mark in _line(value))

    def name(author: str) -> str:
        """Return an author's name, in braces if BibTeX would otherwise take it apart."""
        return f"{{{escaped(author)}}}" if " and " in author or author.count(",") > 1 else escaped(author)

    authors = authors_of(hit)
    year = hit.metadata.get("year", "")
    fields = {
        "author": " and ".join(map(name, authors)),
        "title": f"{{{escaped(title_of(hit))}}}",
        "year": escaped(year),
    }
    fields["note" if is_time(hit.label) else "pages"] = escaped(hit.label or "")
    fields |= {"howpublished": escaped(hit.release), "url": url}
    authors_and_title = unicodedata.normalize("NFKD", " ".join([*authors, title_of(hit)])).lower()
    words = re.findall(r"[a-z]+", authors_and_title)
    first_word = words[0] if words else ""
    key = re.sub(r"[^\w-]", "", f"{first_word}{year}-{digest_of(hit.text)[:6]}", flags=re.ASCII).lstrip("-")
    lines = [f"  {field} = {{{value}}}," for field, value in fields.items() if value]
    return "\n".join([f"@misc{{{key},", *lines, "}"])
