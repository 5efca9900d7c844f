"""The beginning and the end of a run."""

import inspect
import itertools
import os
import secrets
import subprocess
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import copy_context
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic_core import PydanticSerializationError, to_jsonable_python

from arno import labels
from arno.catalog import schema
from arno.code import libraries, variables
from arno.encoding import encode, encode_result, refs_in
from arno.engine import cancel, detaching, futures, interrupts, summary
from arno.engine.interrupts import Interrupts
from arno.engine.page import Page
from arno.engine.run import ActiveRun, Launch, current, entered, launch
from arno.engine.scheduler import Scheduler
from arno.engine.tracebacks import own_traceback
from arno.engine.variables import texts_in
from arno.engine.workspace import Workspace
from arno.errors import ArnoError, Cancelled, Refused, choices
from arno.namespace import layout, portals
from arno.namespace.history import Git, Result, Run, RunState, Start, presumed_reads
from arno.values import highest
from arno.version import __version__

HEARTBEAT_SECONDS = 10


def conduct(body: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], page: Page) -> Any:
    """Run a flow's body as a recorded run. A flow that another calls is part of the caller's run."""
    if outer := current.get():
        return _subflow(outer, lambda: body(*args, **kwargs))
    run = _open(body, args, kwargs, page)
    scheduler = Scheduler(run)
    with interrupts.counting() as presses, entered(run, scheduler), _watched(run):
        try:
            page.say(f"Run {run.id} of {run.entry.flow}, in project {run.entry.project}")
            try:
                result = futures.resolve(body(*args, **kwargs))
                value = encode_result(result, "The flow's return value")
            except Exception as error:
                if not isinstance(error, TimeoutError):
                    scheduler.settle(quietly=True)  # what is under way may finish, and is kept
                raise
            scheduler.settle(quietly=False)
            run.check()
            scheduler.close()
            run.save_calls()
            run.record_start()
            if page.is_repeated:  # its earlier self may have begun calls that the data no longer needs
                cancel.release_leases(run.workspace, run.id)
        except BaseException as error:
            with interrupts.ignoring_term():
                failure = _fail(run, scheduler, presses, error)
        else:
            _warn_of_unused_overrides(run)
            page.warnings |= dict.fromkeys(run.failures)
            said, attention = summary.bounded(run.summary), summary.bounded(run.attention)
            _close(run, "done", Result(value=value, summary=said, attention=attention))
            return result
    raise failure  # outside the handler, so that a restricted error is not chained to it


def _warn_of_unused_overrides(run: ActiveRun) -> None:
    if not (unused := (run.options.on.keys() | run.options.needs.keys()) - run.step_names):
        return
    calls = [(call.name, call.title or call.name) for call in run.workspace.index.calls(run.id)]
    for word in sorted(unused):
        if not any(labels.fits(word, *call) for call in calls):  # one that was reused has asked for no place
            known = {label for name, label in calls if word.startswith(f"{name}[")} or {name for name, _ in calls}
            run.page.warn(f"--on or --needs names {word}, and the run had no such step. {choices(word, known)}")


def _subflow(run: ActiveRun, body: Callable[[], Any]) -> Any:
    try:
        return body()
    except Exception as error:
        if run.floor != "restricted" or isinstance(error, Cancelled) or getattr(error, "step", None):
            raise
        failure = ArnoError(f"{type(error).__name__} in a subflow that has read restricted data.")
        failure.withheld = "".join(traceback.format_exception(error))  # type: ignore[attr-defined]
    raise failure


def _open(body: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], page: Page) -> ActiveRun:
    options = launch.get() or Launch()
    workspace = Workspace(options.site, patient=True)
    earlier = workspace.index.run(options.resumes.id) if options.resumes else _left_by_serve(workspace, page)
    if earlier:
        entry = _continued(workspace, earlier, workspace.user if options.resumes else earlier.user)
    else:
        entry = Run(
            id=secrets.token_hex(6),
            project=workspace.site.project,
            flow=page.name or body.__name__,
            name=options.name or page.chosen_name,
            user="unauthenticated" if options.served or page.served else workspace.user,
            started=time.time(),
            conversation=options.conversation or os.environ.get("ARNO_CONVERSATION") or None,
            tool=options.tool or os.environ.get("ARNO_TOOL") or None,
            rerun_of=options.replay.run if options.replay else None,
            withdrawals=options.withdrawals,
        )
        entry = entry.model_copy(update=detaching.asker(workspace, page))
    entry = entry.model_copy(update=page.identity)
    page.open(entry.id, entry.project, entry.name)
    run = ActiveRun(workspace, entry, options, page)
    if not options.resumes:
        bound = inspect.signature(body).bind(*args, **kwargs)
        bound.apply_defaults()
        run.record_start = _start_recorder(run, body, dict(bound.arguments))
        run.record_start()
    workspace.index.start(entry)
    workspace.save_run(entry)
    options.run_id = entry.id
    if not earlier:
        workspace.trail.record(entry.event)
    elif options.resumes:
        run.record("resume", entry.id, detail=f"flow {entry.flow}, of {earlier.user}")
    else:
        run.record("resume", entry.id, user=workspace.user, detail=f"flow {entry.flow}, taken up by arno serve")
    return run


def _continued(workspace: Workspace, entry: Run, user: str) -> Run:
    reads = entry.reads if entry.ended else presumed_reads(entry, workspace.index.calls(entry.id))
    pages = tuple(dict.fromkeys([*entry.earlier_prefect_ids, *filter(None, [entry.prefect_id])]))
    changes = {"state": "running", "ended": None, "error": None, "reads": reads, "earlier_prefect_ids": pages}
    if user != entry.user:
        changes |= {"user": user, "earlier_users": (*entry.earlier_users, entry.user)}
    return entry.model_copy(update=changes)


def _left_by_serve(workspace: Workspace, page: Page) -> Run | None:
    """The run that this page had when `arno serve` was stopped."""
    if not (page.served and page.is_repeated):
        return None
    runs = workspace.index.runs(None, schema.runs.c.state == "running")
    return next((run for run in runs if run.prefect_id == page.identity["prefect_id"] and not run.rerun_of), None)


def _start_recorder(run: ActiveRun, body: Callable[..., Any], arguments: dict[str, Any]) -> Callable[[], None]:
    """Gives a function that records the run's start, and records it anew if a step has more files or variables."""
    workspace, root, parameters = run.workspace, run.workspace.root("internal"), {}
    for name, value in arguments.items():
        try:
            parameters[name] = encode(value, name)
        except Refused:
            with suppress(Refused, PydanticSerializationError):  # a Path, a date or a model is read back by its type
                parameters[name] = encode(to_jsonable_python(value), name)
    covered, folder = (-1, -1), os.getcwd()
    available = run.variables.available()

    def record() -> None:
        nonlocal covered
        with run.lock:
            if covered == (len(run.definitions.declared), len(run.variables.named)):
                return
            function, snapshot, top = run.definitions.of_flow(body, root)
            named = run.definitions.variables_named_anywhere(available)
            run.variables.use(named | variables.named_in_texts(texts_in(parameters), available), available)
            covered = len(run.definitions.declared), len(run.variables.named)
            start = Start(
                id=run.id,
                flow=run.entry.flow,
                function=function,
                code=snapshot,
                folder=folder,
                code_folder=_code_folder(run.options, top),
                parameters=parameters,
                unrecorded=tuple(arguments.keys() - parameters.keys()),
                on=run.options.on,
                needs=run.options.needs,
                libraries=libraries.installed() | {"arno": __version__},
                variables={name: available[name] for name in run.variables.named if name in available},
                git=_git(top / snapshot.folder if top and snapshot and not run.options.copied_from else Path(folder)),
            )
            workspace.keyring.save(workspace.storage, layout.run_start(root, run.id), start)

    return record


def _code_folder(options: Launch, top: Path | None) -> str | None:
    """Where the user keeps the code, which may have been run from a copy."""
    if options.recorded:
        return options.recorded.code_folder
    if top and options.copied_from and options.code_folder:
        return os.path.normpath(Path(options.copied_from, os.path.relpath(top, options.code_folder)))
    return str(top) if top else None


def _git(folder: Path) -> Git | None:
    with suppress(OSError, subprocess.SubprocessError):
        query = ["git", "-C", str(folder), "--no-optional-locks", "status", "--porcelain=v2", "--branch", "-uno"]
        lines = subprocess.run(query, capture_output=True, errors="replace", check=True, timeout=10).stdout.splitlines()
        if (commit := lines[0].split()[-1]) != "(initial)":
            return Git(commit=commit, dirty=any(not line.startswith("#") for line in lines))
    return None


@contextmanager
def _watched(run: ActiveRun) -> Iterator[None]:
    """Keep the run's heartbeat, and notice a cancel from the command line or from Prefect's UI."""
    over, index = threading.Event(), run.workspace.index

    def from_catalog() -> None:
        beat = time.monotonic()
        while not over.wait(0.5):
            with suppress(ArnoError):
                if index.cancel_asked(run.id):
                    run.cancelled.set()
                if time.monotonic() - beat > HEARTBEAT_SECONDS:
                    index.touch(run.id, heartbeat=time.time())
                    beat = time.monotonic()

    def from_page() -> None:
        for pause in itertools.chain([0.5], itertools.repeat(2)):
            if over.wait(pause):
                return
            run.page.send()
            if run.page.is_cancelled():
                run.cancelled.set()

    for watch in (from_catalog, from_page):  # apart, since either service may be away
        threading.Thread(target=copy_context().run, args=[watch], daemon=True).start()
    try:
        yield
    finally:
        over.set()
        run.page.send()


def _fail(run: ActiveRun, scheduler: Scheduler, presses: Interrupts, error: BaseException) -> BaseException:
    """End a run that raised, and give what Prefect may see of the error."""
    presses.stopping()
    cancelled = run.page.is_stop(error) or isinstance(error, Cancelled) or run.cancelled.is_set()
    run.cancelled.set()
    if cancelled:
        run.page.say("Cancelling: stopping the run's jobs")
    scheduler.close()
    with suppress(ArnoError, OSError):  # the first error is the one to report
        cancel.release_leases(run.workspace, run.id, presses.are_repeated)
    text = "".join(traceback.format_exception(error)) + getattr(error, "withheld", "")
    message = str(error) if isinstance(error, ArnoError) else f"{type(error).__name__}: {error}"
    # What a step or a cancel raises has been made safe to show already.
    if run.floor == "restricted" and not cancelled and not getattr(error, "step", None):
        message = f"{type(error).__name__} in a flow that has read restricted data. See: arno logs {run.id}"
        error = (Refused if isinstance(error, Refused) else ArnoError)(message)
    with suppress(ArnoError, OSError):
        if cancelled:
            _close(run, "cancelled", Result())
            if not run.workspace.index.cancel_asked(run.id):  # `arno cancel` has recorded who asked
                user = run.entry.user if run.page.is_stop(error) and not run.page.served else "unauthenticated"
                run.record("cancel", run.id, user=user, detail=f"flow {run.entry.flow}, by a signal or from Prefect")
        else:
            _close(run, "failed", Result(error=None if getattr(error, "step", None) else text), message[:2000])
    if not cancelled and (trace := _traceback_of(error)):
        run.page.trace(trace)
    return error


def _traceback_of(error: BaseException) -> str:
    """Arno's own errors have none, except that of a step's code, in a note."""
    return "\n".join(getattr(error, "__notes__", [])) if isinstance(error, ArnoError) else own_traceback(error)


def _close(run: ActiveRun, state: RunState, result: Result, error: str | None = None) -> None:
    workspace = run.workspace
    with run.lock:
        run.closed = True
    named = [*refs_in(result.value), *(pin.ref for pin in run.sources)]
    level = highest(["internal", run.floor, *(each.sensitivity for each in named)])
    result = result.model_copy(
        update={"sources": tuple(run.sources), "published": run.published, "releases": run.releases}
    )
    entry = run.entry.model_copy(
        update={"state": state, "ended": time.time(), "sensitivity": level, "error": error, "reads": dict(run.reads)}
    )
    workspace.keyring.save(workspace.storage, layout.run_result(workspace.root(level), run.id), result)
    workspace.save_run(entry)
    workspace.index.save(entry)
    said = summary.of_run(entry, result, list(run.page.warnings), run.reports)
    portal = None if level == "restricted" else workspace.site.portal.url or portals.running(workspace.storage)
    run.page.summary = replace(said, portal=portal, run=run.id)
