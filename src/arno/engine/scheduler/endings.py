"""What becomes of a call whose attempt gave no result."""

from arno.engine.keys import arguments
from arno.engine.runs.active_run import ActiveRun
from arno.engine.scheduler import retry
from arno.engine.scheduler.board import Board, ScheduledCall
from arno.engine.scheduler.call_states import Ended, State
from arno.namespace.history import Attempt
from arno.placement import learning
from arno.values import show_size


def end_attempt(run: ActiveRun, board: Board, work: ScheduledCall, attempt: Attempt) -> None:
    """Move a call on after an attempt that gave no result, and warn the user if the call is tried again.

    A call that ran out of memory or time asks for more, and one that a target barred asks for another target. There is
    no warning for an attempt that was never started, or that only lacked something.
    """
    larger = None
    if attempt.state in (*retry.OUTGROWN, "barred") and not retry.continues(attempt):
        request = work.request or arguments.declared(run, work.group.step, work.arguments, work.sensitivity, work.label)
        larger = learning.after(request, run.workspace.site, attempt)
    board.move(work, Ended(attempt, larger))
    if work.call.state is not State.CLAIMED or attempt.state in ("unstarted", "lacking"):
        return
    if attempt.state == "barred":
        return work.task.warn(f"{work.task.name} leaves {attempt.target} for another target. {attempt.detail}")
    more = f" with {show_size(getattr(larger.needs, attempt.state))}" if larger and attempt.state != "timeout" else ""
    later = f" in {work.call.pause:g} s" if work.call.pause >= 1 else ""
    ended = f"attempt {attempt.number} on {attempt.target} ended ({attempt.state})"
    work.task.warn(f"{work.task.name}: {ended}; trying again{more}{later}")
