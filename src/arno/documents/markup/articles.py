"""TEI and JATS XML."""

from typing import Any

from arno.documents import facts
from arno.documents.document_types import Document, Unreadable
from arno.documents.markup import page_breaks, prose
from arno.documents.markup.prose import Role
from arno.documents.scans import ocr_xml

_TEI = prose.roles(
    block="ab abstract argument back body byline castList closer dateline div div1 div2 div3 docAuthor docTitle entry "
    "epigraph figDesc figure front head lg list listBibl opener p salute signed sp table text titlePart trailer u",
    line="biblStruct castItem item l row speaker",
    cell="cell",
    word="cb forename gap label lb pb space stage surname",
    note="note",
    skip="del facsimile fw rdg standOff teiHeader",
)
_JATS = prose.roles(
    block="abstract ack app article-title boxed-text caption def-list disp-formula disp-quote fn list p sec "
    "subtitle table title trans-abstract verse-group",
    line="def-item list-item tr verse-line",
    cell="td th",
    word="break label term",
    verbatim="code preformat",
    note="fig fig-group table-wrap",
    skip="annotation front front-stub object-id processing-meta ref-list",
)
_PARTS_OF_A_NAME = ("addName", "forename", "genName", "nameLink", "roleName", "surname")
_ABOUT_AN_AUTHOR = ("address", "affiliation", "contrib-group", "email", "idno", "note", "xref")


def read(data: bytes) -> Document:
    """Read XML as TEI, JATS, ALTO or PAGE, according to its root element."""
    from lxml import etree

    try:
        root = prose.parse(data)
    except etree.XMLSyntaxError as error:
        raise Unreadable(
            "damaged", f"Line {error.lineno} is not well-formed XML ({error.msg}).", f"Line {error.lineno}"
        ) from None
    declared = root.getroottree().docinfo.internalDTD
    entities = {entity.name: entity.content for entity in declared.iterentities()} if declared is not None else {}
    if prose.name(root) in ("TEI", "TEI.2", "teiCorpus"):
        return _tei(root, entities)
    if prose.name(root) in ocr_xml.ROOTS:
        return ocr_xml.read(root)
    if prose.name(root) == "pmc-articleset":
        articles = root.findall("{*}article")
        if len(articles) == 1:
            root = articles[0]
    if prose.name(root) == "article":
        return _jats(root, entities)
    raise Unreadable(
        "unsupported", f"It is XML whose root is <{prose.name(root)}>. Only TEI, JATS, ALTO and PAGE are read."
    )


def _all(root: Any, *paths: str) -> list[Any]:
    """Return the elements at these paths, in any XML namespace."""
    elements: list[Any] = []
    for path in paths:
        steps = [step if step in ("", ".") else "{*}" + step for step in path.split("/")]
        elements.extend(root.iterfind("/".join(steps)))
    return elements


def _tei(root: Any, entities: dict[str, str]) -> Document:
    """Make a document of a TEI tree, with its abstract, text, page breaks, title, date and authors."""

    def texts(*paths: str) -> list[str]:
        return [prose.text(element, _tei_role, entities) for element in _all(root, *paths)]

    title = next(iter(texts("teiHeader//titleStmt/title")), None)
    credited = _all(root, "teiHeader//titleStmt/author") or _all(root, "teiHeader//sourceDesc//author")
    authors = [prose.text(author, _name_role, entities) for author in credited]
    labels = page_breaks.plant(root)
    tagged = "\n\n".join(filter(None, texts("teiHeader//abstract", ".")))
    text, marks = page_breaks.lift(tagged, labels)
    return Document(pages=((None, text),), metadata=facts.stated(title, _tei_date(root), authors), marks=marks)


def _tei_date(root: Any) -> str | None:
    """Return the date of the work in a TEI file. That of the digital edition counts only if no source is described."""
    dates = _all(
        root,
        "teiHeader//sourceDesc//bibl[@type='firstEdition']//date",
        "teiHeader//creation//date",
        "teiHeader//sourceDesc//origDate",
        "teiHeader//sourceDesc//bibl[@type='printSource']//date",
        "teiHeader//sourceDesc//date",
    )
    if not _all(root, *(f"teiHeader//sourceDesc//{source}" for source in ("bibl", "biblStruct", "biblFull", "msDesc"))):
        dates += _all(root, "teiHeader//publicationStmt//date")
    for date in dates:
        bounds = (date.get("from") or date.get("notBefore"), date.get("to") or date.get("notAfter"))
        words = " ".join("".join(date.itertext()).split())
        for written in (date.get("when", ""), "/".join(bounds) if all(bounds) else "", words):
            if facts.has_year(written):
                return written
        if earliest := date.get("notBefore"):
            return f"not before {earliest}"
        if latest := bounds[1]:
            return f"not after {latest}"
        if facts.has_year(date.get("from", "")):
            return date.get("from")
    return None


def _name_role(element: Any) -> Role:
    """Return the role of an element within an author's name."""
    name = prose.name(element)
    if name in _ABOUT_AN_AUTHOR:
        return Role.SKIP
    # Parts of a name often have nothing between them, but a comma keeps its place.
    return Role.WORD if name in _PARTS_OF_A_NAME and not element.tail else Role.INLINE


def _tei_role(element: Any) -> Role:
    """Return how a TEI element counts in the running text. Of a `choice`, the corrected or expanded form is kept."""
    name = prose.name(element)
    parent = prose.name(element.getparent())
    if element.get("break") == "no":
        return Role.JOIN
    if parent == "choice" and name in ("sic", "orig", "abbr") and len(element.getparent()) > 1:
        return Role.SKIP
    return _TEI.get(name, Role.WORD if parent in ("analytic", "monogr", "imprint") else Role.INLINE)


def _jats(root: Any, entities: dict[str, str]) -> Document:
    """Make a document of a JATS article: the title, abstracts, body and back matter, with the date and authors."""

    def texts(*paths: str) -> list[str]:
        return [prose.text(element, _jats_role, entities) for element in _all(root, *paths)]

    titles = texts("front/article-meta/title-group/article-title")
    rest = texts("front/article-meta/abstract", "front/article-meta/trans-abstract", "body", "back", "floats-group")
    dates = []
    for date in _all(root, "front/article-meta/pub-date"):
        if date.get("pub-type") != "pmc-release":
            parts = [date.findtext("{*}" + unit) for unit in ("year", "month", "day")]
            dates.append("-".join(part.strip().zfill(2) for part in parts if part))
    authors = [
        _jats_name(contributor, entities)
        for contributor in _all(root, "front/article-meta/contrib-group/contrib")
        if contributor.get("contrib-type", contributor.getparent().get("content-type", "author")).startswith("author")
    ]
    metadata = facts.stated(next(iter(titles), None), max(dates, key=len, default=None), authors)
    return Document(pages=((None, "\n\n".join(filter(None, titles + rest))),), metadata=metadata)


def _jats_name(contributor: Any, entities: dict[str, str]) -> str:
    """Return the name of a JATS contributor, with given names first, or "" if the element names nobody."""
    for name in _all(contributor, "name", "string-name", "name-alternatives/name", "collab"):
        parts = _all(name, "given-names", "surname", "suffix") or [name]
        return " ".join(prose.text(part, _name_role, entities) for part in parts)
    return ""


def _jats_role(element: Any) -> Role:
    """Return how a JATS element counts in the running text. TeX that repeats a MathML formula is skipped."""
    name = prose.name(element)
    parent = element.getparent()
    if name == "tex-math" and parent.find("{*}math") is not None:  # the same formula twice
        return Role.SKIP
    role = _JATS.get(name, Role.INLINE)
    if prose.name(parent) in ("element-citation", "name", "person-group"):  # fields with nothing between them
        return Role.WORD
    return Role.BLOCK if role is Role.NOTE and prose.name(parent) != "p" else role
