"""The pages that list runs and show one run, with its table of calls."""

from typing import Any

from fastapi import Request
from fastapi.responses import Response
from pydantic import BaseModel, Field

from arno import spreadsheet
from arno.catalog import table
from arno.catalog.calls import Row
from arno.catalog.report import finding, report_contents
from arno.collection.search.messages import Message
from arno.errors import Refused, Withdrawn
from arno.namespace.history import Run
from arno.portal import call_pages, collections, downloads, refusals, rendering, reports, run_history
from arno.portal.refusals import NotFound
from arno.portal.visits import Visit

ROWS = 50  # the runs or calls on one page of a table
MOST_COLUMNS = 30
_LONGEST_LIST = 40  # characters of a list that a cell shows


class RunsForm(BaseModel):
    """The filters of the list of runs."""

    q: str = ""
    state: str = ""
    flow: str = ""
    user: str = ""
    offset: int = 0


class CallsForm(BaseModel):
    """The condition and the order of a run's table of calls."""

    where: str = Field(default="", max_length=collections.MOST_CHARACTERS)
    sort: str = Field(default="", max_length=collections.MOST_CHARACTERS)
    offset: int = Field(default=0, ge=0)

    def applied_to(self, rows: list[Row]) -> list[Row]:
        """Return the rows that meet the condition, in order."""
        return table.narrowed(rows, [self.where] if self.where.strip() else [], [self.sort] if self.sort else [])


def listing(request: Request, visit: Visit, form: RunsForm) -> Response:
    """Return one page of the runs that the form's filters keep."""
    found = run_history.list_runs(visit, ROWS, **form.model_dump())
    return rendering.page(request, visit.reader, "runs", form=form, step=ROWS, **found)


def page(request: Request, visit: Visit, name: str, form: CallsForm) -> Response:
    """Return the page of a run. A condition that cannot be used is explained in place of the table."""
    run = run_history.get_run(visit, name)
    view: dict[str, Any] = {"run": run, "form": form, "step": ROWS, "calls": None, "has_report": False}
    if visit.sees_runs and run.get("calls") and not run.get("withdrawn"):
        entry = run_history.shown_run(visit, run["id"])
        view["calls"] = _calls(visit, entry, form)
        view["has_report"] = visit.sees_results and run_history.is_known_not_to_be_restricted(visit, entry)
    return rendering.followed(request, visit, "run", **view)


def _rows(visit: Visit, run: Run) -> tuple[list[Row], int]:
    """Return the rows of a run's calls that may be shown, and how many others are restricted."""
    rows = table.chosen(visit.service.workspace, [run.id], step=None, where=(), sort=())
    shown = [row for row in rows if row["sensitivity"] != "restricted"]
    return shown, len(rows) - len(shown)


def _calls(visit: Visit, run: Run, form: CallsForm) -> dict[str, Any]:
    """Return what the template shows of a run's calls: the best, those that failed, and one page of their table."""
    rows, hidden = _rows(visit, run)
    calls = visit.service.workspace.index.calls(run.id)
    by_place = {(call.position, call.name, round(call.started, 3)): call for call in calls}
    for number, row in enumerate(rows):
        call = by_place.get((row["position"], row["step"], row["started"]))
        row |= {"number": number, "path": call and call_pages.path_of(call), "error": call and call.error}
        row["arguments"] = call_pages.own_arguments(row["arguments"])
    visit.query = form.where or None
    trouble = None
    try:
        chosen = form.applied_to(rows)
    except Refused as error:
        trouble = refusals.words_for(error)
        visit.outcome = "refused"
        chosen = []
    on_page = chosen[form.offset : form.offset + ROWS]
    visit.digests = [row["output"][1] for row in on_page if row["output"]]
    return _columns(rows, [row["number"] for row in on_page]) | {
        "all": len(rows),
        "hidden": hidden,
        "total": len(chosen),
        "rows": on_page,
        "trouble": trouble,
        "leader": finding.leader(rows),
        "failed": [row for row in rows if row["state"] == "failed"],
    }


def _columns(rows: list[Row], on_page: list[int]) -> dict[str, Any]:
    """Divide the calls' own columns into those to show, the arguments that all calls share, and those with no room.

    The columns are named from all the rows, so that each has the name by which a condition finds it.
    """
    arguments, value, metrics = table.own_columns(rows, lambda ref: ref.subpath or None).values()
    columns = {}
    shared = {}
    left_out = []
    for name, cells in (arguments | value | metrics).items():
        shown = [cells[number] for number in on_page if cells[number] is not None]
        if not shown:
            continue
        if any(isinstance(cell, list | dict) and len(table.as_text(cell)) > _LONGEST_LIST for cell in shown):
            left_out.append(name)
        elif name in arguments and len(rows) > 1 and all(cell == cells[0] for cell in cells):
            shared[name] = cells[0]
        else:
            columns[name] = cells
    # The arguments may take half of the room, and more if the results leave some.
    given = [name for name in columns if name in arguments]
    results = [name for name in columns if name not in arguments]
    room = max(MOST_COLUMNS // 2, MOST_COLUMNS - len(results))
    names = [*given[:room], *results, *given[room:]]
    return {
        "columns": {
            table.as_text(name): run_history.plain(columns[name], for_a_page=True) for name in names[:MOST_COLUMNS]
        },
        "shared": run_history.plain(shared),
        "left_out": run_history.plain([*names[MOST_COLUMNS:], *left_out]),
    }


def download(visit: Visit, name: str, form: CallsForm, suffix: str) -> Response:
    """Return every column of the calls that meet the form's condition, as CSV or XLSX."""
    run = run_history.readable_run(visit, name)
    visit.query = form.where or None
    rows = form.applied_to(_rows(visit, run)[0])
    columns = table.columns(visit.service.workspace, rows)
    del columns["uri"]  # A reader of the portal has no use for the storage's paths.
    return downloads.table(spreadsheet.WRITERS[suffix](columns), f"{run.id}-calls", suffix)


def report(visit: Visit, name: str) -> Response:
    """Return the report of a run that has ended and is not restricted."""
    run = run_history.readable_run(visit, name)
    visit.require_results()  # The report holds the pictures among the calls' files.
    if not run_history.is_known_not_to_be_restricted(visit, run):
        raise NotFound(Message("Only a run that has ended, and used no restricted data, has a report here."))
    found = report_contents.of_run(visit.service.workspace, run)
    if found.sensitivity == "restricted" or not all(visit.may_read(each.release) for each in found.releases):
        raise NotFound(Message("This report shows a release that you may not read."))
    if any(each.release.withdrawn for each in found.releases):
        raise Withdrawn(f"What run {run.id} published was withdrawn.")
    return reports.as_response(found.html)
