"""The routes that give results: a call's page, the files of a call or a release, and tables to download."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request
from fastapi.responses import Response

from arno.portal import call_pages, file_pages, label_pages, result_files, run_pages
from arno.portal.file_pages import FileForm
from arno.portal.label_pages import LabelForm
from arno.portal.run_pages import CallsForm
from arno.portal.visits import Visit

Spreadsheet = Literal["csv", "xlsx"]


def routes(visiting: Callable[[Request, str], AbstractContextManager[Visit]]) -> APIRouter:
    """Return the router. `visiting` admits a request's reader, and records the use of a tool."""
    router = APIRouter(include_in_schema=False)

    @router.get("/releases/{name}/files")
    def release_files(request: Request, name: str, form: Annotated[FileForm, Query()]) -> Response:
        with visiting(request, "read_files") as visit:
            release = result_files.usable(visit, name)
            offer = result_files.of_release(visit, release)
            return file_pages.page(request, visit, offer, form, release.label, f"/releases/{release.label}")

    @router.get("/releases/{name}/download")
    def release_download(request: Request, name: str, form: Annotated[FileForm, Query()]) -> Response:
        with visiting(request, "get_files") as visit:
            return file_pages.download(visit, result_files.of_release(visit, result_files.usable(visit, name)), form)

    @router.get("/releases/{name}/labels")
    def labels(request: Request, name: str, form: Annotated[LabelForm, Query()]) -> Response:
        with visiting(request, "read_labels") as visit:
            return label_pages.page(request, visit, name, form)

    @router.get("/releases/{name}/labels.{suffix}")
    def label_file(request: Request, name: str, suffix: Spreadsheet, form: Annotated[LabelForm, Query()]) -> Response:
        with visiting(request, "get_labels") as visit:
            return label_pages.download(visit, name, form, f".{suffix}")

    @router.get("/runs/{run}/calls.{suffix}")
    def call_table(request: Request, run: str, suffix: Spreadsheet, form: Annotated[CallsForm, Query()]) -> Response:
        with visiting(request, "query_calls") as visit:
            return run_pages.download(visit, run, form, f".{suffix}")

    @router.get("/runs/{run}/report")
    def run_report(request: Request, run: str) -> Response:
        with visiting(request, "get_report") as visit:
            return run_pages.report(visit, run)

    @router.get("/runs/{run}/calls/{call}")
    def one_call(request: Request, run: str, call: str) -> Response:
        with visiting(request, "get_call") as visit:
            return call_pages.page(request, visit, call_pages.find(visit, run, call))

    @router.get("/runs/{run}/calls/{call}/log")
    def call_log(request: Request, run: str, call: str, attempt: int = 1) -> Response:
        with visiting(request, "get_log") as visit:
            return call_pages.log(visit, call_pages.find(visit, run, call), attempt)

    @router.get("/runs/{run}/calls/{call}/files")
    def call_files(request: Request, run: str, call: str, form: Annotated[FileForm, Query()]) -> Response:
        with visiting(request, "read_files") as visit:
            shown = call_pages.find(visit, run, call)
            return file_pages.page(request, visit, shown.offer(visit), form, shown.label, shown.path)

    @router.get("/runs/{run}/calls/{call}/download")
    def call_download(request: Request, run: str, call: str, form: Annotated[FileForm, Query()]) -> Response:
        with visiting(request, "get_files") as visit:
            return file_pages.download(visit, call_pages.find(visit, run, call).offer(visit), form)

    return router
