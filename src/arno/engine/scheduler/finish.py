"""Finishing calls that have reached a final state: saving their rows, telling the user, and ending their futures."""

import time
from contextlib import suppress

from arno.catalog import call_facts
from arno.engine.futures import listed
from arno.engine.runs import cancel
from arno.engine.runs.active_run import ActiveRun
from arno.engine.scheduler.board import LARGE, Board, Group, ScheduledCall
from arno.engine.scheduler.call_states import FINAL, State
from arno.engine.scheduler.failure import failure_of, safe_to_show
from arno.errors import ArnoError, CallFailed, StepFailed
from arno.namespace.jobs import Progress


def finish(run: ActiveRun, board: Board) -> list[ScheduledCall]:
    """Record and report the calls that have reached a final state, end their futures, and return the calls.

    A call that is cancelled with its run keeps its lease, since the run gives up all such leases at once. If the calls
    cannot be recorded, all their futures get an error, even where there is a result.
    """
    works = sorted(board.take(*FINAL), key=lambda work: work.position)
    errors = {work: _error_of(run, work) for work in works if not work.call.output}
    for work in works:
        if work.entry and (work.is_given_up or work.call.state is not State.CANCELLED):
            error = str(errors[work])[:2000] if work in errors else None
            work.amend_row(state=work.call.state.name.lower(), output=work.call.output, error=error, ended=time.time())
    try:
        if any(work.call.output and work.sensitivity == "restricted" for work in works):
            run.restrict()  # A result that is reused may be more sensitive than the call's inputs.
        _record(run, [work for work in works if work.entry and work.entry.ended])
    except (ArnoError, OSError) as error:  # a result that the run cannot account for is not passed on
        errors = {work: errors.get(work) or safe_to_show(error, work.name, work.sensitivity) for work in works}
    try:
        for work in works:
            _tell(run, work, errors.get(work))
        for group in {work.group for work in works if work.group.task}:
            _summarise(run, group)
    finally:  # these calls have left the board, so nothing else would end the flow's wait for them
        for work in works:
            _end_future(run, work, errors.get(work))
    return works


def _end_future(run: ActiveRun, work: ScheduledCall, error: BaseException | None) -> None:
    """Give a call's future the error, or else the output, which is also added to the run's outputs."""
    work.future.on_cancel = _nothing  # The future may be kept long after the call.
    if work.group.task:  # The attempts of a large map would take a third of the driver's memory.
        work.future.attempt = None
    if error:
        work.future.outcome.set_exception(error)
    elif work.call.output:
        run.outputs.add(work.call.output.address)
        work.future.reused = work.call.state is State.REUSED
        work.future.outcome.set_result(work.call.output)


def _nothing() -> None:
    pass


def _error_of(run: ActiveRun, work: ScheduledCall) -> BaseException:
    """Return the error that a call without a result raises in the flow: one already known, or the attempt's."""
    if error := work.call.error:
        is_own = work.entry and work.call.state is State.FAILED  # The error is not that of an earlier call.
        return safe_to_show(error, work.label, work.sensitivity) if is_own else error
    with suppress(ArnoError, OSError):
        is_command = work.group.definition.is_command
        return failure_of(run.workspace, work.attempt, work.sensitivity, work.label, run.id, is_command)
    return CallFailed(f"{work.label} failed on {work.attempt.target} ({work.attempt.state}).")


def _record(run: ActiveRun, works: list[ScheduledCall]) -> None:
    """Save finished calls to the catalog. Release those with no result, and stop the jobs that only they held."""
    run.note(work.row for work in works)
    results = [work for work in works if work.call.output]
    run.workspace.index.save_calls([work.row for work in results], [call_facts.stored(w.row, w.facts) for w in results])
    attempts, _ = cancel.release(run.workspace, [work.row for work in works if not work.call.output])
    run.workspace.storage.each(run.workspace.save_attempt, attempts)


def _tell(run: ActiveRun, work: ScheduledCall, error: BaseException | None) -> None:
    """Count a finished call in its group, and show how it ended unless it is part of a large map."""
    group = work.group
    state = work.call.state
    if isinstance(error, ArnoError) and work.entry and state is State.FAILED:
        error.label = work.label
    group.ended[State.FAILED if error and state is not State.CANCELLED else state] += 1
    if error and state is not State.CANCELLED:
        group.failures[work.item] = error
    if state is State.FAILED and work.entry and len(group.failures) <= LARGE:  # in case the flow goes on regardless
        run.failures.append(str(error).partition("\n")[0])
    if group.task:
        return
    if not error:
        run.results += 1
        took = (work.row.ended or time.time()) - work.row.started  # The run's table shows the same span.
        origin = work.task.computed_by
        how = f"done in {took:.1f} s" if state is State.DONE else f"reused from run {origin}"
        total = run.options.display.expected_calls
        work.task.say(f"{work.task.name}: {how}" + (f" ({run.results}/{total} steps)" if total else ""))
    work.task.end(error)


def _summarise(run: ActiveRun, group: Group) -> None:
    """Show the progress of a large map, and at its end what became of its calls."""
    assert group.task
    name = group.task.name
    ended = sum(group.ended.values())
    counts = ", ".join(f"{group.ended[state]:,} {state.name.lower()}" for state in State if group.ended.get(state))
    progress = Progress(done=ended, total=group.size, message=f"calls ({counts})")
    group.task.progress(progress)
    if run.options.display.progress:
        run.options.display.progress(str(id(group)), name, progress if ended < group.size else None)
    if ended < group.size:
        return
    summary = f"{name}: {group.size:,} calls in {time.time() - group.started:.1f} s: {counts}"
    group.task.say(summary)
    if group.failures:
        group.task.failed(group.failures)
        run.failures.append(summary)
    failure = StepFailed("\n".join([summary, *listed(group.failures)])) if group.failures else None
    group.task.end(run.cancellation if group.ended.get(State.CANCELLED) else failure)
