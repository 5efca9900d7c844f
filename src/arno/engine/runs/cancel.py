"""Giving up leases, and stopping the jobs that no other run needs."""

import logging
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress

from arno.backends.protocol import JobId
from arno.engine.scheduler import worker_reports
from arno.engine.scheduler.board import Delivered
from arno.engine.workspace import Workspace
from arno.errors import ArnoError, Refused
from arno.namespace.audit import Event
from arno.namespace.history import Attempt, Call, Run, presumed_reads
from arno.namespace.layout import JobFolder
from arno.namespace.reads import with_noted
from arno.system.waiting import pauses

log = logging.getLogger("arno")
Stopped = tuple[str, JobId, JobFolder]  # a stopped job's target, id and folder


def _by_target(jobs: Sequence[Stopped]) -> dict[str, list[JobId]]:
    """Group the ids of jobs by the name of each job's target."""
    found = defaultdict(list)
    for target, job, _ in jobs:
        found[target].append(job)
    return found


def stop_jobs(workspace: Workspace, jobs: Sequence[Stopped]) -> None:
    """Cancel jobs, and write a stop marker for each, which reaches even a worker that its scheduler has lost.

    A target that cannot cancel its jobs only gives a warning, since the marker stops them too.
    """
    for target, ids in _by_target(jobs).items():
        try:
            workspace.backend(target).cancel(ids)
        except ArnoError as error:
            settings = workspace.site.targets.get(target)
            is_staged = settings and settings.staged
            fate = f"runs on until Arno next sends a job to {target}" if is_staged else "will stop by itself"
            log.warning("Job %s %s, as it could not be cancelled: %s", ids[0].name, fate, error)
    workspace.storage.each(lambda job: workspace.storage.write(job[2].stop, b""), jobs)


def release(workspace: Workspace, calls: Sequence[Call]) -> tuple[list[Attempt], list[Stopped]]:
    """End calls in the catalog, and stop the jobs that no other call needs.

    Return the attempts that were given up, and the jobs that were stopped.
    """
    attempts = workspace.claims.release(calls)
    wanted = workspace.claims.live_jobs() if attempts else set()
    jobs = {each.job: (each.target, JobId(each.job, each.handle), each.job_folder) for each in attempts}
    stopped = [job for name, job in jobs.items() if name not in wanted]
    stop_jobs(workspace, stopped)
    return attempts, stopped


def wait_for_checkpoints(
    workspace: Workspace, attempts: list[Attempt], jobs: list[Stopped], impatient: Callable[[], bool] = bool
) -> None:
    """Wait while stopped jobs save their checkpoints, and then record what each attempt's worker last reported.

    The wait ends ten seconds after the site's `stop_seconds`, or as soon as `impatient` returns true. It lasts longer
    while a checkpoint is on its way back from a staged target.
    """
    deadline = time.monotonic() + workspace.site.policy.stop_seconds + 10
    for target, ids in _by_target(jobs).items():
        with suppress(Refused):
            said = {""}
            for _ in pauses(longest=0.5):
                states = [] if impatient() else workspace.backend(target).poll(ids)
                for news in {state.transfer for state in states} - said:
                    said.add(news)
                    log.info("Arno %s", news)
                is_late = time.monotonic() > deadline and not any(state.is_moving for state in states)
                if is_late or not any(state.phase in ("queued", "running") for state in states):
                    break
                time.sleep(workspace.backend(target).poll_pause(len(ids), 0) / 4)

    def record(attempt: Attempt) -> Attempt:
        word = worker_reports.last_word(workspace.storage, attempt)
        outcome = word.outcome if isinstance(word, Delivered) else word
        status = None if outcome else worker_reports.status_of(workspace.storage, attempt)
        attempt = attempt.model_copy(update=worker_reports.figures(status, outcome))
        workspace.save_attempt(attempt)
        return attempt

    for attempt in workspace.storage.each(record, attempts):
        if attempt.started:
            workspace.index.save(attempt)


def release_leases(workspace: Workspace, run_id: str, impatient: Callable[[], bool] = bool) -> None:
    """Record a run's running calls as cancelled, stop the jobs that no other run needs, and await checkpoints.

    The wait ends early once `impatient` returns true.
    """
    ending = {"state": "cancelled", "ended": time.time(), "output": None}
    calls = workspace.index.calls(run_id)
    running = [call.model_copy(update=ending) for call in calls if call.state == "running"]
    attempts, jobs = release(workspace, running)
    # Every call is saved, since a driver that was killed may have left its last calls only in the catalog.
    workspace.save_calls(run_id, [*(call for call in calls if call.state != "running"), *running])
    wait_for_checkpoints(workspace, attempts, jobs, impatient)


def cancel(workspace: Workspace, run: Run) -> Run:
    """Cancel a run from outside its driver, and return the run's entry as it then stands.

    A run that has ended is returned unchanged. Otherwise the cancel goes into the audit trail, and a living driver is
    given time to stop the run. If the run is still running after that, this process stops the jobs itself.
    """
    index = workspace.index
    if run.state != "running":
        return run
    # The event is recorded first, so that only someone who may write the project's storage can cancel a run.
    workspace.trail.record(Event.now("cancel", run.id, run=run.id, detail=f"flow {run.flow}, of {run.user}"))
    index.touch(run.id, cancel=True)
    for _ in pauses(workspace.site.policy.stop_seconds + 15, longest=0.3):
        if not index.is_alive(run.id):
            break
    if (run := index.run(run.id)).state == "running":
        release_leases(workspace, run.id)
        reads = presumed_reads(with_noted(workspace.storage, run), index.calls(run.id))
        run = run.model_copy(update={"state": "cancelled", "ended": time.time(), "reads": reads})
        workspace.save_run(run)
        index.save(run)
    return run
