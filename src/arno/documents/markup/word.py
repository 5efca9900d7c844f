"""DOCX: paragraphs, tables, text boxes, equations, notes and comments, with tracked changes accepted."""

from pathlib import Path
from typing import Any

from arno.documents import office, properties
from arno.documents.document_types import Document, Reading
from arno.documents.markup import equations, prose
from arno.documents.markup.prose import Role

_ROLES = prose.roles(
    block="p tbl",
    line="br cr tr",
    cell="tc",
    word="fName oMath ptab tab",
    note="txbxContent",
    # A Fallback repeats its Choice for older programs. `align` and the names after it hold a drawing's place as text.
    skip="Fallback del instrText moveFrom pPr rt sdtPr align pctHeight pctWidth posOffset pctPosVOffset pctPosHOffset",
)


def read(file: Path, reading: Reading) -> Document:
    """Make a document of a DOCX file's body, notes, headers, footers and comments, with its title and authors.

    The date in the file's properties is left out, since it tells when the file or its template was made.
    """
    import docx
    from docx.oxml import parse_xml

    with office.opened(file, reading) as stream:
        document = docx.Document(stream)
    related = [link for link in document.part.rels.values() if not link.is_external]
    trees = [document.element] + [
        parse_xml(link.target_part.blob)
        for kind in ("footnotes", "endnotes", "header", "footer", "comments")
        for link in related
        if link.reltype.endswith(f"/{kind}")
    ]
    body, *rest = (prose.text(_plain(tree), _role) for tree in trees)
    parts = [body, *(part for part in rest if not part.isdigit())]  # a footer may be only a page number
    text = "\n\n".join(dict.fromkeys(part for part in parts if part))
    metadata = {}
    # python-docx makes up the properties of a file that has none.
    if any(link.reltype.endswith("/core-properties") for link in document.part.package.rels.values()):
        stated = document.core_properties
        metadata = properties.stated(stated.title, stated.author.split(";"))
    return Document(pages=((None, text),), metadata=metadata)


def _plain(tree: Any) -> Any:
    """Return the tree as bare XML, with the signs of equations written as text.

    python-docx's own elements will not do, since they give their children's text as their own.
    """
    from lxml import etree

    tree = prose.parse(etree.tostring(tree), recover=True)
    for hyphen in tree.iter("{*}noBreakHyphen"):
        hyphen.text = "-"
    equations.spell_out(tree)
    return tree


def _role(element: Any) -> Role:
    """Return how an element of Word's XML counts in the running text. An unknown element is inline."""
    return _ROLES.get(prose.name(element), Role.INLINE)
