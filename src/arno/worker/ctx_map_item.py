"""Running one item of `ctx.map`, in the process that was given the item."""

import os
import pickle

from arno.encoding import Json, decode, encode
from arno.namespace import executables, trees
from arno.namespace.documents import StoredDocument
from arno.namespace.executables import Executables
from arno.namespace.jobs import Outcome
from arno.namespace.manifests import deliver
from arno.ref import File
from arno.worker import gpu_memory, tracking, unkept
from arno.worker.job import Job, use_threads
from arno.worker.observing import messages, observer, watcher
from arno.worker.step_errors import Stopping, outcome_of
from arno.worker.step_state import StepState


class KeptItem(StoredDocument):
    """The files and the value of one finished item of `ctx.map`."""

    type_name = "shard"
    files: tuple[File, ...]
    value: Json
    modules: tuple[str, ...]
    unkeyed: str | None
    executable: Executables = ()


def run_item(packed: bytes, name: str, item: Json) -> tuple[str, KeptItem | Outcome]:
    """Run the pickled function on one item. Return the item's name, with its result or the outcome of its failure.

    The item's files are stored in the attempt's output, and a resumable step also records the item as finished. Under a
    debugger, an error is raised instead of returned.
    """
    ctx = StepState._current
    assert ctx
    job = ctx._job
    storage = ctx._artifacts.storage
    own = ctx._out
    out = job.temporary()
    ctx._out = out
    try:
        with ctx._artifacts.cache.borrowing():
            value = encode(pickle.loads(packed)(decode(item)), "A result of ctx.map")
            ctx._guard.check()
        if job.told_to_stop.exists():  # the function may have got the signal too, and returned early
            raise Stopping
        if not messages.pass_findings_on(is_durable=job.spec.resumable):
            raise Stopping
        unkept.leave_out_special_files(job, out)
        files = deliver(storage, out, job.attempt.out)
        unkeyed = tracking.unkeyed() or ctx._unkeyed
        shard = KeptItem(
            files=tuple(files),
            value=value,
            modules=tuple(tracking.imported()),
            unkeyed=unkeyed,
            executable=executables.among(out, (file.path for file in files)),
        )
        if job.spec.resumable:
            shard.save(storage, f"{job.attempt.shards}/{name}.json")
        return name, shard
    except (Exception, Stopping) as error:
        if job.is_debugged:
            raise
        messages.pass_findings_on(is_durable=False)
        return name, outcome_of(error, job)
    finally:
        ctx._out = own
        gpu_memory.report_own(job)
        trees.discard(out)


def prepare_process(context: type[StepState], job: Job, threads: int, gpu: str | None, forked: bool = False) -> None:
    """Prepare this process to run items of `ctx.map`, with `threads` threads and on the GPU `gpu`, if any.

    `forked` says that the process was forked from the step's own. Any other process must also load the step's code, and
    have itself observed.
    """
    if gpu is not None:
        os.environ["CUDA_VISIBLE_DEVICES"] = gpu
    use_threads(threads)
    context._install(job, part=True)
    if not forked:
        tracking.begin(job)
        observer.set_variables(job)
        if job.spec.watch and messages.is_observed():
            messages.watch_python()
        elif job.spec.watch and not job.spec.watch.unobservable:  # Ray has started this process.
            watcher.observe_this_thread(job)
        job.enter()
