"""A small job that Arno sends to a target for its own purposes. It belongs to no run, and leaves nothing behind.

It is prepared, submitted and judged by the scheduler's own functions. It does without the scheduler's loop, which needs
a run and a catalog: `arno site check` must work where the catalog does not.
"""

import secrets
import threading
import time
from contextlib import suppress
from dataclasses import dataclass

from arno.backends.protocol import Backend, Barred, Busy, JobId, JobState, Submission
from arno.encoding import Json
from arno.engine.keys.definitions import Definitions
from arno.engine.scheduler import job_states
from arno.engine.scheduler.job_states import JobStanding, Phase, Polled
from arno.engine.scheduler.provisioning import Provision
from arno.engine.scheduler.submit import spec_for, submission_for
from arno.engine.step import Step
from arno.engine.workspace import Workspace
from arno.errors import ArnoError
from arno.namespace import layout
from arno.namespace.jobs import REPORTED, Delivery, JobSpec, Outcome
from arno.placement.policy import PlacementRequest
from arno.system.waiting import pauses
from arno.worker.preloading import modules_for

_ABSENT_SECONDS = 30  # A target may take this long to list a job that it has accepted.


@dataclass(frozen=True)
class ErrandEnd:
    state: JobState
    delivery: Delivery | None = None
    outcome: Outcome | None = None  # If it failed and could say so.
    has_started: bool = False  # Whether its worker ran, and could write to the zone.


def run_errand(
    workspace: Workspace,
    target: str,
    step: Step,
    arguments: dict[str, Json],
    request: PlacementRequest,
    seconds: float,
    abandoned: threading.Event | None = None,
) -> ErrandEnd:
    """Run a built-in step as a job on `target`, wait for the job, and return how it ended.

    The job is cancelled after `seconds`, or once the event `abandoned` is set. If the job's failure shows that it was
    prepared wrongly for the target, another is sent. Raise Barred if a limit of the target bars the job.
    """
    while True:
        submitted = time.time()
        end = _try_errand(workspace, target, step, arguments, request, seconds, abandoned or threading.Event())
        if not workspace.environments.notes.explains(target, request.env, end.state.detail, submitted):
            return end


def _try_errand(
    workspace: Workspace,
    target: str,
    step: Step,
    arguments: dict[str, Json],
    request: PlacementRequest,
    seconds: float,
    abandoned: threading.Event,
) -> ErrandEnd:
    """Send an errand's job once, prepared for what is now known of the target, and return how the job ended.

    Raise Barred if a limit of the target bars the job. The job's folder is deleted afterwards, if possible.
    """
    storage = workspace.storage
    backend = workspace.backend(target)
    token = secrets.token_hex(8)
    name = f"arno-check-{token}"
    shared = layout.JobFolder(f"{workspace.root(request.sensitivity)}/checks/{token}")
    folder = layout.attempt(shared.address, 1)
    definition = Definitions(workspace).of(step)
    plan = workspace.environments.plan_for(None, target, request.env, say=lambda news: None)
    image = workspace.images.of(target, request.env)
    spec = spec_for(workspace.site, target, step, definition, request, image, Provision(plan=plan))
    spec = spec.model_copy(update={"address": folder.address, "arguments": arguments})
    preload = modules_for((), real_gpu=False)
    submission = submission_for(workspace.site, spec, name, shared, request.needs, preload, plan=plan)
    try:
        spec.save(storage, folder.spec)
        JobSpec(attempts=({"address": folder.address},)).save(storage, shared.spec)
        state = _see_through(backend, submission, seconds, abandoned)
        if state.ending == "barred":
            raise Barred(state.detail)
        patience = workspace.access.visibility_seconds
        if delivery := Delivery.find(storage, folder.manifest, patience if state.status == 0 else 0):
            return ErrandEnd(state, delivery)
        outcome = Outcome.find(storage, folder.outcome, patience if state.status == REPORTED else 0)
        return ErrandEnd(state, outcome=outcome, has_started=bool(storage.stat(shared.installed)))
    finally:
        with suppress(ArnoError):
            backend.forget([JobId(name, None)])
        with suppress(OSError):
            storage.remove(shared.address)


def _see_through(backend: Backend, submission: Submission, seconds: float, abandoned: threading.Event) -> JobState:
    """Submit a job once the target has room, wait for the job, and return its last state.

    The job is cancelled if it is barred, or has not ended when `seconds` have passed or `abandoned` is set. If the
    backend refuses the job for any reason but being busy, that error is raised.
    """
    handle = None
    standing = JobStanding(heard=time.monotonic())
    for waited in pauses(seconds):
        if not handle:
            [answer] = backend.submit([submission])
            if isinstance(answer, str):
                handle = answer
            elif not isinstance(answer, Busy):
                raise answer
        [report] = backend.poll([JobId(submission.name, handle)])
        standing = job_states.advance(standing, Polled(report, patience=seconds), time.monotonic())
        may_yet_show = standing.phase is Phase.ABSENT and (not handle or waited <= _ABSENT_SECONDS)
        if (standing.is_over and not may_yet_show) or report.ending == "barred":
            break
        if abandoned.wait(backend.poll_pause(1, waited)):
            break
    if standing.phase is not Phase.ENDED or report.ending == "barred":
        backend.cancel([JobId(submission.name, handle)])
    return report
