"""The error that a failed call raises in its flow."""

import re
import shlex
from contextlib import suppress

from arno.engine.workspace import Workspace
from arno.errors import (
    ArnoError,
    BadResult,
    CallFailed,
    Damaged,
    Refused,
    Shareable,
    ShareableRefusal,
    StepFailed,
    as_shareable,
    is_disk_full,
)
from arno.namespace.history import Attempt
from arno.namespace.jobs import Outcome
from arno.namespace.layout import AttemptFolder
from arno.namespace.sources import SourceChanged
from arno.system import host
from arno.system.waiting import Away
from arno.values import Level, counted, show_size
from arno.worker.step_errors import ProgramFailed

_CAUSES = {
    "disk": "a disk is full, so nothing was committed. Free space in the zone or in the target's workdir",
    "memory": "it ran out of memory, and no target has more",
    "gpu_memory": "it ran out of GPU memory, and no target has a larger GPU",
    "timeout": "it ran past the time limit with no new checkpoint, and no target allows longer",
    "lacking": "it kept needing more of your files, one after another. Pass them as an input",
    "overdue": "it ran past its timeout_minutes, and was stopped",
}
_ERROR_OF_RANK = re.compile(r"\[rank\d+\]: [\w.]+(Error|Exception)\b")
_REPEATED = {"interrupted": "it was stopped", "cancelled": "it was stopped", "lost": "its job was lost"}


def _last_line_first(said: str | None) -> str:
    """Return the last line of what a job said, which usually names the cause, followed by all of it if there is more.

    The summary of a map shows only the first line of each error.
    """
    earlier, _, last = str(said).strip().rpartition("\n")
    return f"{last}\nIt printed:\n{earlier}\n{last}" if earlier else last


def _last_words(lines: list[str]) -> str:
    """Return a sentence, after a space, with the telling line of a failed program's log, or "" if it has none.

    Under torchrun that is the first error of any rank, since the other ranks then fail for want of that one.
    """
    if first_error := next(filter(_ERROR_OF_RANK.match, lines), None):
        return f" The first error was: {first_error.strip()[:300]}"
    return f" It last printed: {lines[-1].strip()[:300]}" if lines else ""


def failure_of(
    workspace: Workspace, attempt: Attempt, sensitivity: Level, label: str, run: str, is_command: bool
) -> ArnoError:
    """Build the error for a failed attempt from the worker's outcome and log, with the commands that help next.

    The error of a restricted call quotes neither the worker's message, nor the traceback, nor the log.
    """
    folder = AttemptFolder(attempt.address)
    outcome = None
    with suppress(Damaged):
        outcome = Outcome.find(workspace.storage, folder.outcome)
    shown = outcome if sensitivity != "restricted" else None
    log = workspace.storage.stat(folder.log)
    end = (
        workspace.storage.read(folder.log, max(0, log.size - 40_000)).decode(errors="replace") if log and shown else ""
    )
    is_programs = bool(outcome and outcome.error_type == ProgramFailed.__name__)
    if cause := _CAUSES.get(attempt.state):
        cause += f" (it was seen using {show_size(attempt.peak_memory)})" if attempt.state == "memory" else ""
    elif cause := _REPEATED.get(attempt.state):
        cause += " again and again"
        cause += f" ({counted(attempt.number, 'attempt')}; last: {attempt.detail})" if attempt.detail else ""
    elif attempt.state == "barred":
        cause = f"{attempt.detail} No other target can take it."
    elif not outcome:
        cause = f"its job, in the environment {attempt.env}, did not start: {_last_line_first(attempt.detail)}"
        cause += "\nSee: arno site check"
    elif not shown:
        cause = f"{outcome.error_type}; the details are restricted"
    elif is_programs:
        said = end.removesuffix(shown.traceback or "").strip().splitlines()
        cause = str(shown.message) + _last_words(said)
    else:
        cause = f"{shown.error_type}: {shown.message}" if attempt.state == "error" else str(shown.message)
    refused = attempt.state == "refused"
    if not refused:
        lines = [f"{label} failed on {attempt.target}: {cause}"]
    elif outcome and outcome.error_type == BadResult.__name__:
        lines = [f"{label} ran, but its result cannot be kept: {cause}"]
    else:
        lines = [f"{label} refused its input: {cause}"]
    if outcome and not refused and workspace.storage.stat(folder.partial.manifest):
        lines.append(f"For the files that it had written: arno get {run} {shlex.quote(label)}")
    if outcome and attempt.state == "error":
        lines.append(f"To repeat it here, in a debugger: arno debug {run} {shlex.quote(label)}")
    if (log or outcome) and not (refused and shown):
        lines.append(f"Its log: {workspace.storage.uri(folder.log)}")
    error = (ShareableRefusal if refused else CallFailed)("\n".join(lines))
    if (
        shown
        and shown.traceback
        and not (is_programs and is_command)
        and attempt.state in ("error", "memory", "gpu_memory")
    ):
        error.add_note(shown.traceback.rstrip())
    return error


def safe_to_show(error: BaseException, step: str, sensitivity: Level) -> BaseException:
    """Return what may be said of a call's error outside the zone of that call."""
    if isinstance(error, Shareable) or not (sensitivity == "restricted" or isinstance(error, OSError)):
        safe = error
    elif isinstance(error, OSError) and is_disk_full(error):
        full = OSError() if sensitivity == "restricted" else error  # the file's name may be restricted
        safe = StepFailed(f"{step} failed. {host.no_space(full)}")
    elif sensitivity != "restricted":
        safe = StepFailed(f"{step} failed: {error}")
    elif type(error) in (Refused, Away, SourceChanged):
        safe = error  # These errors name no restricted file or value.
    else:
        safe = StepFailed(f"{step} failed with {type(error).__name__}; the details are restricted.")
    return as_shareable(safe) if isinstance(safe, ArnoError) else safe
