"""The page of one call: why it failed, its curves, its files and the log of each attempt."""

import re
import shlex
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from fastapi import Request
from fastapi.responses import Response, StreamingResponse
from markupsafe import Markup

from arno.catalog import call_facts, conditions
from arno.catalog.calls import attempts_by_call, labelled_calls
from arno.catalog.report import report_page, study
from arno.catalog.report.report_contents import Chart
from arno.catalog.report.timing import ReportedCall
from arno.collection.search.messages import Message
from arno.encoding import decode
from arno.errors import Damaged, Withdrawn
from arno.namespace import tombstones, withheld
from arno.namespace.history import Attempt, Call, Run
from arno.namespace.jobs import Outcome, Status
from arno.namespace.layout import AttemptFolder
from arno.namespace.storage import Storage
from arno.portal import downloads, file_pages, rendering, result_files, run_history
from arno.portal.refusals import NotFound
from arno.portal.result_files import Offer
from arno.portal.visits import Visit
from arno.text import printable

LOG_BYTES = 100_000  # A page shows so much of the end of a log.
MOST_ATTEMPTS = 5
MOST_CURVES = 12


@dataclass(frozen=True)
class ShownCall:
    """A call that a reader may see, with its run."""

    run: Run
    call: Call
    label: str
    attempts: list[Attempt]

    @property
    def path(self) -> str:
        return path_of(self.call)

    @property
    def file_name(self) -> str:
        """The start of the name of a file that is downloaded from the call's page."""
        return re.sub(r"[^\w.=+-]+", "-", self.label).strip("-.")[:100] or "call"

    def offer(self, visit: Visit) -> Offer:
        """Return the call's files, and refuse a reader who may not read them."""
        visit.require_results()
        return result_files.of_call(visit, self.file_name, self.call, self.attempts)


def _name_of(call: Call) -> str:
    """Return the word that tells a call from the others of its run. A label would not do, since it may yet change."""
    return f"{call.key[:12]}-{call.occurrence}"


def path_of(call: Call) -> str:
    """Return the path of a call's page, without the portal's own address."""
    return f"/runs/{call.run}/calls/{_name_of(call)}"


def own_arguments(arguments: dict[str, Any] | None) -> dict[str, Any] | None:
    """Return a call's arguments without the two in which `arno exec` hands a command and its flags to its step."""
    if not arguments or "exec_flags" not in arguments:
        return arguments
    return {name: value for name, value in arguments.items() if name not in ("argv", "exec_flags")}


def find(visit: Visit, run_name: str, name: str) -> ShownCall:
    """Return a call of a run. Raise `NotFound` if it is restricted, and `Withdrawn` if a withdrawal reaches it."""
    workspace = visit.service.workspace
    run = run_history.readable_run(visit, run_name)
    for call, label in labelled_calls(workspace, run.id):
        if _name_of(call) == name and call.sensitivity != "restricted":
            [attempts] = attempts_by_call(workspace, run.id, [call])
            held = withheld.now(workspace.storage)
            for attempt in attempts:  # Another run may have made the attempt.
                tombstone = tombstones.find(workspace.storage, attempt.address)
                if held.covers_address(attempt.address) or (tombstone and tombstone.kind == "withdrawn"):
                    raise Withdrawn("This call used data that was withdrawn.")
            visit.digests = [call.output.digest] if call.output else []
            return ShownCall(run, call, label, attempts)
    raise NotFound(Message("This run has no such call that you may see."))


def page(request: Request, visit: Visit, shown: ShownCall) -> Response:
    """Return a call's page, which leaves out the logs and the files unless the reader may see results."""
    workspace = visit.service.workspace
    call = shown.call
    state: str = call.state
    if state == "running" and not workspace.index.is_alive(shown.run.id):
        state = "interrupted"
    row = call_facts.row(call, shown.label, call_facts.read(workspace, call, shown.attempts))
    arguments = row["arguments"] or {}
    argv = arguments.get("argv") if "exec_flags" in arguments else None
    row["arguments"] = own_arguments(arguments)
    facts: dict[str, dict[str, Any]] = {section: {} for section in conditions.SECTIONS}
    for section, name, value in conditions.cells(row):
        facts[section][name] = decode(value, repr)
    curves = study.curves_of(workspace, ReportedCall(shown.label, call, tuple(shown.attempts)), MOST_CURVES)
    newest_first = shown.attempts[::-1][:MOST_ATTEMPTS]
    return rendering.followed(
        request,
        visit,
        "call",
        shown=shown,
        state=state,
        seconds=row["seconds"],
        command=run_history.plain(shlex.join(map(str, argv))) if isinstance(argv, list) else None,
        facts=run_history.plain(facts, for_a_page=True),
        charts=[Markup(report_page.render("chart", Chart("", "", curve))) for curve in curves],
        attempts=[_attempt(workspace.storage, attempt, visit.sees_results) for attempt in newest_first],
        files=file_pages.listing(shown.offer(visit)) if visit.sees_results else None,
    )


def _attempt(storage: Storage, attempt: Attempt, with_log: bool) -> dict[str, Any]:
    """Return what a page shows of an attempt: its entry, its progress, and if allowed its traceback and its log."""
    folder = AttemptFolder(attempt.address)
    view: dict[str, Any] = {"entry": attempt, "progress": None, "traceback": "", "log": "", "is_cut": False}
    with suppress(Damaged):  # The log may still say what happened.
        if attempt.state == "live" and (status := Status.find(storage, folder.status)):
            view["progress"] = status.progress
        if with_log and (outcome := Outcome.find(storage, folder.outcome)):
            view["traceback"] = _legible(outcome.traceback or "")
    if with_log and (stat := storage.stat(folder.log)):
        start = max(0, stat.size - LOG_BYTES)
        view["log"] = _legible(storage.read(folder.log, start).decode(errors="replace"))
        view["is_cut"] = start > 0
    # Arno's own traceback only says that a program failed, and the program's is in the log.
    printed = view["log"].removesuffix(view["traceback"]).rstrip()
    if view["traceback"] and "ProgramFailed" in view["traceback"]:
        view["log"] = printed
        view["traceback"] = _last_traceback(printed)
    return view


def _legible(text: str) -> str:
    """Return printed text as a terminal would leave it, with only the last state of each progress bar."""
    lines = (line.rstrip("\r").rpartition("\r")[2] for line in text.split("\n"))
    return printable("\n".join(lines)).encode(errors="replace").decode().rstrip()


def _last_traceback(log: str) -> str:
    """Return a log from its last Python traceback on, or else its last lines."""
    start = log.rfind("Traceback (most recent call last):")
    lines = log[start:].splitlines()[-200:] if start >= 0 else log.splitlines()[-20:]
    return "\n".join(lines)


def log(visit: Visit, shown: ShownCall, number: int) -> Response:
    """Return the whole log of one of a call's attempts, as a download."""
    visit.require_results()
    storage = visit.service.workspace.storage
    for attempt in shown.attempts:
        address = AttemptFolder(attempt.address).log
        if attempt.number == number and (stat := storage.stat(address)):
            headers = downloads.headers(f"{shown.file_name}-{number}.log")
            return StreamingResponse(storage.chunks(address, stat.size), headers=headers, media_type="text/plain")
    raise NotFound(Message("There is no such file or folder."))
