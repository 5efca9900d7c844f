"""The beginning and the end of a run."""

import inspect
import itertools
import os
import secrets
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

from arno import labels
from arno.catalog import schema
from arno.encoding import Json, encode_result, refs_in
from arno.engine import futures
from arno.engine.runs import cancel, detaching, interrupts, summary
from arno.engine.runs.active_run import ActiveRun, current, entered
from arno.engine.runs.interrupts import Interrupts
from arno.engine.runs.launch_options import Launch, launch
from arno.engine.runs.package_checks import require_usable_packages
from arno.engine.runs.page import Page, withheld_message
from arno.engine.runs.private_text import ParameterTexts
from arno.engine.runs.starts import StartRecorder
from arno.engine.runs.tracebacks import own_traceback
from arno.engine.scheduler.loop import Scheduler
from arno.engine.workspace import Workspace
from arno.errors import ArnoError, Cancelled, Refused, Shareable, ShareableRefusal, choices
from arno.namespace import layout, portals, reads
from arno.namespace.history import Result, Run, RunState, presumed_reads
from arno.system.threads import start_thread

HEARTBEAT_SECONDS = 10
_LOG_SECONDS = 2


class _SubflowFailed(ArnoError):
    """Stands for the error of a subflow that has read restricted data, since Prefect would quote the real one."""

    def __init__(self, error: Exception) -> None:
        super().__init__(f"{type(error).__name__} in a subflow that has read restricted data.")
        self.restricted_traceback = "".join(traceback.format_exception(error))


def conduct(body: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], page: Page) -> Any:
    """Run a flow's body as a recorded run. A flow that another calls is part of the caller's run."""
    if outer := current.get():
        return _subflow(outer, lambda: body(*args, **kwargs))
    run, is_restricted = _open(body, args, kwargs, page)
    scheduler = Scheduler(run)
    with interrupts.counting() as presses, entered(run, scheduler), _watched(run):
        try:
            page.say(f"Run {run.id} of {run.entry.flow}, in project {run.entry.project}")
            if is_restricted:
                run.restrict()
            require_usable_packages(run, body)
            try:
                result = futures.resolve(body(*args, **kwargs))
                value = encode_result(result, "The flow's return value")
            except Exception as error:
                if not isinstance(error, TimeoutError):
                    scheduler.settle(quietly=True)  # The calls that are under way may finish, and are kept.
                raise
            scheduler.settle(quietly=False)
            run.check()
            scheduler.close()
            run.save_calls()
            run.record_start()
            if page.is_repeated:  # Before it was restarted, the run may have begun calls that it no longer needs.
                cancel.release_leases(run.workspace, run.id)
        except BaseException as error:
            with interrupts.ignoring_term():
                failure = _fail(run, scheduler, presses, error)
        else:
            _warn_of_unused_overrides(run)
            page.warnings |= dict.fromkeys(run.failures)
            said = summary.bounded(run.summary)
            attention = summary.bounded(run.attention)
            _close(run, "done", Result(value=value, summary=said, attention=attention))
            return result
    raise failure  # outside the handler, so that a restricted error is not chained to it


def _warn_of_unused_overrides(run: ActiveRun) -> None:
    """Warn of each word of `--on` or `--needs` that names no step of the run."""
    unused = (run.options.overrides.on.keys() | run.options.overrides.needs.keys()) - run.step_names
    if not unused:
        return
    calls = [(call.name, call.title or call.name) for call in run.workspace.index.calls(run.id)]
    for word in sorted(unused):
        if not any(labels.fits(word, *call) for call in calls):  # A reused call fits without having been placed.
            known = {label for name, label in calls if word.startswith(f"{name}[")} or {name for name, _ in calls}
            run.page.warn(f"--on or --needs names {word}, and the run had no such step. {choices(word, known)}")


def _subflow(run: ActiveRun, body: Callable[[], Any]) -> Any:
    """Run the body of a subflow. Once the run has read restricted data, hide the text of an error from Prefect."""
    try:
        return body()
    except Exception as error:
        if run.floor != "restricted" or isinstance(error, Shareable):
            raise
        failure = _SubflowFailed(error)
    raise failure


def _open(
    body: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], page: Page
) -> tuple[ActiveRun, bool]:
    """Record that a run has begun. Also tell whether it is restricted from its start."""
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
            name=options.asker.name or page.chosen_name,
            user="unauthenticated" if options.asker.served or page.served else workspace.user,
            started=time.time(),
            conversation=options.asker.conversation or os.environ.get("ARNO_CONVERSATION") or None,
            tool=options.asker.tool or os.environ.get("ARNO_TOOL") or None,
            rerun_of=options.replay.run if options.replay else None,
            withdrawals=options.withdrawals,
            sensitivity="restricted" if options.recorded and options.recorded.is_restricted else "internal",
        )
        entry = entry.model_copy(update=detaching.asker(workspace, page))
    entry = entry.model_copy(update=page.identity)
    page.open(entry.id, entry.project, entry.name)
    page.is_restricted = entry.sensitivity == "restricted"
    if options.replay:
        workspace.artifacts.staged |= options.replay.copied_sources
    run = ActiveRun(workspace, entry, options, page)
    recorder = _start_recorder(run, body, inspect.signature(body).bind(*args, **kwargs))
    workspace.index.start(entry)
    workspace.save_run(entry)
    options.run_id = entry.id
    if not earlier:
        workspace.trail.record(entry.event)
    elif options.resumes:
        run.record("resume", entry.id, detail=f"flow {entry.flow}, of {earlier.user}")
    else:
        run.record("resume", entry.id, user=workspace.user, detail=f"flow {entry.flow}, taken up by arno serve")
    if options.display.started:
        options.display.started(entry.id)
    return run, _is_plainly_restricted(run, recorder.parameters)


def _continued(workspace: Workspace, entry: Run, user: str) -> Run:
    """Return the entry of an earlier run as it is when `user` continues that run."""
    entry = reads.with_noted(workspace.storage, entry)
    known = entry.reads if entry.ended else presumed_reads(entry, workspace.index.calls(entry.id))
    pages = tuple(dict.fromkeys([*entry.earlier_prefect_ids, *filter(None, [entry.prefect_id])]))
    changes = {"state": "running", "ended": None, "error": None, "reads": known, "earlier_prefect_ids": pages}
    changes["awaits"] = None
    if user != entry.user:
        changes |= {"user": user, "earlier_users": (*entry.earlier_users, entry.user)}
    return entry.model_copy(update=changes)


def _left_by_serve(workspace: Workspace, page: Page) -> Run | None:
    """Return the run that this page had when `arno serve` was stopped, if there is one."""
    if not (page.served and page.is_repeated):
        return None
    runs = workspace.index.runs(None, schema.runs.c.state == "running")
    return next((run for run in runs if run.prefect_id == page.identity["prefect_id"] and not run.rerun_of), None)


def _start_recorder(run: ActiveRun, body: Callable[..., Any], bound: inspect.BoundArguments) -> StartRecorder:
    """Give the run its parameters' texts and the recorder of its start, and begin that record."""
    defaults = {name: parameter.default for name, parameter in bound.signature.parameters.items()}
    given = [value for name, value in bound.arguments.items() if not _is_default(value, defaults[name])]
    run.parameter_texts = ParameterTexts(given)
    bound.apply_defaults()
    recorder = StartRecorder(run, body, dict(bound.arguments))
    run.record_start_in = recorder.record
    run.save_driver_log = recorder.texts.save_log
    recorder.begin()
    return recorder


def _is_plainly_restricted(run: ActiveRun, parameters: dict[str, Json]) -> bool:
    """Tell whether a run's parameters or its declared files show that it is restricted, before it has done anything."""
    if parameters.get("sensitivity") == "restricted" or run.options.restricts_calls:
        return True
    return run.definitions.has_restricted_files or any(ref.sensitivity == "restricted" for ref in refs_in(parameters))


def _is_default(value: Any, default: Any) -> bool:
    """Tell whether a value is a string that equals its parameter's default. Any other type gives False."""
    return isinstance(value, str) and isinstance(default, str) and value == default


@contextmanager
def _watched(run: ActiveRun) -> Iterator[None]:
    """Keep the run's heartbeat and its driver's log, and notice a cancel from the command line or from Prefect's UI."""
    over = threading.Event()
    index = run.workspace.index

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

    def to_storage() -> None:
        while run.options.display.printed and not over.wait(_LOG_SECONDS):
            _save_driver_log(run)

    for watch in (from_catalog, from_page, to_storage):  # Each has its own thread, since any service may be away.
        start_thread(watch)
    try:
        yield
    finally:
        over.set()
        run.page.send()


def _fail(run: ActiveRun, scheduler: Scheduler, presses: Interrupts, error: BaseException) -> BaseException:
    """Stop the jobs of a run whose flow raised `error`, and record the run as failed or cancelled.

    Return the error that Prefect may see, which is a substitute if the real one may quote restricted data. Errors of
    the storage or the catalog along the way are ignored, so that they do not hide the first one.
    """
    presses.stopping()
    cancelled = run.page.is_stop(error) or isinstance(error, Cancelled) or run.cancelled.is_set()
    run.cancelled.set()
    if cancelled:
        run.page.say("Cancelling: stopping the run's jobs")
    scheduler.close()
    with suppress(ArnoError, OSError):  # the first error is the one to report
        cancel.release_leases(run.workspace, run.id, presses.are_repeated)
    text = "".join(traceback.format_exception(error))
    if isinstance(error, _SubflowFailed):
        text += error.restricted_traceback
    message = str(error) if isinstance(error, ArnoError) else f"{type(error).__name__}: {error}"
    if not cancelled:
        _restrict_if_it_may_have_missed_restricted_data(run)
    is_shareable = isinstance(error, Shareable)
    is_private = run.page.withholds(error) or (run.floor == "restricted" and not is_shareable)
    if is_private and not cancelled:
        message = withheld_message(error, run.id)
        if run.floor == "restricted" or run.page.is_nested:  # Otherwise it can only quote what its caller gave it.
            error = (ShareableRefusal if isinstance(error, Refused) else Shareable)(message)
    with suppress(ArnoError, OSError):
        run.record_start()
    with suppress(ArnoError, OSError):
        if cancelled:
            _close(run, "cancelled", Result())
            if not run.workspace.index.cancel_asked(run.id):  # `arno cancel` has recorded who asked
                user = run.entry.user if run.page.is_stop(error) and not run.page.served else "unauthenticated"
                run.record("cancel", run.id, user=user, detail=f"flow {run.entry.flow}, by a signal or from Prefect")
        else:
            _close(run, "failed", Result(error=None if is_shareable else text), message[:2000])
    if not (cancelled or is_private) and (trace := _traceback_of(error)):
        run.page.trace(trace)
    return error


def _restrict_if_it_may_have_missed_restricted_data(run: ActiveRun) -> None:
    """Restrict a run that failed before its first step, as on a mistyped path, if the project has restricted data.

    Do nothing if Prefect shows the parameters already. Errors are ignored, since the user may have no right to that
    zone.
    """
    if not (run.step_names or run.page.shows_parameters):
        with suppress(ArnoError, OSError):
            if not run.workspace.restrictions.is_empty:
                run.restrict()


def _traceback_of(error: BaseException) -> str:
    """Return the traceback to show for an error. Arno's own errors have none, except a step's, in a note."""
    return "\n".join(getattr(error, "__notes__", [])) if isinstance(error, ArnoError) else own_traceback(error)


def _save_driver_log(run: ActiveRun) -> None:
    """Store a detached driver's log. An error is ignored, so that the log never costs the run its result."""
    with suppress(ArnoError, OSError):
        run.save_driver_log()


def _close(run: ActiveRun, state: RunState, result: Result, error: str | None = None) -> None:
    """Store the result and the last state of a run, and give its page the summary.

    A result that holds a restricted Ref first makes the run restricted.
    """
    workspace = run.workspace
    if any(ref.sensitivity == "restricted" for ref in refs_in(result.value)):
        run.restrict()
    with run.lock:
        run.closed = True
    level = run.entry.sensitivity
    found = {"sources": tuple(run.sources), "published": run.published, "releases": run.releases}
    result = result.model_copy(update=found | {"logged": summary.bounded(run.logged)})
    name = run.entry.name or (None if run.is_restricted else run.page.pending_name)
    entry = run.entry.model_copy(
        update={"state": state, "ended": time.time(), "name": name, "error": error, "reads": dict(run.reads)}
    )
    workspace.keyring.save(workspace.storage, layout.run_result(workspace.root(level), run.id), result)
    _save_driver_log(run)  # Whoever follows the run stops reading once the catalog has its end.
    workspace.save_run(entry)
    workspace.index.save(entry)
    if entry.reads.keys() - run.outputs:
        with suppress(OSError):  # The notes only repeat the entry.
            reads.forget_noted(workspace.storage, run.id)
    run.notifier.ended(entry)
    _save_driver_log(run)  # The notice may have failed, and said so.
    said = summary.of_run(entry, result, list(run.page.warnings), run.reports)
    portal: str | None = None
    if level != "restricted":
        portal = workspace.site.portal.url or portals.running(workspace.storage)
    run.page.summary = replace(said, portal=portal, run=run.id)
