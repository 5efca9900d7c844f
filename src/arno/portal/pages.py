"""The routes of the portal's pages, which show what the tools return."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Request
from fastapi.responses import Response

from arno.portal import (
    collections,
    file_pages,
    label_pages,
    original_files,
    reading_pages,
    refusals,
    rendering,
    reports,
    result_files,
    result_routes,
    run_history,
    run_pages,
    search_page,
)
from arno.portal.reading_pages import ReadingForm
from arno.portal.run_pages import CallsForm, RunsForm
from arno.portal.search_page import SearchForm
from arno.portal.visits import Visit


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
            found = run_history.get_release(visit, name)
            return rendering.page(request, visit.reader, "release", release=found, **_contents(visit, found["release"]))

    @router.get("/reports/{name}/{version}")
    def report(request: Request, name: str, version: str) -> Response:
        with visiting(request, "get_report") as visit:
            found = visit.find(f"{name}@{version}")
            visit.require_runs()  # a report shows the whole of its run
            return reports.report(visit.service.library, found)

    @router.get("/runs")
    def runs(request: Request, form: Annotated[RunsForm, Query()]) -> Response:
        with visiting(request, "list_runs") as visit:
            return run_pages.listing(request, visit, form)

    @router.get("/runs/{run}")
    def one_run(request: Request, run: str, form: Annotated[CallsForm, Query()]) -> Response:
        with visiting(request, "get_run") as visit:
            return run_pages.page(request, visit, run, form)

    router.routes += result_routes.routes(visiting).routes
    return router


def _contents(visit: Visit, label: str) -> dict[str, Any]:
    """Return a release's files and the names of its annotations. The page stands even if they cannot be offered."""
    try:
        release = result_files.usable(visit, label)
        files = file_pages.listing(result_files.of_release(visit, release))
        return {"files": files, "annotations": list(label_pages.annotations_of(visit, release))}
    except refusals.FAILURES:
        return {"files": None, "annotations": []}
