"""`ctx.map`: running a function over items in the allocation's processes, and remembering the finished ones."""

import hashlib
import io
import multiprocessing
import pickle
import signal
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, ProcessPoolExecutor, wait
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any

from arno.encoding import Json, encode, fingerprint
from arno.errors import Damaged, Refused
from arno.namespace.jobs import Outcome
from arno.namespace.manifests import faults, require_safe
from arno.namespace.storage import join
from arno.system.host import gpu_names
from arno.system.processes import die_with_parent
from arno.worker.ctx_map_item import KeptItem, prepare_process, run_item
from arno.worker.job import Job
from arno.worker.step_errors import ProgramFailed, StepEnded
from arno.worker.step_state import StepState
from arno.worker.worker_side import MapRunner, worker_side


def _digest_of(function: Callable[[Any], Any]) -> str:
    """Return a hash of a function's name and bound arguments.

    Equal functions that pickle differently get different hashes, which only causes some work to be repeated.
    """
    pickler = pickle.Pickler(described := io.BytesIO())
    pickler.fast = True  # Otherwise the hash would depend on whether two equal values are one object.
    try:
        pickler.dump(function)
    except (ValueError, RecursionError):  # an argument contains itself
        return hashlib.sha256(pickle.dumps(function)).hexdigest()
    return hashlib.sha256(described.getvalue()).hexdigest()


def _name_of_map(ctx: StepState, function: Callable[[Any], Any]) -> str:
    """Return the name by which a later attempt knows a map: from its function, and how far the step has come.

    A step that restores a checkpoint leaves out the maps before it, so they are counted from the last checkpoint.
    """
    kind = fingerprint("map", [_digest_of(function), ctx._checkpoints.latest])
    ctx._maps[kind] += 1
    return f"{kind}-{ctx._maps[kind]}"


def spread(ctx: StepState, function: Callable[[Any], Any], items: Sequence[Any]) -> list[KeptItem]:
    """Run a function on each item that no earlier attempt has finished, and return all the results in order.

    Only a resumable step takes over earlier attempts' items. The first item that fails raises `StepEnded`. The step's
    progress bar counts the items.
    """
    job = ctx._job
    try:
        packed = pickle.dumps(function)  # by name, and only to the job's own processes
    except (pickle.PicklingError, AttributeError, TypeError):
        raise Refused(
            "ctx.map takes a function from the top level of a module, or a functools.partial of one."
        ) from None
    data = [encode(item, "An item of ctx.map") for item in items]
    of_map = _name_of_map(ctx, function)
    names = [fingerprint("item of a map", [of_map, index, item])[:32] for index, item in enumerate(data)]
    done = _adopt(ctx, set(names)) if job.spec.resumable else {}
    if done:
        print(f"Kept {len(done)} of {len(names)} shards from earlier attempts", flush=True)
    todo = [(packed, name, item) for name, item in zip(names, data, strict=True) if name not in done]
    runner: MapRunner = _in_this_process
    if not job.is_debugged:
        runner = worker_side(job.spec.allocation).map_runner() or _in_processes
    ctx.progress(len(done), len(names), "parts")
    for name, result in runner(type(ctx), job, todo) if todo else ():
        if isinstance(result, Outcome):
            raise StepEnded(result)
        done[name] = result
        if job.spec.resumable:
            job.emit("shard", sum(file.size for file in result.files))
        ctx.progress(len(done), len(names), "parts")
    return [done[name] for name in names]


def _adopt(ctx: StepState, wanted: set[str]) -> dict[str, KeptItem]:
    """Copy into this attempt the wanted items that earlier attempts finished, and return the items by name.

    An item that is damaged, or was made from data that has changed since, is left out.
    """
    job = ctx._job
    storage = ctx._artifacts.storage
    done = {}
    outdated = job.outdated_attempts
    for earlier in (each for each in job.attempt.lineage()[1:] if each.address not in outdated):
        for file, marker in storage.walk(earlier.shards).items():
            if (name := file.removesuffix(".json")) not in wanted or name in done:
                continue
            with suppress(Damaged, FileNotFoundError):
                shard = KeptItem.load(storage, f"{earlier.shards}/{file}")
                require_safe((each.path for each in shard.files), file)
                if not any(faults(storage, earlier.out, [each], marker.modified) for each in shard.files):
                    for each in shard.files:
                        storage.duplicate(join(earlier.out, each.path), join(job.attempt.out, each.path), each.size)
                    done[name] = shard
    return done


def _start_process(
    context: type[StepState], job: Job, threads: int, gpus: "multiprocessing.SimpleQueue[str] | None", forked: bool
) -> None:
    """Prepare a new process of the pool to run items and to die with its parent. With `gpus`, take one for it."""
    die_with_parent()
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    prepare_process(context, job, threads, gpus.get() if gpus else None, forked=forked)


def _in_this_process(
    context: type[StepState], job: Job, todo: list[tuple[bytes, str, Json]]
) -> Iterator[tuple[str, KeptItem | Outcome]]:
    """Run the items in this process, which has the terminal that a debugger needs."""
    return (run_item(*item) for item in todo)


def _in_processes(
    context: type[StepState], job: Job, todo: list[tuple[bytes, str, Json]]
) -> Iterator[tuple[str, KeptItem | Outcome]]:
    """Run the items in one process for each GPU, or else for each core, of the first node."""
    allocation = job.spec.allocation
    width = min(len(todo), allocation.gpus_per_node or allocation.cpus)
    forked = not allocation.gpus or allocation.nominal_gpus  # CUDA does not survive a fork
    processes = multiprocessing.get_context("fork" if forked else "spawn")
    gpus = processes.SimpleQueue() if allocation.gpus else None
    for gpu in gpu_names(width) if gpus else ():
        assert gpus
        gpus.put(gpu)
    threads = max(1, allocation.cpus // width) if allocation.gpus else 1
    pool = ProcessPoolExecutor(width, processes, partial(_start_process, context, job, threads, gpus, forked))
    waiting = iter(todo)
    children = set()
    running: set[Future[tuple[str, KeptItem | Outcome]]] = set()
    try:
        while running := running | {pool.submit(run_item, *item) for item in islice(waiting, 2 * width - len(running))}:
            children |= set(multiprocessing.active_children())
            finished, running = wait(running, return_when=FIRST_COMPLETED)
            yield from (future.result() for future in finished)
    except BrokenExecutor:
        pool.shutdown()
        statuses = [child.exitcode or 0 for child in children]
        # The pool ends the survivors with TERM, so any other status is the cause.
        raise ProgramFailed("A process of ctx.map", next((s for s in statuses if s not in (0, -15)), -15)) from None
    finally:
        for child in children:
            child.kill()
        pool.shutdown(cancel_futures=True)
