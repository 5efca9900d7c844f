"""The pages that show a document: a cited passage among its neighbours, the running text, or one printed page."""

import re
from dataclasses import dataclass, replace
from typing import Any, Literal
from urllib.parse import urlencode

from fastapi import Request
from fastapi.responses import RedirectResponse, Response
from markupsafe import Markup
from pydantic import Field

from arno.collection.search import words
from arno.collection.search.hits import Hit, PageStart, citing, is_time
from arno.collection.search.searcher import Searcher
from arno.documents import NOTES
from arno.documents.document_types import RECORDING_SUFFIXES, SCAN_SUFFIXES
from arno.errors import Refused, Withdrawn
from arno.portal import citations, collections, links, original_files, rendering
from arno.portal.library import Version
from arno.portal.links import Link
from arno.portal.passage_html import Typesetter
from arno.portal.refusals import Gone, NotFound
from arno.portal.search_page import search_parameters
from arno.portal.visits import Visit
from arno.tasks.collection.inventory import suffix

Route = Literal["document", "read"]
STRETCH = 20  # the passages on one screen of running text
_WORD_FOR_PAGE = re.compile(r"^(p|pp|pag|page|pagina)(\.\s*|\s+)(?=\w)")


class ReadingForm(Link):
    """The parameters in the address of a page that shows a document."""

    page: str = ""  # the printed number of the one page to show
    leaf: int = Field(default=0, ge=0)  # Which of the document's pages that is, from 1, since numbers may repeat.
    q: str = Field(default="", max_length=collections.MOST_CHARACTERS)  # the words to mark
    back: str = ""  # the query of the search that led here
    was: str = ""  # the version that the reader's link named, if that is gone
    corrected: bool = False  # The link's words were found in a text that has changed.

    @property
    def carried(self) -> dict[str, str]:
        """The parameters that every link within the document passes on."""
        return {name: value for name, value in {"q": self.q, "back": self.back}.items() if value}


@dataclass(frozen=True)
class Screen:
    """The part of a document that one web page shows."""

    kind: Literal["passage", "running", "page"]
    hit: Hit  # the place that the page cites
    shown: list[Hit]
    blocks: list[tuple[str, Markup]]  # each piece of text, with its class in the style sheet
    previous: str | None  # the address of the screen before
    next: str | None
    lacks_page: bool = False  # The reader asked for a page that the document does not have.


def page(request: Request, visit: Visit, name: str, form: ReadingForm, route: Route) -> Response:
    """Return the page that shows a place in a document. A place that is gone is sought in the newest version."""

    def work(version: Version, searcher: Searcher) -> dict[str, Any]:
        return OpenDocument(request, visit, version, searcher, form).view(route)

    try:
        view = visit.using(name, work)
    except (Gone, Withdrawn, NotFound) as error:
        # A link that has a digest can be followed into the newest version, unless it has just been redirected there.
        can_be_followed = (form.text or form.file) and visit.has_found and not form.was
        if isinstance(error, NotFound) and not can_be_followed:
            raise
        return _moved(request, visit, name, form, route)
    return rendering.page(request, visit.reader, "document", 404 if view["screen"].lacks_page else 200, **view)


def _moved(request: Request, visit: Visit, name: str, form: ReadingForm, route: Route) -> Response:
    """Redirect a link to the same place in the newest version, or say that the document has changed."""
    try:
        hit, version, is_corrected = links.follow(visit, name, form)
    except links.Changed:
        visit.outcome = "gone"
        now = f"/collections/{visit.release}/read?{urlencode({'id': form.id, 'source': form.path})}"
        return rendering.page(
            request, visit.reader, "refusal", 410, kind="changed", words="", now=None if form.is_numbered_row else now
        )
    asked = {"page": form.page, "leaf": form.leaf, "mark": form.mark, "was": name, "corrected": int(is_corrected)}
    fields = links.of_passage(hit, version) | form.carried | {key: value for key, value in asked.items() if value}
    return RedirectResponse(f"{request.app.state.prefix}/collections/{hit.release}/{route}?{urlencode(fields)}", 302)


class OpenDocument:
    """One document of an open version, as one request reads it."""

    def __init__(self, request: Request, visit: Visit, version: Version, searcher: Searcher, form: ReadingForm) -> None:
        """Raise `NotFound` if the version has no such document, or the document has no such passage."""
        self.request = request
        self.visit = visit
        self.version = version
        self.searcher = searcher
        self.form = form
        found = searcher.passages(form.id, form.path, first=form.passage, count=1)
        if not found or not links.digest_of(found[0].text).startswith(form.text):
            raise NotFound(f"{searcher.release} has no such document or passage.")
        self.linked = found[0]
        self.total = found.total or 0
        self.pages = searcher.pages(form.id, form.path)
        self._collection = f"{request.app.state.prefix}/collections/{searcher.release}"

    def view(self, route: Route) -> dict[str, Any]:
        """Return the values for the page's template, and note what is shown for the audit trail."""
        if route == "document":
            screen = self._passage()
        elif self.form.page.strip() or self.form.leaf:
            screen = self._printed_page()
        else:
            screen = self._running_text()
        hit = screen.hit
        self.visit.digests = list(self.version.digests_of(screen.shown))
        url = self.visit.base + links.path_of(hit, self.version)
        leaf = self._leaf_at(hit.passage, hit.cited[0] if hit.cited else 0)
        return self._original(hit) | {
            "screen": screen,
            "hit": rendering.cited(hit, url),
            "tags": citations.meta_tags(hit, url),
            "provenance": collections.provenance_of(self.visit, self.version, hit),
            "newest": self.visit.service.library.newest(self.version.release.name),
            "form": self.form,
            "total": self.total,
            "pages": self.pages,
            "notes": NOTES,
            "back": urlencode(search_parameters(self.form.back) or ([("q", self.form.q)] if self.form.q else [])),
            "identity": links.of_document(hit, self.version) | self.form.carried,
            "from_start": self._address("read", links.of_document(hit, self.version)),
            "from_here": self._address("read", links.of_passage(hit, self.version)),
            "by_page": self.pages and self._address_of_leaf(max(1, leaf)),
        }

    def _passage(self) -> Screen:
        """Return the linked passage, with the end of the one before and the start of the one after."""
        number = self.form.passage
        first = max(0, number - 1)
        shown = self._read(first, number + 2)
        before = shown[0] if number else None
        after = shown[-1] if shown[-1].passage > number else None
        hit = self._as_cited(shown[number - first], after)
        if after and hit.cited and hit.cited[1] > len(hit.text) and not after.spans:
            after = replace(after, spans=((0, hit.cited[1] - len(hit.text) - 1),))
        typesetter = Typesetter(shown, self._page_break)
        blocks = [("cited", typesetter.with_pages(hit, before))]
        if before:
            blocks.insert(0, ("context", typesetter.end_of(replace(before, cited=None))))
        if after:
            blocks.append(("context", typesetter.start_of(replace(after, cited=None), hit)))
        previous = self._address("document", links.of_passage(before, self.version)) if before else None
        following = self._address("document", links.of_passage(after, self.version)) if after else None
        return Screen("passage", hit, shown, blocks, previous, following)

    def _running_text(self) -> Screen:
        """Return a long stretch of the text, from the linked passage on."""
        first = self.form.passage
        shown = [replace(hit, cited=None) for hit in self._read(first, first + STRETCH)]
        shown[0] = citing(shown[0], self.form.cited)
        previous = self._address_of_stretch(max(0, first - STRETCH)) if first else None
        following = self._address_of_stretch(first + STRETCH) if first + STRETCH < self.total else None
        # The whole work is cited, unless the reader came from a place in it.
        hit = shown[0] if self.form.text else replace(shown[0], label=None, last_label=None)
        text = Typesetter(shown, self._page_break).continuous(shown)
        return Screen("running", hit, shown, [("", text)], previous, following)

    def _printed_page(self) -> Screen:
        """Return the page that the form asks for. If there is none, return the running text and say so."""
        leaf = self._leaf_asked_for()
        if not leaf:
            return replace(self._running_text(), lacks_page=True)
        start = self.pages[leaf - 1]
        following = self.pages[leaf] if leaf < len(self.pages) else PageStart("", self.total, 0, None)
        read = self._read(start.passage, following.passage + bool(following.offset))
        shown = [citing(hit, None) for hit in read]
        text = Typesetter(shown, self._page_break).continuous(shown, start.offset, following.offset or None)
        hit = citing(shown[0], (start.offset, start.offset))
        previous = self._address_of_leaf(leaf - 1) if leaf > 1 else None
        next_page = self._address_of_leaf(leaf + 1) if leaf < len(self.pages) else None
        return Screen("page", hit, shown, [("", text)], previous, next_page)

    def _read(self, first: int, end: int) -> list[Hit]:
        """Return the passages from the number `first` up to `end`, with the reader's words marked if they can be."""
        cited_words = " ".join(words.in_order(self.form.mark))
        marking = self.form.q or (cited_words and f'"{cited_words}"')
        try:
            return self.searcher.passages(self.form.id, self.form.path, first=first, count=end - first, query=marking)
        except Refused:  # The words cannot be parsed. Any other refusal comes again.
            return self.searcher.passages(self.form.id, self.form.path, first=first, count=end - first)

    def _as_cited(self, hit: Hit, following: Hit | None) -> Hit:
        """Return the linked passage as it cites the link's words. They are marked, unless a query's words are."""
        cited = self.form.cited
        if not cited:
            return hit
        return citing(replace(hit, spans=hit.spans or (cited,)), cited, following)

    def _leaf_asked_for(self) -> int | None:
        """Return which of the pages, from 1, has the printed number that the form gives, or None if none has."""
        wanted = _WORD_FOR_PAGE.sub("", self.form.page.strip().casefold())
        leaves = [leaf for leaf, start in enumerate(self.pages, 1) if start.label.casefold() == wanted]
        return min(leaves, key=lambda leaf: abs(leaf - self.form.leaf), default=None)

    def _leaf_at(self, passage: int, offset: int) -> int:
        """Return which of the pages, from 1, a place lies on. It is 0 before the first page."""
        return sum((start.passage, start.offset) <= (passage, offset) for start in self.pages)

    def _page_break(self, hit: Hit, offset: int, label: str) -> Markup:
        """Return the sign of a page's start, which leads to that page, or the sign of a time in a recording."""
        if is_time(label):
            return Markup('<span class="page-break">%s</span>') % label
        translations = rendering.messages(rendering.language_of(self.request))
        name = translations.get("page {label}", "page {label}").format(label=label) if label else ""
        address = self._address_of_leaf(self._leaf_at(hit.passage, offset))
        return Markup('<a class="page-break" href="%s">%s</a>') % (address, name or "·")

    def _address(self, route: Route, fields: dict[str, Any]) -> str:
        """Return the address of a page of this document, which keeps the reader's words and search."""
        return f"{self._collection}/{route}?{urlencode(fields | self.form.carried)}"

    def _address_of_stretch(self, first: int) -> str:
        """Return the address of the running text from the passage numbered `first`."""
        [hit] = self.searcher.passages(self.form.id, self.form.path, first=first, count=1)
        return self._address("read", links.of_passage(hit, self.version))

    def _address_of_leaf(self, leaf: int) -> str:
        """Return the address of one of the document's pages, counted from 1."""
        page = {"page": self.pages[leaf - 1].label, "leaf": leaf}
        return self._address("read", links.of_document(self.linked, self.version) | page)

    def _original(self, hit: Hit) -> dict[str, Any]:
        """Return the addresses of the original file and of a hit's page in it, and how to play it if it is a recording.

        Each is false if the file has changed since it was indexed.
        """
        if not original_files.is_unchanged(self.version, hit.source):
            return {"original": None, "image": None, "player": None}
        kind = suffix(hit.source)
        file = {"source": hit.source, "file": links.of_document(hit, self.version)["file"]}
        has_image = kind in SCAN_SUFFIXES and hit.page
        hours, minutes, seconds = map(int, str(hit.label).split(":")) if is_time(hit.label) else (0, 0, 0)
        return {
            "original": f"{self._collection}/original?{urlencode(file)}",
            "image": has_image and f"{self._collection}/page?{urlencode(file | {'page': hit.page})}",
            "player": kind in RECORDING_SUFFIXES and ("video" if kind in original_files.VIDEO else "audio"),
            "seconds": 3600 * hours + 60 * minutes + seconds,
        }
