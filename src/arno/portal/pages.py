"""The routes of the portal's pages, which show what the tools return."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Request
from fastapi.responses import Response

from arno.errors import Refused
from arno.portal import (
    collections,
    original_files,
    reading_pages,
    refusals,
    rendering,
    reports,
    run_history,
    search_page,
)
from arno.portal.reading_pages import ReadingForm
from arno.portal.search_page import SearchForm
from arno.portal.visits import Visit

ROWS = 50  # the runs or calls on one page of a table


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
            return search_page.page(request, visit, name, form)

    @router.get("/collections/{name}/hits.{suffix}")
    def export(
        name: str, suffix: Literal["csv", "bib", "ris"], request: Request, form: Annotated[SearchForm, Query()]
    ) -> Response:
        with visiting(request, "search") as visit:
            visit.query = form.q[: collections.MOST_CHARACTERS]
            return search_page.exported(visit, name, form, suffix)

    @router.get("/collections/{name}/document")
    def document(request: Request, name: str, form: Annotated[ReadingForm, Query()]) -> Response:
        with visiting(request, "read_document") as visit:
            return reading_pages.page(request, visit, name, form, "document")

    @router.get("/collections/{name}/read")
    def read(request: Request, name: str, form: Annotated[ReadingForm, Query()]) -> Response:
        with visiting(request, "read_document") as visit:
            return reading_pages.page(request, visit, name, form, "read")

    @router.get("/collections/{name}/original")
    def original(request: Request, name: str, source: str, file: str = "") -> Response:
        with visiting(request, "get_original") as visit:
            return original_files.original(visit, name, source, file)

    @router.get("/collections/{name}/page")
    def page_image(request: Request, name: str, source: str, page: int, file: str = "") -> Response:
        with visiting(request, "get_page") as visit:
            return original_files.page_image(visit, name, source, page, file)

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
                    trouble = refusals.words_for(error)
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
