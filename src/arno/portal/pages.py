"""The routes of the portal's pages, which show what the tools return."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import fields
from typing import Annotated, Any, Literal
from urllib.parse import urlencode

from fastapi import APIRouter, Query, Request
from fastapi.responses import RedirectResponse, Response
from pydantic import BaseModel, Field

from arno.collection.search import words
from arno.collection.search.hits import Hit
from arno.collection.search.searcher import Searcher
from arno.documents import NOTES
from arno.documents.document_types import RECORDING_SUFFIXES, SCAN_SUFFIXES
from arno.errors import Refused, Withdrawn
from arno.portal import citing, collections, original_files, refusals, rendering, reports, run_history
from arno.portal.library import Version
from arno.portal.refusals import Gone, NotFound
from arno.portal.visits import Visit
from arno.tasks.collection.inventory import suffix

PAGE = 10  # the hits on one page of a search
ROWS = 50  # the runs or calls on one page of a table
FACETS = 4  # the most fields of the metadata that a search page offers to narrow by
_NO_FACETS = {"id", "source", "title", "date", "titolo", "autore", "anno", "data", "date_as_written", *NOTES}


class SearchForm(BaseModel):
    """The parameters in the address of a search page."""

    q: str = ""
    mode: Literal["", "hybrid", "keyword", "vector"] = ""
    where: list[str] = []
    year_from: str = ""
    year_to: str = ""
    passages: bool = False
    document: str = ""  # the id of the document to search within
    source: str = ""
    page: int = Field(default=1, ge=1)


class DocumentLink(BaseModel):
    """The parameters of a permanent link to a passage."""

    id: str
    source: str = ""
    passage: int = Field(default=0, ge=0)
    text: str = ""  # the start of the passage's digest
    file: str = ""  # the start of the digest of the passage's file
    mark: str = ""  # the words that were cited
    q: str = ""
    was: str = ""  # the version that the reader's link named


def routes(visit_of: Callable[[Any, str], Visit]) -> APIRouter:
    """Return the router of the portal's pages. `visit_of` makes the `Visit` that records each request."""
    router = APIRouter(include_in_schema=False)

    @contextmanager
    def visiting(request: Request, tool: str) -> Iterator[Visit]:
        visit = visit_of(request, "page")
        with visit.recorded(tool):
            yield visit

    @router.get("/")
    @router.get("/collections")
    def home(request: Request) -> Response:
        with visiting(request, "list_collections") as visit:
            return rendering.page(request, visit.reader, "collections", **collections.list_collections(visit))

    @router.get("/collections/{name}")
    def search(request: Request, name: str, form: Annotated[SearchForm, Query()]) -> Response:
        with visiting(request, "search") as visit:
            visit.query = form.q[: collections.MOST_CHARACTERS]
            return _search(request, visit, name, form)

    @router.get("/collections/{name}/document")
    def document(request: Request, name: str, link: Annotated[DocumentLink, Query()]) -> Response:
        with visiting(request, "read_document") as visit:
            return _document(request, visit, name, link)

    @router.get("/collections/{name}/original")
    def original(request: Request, name: str, source: str) -> Response:
        with visiting(request, "get_original") as visit:
            return original_files.original(visit, name, source)

    @router.get("/collections/{name}/page")
    def page_image(request: Request, name: str, source: str, page: int) -> Response:
        with visiting(request, "get_page") as visit:
            return original_files.page_image(visit, name, source, page)

    @router.get("/releases")
    def releases(request: Request) -> Response:
        with visiting(request, "list_releases") as visit:
            return rendering.page(request, visit.reader, "releases", **run_history.list_releases(visit))

    @router.get("/releases/{name}")
    def release(request: Request, name: str) -> Response:
        with visiting(request, "get_release") as visit:
            return rendering.page(request, visit.reader, "release", release=run_history.get_release(visit, name))

    @router.get("/reports/{name}/{version}")
    def report(request: Request, name: str, version: str) -> Response:
        with visiting(request, "get_report") as visit:
            found = visit.find(f"{name}@{version}")
            visit.require_runs()  # a report shows the whole of its run
            return reports.report(visit.service.library, found)

    @router.get("/runs")
    def runs(request: Request, offset: int = 0) -> Response:
        with visiting(request, "list_runs") as visit:
            return rendering.page(request, visit.reader, "runs", **run_history.list_runs(visit, ROWS, offset))

    @router.get("/runs/{run}")
    def one_run(request: Request, run: str, where: str = "", sort: str = "", offset: int = 0) -> Response:
        with visiting(request, "get_run") as visit:
            found = run_history.get_run(visit, run)
            calls: dict[str, Any] = {"total": 0, "rows": []}
            trouble = None
            if visit.sees_runs and found.get("calls"):
                try:
                    calls = run_history.query_calls(
                        visit,
                        run=run,
                        where=[where] if where else [],
                        sort=[sort] if sort else [],
                        limit=ROWS,
                        offset=offset,
                    )
                except Refused as error:
                    trouble = str(error)
                    visit.outcome = "refused"
            view: dict[str, Any]
            view = {"where": where, "sort": sort, "offset": offset, "step": ROWS, "trouble": trouble}
            return rendering.page(request, visit.reader, "run", run=found, **_table(calls), **view)

    return router


def _table(calls: dict[str, Any]) -> dict[str, Any]:
    """Return the rows and columns of a table of calls, with a cell for each plain argument, value and metric."""
    rows = []
    for row in calls["rows"]:
        if isinstance(row["value"], dict):
            returned = row["value"]
        elif row["value"] is None:
            returned = {}
        else:
            returned = {"value": row["value"]}
        sections = {"arguments": row["arguments"] or {}, "value": returned, "metrics": row["metrics"]}
        cells = {}
        for section, entries in sections.items():
            for name, cell in entries.items():
                if not isinstance(cell, dict | list | None):
                    cells[section, name] = cell
        rows.append(row | {"cells": cells})
    return {
        "total": calls["total"],
        "rows": rows,
        "columns": list(dict.fromkeys(key for row in rows for key in row["cells"])),
    }


def _facet_fields(version: Version, searcher: Searcher) -> list[str]:
    """Return the fields to narrow a search by: year, author, a few that form groups, and a few that a model gave."""
    labelled = searcher.model_labelled()
    if "facets" not in version.notes:
        candidates = [name for name in searcher.fields() if name not in _NO_FACETS and name not in labelled][:40]
        candidates += list(labelled)[:40]
        counts = searcher.search("", 1, facets=candidates).facets if candidates else {}

        def divides(name: str) -> bool:
            """Tell whether a field has several values, all of them short, and some value is shared."""
            values = counts[name]
            return len(values) > 1 and max(values.values()) > 1 and max(map(len, values)) < 120

        def is_label(name: str) -> bool:
            """Tell whether a field holds labels, and not scores or descriptions."""
            values = counts.get(name)
            return bool(values and all(len(value) < 60 and not re.fullmatch(r"-?\d+\.\d+", value) for value in values))

        usual = [name for name in ("year", "author") if name in counts and name not in labelled]
        dividing = filter(divides, counts.keys() - {*usual, *labelled})
        others = sorted(dividing, key=lambda name: (len(counts[name]), name))
        metadata_fields = [*usual, *others][:FACETS]
        label_fields = list(filter(is_label, labelled))[: 2 * FACETS]
        version.notes["facets"] = (metadata_fields, label_fields)
    described, of_models = version.notes["facets"]
    return [*described, *(name for name in of_models if name in labelled)]


def _cited(view: dict[str, Any], visit: Visit, request: Request) -> dict[str, Any]:
    """Return a hit's view with what a page needs to cite it: its title, its authors, its BibTeX and its link."""
    hit = Hit(**{field.name: view[field.name] for field in fields(Hit)})
    more = {"title": citing.title_of(hit), "authors": citing.authors_of(hit), "is_time": citing.is_time(hit.label)}
    path = request.app.state.prefix + view["url"].removeprefix(visit.base)
    return view | more | {"bibtex": citing.bibtex(hit, view["url"]), "path": path}


def _search(request: Request, visit: Visit, name: str, form: SearchForm) -> Response:
    """Search the collection `name` as a form asks, and return the page of hits, or of what is wrong with the form."""
    facets, passage_count = visit.using(
        name, lambda version, searcher: (_facet_fields(version, searcher), searcher.size)
    )
    filters = list(filter(None, form.where))
    found = None
    trouble = None
    if form.year_from or form.year_to:
        filters.append(f"year={form.year_from.strip()}..{form.year_to.strip()}")
    if form.document:
        filters += [f"id={form.document}", f"source={form.source or form.document}"]
    try:
        if not all(re.fullmatch(r"\s*(-?\d{1,4})?\s*", year) for year in (form.year_from, form.year_to)):
            raise Refused("Give the years as numbers, as in 1860.")
        found = collections.search(
            visit,
            name,
            q=form.q,
            k=PAGE,
            mode=form.mode,
            where=filters,
            operators=True,
            passages=bool(form.document or form.passages),
            offset=(form.page - 1) * PAGE,
            facet=facets or ["source"],  # with any facet, a search gives its total
        )
    except Refused as error:
        if refusals.kind_of(error)[0] != 400:
            raise
        trouble = str(error)
        visit.outcome = "refused"
    hits = [_cited(hit, visit, request) for hit in found["hits"]] if found else []
    view = {"form": form, "found": found, "hits": hits, "trouble": trouble, "facets": facets, "size": PAGE}
    view |= {"name": name, "release": visit.release, "is_empty": not passage_count}
    return rendering.page(request, visit.reader, "search", 400 if trouble else 200, **view)


def _document(request: Request, visit: Visit, name: str, link: DocumentLink) -> Response:
    """Return the page that shows a linked passage between its neighbours. If the passage is gone, see `_moved`."""
    source = link.source or link.id
    first = max(0, link.passage - 1)
    cited_words = words.in_order(link.mark)
    cited_phrase = f'"{" ".join(cited_words)}"' if cited_words else ""
    marking = link.q or cited_phrase
    try:
        count = link.passage - first + 2  # up to the passage after the linked one
        found = collections.read_document(visit, name, id=link.id, source=source, first=first, count=count, q=marking)
        hits = [_cited(hit, visit, request) for hit in found["passages"]]
        linked = next((hit for hit in hits if hit["passage"] == link.passage), None)
        if not linked or not linked["digest"].startswith(link.text):
            raise NotFound("The document has no such passage.")
    except (Gone, Withdrawn, NotFound) as error:
        if isinstance(error, NotFound) and not (link.text and visit.has_found):
            raise
        return _moved(request, visit, name, link)
    kind = suffix(source)
    label = found["release"]
    is_unchanged = visit.using(label, lambda version, _: original_files.is_unchanged(version, source))
    files = f"{request.app.state.prefix}/collections/{label}"
    view: dict[str, Any] = {"original": is_unchanged and f"{files}/original?{urlencode({'source': source})}"}
    is_scan = is_unchanged and kind in SCAN_SUFFIXES and linked["page"]
    view["image"] = is_scan and f"{files}/page?{urlencode({'source': source, 'page': linked['page']})}"
    player = "video" if kind in original_files.VIDEO else "audio"
    view["player"] = is_unchanged and kind in RECORDING_SUFFIXES and player
    hours, minutes, seconds = map(int, linked["label"].split(":")) if linked["is_time"] else (0, 0, 0)
    newest = visit.service.library.newest(label.partition("@")[0])
    view |= {"seconds": 3600 * hours + 60 * minutes + seconds, "newest": newest, "notes": NOTES, "link": link}
    return rendering.page(request, visit.reader, "document", document=found, hits=hits, hit=linked, **view)


def _moved(request: Request, visit: Visit, name: str, link: DocumentLink) -> Response:
    """Redirect a link whose passage is gone to the same passage in the newest version, or say that it has changed."""
    try:
        hit = collections.follow(visit, name, id=link.id, source=link.source, text=link.text, file=link.file)
    except collections.Changed:
        visit.outcome = "gone"
        now = f"/collections/{visit.release}/document?{urlencode({'id': link.id, 'source': link.source or link.id})}"
        return rendering.page(request, visit.reader, "refusal", 410, kind="changed", words="", now=now)
    return RedirectResponse(f"{_cited(hit, visit, request)['path']}&{urlencode({'was': name})}", 302)
