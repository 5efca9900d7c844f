"""The error that a step's last attempt becomes."""

from contextlib import suppress

from arno.engine.workspace import Workspace
from arno.errors import ArnoError, Damaged, Refused, StepFailed
from arno.namespace.history import Attempt
from arno.namespace.jobs import Outcome
from arno.namespace.layout import AttemptFolder
from arno.values import Level, counted, show_size

_CAUSES = {
    "disk": "a disk is full, so nothing was committed. Free space in the zone or in the target's workdir",
    "memory": "it ran out of memory, and no target has more",
    "gpu_memory": "it ran out of GPU memory, and no target has a larger GPU",
    "timeout": "it ran past the time limit with no new checkpoint, and no target allows longer",
    "interrupted": "it was stopped again and again",
    "cancelled": "it was stopped again and again",
    "lost": "its job was lost again and again",
}


def failure_of(workspace: Workspace, attempt: Attempt, sensitivity: Level) -> ArnoError:
    folder, outcome = AttemptFolder(attempt.address), None
    with suppress(Damaged):
        outcome = Outcome.find(workspace.storage, folder.outcome)
    shown = outcome if sensitivity != "restricted" else None
    if cause := _CAUSES.get(attempt.state):
        cause += f" (it was seen using {show_size(attempt.peak_memory)})" if attempt.state == "memory" else ""
        cause += (
            f" ({counted(attempt.number, 'attempt')}; last: {attempt.detail})"
            if "again" in cause and attempt.detail
            else ""
        )
    elif not outcome:
        cause = f"its job, in the environment {attempt.env}, did not start: {attempt.detail}\nSee: arno site check"
    elif not shown:
        cause = f"{outcome.error_type}; the details are restricted"
    else:
        cause = f"{shown.error_type}: {shown.message}" if attempt.state == "error" else str(shown.message)
    refused = attempt.state == "refused"
    lines = [
        f"{attempt.step} refused its input: {cause}"
        if refused
        else f"{attempt.step} failed on {attempt.target}: {cause}"
    ]
    if workspace.storage.stat(folder.log) or outcome:
        lines.append(f"Its log: {workspace.storage.uri(folder.log)}")
    error = (Refused if refused else StepFailed)("\n".join(lines))
    error.step = attempt.step
    if shown and shown.traceback and attempt.state in ("error", "memory", "gpu_memory"):
        error.add_note(shown.traceback.rstrip())
    return error
