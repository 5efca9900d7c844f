"""What a reader or an agent can ask of releases and runs. A tool's docstring is the description that a model sees."""

import math
import re
from contextlib import suppress
from typing import Annotated, Any

from pydantic import Field

from arno.catalog import lineage, naming, table
from arno.encoding import decode
from arno.errors import Damaged, Refused
from arno.namespace import layout, releases, withheld
from arno.namespace.history import Release, Run
from arno.portal import collections, starting
from arno.portal.library import is_searchable
from arno.portal.refusals import NotFound
from arno.portal.visits import Visit
from arno.ref import Ref

MOST_ROWS = 1000
RunId = Annotated[str, Field(description="A run's id, of 12 characters.")]
Limit = Annotated[int, Field(description=f"How many rows, up to {MOST_ROWS}.")]
Offset = Annotated[int, Field(description="How many rows to pass over.")]


def plain(value: Any) -> Any:
    """Return a value as strict JSON, in which a Ref is its digest."""
    if isinstance(value, Ref):
        return {"digest": value.digest}
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, list | tuple):
        return list(map(plain, value))
    if isinstance(value, dict):
        return {table.as_text(key): plain(item) for key, item in value.items()}
    return table.as_text(value) if isinstance(value, str) else value


def _page(rows: list[Any], limit: int, offset: int) -> list[Any]:
    """Return up to `limit` rows, starting at `offset`. Raise `Refused` if either number is out of range."""
    if not 1 <= limit <= MOST_ROWS or offset < 0:
        raise Refused(f"Give limit from 1 to {MOST_ROWS}, and offset from 0.")
    return rows[offset : offset + limit]


def _release(visit: Visit, release: Release) -> dict[str, Any]:
    """Return a release's description as JSON. The scores are left out if a withdrawal reaches the release."""
    is_withdrawn = visit.service.library.is_being_withdrawn(release)
    found = release.model_dump(include={"name", "version", "created", "user", "run", "sensitivity"})
    found |= {"release": release.label, "withdrawn": is_withdrawn, "searchable": is_searchable(release)}
    parts = {name: ref.digest for name, ref in release.parts.items()}
    return found | {"parts": parts, "scores": None if is_withdrawn else plain(decode(release.scores))}


def list_releases(visit: Visit) -> dict[str, Any]:
    """List the newest version of everything that has been published: collections, models and results."""
    return {"releases": [_release(visit, release) for release in collections.readable(visit)]}


def get_release(
    visit: Visit, name: Annotated[str, Field(description="A release, as papers, or one version, as papers@3.")]
) -> dict[str, Any]:
    """Describe a release: its parts and their digests, its scores, the run that made it, and its signature."""
    release = visit.find(name, afresh=True)
    visit.digests = list(release.digests)
    versions = list(releases.versions(visit.service.workspace.storage, release.name))
    return _release(visit, release) | {"versions": versions, "signature": collections.signature_of(visit, release)}


def _parameters(visit: Visit, run: Run) -> dict[str, Any]:
    """Return the decoded parameters that a run started with, or none if the run's `Start` is missing or damaged."""
    with suppress(Damaged):
        return {name: decode(value) for name, value in visit.service.workspace.start(run.id).parameters.items()}
    return {}


def _has_its_final_sensitivity(visit: Visit, run: Run) -> bool:
    """Tell whether the run's own driver ended it, which is when a run is marked with all that it read."""
    workspace = visit.service.workspace
    if run.state == "running":
        return False
    with suppress(PermissionError):
        return bool(workspace.storage.stat(layout.run_result(workspace.root(run.sensitivity), run.id)))
    return False


def _has_used_restricted_data(visit: Visit, run: Run) -> bool:
    """Tell whether a run is marked as restricted, has read a restricted artifact or has made a restricted call."""
    if "restricted" in (run.sensitivity, *map(layout.level_of, run.reads)):
        return True
    return visit.service.workspace.index.has_restricted_calls(run.id)


def _is_shown(visit: Visit, run: Run) -> bool:
    """Tell whether a reader may see a run. A restricted run is shown only to the readers of what it published."""
    library = visit.service.library
    given = _parameters(visit, run)
    labels = [*visit.service.workspace.result(run).published.values(), str(given.get("name", ""))]
    named = []
    for label in labels:
        with suppress(NotFound):
            named.append(library.newest(label.partition("@")[0]))
    restricted = [release for release in named if release.sensitivity == "restricted"]
    if not restricted:
        return given.get("sensitivity") != "restricted" and not _has_used_restricted_data(visit, run)
    is_shown = all(map(visit.may_read, restricted))
    if is_shown:
        visit.level = "restricted"
    return is_shown


def _summary(visit: Visit, run: Run) -> dict[str, Any]:
    """Return a run's id, flow, user, times and state as JSON, without the run's parameters or result."""
    fields = {"id", "flow", "name", "user", "started", "ended", "conversation", "tool", "rerun_of"}
    return run.model_dump(include=fields) | {"state": visit.service.workspace.index.state(run)}


def _run(visit: Visit, run_id: str) -> Run:
    """Return the run with this whole id, and note the id on the visit. Raise `NotFound` unless the run may be shown."""
    found = visit.service.workspace.index.runs_named(run_id) if re.fullmatch(r"[0-9a-f]{12}", run_id) else []
    if not (found and _is_shown(visit, found[0])):
        raise NotFound(f"There is no run {run_id[:40]} that you may see.")
    visit.run = run_id
    return found[0]


def list_runs(visit: Visit, limit: Limit = 20, offset: Offset = 0) -> dict[str, Any]:
    """List the runs of flows, the newest first."""
    visit.require_runs()
    _page([], limit, offset)  # refuses a bad limit or offset before the catalog is asked
    runs = visit.service.workspace.index.runs(min(offset, 10**9) + limit + 1)
    shown = [_summary(visit, run) for run in _page(runs, limit, offset) if _is_shown(visit, run)]
    return {"runs": shown, "next_offset": offset + limit if len(runs) > offset + limit else None}


def get_run(visit: Visit, run: RunId) -> dict[str, Any]:
    """Follow a run: its state, how many of its calls have ended, and at the end its summary and result.

    Its state is scheduled, running, interrupted, done, failed or cancelled. Ask again later while it has not ended.
    """
    workspace = visit.service.workspace
    request = starting.request_of(visit, run)
    is_own = bool(request and visit.reader.is_known and request.user == visit.reader.name)
    if not is_own:
        visit.require_runs()
    if request and not workspace.index.runs_named(run):
        return starting.before_its_start(visit, request)
    if is_own:
        entry = workspace.index.run(run)
        if not _is_shown(visit, entry):
            return _summary(visit, entry)
    entry = _run(visit, run)
    result = workspace.result(entry)
    calls = dict[str, int]()
    for call in workspace.index.calls(entry.id):
        calls[call.state] = calls.get(call.state, 0) + 1
    # Until a run has ended, it may yet read restricted data, which its parameters would then name.
    parameters = _parameters(visit, entry) if is_own or _has_its_final_sensitivity(visit, entry) else {}
    found = _summary(visit, entry) | {"parameters": parameters, "calls": calls, "error": entry.error}
    # The run's result and its error may quote the withdrawn data.
    if result.withdrawn or entry.id in visit.service.library.withdrawn_runs():
        return plain(found | {"error": None, "withdrawn": True})
    found |= {"result": decode(result.value), "summary": result.summary, "attention": result.attention}
    return plain(found | {"published": list(result.published.values())})


def query_calls(
    visit: Visit,
    run: Annotated[str | None, Field(description="A run's id. Leave it out for all runs.")] = None,
    step: Annotated[str | None, Field(description="A step's name.")] = None,
    where: Annotated[list[str], Field(description="Conditions on columns, as lr > 1e-4 or state = failed.")] = [],  # noqa: B006
    sort: Annotated[list[str], Field(description="Columns to sort by, with - before one for highest first.")] = [],  # noqa: B006
    limit: Limit = 50,
    offset: Offset = 0,
) -> dict[str, Any]:
    """Query the table of calls: a row for each call of a step, with its arguments, returned value and last metrics."""
    visit.require_runs()
    if len(where) + len(sort) > 20 or sum(map(len, [*where, *sort])) > collections.MOST_CHARACTERS:
        raise Refused(f"Give at most 20 conditions and columns, of {collections.MOST_CHARACTERS:,} characters in all.")
    workspace = visit.service.workspace
    runs = [_run(visit, run)] if run else [each for each in workspace.index.runs() if _is_shown(visit, each)]
    shown = {each.id for each in runs} - visit.service.library.withdrawn_runs()
    visit.query = " and ".join(where) or None

    def is_shown(row: dict[str, Any]) -> bool:
        return row["run"] in shown and row["sensitivity"] != "restricted"

    rows = table.chosen(workspace, [run] if run else [], step, where, sort, is_shown)
    page = _page(rows, limit, offset)
    hidden = ("output", "position", "sensitivity")
    visit.digests = [row["output"][1] for row in page if row["output"]]
    views = []
    for row in page:
        view = {name: decode(value) for name, value in row.items() if name not in hidden}
        view["digest"] = row["output"] and row["output"][1]
        views.append(view)
    return {"total": len(rows), "rows": plain(views)}


def get_lineage(
    visit: Visit, of: Annotated[str, Field(description="A release, as papers@3, or a run's id.")]
) -> dict[str, Any]:
    """Trace what a release or a run was made from: its steps and sources, each after its inputs, with their digests."""
    visit.require_runs()
    workspace = visit.service.workspace
    if re.fullmatch(r"[0-9a-f]{12}", of):
        subject = naming.of_run(workspace, _run(visit, of))
    else:
        subject = naming.resolve(workspace, visit.find(of).label)
    graph = lineage.outline(workspace, subject)
    held = withheld.now(workspace.storage)

    def view(node: lineage.Node) -> dict[str, Any]:
        """Return a node of the lineage as JSON, without the name or the state of restricted work."""
        if node.sensitivity == "restricted" and node.kind != "release":  # even a reader of the release is told no more
            node = node.model_copy(update={"name": "restricted", "state": "restricted"})
        else:
            node = lineage.describe(workspace, node, held)
        found = {name: getattr(node, name) for name in ("id", "kind", "name", "digest", "state", "inputs")}
        details = node.details
        return found | {name: details[name] for name in ("run", "user", "target", "arguments") if name in details}

    nodes = graph.nodes[-MOST_ROWS:]
    visit.digests = [node.digest for node in nodes if node.digest]
    return {"roots": graph.roots, "total": len(graph.nodes), "nodes": plain(workspace.storage.each(view, nodes))}
