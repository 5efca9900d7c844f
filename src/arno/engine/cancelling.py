"""Giving up leases, and stopping the jobs that no other run needs."""

import logging
import time
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from arno.engine.workspace import Workspace
from arno.errors import ArnoError, Damaged, Refused
from arno.namespace.history import Attempt, Call, Run, presumed_reads
from arno.namespace.jobs import Outcome, Status
from arno.namespace.layout import AttemptFolder
from arno.patience import pauses

log = logging.getLogger("arno")


def figures(status: Status | None) -> dict[str, Any]:
    """What an attempt's entry takes from the worker's status."""
    return (
        {"started": status.started, "peak_memory": status.peak_memory, "checkpoints": status.checkpoints}
        if status
        else {}
    )


def stop(workspace: Workspace, attempt: Attempt) -> None:
    """By both routes: the marker reaches a worker that its scheduler has lost, or has not started yet."""
    workspace.storage.write(AttemptFolder(attempt.address).stop, b"")
    try:
        workspace.backend(attempt.target).cancel(attempt.job, attempt.handle)
    except ArnoError as error:
        log.warning("Job %s will stop by itself, as it could not be cancelled: %s", attempt.job, error)


def release(workspace: Workspace, calls: Iterable[Call]) -> None:
    """End calls. Jobs that they alone held are stopped, and given the time to save a checkpoint."""
    stopping = []
    for call in calls:
        if attempt := workspace.claims.release(call):
            stop(workspace, attempt)
            stopping.append(attempt)
        workspace.save_call(call)
    deadline = time.monotonic() + workspace.site.policy.stop_seconds + 10
    for attempt in stopping:
        folder = AttemptFolder(attempt.address)
        with suppress(Refused):
            for _ in pauses(deadline - time.monotonic(), longest=0.5):
                if workspace.backend(attempt.target).poll(attempt.job, attempt.handle).phase not in (
                    "queued",
                    "running",
                ):
                    break
        with suppress(Damaged):
            outcome = Outcome.find(workspace.storage, folder.outcome)
            attempt = attempt.model_copy(
                update=figures(outcome.status if outcome else Status.find(workspace.storage, folder.status))
            )
        workspace.index.save(attempt)
        workspace.save_attempt(attempt)


def release_leases(workspace: Workspace, run_id: str) -> None:
    running = [call for call in workspace.index.calls(run_id) if call.state == "running"]
    release(workspace, [call.model_copy(update={"state": "cancelled", "ended": time.time()}) for call in running])


def cancel(workspace: Workspace, run: Run) -> Run:
    """Cancel a run from outside. Its driver does the work if it can, and otherwise this process does."""
    index = workspace.index
    if run.state != "running":
        return run
    index.touch(run.id, cancel=True)
    for _ in pauses(workspace.site.policy.stop_seconds + 15, longest=0.3):
        if not index.is_alive(run.id):
            break
    release_leases(workspace, run.id)
    if (run := index.run(run.id)).state == "running":
        reads = presumed_reads(run, index.calls(run.id))
        workspace.save_run(run := run.model_copy(update={"state": "cancelled", "ended": time.time(), "reads": reads}))
        index.save(run)
    return run
