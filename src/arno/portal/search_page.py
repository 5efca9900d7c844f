"""The page on which a reader searches a collection, and the files in which the hits can be taken away."""

import re
from dataclasses import replace
from typing import Any, Literal
from urllib.parse import parse_qsl, urlencode

from fastapi import Request
from fastapi.responses import RedirectResponse, Response
from pydantic import BaseModel, Field

from arno.collection.search.filters import AllOf, TypedName
from arno.collection.search.hits import Hit, Hits
from arno.collection.search.messages import Message
from arno.collection.search.searcher import Searcher
from arno.documents import NOTES
from arno.errors import Refused, Withdrawn
from arno.portal import citations, collections, links, refusals, rendering
from arno.portal.library import Version
from arno.portal.refusals import Gone
from arno.portal.visits import Visit

PAGE = 10  # the hits on one page of a search
FACETS = 4  # the most fields of the metadata that a search page offers to narrow by
FACET_VALUES = 50
MOST_EXPORTED = 1000
NEAREST_EXPORTED = 100  # of a search by meaning, in which every passage is a hit
_NO_FACETS = {
    "id",
    "source",
    "title",
    "date",
    "titolo",
    "autore",
    "anno",
    "data",
    "date_as_written",
    "last_year",
    *NOTES,
}


class SearchForm(BaseModel):
    """The parameters in the address of a search page."""

    q: str = ""
    mode: Literal["", "hybrid", "keyword", "vector"] = ""
    where: list[str] = []
    year_from: str = ""
    year_to: str = ""
    author: str = ""  # a name, or the start of one, as the reader typed it
    passages: bool = False
    order: Literal["", "reading"] = ""
    document: str = ""  # the id of the document to search within
    source: str = ""
    page: int = Field(default=1, ge=1)
    was: str = ""  # the version that the reader's link named, if that is gone

    @property
    def by_passage(self) -> bool:
        """Whether the hits are passages, as opposed to documents."""
        return bool(self.document or self.passages)

    @property
    def in_reading_order(self) -> bool:
        """Whether the hits come in the order of their text, which only passages can."""
        return self.by_passage and self.order == "reading"

    def filters(self) -> dict[str, AllOf]:
        """Return the filters of the search by field. Each one narrows it, also where two are on one field."""
        if not all(re.fullmatch(r"\s*(-?\d{1,4})?\s*", year) for year in (self.year_from, self.year_to)):
            raise Refused(Message("Give the years as numbers, as in 1860."))
        found: dict[str, list[str]] = collections.filters_of(self.where)
        if self.year_from.strip() or self.year_to.strip():
            found.setdefault("year", []).append(f"{self.year_from.strip()}..{self.year_to.strip()}")
        if self.author.strip():
            found.setdefault("author", []).append(TypedName(self.author[: collections.MOST_CHARACTERS]))
        if self.document:
            found.setdefault("id", []).append(self.document)
            found.setdefault("source", []).append(self.source or self.document)
        return {field: AllOf(values) for field, values in found.items()}


def search_parameters(query: str) -> list[tuple[str, str]]:
    """Return those parameters of an address's query that describe a search."""
    return [(name, value) for name, value in parse_qsl(query) if name in SearchForm.model_fields and name != "was"]


def page(request: Request, visit: Visit, name: str, form: SearchForm) -> Response:
    """Return the page of hits for a form, or of what is wrong with the form.

    A search of a version that is gone is redirected to the newest one.
    """
    try:
        facets, size = visit.using(name, lambda version, searcher: (_facet_fields(version, searcher), searcher.size))
    except (Gone, Withdrawn):
        return _to_newest(request, visit, name)

    def work(version: Version, searcher: Searcher) -> dict[str, Any]:
        hits = _search(searcher, form, form.mode, k=PAGE, offset=(form.page - 1) * PAGE, facets=facets)
        visit.digests = list(version.digests_of(hits))
        shown = [_shown(request, visit, version, _as_listed(hit, form)) for hit in hits]
        return {"found": hits, "hits": shown, "labelled": searcher.model_labelled()}

    view: dict[str, Any] = {"found": None, "hits": [], "labelled": {}, "trouble": None}
    try:
        view |= visit.using(name, work)
    except Refused as error:
        if refusals.kind_of(error)[0] != 400:
            raise
        view["trouble"] = refusals.words_for(error)
        visit.outcome = "refused"
    newest = visit.service.library.newest(name.partition("@")[0])
    view |= {"form": form, "name": name, "release": visit.release, "newest": newest, "is_empty": not size}
    view |= {"facets": facets, "size": PAGE, "most_values": FACET_VALUES, "formats": citations.LIST_FORMATS}
    view["most_exported"] = NEAREST_EXPORTED if form.mode == "vector" else MOST_EXPORTED
    view["search_query"] = urlencode(search_parameters(request.url.query))
    return rendering.page(request, visit.reader, "search", 400 if view["trouble"] else 200, **view)


def exported(visit: Visit, name: str, form: SearchForm, suffix: str) -> Response:
    """Return the hits of a search as a file to download. Hits by meaning alone are left out, unless all hits are so."""
    kind = citations.LIST_FORMATS[suffix]
    is_by_meaning = form.mode == "vector"

    def work(version: Version, searcher: Searcher) -> bytes:
        most = NEAREST_EXPORTED if is_by_meaning else MOST_EXPORTED
        hits = _search(searcher, form, "vector" if is_by_meaning else "keyword", k=most)
        visit.digests = list(version.digests_of(hits))
        listed = [_as_listed(hit, form) for hit in hits]
        return kind.write([(hit, visit.base + links.path_of(hit, version)) for hit in listed])

    content = visit.using(name, work)
    # The name is that of a release which was found, so it is fit for a header.
    headers = {"Content-Disposition": f'attachment; filename="{name.partition("@")[0]}.{suffix}"'}
    return Response(content, headers=headers, media_type=kind.media_type)


def _search(searcher: Searcher, form: SearchForm, mode: Any, k: int, offset: int = 0, facets: Any = ()) -> Hits:
    """Search as a form asks, in the given `mode`. Refuse a form that is past the portal's limits."""
    collections.require_within_limits(form.q, form.where, offset)
    return searcher.search(
        form.q,
        k,
        where=form.filters(),
        mode=mode or None,
        operators=True,
        passages=form.by_passage,
        offset=offset,
        facets=facets,
        count=True,
        reading_order=form.in_reading_order,
    )


def _as_listed(hit: Hit, form: SearchForm) -> Hit:
    """Return a hit as a list cites it. A work that is only browsed, with no words asked for, is cited with no page."""
    return hit if form.q.strip() or form.by_passage else replace(hit, label=None, last_label=None)


def _shown(request: Request, visit: Visit, version: Version, hit: Hit) -> dict[str, Any]:
    """Return what the page shows of a hit, with the addresses of its passage and of its work's start."""
    prefix = request.app.state.prefix
    path = links.path_of(hit, version)
    from_start = f"{prefix}/collections/{hit.release}/read?{urlencode(links.of_document(hit, version))}"
    is_whole_work = not (hit.spans or hit.label or hit.passage) and hit.matched != "meaning"
    return rendering.cited(hit, visit.base + path) | {
        "path": from_start if is_whole_work else prefix + path,
        "from_start": from_start,
    }


def _to_newest(request: Request, visit: Visit, name: str) -> Response:
    """Redirect a search of a missing version to the newest one. If that is missing too, raise its refusal."""
    collection = name.partition("@")[0]
    visit.using(collection, lambda version, searcher: None, afresh=True)
    query = urlencode([*search_parameters(request.url.query), ("was", name)])
    return RedirectResponse(f"{request.app.state.prefix}/collections/{collection}?{query}", 302)


def _facet_fields(version: Version, searcher: Searcher) -> list[str]:
    """Return the fields to narrow a search by: year, author, a few that form groups, and a few that a model gave."""
    labelled = searcher.model_labelled()
    if "facets" not in version.notes:
        of_metadata = [name for name in searcher.fields() if name not in _NO_FACETS and name not in labelled]
        usual = [name for name in ("year", "author") if name in of_metadata]
        everything = searcher.search("", 1, facets=[*usual, *of_metadata[:100], *list(labelled)[:40]], count=True)
        counts = everything.facets

        def divides(name: str) -> bool:
            """Tell whether a tenth of the documents have a field, whose values are several, short and shared."""
            values = counts[name]
            is_common = 10 * sum(values.values()) >= (everything.total or 0)
            return is_common and len(values) > 1 and max(values.values()) > 1 and max(map(len, values)) < 120

        def is_label(name: str) -> bool:
            """Tell whether a field holds labels, and not scores or descriptions."""
            values = counts.get(name)
            return bool(values and all(len(value) < 60 and not re.fullmatch(r"-?\d+\.\d+", value) for value in values))

        dividing = filter(divides, counts.keys() - {*usual, *labelled})
        others = sorted(dividing, key=lambda name: (len(counts[name]), name))
        metadata_fields = [*usual, *others][:FACETS]
        label_fields = list(filter(is_label, labelled))[: 2 * FACETS]
        version.notes["facets"] = (metadata_fields, label_fields)
    described, of_models = version.notes["facets"]
    return [*described, *(name for name in of_models if name in labelled)]
