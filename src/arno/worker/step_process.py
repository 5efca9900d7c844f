"""The process that runs the step's function once, and delivers what it wrote."""

import inspect
import os
import socket
from typing import Any

from arno.code import libraries
from arno.encoding import decode, encode_result, refs_in
from arno.errors import Refused
from arno.namespace import executables
from arno.namespace.jobs import Outcome
from arno.namespace.manifests import Manifest, deliver
from arno.namespace.observations import Lack
from arno.namespace.storage import join
from arno.system import host
from arno.values import Value, within
from arno.version import __version__
from arno.worker import gpu_memory, tracking, unkept
from arno.worker.context import Context
from arno.worker.data_values import annotated_types, data_arguments
from arno.worker.data_values.annotated_types import Shape
from arno.worker.data_values.data_results import with_data_saved
from arno.worker.job import Job, end_descendants, use_threads
from arno.worker.observing import messages, observer, unobserved
from arno.worker.observing.laying_out import lay_out
from arno.worker.observing.originals import Lacking
from arno.worker.observing.recorder import Recorder
from arno.worker.step_errors import ProgramFailed, Unfit, outcome_of
from arno.worker.worker_side import worker_side


class StepReport(Value):
    outcome: Outcome
    manifest: Manifest | None = None
    program_failed: bool = False
    module_files: tuple[str, ...] = ()
    drew_random: bool = False


def takes_context(signature: inspect.Signature) -> bool:
    """Whether a function's first parameter is named `ctx` or is annotated as a Context."""
    first = next(iter(signature.parameters.values()), None)
    return first is not None and (first.name == "ctx" or first.annotation in (Context, "Context", "arno.Context"))


def execute(job: Job, channel: socket.socket | None) -> StepReport:
    """Run the step, and return a report of how it ended. `channel` leads to the observer, if the step has one.

    An error of the step is not raised, but becomes the report's outcome.
    """
    try:
        report = _execute(job, channel)
    except BaseException as error:
        report = StepReport(outcome=outcome_of(error, job), program_failed=isinstance(error, ProgramFailed))
    gpu_memory.report_own(job)
    if tracking.started_directly and worker_side(job.spec.allocation).is_preempted():
        job.told_to_stop.touch()
    return report


def _execute(job: Job, channel: socket.socket | None) -> StepReport:
    """Set this process up for the job, call the step's function, deliver the result, and return the report.

    Raise Unfit if the machine lacks the promised GPUs or has another version of the step. Raise Refused if the step
    returns a Ref that is more sensitive than the step's inputs.
    """
    spec = job.spec
    allocation = job.spec.allocation
    if allocation.gpus and not allocation.nominal_gpus and not host.gpu_sizes():
        raise Unfit(f"It was given {allocation.gpus} GPU(s) on {allocation.target}, and nvidia-smi shows none there.")
    _require_recorded_libraries(job)
    use_threads(allocation.cpus)
    gpu_memory.cap(job)
    tracking.begin(job)
    ctx = Context._install(job, part=False)
    for ref in refs_in(spec.arguments):
        ctx._guard.watch(ref)
        if ref in ctx._guard.watched:  # The guard looks at its files again before each checkpoint.
            ctx._artifacts.announce(ref)
    generators = tracking.generator_states() if channel else []
    job.make_out()
    if channel:
        unobserved.start()
    found = enter(job, channel)
    if not (spec.code and spec.code.main) and getattr(found, "version", None) != spec.version:
        raise Unfit(
            f"The environment {spec.env} on {allocation.target} has Arno {__version__} with version {found.version} "
            f"of this step, and the flow, on Arno {spec.arno}, needs version {spec.version}. Install the same there."
        )
    returned = call(getattr(found, "body", found), ctx, decode(spec.arguments))
    value = encode_result(returned, "The step's return value", ctx._out)
    if not all(within(ref.sensitivity, spec.sensitivity) for ref in refs_in(value)):
        raise Refused("The step returned a Ref that is more sensitive than any of its inputs.")
    end_descendants()  # Otherwise a leftover process could still write to the artifact after it is hashed.
    if not channel:
        return _deliver(job, ctx, value)
    messages.step_returned()
    report = unobserved.run(lambda: _deliver(job, ctx, value))
    has_drawn = generators != tracking.generator_states()[: len(generators)]
    return report.model_copy(update={"module_files": tuple(tracking.module_files()), "drew_random": has_drawn})


def _require_recorded_libraries(job: Job) -> None:
    """In a rerun, raise `Lacking` if this Python has other versions than the step was recorded with."""
    if job.spec.libraries:
        installed = libraries.installed()
        lacked = [name for name, version in job.spec.libraries.items() if installed.get(name) != version]
        if lacked:
            raise Lacking(Lack(libraries=tuple(lacked)))


def enter(job: Job, channel: socket.socket | None) -> Any:
    """Start the observation of this process, and return the step. The import of the step's module is observed too.

    A command is loaded before the observation starts, and Arno's flow is then deleted from its folder. If the command
    cannot be observed, the user's whole folder is copied for it beforehand.
    """
    watch = job.spec.watch
    observer.set_variables(job)
    command = job.enter() if watch and watch.is_command else None
    if command and job.spec.code:  # The program must not find Arno's flow among its own files.
        os.unlink(job.code / str(job.spec.code.main))
    is_observed = channel and observer.observe_python(channel)
    if watch and watch.folder and watch.is_command and not is_observed:
        mirror = Recorder(job, watch, os.environ).mirror
        for pattern in watch.own_places:
            mirror.keep_empty(os.path.join(mirror.root + watch.folder, pattern))
        lay_out(mirror, is_whole=True)
    return command or job.enter()


def _deliver(job: Job, ctx: Context, value: Any) -> StepReport:
    """Hash the step's files, store them in the namespace, and return the report with their manifest.

    Special files, such as pipes, are deleted with a warning. Raise an error if a source changed while the step ran.
    """
    spec = job.spec
    storage = ctx._artifacts.storage
    unkept.leave_out_special_files(job, ctx._out)
    files = {file.path: file for file in deliver(storage, ctx._out, job.attempt.out, known=ctx._carried)}
    for deleted in ctx._fetched - files.keys():
        storage.remove(join(job.attempt.out, deleted))
    ctx._guard.check()
    executable = {*executables.among(ctx._out, files), *(ctx._executable & (ctx._remote.keys() | ctx._carried.keys()))}
    everything = sorted((ctx._remote | ctx._carried | files).values())
    manifest = Manifest(files=tuple(everything), value=value, executable=tuple(sorted(executable)))
    outcome = Outcome(
        ending="done",
        digest=manifest.digest,
        libraries=libraries.providing({*tracking.imported(), *ctx._modules, *spec.imports}),
        unkeyed=tracking.unkeyed() or ctx._unkeyed,
    )
    return StepReport(outcome=outcome, manifest=manifest)


def call(function: Any, ctx: Context, arguments: dict[str, Any]) -> Any:
    """Call a step's function with its arguments, and with the context first if the function takes one.

    A parameter that is annotated as data gets the data of its Ref. Data in the returned value is saved to `ctx.out`,
    and its path takes its place. An annotation that cannot be honoured is refused before the function is called.
    """
    signature = inspect.signature(function)
    shapes = annotated_types.shapes_of(function)
    step = ctx._job.spec.step
    annotated_types.require_storable_result(step, shapes)
    data_arguments.require_packages(step, shapes)
    arguments = dict(arguments)
    for name in [name for name in arguments if name in shapes and name in signature.parameters]:
        shape = shapes[name]
        annotated_types.require_loadable(step, name, shape, arguments[name])
        if signature.parameters[name].kind is inspect.Parameter.VAR_POSITIONAL:
            shape = Shape("list", (shape,))
        elif signature.parameters[name].kind is inspect.Parameter.VAR_KEYWORD:
            shape = Shape("dict", (shape,))
        arguments[name] = data_arguments.Loader(name, ctx.path).load(shape, arguments[name])
    if takes_context(signature) or (signature.parameters and next(iter(signature.parameters)) not in arguments):
        arguments = {next(iter(signature.parameters)): ctx, **arguments}
    bound = inspect.BoundArguments(signature, arguments)
    return with_data_saved(function(*bound.args, **bound.kwargs), lambda: ctx.out)
