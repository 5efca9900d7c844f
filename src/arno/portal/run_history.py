"""What a reader or an agent can ask of releases and runs. A tool's docstring is the description that a model sees."""

import math
import re
from contextlib import suppress
from itertools import islice
from typing import Annotated, Any

from pydantic import Field

from arno.catalog import lineage, naming, run_list, table
from arno.catalog.index import PREFECT_ID
from arno.catalog.run_list import ListedRun, RunFilter
from arno.encoding import decode
from arno.errors import Damaged, Refused, Withdrawn
from arno.namespace import layout, releases, withheld
from arno.namespace.history import Release, Run
from arno.portal import collections, starting
from arno.portal.library import is_searchable
from arno.portal.refusals import NotFound
from arno.portal.visits import Visit
from arno.ref import Ref

MOST_ROWS = 1000
RunId = Annotated[str, Field(description="A run's id, of 12 characters, or the id of its page in Prefect.")]
Limit = Annotated[int, Field(description=f"How many rows, up to {MOST_ROWS}.")]
Offset = Annotated[int, Field(description="How many rows to pass over.")]


def plain(value: Any, for_a_page: bool = False) -> Any:
    """Return a value as strict JSON, in which a Ref is its digest. For a page, a number need not be finite."""
    if isinstance(value, Ref):
        return {"digest": value.digest}
    if isinstance(value, float):
        return value if for_a_page or math.isfinite(value) else None
    if isinstance(value, list | tuple):
        return [plain(item, for_a_page) for item in value]
    if isinstance(value, dict):
        return {table.as_text(key): plain(item, for_a_page) for key, item in value.items()}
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


def is_known_not_to_be_restricted(visit: Visit, run: Run) -> bool:
    """Tell whether a run has ended without using restricted data."""
    return _has_its_final_sensitivity(visit, run) and not _has_used_restricted_data(visit, run)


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


def _summary(visit: Visit, listed: ListedRun) -> dict[str, Any]:
    """Return what a list says of a run, as JSON. That has neither the run's parameters nor its result."""
    run = listed.run
    fields = {"id", "flow", "name", "user", "started", "ended", "conversation", "tool", "rerun_of"}
    is_withdrawn = run.id in visit.service.library.withdrawn_runs()
    return run.model_dump(include=fields) | {
        "state": listed.state,
        "awaits": run.awaits if listed.state == "running" else None,
        "subject": None if is_withdrawn else plain(listed.subject),
        "note": None if is_withdrawn else plain(listed.note),
        "call_count": listed.calls,
        "seconds": listed.seconds,
    }


def _names_a_run(text: str) -> bool:
    """Tell whether a text is the whole id of a run, or of a page in Prefect."""
    return bool(re.fullmatch(r"[0-9a-f]{12}", text) or PREFECT_ID.fullmatch(text))


def shown_run(visit: Visit, run_id: str) -> Run:
    """Return the run with this whole id, and note the id on the visit. Raise `NotFound` unless the run may be shown."""
    found = visit.service.workspace.index.runs_named(run_id) if _names_a_run(run_id) else []
    if not (found and _is_shown(visit, found[0])):
        raise NotFound(f"There is no run {run_id[:40]} that you may see.")
    visit.run = found[0].id
    return found[0]


def readable_run(visit: Visit, run_id: str) -> Run:
    """Return a run whose calls the reader may see. Raise `Withdrawn` if any withdrawal has reached the run."""
    visit.require_runs()
    run = shown_run(visit, run_id)
    if run.id in visit.service.library.withdrawn_runs() or visit.service.workspace.result(run).withdrawn:
        raise Withdrawn(f"Run {run.id} used data that was withdrawn.")
    return run


def list_runs(
    visit: Visit,
    limit: Limit = 20,
    offset: Offset = 0,
    q: Annotated[str, Field(description="Words of a run's script, collection, name or note.")] = "",
    state: Annotated[str, Field(description=f"One of {', '.join(run_list.STATES)}.")] = "",
    flow: Annotated[str, Field(description="A flow's name, as exec or index.")] = "",
    user: Annotated[str, Field(description="Who started the run.")] = "",
) -> dict[str, Any]:
    """List the runs of flows, the newest first, each with its script or collection, its note and its duration."""
    visit.require_runs()
    _page([], limit, offset)  # refuses a bad limit or offset before the catalog is asked
    if sum(map(len, (q, state, flow, user))) > collections.MOST_CHARACTERS:
        raise Refused(f"The filters may have {collections.MOST_CHARACTERS:,} characters in all.")
    visit.query = q or None
    workspace = visit.service.workspace
    wanted = RunFilter(text=q or None, state=state or None, flow=flow.strip() or None, user=user.strip() or None)
    end = min(offset, 10**9) + limit
    if wanted == RunFilter():
        runs = workspace.index.runs(end + 1)
        rows = run_list.described(workspace, [run for run in runs[offset:end] if _is_shown(visit, run)])
        has_more = len(runs) > end
    else:  # Hidden runs are dropped before the paging, which would otherwise tell what they match.
        found = (row for row in run_list.listed(workspace, None, wanted) if _is_shown(visit, row.run))
        matching = list(islice(found, end + 1))
        rows = matching[offset:end]
        has_more = len(matching) > end
    return {"runs": [_summary(visit, row) for row in rows], "next_offset": end if has_more else None}


def get_run(visit: Visit, run: RunId) -> dict[str, Any]:
    """Follow a run: its state, how many of its calls have ended, and at the end its summary and result.

    Its state is scheduled, running, interrupted, done, failed or cancelled. Ask again later while it has not ended.
    If it waits for a person's approval, awaits says whose.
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
            [listed] = run_list.described(workspace, [entry])
            return _summary(visit, listed) | {"subject": None, "note": None, "error": _own_error(visit, entry)}
    entry = shown_run(visit, run)
    result = workspace.result(entry)
    calls = dict[str, int]()
    for call in workspace.index.calls(entry.id):
        calls[call.state] = calls.get(call.state, 0) + 1
    # Until a run has ended, it may yet read restricted data, which its parameters would then name.
    parameters = _parameters(visit, entry) if is_own or _has_its_final_sensitivity(visit, entry) else {}
    [listed] = run_list.described(workspace, [entry])
    found = _summary(visit, listed) | {"parameters": parameters, "calls": calls, "error": entry.error}
    # The run's result and its error may quote the withdrawn data.
    if result.withdrawn or entry.id in visit.service.library.withdrawn_runs():
        return plain(found | {"error": None, "withdrawn": True})
    found |= {"result": decode(result.value), "summary": result.summary, "attention": result.attention}
    return plain(found | {"published": list(result.published.values())})


def _own_error(visit: Visit, run: Run) -> str | None:
    """Return why a restricted run failed, for the reader who started it. A run's entry holds no restricted text."""
    return None if run.id in visit.service.library.withdrawn_runs() else run.error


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
    runs = [shown_run(visit, run)] if run else [each for each in workspace.index.runs() if _is_shown(visit, each)]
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
    found: dict[str, Any] = {"total": len(rows), "rows": plain(views)}
    if run:
        found["hidden"] = sum(call.sensitivity == "restricted" for call in workspace.index.calls(runs[0].id))
    return found


def get_lineage(
    visit: Visit, of: Annotated[str, Field(description="A release, as papers@3, or a run's id.")]
) -> dict[str, Any]:
    """Trace what a release or a run was made from: its steps and sources, each after its inputs, with their digests."""
    visit.require_runs()
    workspace = visit.service.workspace
    if _names_a_run(of):
        subject = naming.of_run(workspace, shown_run(visit, of))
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
