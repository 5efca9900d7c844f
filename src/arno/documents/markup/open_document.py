"""ODT: paragraphs, lists, tables, frames, notes and comments, with tracked changes accepted."""

import io
from pathlib import Path
from typing import Any

from arno.documents import facts, office
from arno.documents.document_types import Document, Reading, Unreadable
from arno.documents.markup import prose
from arno.documents.markup.prose import Role

_ROLES = prose.roles(
    block="h p table",
    line="line-break table-row",
    cell="table-cell",
    word="s tab",
    note="annotation note-body text-box",
    # What was deleted lies in `tracked-changes`. A comment's `creator` and `date` are no part of its text.
    skip="binary-data creator creator-initials date date-string desc forms hidden-paragraph hidden-text note-citation "
    "ruby-text tracked-changes",
)
_TEXT = "{urn:oasis:names:tc:opendocument:xmlns:text:1.0}"
_MARGINS = tuple(f"{{*}}{margin}{page}" for margin in ("header", "footer") for page in ("", "-first", "-left"))


def read(file: Path, reading: Reading) -> Document:
    """Make a document of an ODT file's body, headers and footers, with its title and author.

    Raise Unreadable if the file needs a password. Its dates are left out, since they are the file's and not the work's.
    """
    from odfdo import Container

    with office.opened(file, reading) as stream:
        container = Container(io.BytesIO(stream.read()))

    def part(name: str) -> Any:
        """Return a part's XML, or an empty element if the file has no such part."""
        xml = container.get_part(name) if name in container.parts else None
        return prose.parse(xml if isinstance(xml, bytes) and xml else b"<none/>")

    if part("META-INF/manifest.xml").find(".//{*}encryption-data") is not None:
        raise Unreadable("encrypted", "It needs a password. Save a copy without one.")
    if (body := part("content.xml").find("{*}body")) is None:
        raise Unreadable("damaged", "It has no body. Save it again.")
    margins = [prose.text(margin, _role) for margin in part("styles.xml").iter(*_MARGINS)]
    texts = [prose.text(body, _role), *(margin for margin in margins if not margin.isdigit())]
    about = part("meta.xml")
    author = about.findtext(".//{*}initial-creator") or about.findtext(".//{*}creator") or ""
    metadata = facts.stated(about.findtext(".//{*}title"), None, author.split(";"))
    return Document(pages=((None, "\n\n".join(dict.fromkeys(filter(None, texts)))),), metadata=metadata)


def _role(element: Any) -> Role:
    """Return how an element of OpenDocument counts in the running text. A hidden section is skipped."""
    name = prose.name(element)
    if name == "section" and element.get(f"{_TEXT}display") == "none":
        return Role.SKIP
    if name == "title" and not element.tag.startswith(_TEXT):  # the name of a drawing, and not a field of the text
        return Role.SKIP
    return _ROLES.get(name, Role.INLINE)
