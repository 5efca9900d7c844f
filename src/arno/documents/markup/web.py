"""HTML, without its menus, scripts and other furniture."""

import re
from typing import Any

from arno.documents import facts
from arno.documents.decoding import Decoder
from arno.documents.document_types import Document, Unreadable
from arno.documents.markup import prose
from arno.documents.markup.prose import Role
from arno.documents.scans import hocr

_ROLES = prose.roles(
    block="address article aside blockquote caption center details div dl fieldset figcaption figure footer form "
    "h1 h2 h3 h4 h5 h6 header hr main ol p section summary table ul",
    line="br dd dt li tr",
    cell="td th",
    verbatim="pre",
    skip="annotation button dialog head iframe nav noscript rp rt script select style svg template textarea title",
)
_LANDMARKS = {"navigation", "banner", "contentinfo", "search", "menu", "dialog"}
_MARKS_OF_A_BOOK = {"noteref", "backlink"}  # A note's number would stick to the word before it.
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
# A parser of HTML would take all that follows one of these tags for the tag's contents.
_EMPTY_IN_XHTML = re.compile(r"<(?:title|script|style|textarea|iframe)(?:\s[^<>]*)?/>", re.I)
_DATES = ("citation_publication_date", "citation_date", "dcterms.issued", "dc.date", "article:published_time", "date")
_AUTHORS = ("citation_author", "dc.creator", "dcterms.creator", "author", "article:author")


def read(data: bytes, decoder: Decoder) -> Document:
    """Make a document of an HTML page's main text, title, date and authors. A page of hOCR is read as that.

    Raise Unreadable as `parse` does.
    """
    root = parse(data, decoder)
    if hocr.pages_of(root):
        return hocr.read(root)
    meta = {_name(tag): tag.get("content") for tag in root.iter("meta")}
    title = meta.get("citation_title") or root.findtext("head/title") or root.xpath("string(//h1)")
    date = next(filter(None, map(meta.get, _DATES)), None)
    return Document(pages=((None, main_text(root)),), metadata=facts.stated(title, date, _authors(root)))


def parse(data: bytes, decoder: Decoder) -> Any:
    """Return the root element of a page. Raise Unreadable if the page has none, or cannot be parsed to the end."""
    from bs4.dammit import EncodingDetector
    from lxml import etree

    markup = decoder.text(data, EncodingDetector.find_declared_encoding(data, is_html=True))
    markup = _EMPTY_IN_XHTML.sub("", markup)
    parser = etree.HTMLParser(encoding="utf-8", no_network=True, huge_tree=True)
    if (root := etree.fromstring(markup.encode(), parser)) is None:
        raise Unreadable("empty", "It holds no text.")
    for error in parser.error_log.filter_from_fatals():
        raise Unreadable(
            "damaged",
            f"Line {error.line} ends what can be read as HTML ({error.message.strip()}).",
            f"Line {error.line}",
        )
    return root


def main_text(root: Any) -> str:
    """Return the text of a page's `<main>` element or, if there is none, of the whole page."""
    mains = root.xpath("//main[not(@hidden)] | //*[@role='main']")
    return (prose.text(mains[0], _role) if mains else "") or prose.text(root, _role)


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
        or not _MARKS_OF_A_BOOK.isdisjoint(element.get("epub:type", "").split())
        or not _FURNITURE.isdisjoint(element.get("class", "").split())
        or re.search(r"display:\s*none", element.get("style", ""))
        or (tag == "footer" and not element.xpath("ancestor::article | ancestor::blockquote | ancestor::section"))
        or (tag == "header" and element.xpath(".//nav and not(.//h1)"))
    ):
        return Role.SKIP
    if tag == "td" and element.xpath(".//table or count(.//p) > 1"):  # a table that lays out the page
        return Role.BLOCK
    return _ROLES.get(tag, Role.INLINE)
