"""PPTX: each slide as a page, with its title, text, tables, diagrams, charts and speaker notes."""

from pathlib import Path
from typing import Any

from arno.documents import office, properties
from arno.documents.document_types import Document, Reading, Remark, Unreadable
from arno.documents.markup import equations, prose, slide_columns
from arno.documents.markup.prose import Role
from arno.documents.tables.cell_text import unescaped
from arno.errors import some

_ROLES = prose.roles(
    block="tbl txBody",
    line="br p tr",
    cell="tc",
    word="fName oMath",
    skip="Fallback extLst tblPr",  # A Fallback repeats its Choice for older programs.
)
_RELATION = "{http://schemas.openxmlformats.org/officeDocument/2006/relationships}"
_TITLES = ("title", "ctrTitle")
_FURNITURE = ("dt", "ftr", "hdr", "sldImg", "sldNum")


def read(file: Path, reading: Reading, remark: Remark) -> Document:
    """Make a document of a presentation, in which a page has the number of its slide.

    Hidden slides are left out. They are named to `remark`, as are the slides with notes. The title is that of the
    file's properties, unless the template put it there, or else that of the first slide.
    """
    from pptx.package import Package

    with office.opened(file, reading) as stream:
        package: Any = Package.open(stream)  # Unlike `pptx.Presentation`, this also opens a slide show.
    if not hasattr(package.main_document_part, "presentation"):
        raise Unreadable("damaged", "It is an Office file, but no presentation. Give it the suffix of its kind.")
    pages = []
    titles = []
    hidden = []
    noted = []
    for number, slide in enumerate(package.main_document_part.presentation.slides, 1):
        if slide.element.get("show") in ("0", "false"):
            hidden.append(str(number))
            continue
        slide_columns.join_headings(slide.shapes)
        title, rest = _texts(slide.part)
        notes = _texts(slide.notes_slide.part) if slide.has_notes_slide else ()
        if any(notes):
            noted.append(str(number))
        titles.append(title)
        pages.append((number, "\n\n".join(filter(None, (title, rest, *notes)))))
    if hidden:
        remark(f"It has hidden slides, which were left out: {some(hidden, 50)}.")
    if noted:
        remark(f"It has speaker's notes, which its readers can find, on slides: {some(noted, 50)}.")
    stated = package.core_properties
    of_first_slide = properties.stated(next(iter(titles), ""), ())
    metadata = of_first_slide | properties.stated(stated.title, stated.author.split(";"))
    return Document(pages=tuple(pages), metadata=metadata)


def _texts(part: Any) -> tuple[str, str]:
    """Return the title of a slide or of a page of notes, and the rest of its text.

    The part's XML is read, since python-pptx lists no shape that holds an equation, and no text of a diagram.
    """
    tree = prose.parse(part.blob)
    equations.spell_out(tree)
    shapes = tree.find("{*}cSld/{*}spTree")
    titles = []
    for shape in shapes.findall(".//{*}sp"):
        is_shown = all(_role(each) is not Role.SKIP for each in (shape, *shape.iterancestors()))
        if is_shown and _placeholder(shape) in _TITLES:
            titles.append(prose.text(shape, _role))
            shape.clear()
    for link in shapes.iter("{*}relIds", "{*}chart"):
        if relation := link.get(f"{_RELATION}dm") or link.get(f"{_RELATION}id"):
            link.text = _labels(prose.parse(part.related_part(relation).blob))
    return unescaped(" ".join(" ".join(titles).split())), unescaped(prose.text(shapes, _role))


def _labels(tree: Any) -> str:
    """Return the words of a diagram or a chart, which are its boxes, titles, series and categories, without numbers."""
    found = [prose.text(paragraph, _role) for paragraph in tree.iter("{*}p")]
    for cache in tree.iter("{*}strCache", "{*}multiLvlStrCache"):
        found += [value.text for value in cache.iter("{*}v")]
    return "; ".join(dict.fromkeys(filter(None, found)))


def _placeholder(shape: Any) -> str | None:
    """Return the type of the placeholder that a shape fills, such as "title", or None if it fills none."""
    placeholder = shape.find("{*}nvSpPr/{*}nvPr/{*}ph")
    return None if placeholder is None else placeholder.get("type")


def _role(element: Any) -> Role:
    """Return how an element of a slide counts in its text. Hidden shapes, footers and page numbers are skipped."""
    name = prose.name(element)
    if name not in ("sp", "grpSp", "graphicFrame"):
        return _ROLES.get(name, Role.INLINE)
    is_hidden = any(each.get("hidden") in ("1", "true") for each in element.iterfind("*/{*}cNvPr"))
    return Role.SKIP if is_hidden or _placeholder(element) in _FURNITURE else Role.BLOCK
