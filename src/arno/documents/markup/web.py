"""HTML, without its menus, scripts and other furniture."""

import re
from typing import Any

from arno.documents import facts
from arno.documents.document_types import Document, Unreadable
from arno.documents.markup import plain, prose
from arno.documents.markup.prose import Role

_ROLES = prose.roles(
    block="address article aside blockquote caption center details div dl fieldset figcaption figure footer form "
    "h1 h2 h3 h4 h5 h6 header hr main ol p section summary table ul",
    line="br dd dt li tr",
    cell="td th",
    verbatim="pre",
    skip="annotation button dialog head iframe nav noscript rp rt script select style svg template textarea title",
)
_LANDMARKS = {"navigation", "banner", "contentinfo", "search", "menu", "dialog"}
_FURNITURE = {"noprint", "navbox", "mw-editsection", "mw-cite-backlink", "printfooter", "catlinks", "headerlink"}
_FURNITURE |= {
    "pagenum",
    "sr-only",
    "mw-jump-link",
    "mw-portlet",
    "mw-portlet-lang",
    "vector-dropdown",
    "mw-indicators",
}
_DATES = ("citation_publication_date", "citation_date", "dcterms.issued", "dc.date", "article:published_time", "date")
_AUTHORS = ("citation_author", "dc.creator", "dcterms.creator", "author", "article:author")


def read(data: bytes) -> Document:
    """Make a document of an HTML page's main text, title, date and authors.

    Raise Unreadable if the page has no elements or cannot be parsed to the end.
    """
    from bs4.dammit import EncodingDetector
    from lxml import etree

    declared = EncodingDetector.find_declared_encoding(data, is_html=True) or "utf-8"
    # Browsers read Latin-1 as Windows-1252, and pages count on it.
    markup = plain.decode(data, "windows-1252" if declared in ("iso-8859-1", "latin1") else declared)
    parser = etree.HTMLParser(encoding="utf-8", no_network=True, huge_tree=True)
    if (root := etree.fromstring(markup.encode(), parser)) is None:
        raise Unreadable("empty", "It holds no text.")
    for error in parser.error_log.filter_from_fatals():
        raise Unreadable(
            "damaged",
            f"Line {error.line} ends what can be read as HTML ({error.message.strip()}).",
            f"Line {error.line}",
        )
    mains = root.xpath("//main[not(@hidden)] | //*[@role='main']")
    main_text = prose.text(mains[0], _role) if mains else ""
    text = main_text or prose.text(root, _role)
    meta = {_name(tag): tag.get("content") for tag in root.iter("meta")}
    title = meta.get("citation_title") or root.findtext("head/title") or root.xpath("string(//h1)")
    date = next(filter(None, map(meta.get, _DATES)), None)
    return Document(pages=((None, text),), metadata=facts.stated(title, date, _authors(root)))


def _name(meta: Any) -> str:
    """Return a `<meta>` tag's `name`, or else its `property`, in lower case."""
    return (meta.get("name") or meta.get("property") or "").lower()


def _authors(root: Any) -> list[str]:
    """Return the names in the first kind of <meta> tag that gives any, leaving out links."""
    for field in _AUTHORS:
        stated = (tag.get("content", "") for tag in root.iter("meta") if _name(tag) == field)
        names = [name for each in stated for name in each.split(";") if name.strip() and "://" not in name]
        if names:
            return names
    return []


def _role(element: Any) -> Role:
    """Return how an HTML element counts in the running text. Hidden elements, menus and the like are skipped."""
    tag = element.tag
    if tag not in ("html", "body") and (
        element.get("hidden") not in (None, "until-found")
        or element.get("role") in _LANDMARKS
        or not _FURNITURE.isdisjoint(element.get("class", "").split())
        or re.search(r"display:\s*none", element.get("style", ""))
        or (tag == "footer" and not element.xpath("ancestor::article | ancestor::blockquote | ancestor::section"))
        or (tag == "header" and element.xpath(".//nav and not(.//h1)"))
    ):
        return Role.SKIP
    if tag == "td" and element.xpath(".//table or count(.//p) > 1"):  # a table that lays out the page
        return Role.BLOCK
    return _ROLES.get(tag, Role.INLINE)
