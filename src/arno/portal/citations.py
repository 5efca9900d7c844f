"""Citations of hits: as plain text, for BibTeX, as RIS, as a table, and as the tags that Zotero reads."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from arno import spreadsheet
from arno.collection.search.hits import Hit, is_time, pages_cited, place_cited
from arno.collection.search.hits import title_of as title_of
from arno.portal.links import digest_of

Cited = Sequence[tuple[Hit, str]]  # hits, each with its permanent link
_LATEX = {mark: f"\\{mark}" for mark in "&%$#_"} | {
    "{": r"\textbraceleft{}",
    "}": r"\textbraceright{}",
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
}


def authors_of(hit: Hit) -> list[str]:
    """Return the names in the `author` field of a hit's metadata. The list is empty if there is no such field."""
    named = next((value for field, value in hit.metadata.items() if field.casefold() == "author"), None) or []
    return list(map(_line, named if isinstance(named, list) else [named]))


def year_of(hit: Hit) -> str:
    """Return a document's year, or its date as it was written if that says more, as "ca. 1850" does."""
    return _line(hit.metadata.get("date_as_written") or hit.metadata.get("year", ""))


def _line(value: Any) -> str:
    """Return a value as one line of text, in which each run of white space is a single space."""
    return " ".join(str(value).split())


def plain(hit: Hit, url: str) -> str:
    """Return a citation of a hit in plain text."""
    year = f" ({year_of(hit)})" if year_of(hit) else ""
    place = place_cited(hit, time=", {}", page=", p. {}", pages=", pp. {}")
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
    fields = {
        "author": " and ".join(map(name, authors)),
        "title": f"{{{escaped(title_of(hit))}}}",
        "year": escaped(year_of(hit)),
    }
    fields["note" if is_time(hit.label) else "pages"] = escaped(pages_cited(hit, dash="--"))
    fields |= {"howpublished": escaped(hit.release), "url": url}
    authors_and_title = unicodedata.normalize("NFKD", " ".join([*authors, title_of(hit)])).lower()
    words = re.findall(r"[a-z]{2,}", authors_and_title.encode("ascii", "ignore").decode())
    first_word = words[0] if words else ""
    key = f"{first_word}{hit.metadata.get('year', '')}-{digest_of(url)[:8]}"
    key = re.sub(r"[^\w-]", "", key, flags=re.ASCII).lstrip("-")
    lines = [f"  {field} = {{{value}}}," for field, value in fields.items() if value]
    return "\n".join([f"@misc{{{key},", *lines, "}"])


def ris(hit: Hit, url: str) -> str:
    """Return a citation of a hit as an RIS record, which reference managers import."""
    is_timed = is_time(hit.label)
    fields = [
        ("TY", "GEN"),
        *(("AU", author) for author in authors_of(hit)),
        ("TI", title_of(hit)),
        ("PY", hit.metadata.get("year")),
        ("N1", hit.metadata.get("date_as_written")),
        ("N1" if is_timed else "SP", hit.label),
        ("EP", hit.last_label),
        ("DB", hit.release),
        ("UR", url),
    ]
    return "".join(f"{tag}  - {_line(value)}\r\n" for tag, value in fields if value) + "ER  - \r\n"


def meta_tags(hit: Hit, url: str) -> list[tuple[str, str]]:
    """Return the name and the content of each `<meta>` tag that describes a hit's document to Zotero and its like."""
    tags = [
        ("citation_title", title_of(hit)),
        *(("citation_author", author) for author in authors_of(hit)),
        ("citation_publication_date", hit.metadata.get("date") or hit.metadata.get("year")),
        *((f"citation_{field}", hit.metadata.get(field)) for field in ("publisher", "isbn", "doi", "language")),
        ("citation_journal_title", hit.metadata.get("journal")),
        ("citation_public_url", url),
        ("DC.type", "document"),  # With no type, Zotero would take any work for an article in a journal.
    ]
    return [(name, _line(content)) for name, content in tags if isinstance(content, str | int) and content]


def _as_csv(cited: Cited) -> bytes:
    """Return a table of some hits, with a row for each."""
    cells: dict[str, Callable[[Hit], Any]] = {
        "title": title_of,
        "author": lambda hit: "; ".join(authors_of(hit)),
        "year": year_of,
        "first_page": lambda hit: hit.label,
        "last_page": lambda hit: hit.last_label or hit.label,
        "text": lambda hit: _line(hit.text)[:30_000],  # A spreadsheet's cell holds no more.
        "matched": lambda hit: hit.matched,
        "id": lambda hit: hit.id,
        "source": lambda hit: hit.source,
        "release": lambda hit: hit.release,
    }
    columns = {name: [cell(hit) for hit, _ in cited] for name, cell in cells.items()}
    return spreadsheet.as_csv(columns | {"url": [url for _, url in cited]})


def _as_bibtex(cited: Cited) -> bytes:
    """Return a BibTeX file with an entry for each of some hits."""
    return "".join(f"{bibtex(hit, url)}\n\n" for hit, url in cited).encode()


def _as_ris(cited: Cited) -> bytes:
    """Return an RIS file with a record for each of some hits."""
    return "\r\n".join(ris(hit, url) for hit, url in cited).encode()


class ListFormat(NamedTuple):
    """A kind of file in which a list of hits can be taken away."""

    name: str
    media_type: str
    write: Callable[[Cited], bytes]


LIST_FORMATS = {  # by the file's suffix
    "csv": ListFormat("CSV", "text/csv; charset=utf-8", _as_csv),
    "bib": ListFormat("BibTeX", "application/x-bibtex; charset=utf-8", _as_bibtex),
    "ris": ListFormat("RIS", "application/x-research-info-systems; charset=utf-8", _as_ris),
}
