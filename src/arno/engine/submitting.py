"""Writing a job spec, and handing it to a backend."""

import re
import time
from contextlib import suppress
from dataclasses import dataclass

from arno import __version__
from arno.backends.protocol import Busy, Submission
from arno.encoding import Json, fingerprint
from arno.engine import notices
from arno.engine.active import ActiveRun
from arno.engine.definitions import Definition
from arno.engine.steps import Step
from arno.errors import ArnoError, Cancelled
from arno.namespace import layout, sources
from arno.namespace.access import Access
from arno.namespace.history import Attempt, Call, Decision
from arno.namespace.jobs import Allocation, Spec
from arno.namespace.layout import AttemptFolder
from arno.needs import Needs
from arno.patience import Away, pauses
from arno.placement.load import share
from arno.placement.policy import Request
from arno.ref import Ref
from arno.site import Site, Target
from arno.values import Level


@dataclass(frozen=True)
class Work:
    call: Call
    step: Step
    definition: Definition
    arguments: dict[str, Json]
    inputs: list[Ref]
    shape: str
    private: bool


def submit(
    run: ActiveRun, work: Work, request: Request, decision: Decision, previous: Attempt | None
) -> Attempt | None:
    """Begin the next attempt. None if another run began it first."""
    workspace, call, name = run.workspace, work.call, str(decision.target)
    target, root = workspace.site.target(name), workspace.root(call.sensitivity)
    number = previous.number + 1 if previous else 1
    assert call.generation
    folder = layout.attempt(layout.generation(root, call.key, call.generation), number)
    label = re.sub(r"[^A-Za-z0-9]+", "_", call.name)[:24]
    attempt = Attempt(
        project=call.project,
        key=call.key,
        generation=call.generation,
        number=number,
        address=folder.address,
        job=f"arno-{label}-{fingerprint('job', [folder.address, run.id, call.occurrence])[:16]}",
        step=call.name,
        shape=work.shape,
        run=run.id,
        env=request.env,
        target=name,
        needs=request.needs,
        decision=decision,
        private=work.private,
        submitted=time.time(),
    )
    spec, submission = describe(
        workspace.site,
        name,
        attempt.job,
        folder,
        work.step,
        work.definition,
        request.needs,
        request.env,
        call.sensitivity,
    )
    staged = _stage(run, work.inputs, target, Access.of(workspace.site, target))
    code = run.definitions.snapshot(work.definition, root)
    spec = spec.model_copy(update={"key": call.key, "code": code, "arguments": work.arguments, "staged": staged})
    run.submitted.add(attempt.job)
    # The intent comes first: only the run that wins this number may write under its prefix.
    if not workspace.claims.begin(attempt):
        return None
    try:
        workspace.save_attempt(attempt)  # first, or a withdrawal could find a spec and not its run
        spec.save(workspace.storage, folder.spec)
        handle = _hand_over(run, attempt, submission)
    except Cancelled:
        raise
    except Exception as error:
        ended = workspace.claims.amend(attempt, state="unfit", detail=type(error).__name__, ended=time.time())
        with suppress(ArnoError, OSError):
            workspace.save_attempt(ended)
        raise
    workspace.save_attempt(attempt := workspace.claims.amend(attempt, handle=handle))
    return attempt


def describe(
    site: Site,
    name: str,
    job: str,
    folder: AttemptFolder,
    step: Step,
    definition: Definition,
    needs: Needs,
    env: str,
    level: Level,
) -> tuple[Spec, Submission]:
    """A job for target `name`, as yet without arguments or code: what its worker reads, and what its backend does."""
    target = site.target(name)
    access, given, policy = Access.of(site, target), share(needs, target), site.policy
    spec = Spec(
        arno=__version__,
        address=folder.address,
        step=step.name,
        sensitivity=level,
        function=definition.function,
        code_digest=definition.digest,
        version=step.version,
        declares_files=bool(definition.files),
        imports=definition.imports,
        env=env,
        allocation=Allocation(
            target=name,
            kind=target.kind,
            nodes=given.nodes,
            cpus=int(given.each.cpus),
            gpus=given.gpus,
            gpus_per_node=int(given.each.gpus),
            nominal_gpus=target.nominal_gpus,
            ranks=needs.ranks,
            mpi=target.mpi,
            workdir=target.workdir,
        ),
        resumable=needs.resumable,
        checkpoint_seconds=policy.checkpoint_minutes * 60,
        stop_seconds=policy.stop_seconds,
    )
    submission = Submission(
        name=job,
        arguments=(job, folder.address, access.model_dump_json()),
        environment=target.envs.get(env),
        share=given,
        ranks=needs.ranks,
        minutes=needs.minutes,
        resumable=needs.resumable,
        stop_seconds=policy.stop_seconds,
        imports=spec.imports,
    )
    return spec, submission


def _hand_over(run: ActiveRun, attempt: Attempt, submission: Submission) -> str | None:
    """The job's handle, or None if it is not known whether the target took it. It is then looked up by its name."""
    backend, told = run.workspace.backend(attempt.target), False
    with run.admission[attempt.target]:  # one at a time, so that a wide map does not storm the target
        for waited in pauses(longest=1):
            run.check()
            try:
                return backend.submit(submission)
            except Busy:
                if waited > 10 and not told:
                    notices.say(f"{attempt.step} waits for free cores, memory or GPUs on {attempt.target}")
                    told = True
            except Away as error:
                notices.warn(f"{attempt.step}: {error}; finding out whether the job was accepted")
                break
    return None


def _stage(run: ActiveRun, inputs: list[Ref], target: Target, access: Access) -> tuple[str, ...]:
    """Copy into the namespace each source that the target cannot reach."""
    artifacts, staged = run.workspace.artifacts, []
    direct = {ref.whole() for ref in inputs}
    for ref in dict.fromkeys(each.whole() for each in artifacts.reachable(inputs)):
        if not layout.is_source(ref.address) or not (location := artifacts.manifest(ref).location):
            continue
        if access.mounted(location) or (
            target.s3 if location.startswith("s3://") else target.here and location.startswith("/")
        ):
            continue
        # A source that is only named in an input's value may well have changed, and matters only if it is read.
        with suppress(*([] if ref in direct else [sources.SourceChanged])):
            sources.stage(artifacts, ref)
            staged.append(ref.address)
    return tuple(staged)
