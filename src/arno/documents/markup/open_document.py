"""ODT: paragraphs, lists, tables, frames, notes, comments, formulas and charts, with tracked changes accepted."""

import io
import posixpath
from collections.abc import Callable
from pathlib import Path
from typing import Any

from arno.documents import office, properties
from arno.documents.document_types import Document, Reading, Remark, Unreadable
from arno.documents.markup import prose
from arno.documents.markup.prose import Role
from arno.errors import some

_ROLES = prose.roles(
    block="h p table",
    line="line-break table-row",
    cell="table-cell",
    word="object s tab",
    note="annotation note-body text-box",
    # What was deleted lies in `tracked-changes`. A comment's `creator` and `date` are no part of its text.
    skip="binary-data creator creator-initials date date-string desc forms hidden-paragraph hidden-text note-citation "
    "ruby-text tracked-changes",
)
_TEXT = "{urn:oasis:names:tc:opendocument:xmlns:text:1.0}"
_STYLE = "{urn:oasis:names:tc:opendocument:xmlns:style:1.0}"
_DRAW = "{urn:oasis:names:tc:opendocument:xmlns:drawing:1.0}"
_LINK = "{http://www.w3.org/1999/xlink}href"
_FAMILIES = {"p": "paragraph", "h": "paragraph", "span": "text", "a": "text"}  # of the style that each element names
_MARGINS = tuple(f"{{*}}{margin}{page}" for margin in ("header", "footer") for page in ("", "-first", "-left"))


def read(file: Path, reading: Reading, remark: Remark) -> Document:
    """Make a document of an ODT file's body, headers and footers, with its title and author.

    Hidden text, and embedded objects other than formulas and charts, are left out and are named to `remark`.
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
    content = part("content.xml")
    styles = part("styles.xml")
    if (body := content.find("{*}body")) is None:
        raise Unreadable("damaged", "It has no body. Save it again.")
    hidden = _remove_hidden(body, [*styles.iterfind("{*}styles/{*}style"), *content.iter(f"{_STYLE}style")])
    hidden += _remove_hidden(styles, list(styles.iter(f"{_STYLE}style")))
    if hidden:
        remark("It has hidden text, which was left out.")
    if unread := _spell_out_objects(body, part):
        remark(f"It has embedded objects, which were not read: {some(unread, 20)}.")
    margins = [prose.text(margin, _role) for margin in styles.iter(*_MARGINS)]
    texts = [prose.text(body, _role), *(margin for margin in margins if not margin.isdigit())]
    about = part("meta.xml")
    author = about.findtext(".//{*}initial-creator") or about.findtext(".//{*}creator") or ""
    metadata = properties.stated(about.findtext(".//{*}title"), author.split(";"))
    return Document(pages=((None, "\n\n".join(dict.fromkeys(filter(None, texts)))),), metadata=metadata)


def _remove_hidden(root: Any, styles: list[Any]) -> int:
    """Empty the elements that a style, a section or a field hides, and return how many of them held any text."""
    hiding = _hiding_styles(styles)
    hidden = [
        element
        for element in root.iter(*(f"{{*}}{name}" for name in _FAMILIES))
        if (_FAMILIES[prose.name(element)], element.get(f"{_TEXT}style-name")) in hiding
    ]
    hidden += [section for section in root.iter("{*}section") if section.get(f"{_TEXT}display") == "none"]
    count = 0
    for field in root.iter("{*}hidden-paragraph", "{*}hidden-text"):
        if field.get(f"{_TEXT}is-hidden") != "true":
            continue
        if prose.name(field) == "hidden-paragraph":
            hidden.append(next(field.iterancestors("{*}p", "{*}h"), field))
        elif field.get(f"{_TEXT}string-value"):
            count += 1
    for element in hidden:
        if prose.text(element, _role):
            count += 1
        element.clear(keep_tail=True)
    return count


def _hiding_styles(styles: list[Any]) -> set[tuple[str, str]]:
    """Return the family and the name of each style that hides its text, or inherits that from another style."""
    by_name = {(style.get(f"{_STYLE}family"), style.get(f"{_STYLE}name")): style for style in styles}

    def hides(family: str, name: str) -> bool:
        seen = set()  # A damaged file's styles may inherit in a circle.
        while name not in seen and (style := by_name.get((family, name))) is not None:
            seen.add(name)
            for stated in style.iterfind("{*}text-properties"):
                if display := stated.get(f"{_TEXT}display"):
                    return display == "none"
            name = style.get(f"{_STYLE}parent-style-name")
        return False

    return {(family, name) for family, name in by_name if name and hides(family, name)}


def _spell_out_objects(body: Any, part: Callable[[str], Any]) -> list[str]:
    """Write the text of each formula and chart into the body, and return the names of the objects that gave none."""
    unread = []
    for embedded in list(body.iter(f"{_DRAW}object", f"{_DRAW}object-ole")):
        folder = posixpath.normpath(embedded.get(_LINK, ""))
        words = _words_of(embedded[0] if len(embedded) else part(f"{folder}/content.xml"))
        embedded.clear(keep_tail=True)
        embedded.text = words
        if not words:
            unread.append(embedded.getparent().get(f"{_DRAW}name") or folder)
    return unread


def _words_of(embedded: Any) -> str:
    """Return a formula as it was typed, or a chart's titles, series and categories, or "" for any other object."""
    if prose.name(embedded) == "math":
        return embedded.findtext(".//{*}annotation") or " ".join(embedded.itertext())
    labels = (
        prose.text(paragraph, _role)
        for paragraph in embedded.iterfind("{*}body/{*}chart//{*}p")
        if "float" not in paragraph.getparent().attrib.values()
    )
    return "; ".join(dict.fromkeys(filter(None, labels)))


def _role(element: Any) -> Role:
    """Return how an element of OpenDocument counts in the running text."""
    name = prose.name(element)
    if name == "title" and not element.tag.startswith(_TEXT):  # the name of a drawing, and not a field of the text
        return Role.SKIP
    return _ROLES.get(name, Role.INLINE)
