"""`ctx.map` on a Ray target: one actor for each GPU, or else for each core, of the allocation."""

import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from arno.encoding import Json
from arno.namespace import trees
from arno.namespace.jobs import Ending, Outcome
from arno.system.host import gpu_names
from arno.worker.ctx_map_item import KeptItem, prepare_process, run_item
from arno.worker.job import Events, Job
from arno.worker.step_state import StepState


class Actor:
    def __init__(self, context: type[StepState], job: Job, threads: int, gpu: str | None) -> None:
        # The actor gets a job of its own, since its node may share no folder with the job's node.
        self.job = Job.create(job.access, job.spec, "actor", job.neighbourhood)
        self.events = Events(self.job)
        self.job.unpack()
        prepare_process(context, self.job, threads, gpu)

    def ready(self) -> None:
        """Do nothing. The caller waits for this call to learn that the actor has started."""

    def run(self, packed: bytes, name: str, item: Json) -> tuple[tuple[str, KeptItem | Outcome], list[tuple[str, Any]]]:
        """Run the pickled function on one item. Return what `run_item` gives, and the events since the last call."""
        return run_item(packed, name, item), self.events.fresh()

    def tidy(self) -> None:
        """Delete the actor's working folder."""
        trees.discard(self.job.work)


def _actors(context: type[StepState], job: Job, most: int) -> list[Any]:
    """Start up to `most` actors, one for each GPU or else for each core of the allocation.

    The job's entry point already holds the first node's share, so only the actors beyond that ask Ray for more.
    """
    allocation = job.spec.allocation
    threads = max(1, allocation.cpus // allocation.gpus_per_node) if allocation.gpus else 1
    own: list[str | None] = [*gpu_names(allocation.gpus_per_node)] if allocation.gpus else [None] * allocation.cpus
    total = allocation.gpus or allocation.cpus * allocation.nodes
    here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    remote = ray.remote(Actor)
    actors = [
        remote.options(num_cpus=0, scheduling_strategy=here).remote(context, job, threads, gpu) for gpu in own[:most]
    ]
    elsewhere = remote.options(num_cpus=threads, num_gpus=1 if allocation.gpus else 0)
    return actors + [elsewhere.remote(context, job, threads, None) for _ in range(min(most, total) - len(actors))]


def on_ray(
    context: type[StepState], job: Job, todo: list[tuple[bytes, str, Json]]
) -> Iterator[tuple[str, KeptItem | Outcome]]:
    """Run the items of `ctx.map` on actors, and yield each item's name with its result as it ends.

    A failure of Ray itself, such as a lost actor, is not raised. It is yielded last, as an outcome with an empty name.
    The actors are killed at the end.
    """
    if not ray.is_initialized():
        os.environ["RAY_DEDUP_LOGS"] = "0"
        os.environ["RAY_OVERRIDE_JOB_RUNTIME_ENV"] = "1"
        variables = {"PYTHONHASHSEED": str(job.spec.hash_seed), "RAY_COLOR_PREFIX": "0"}
        ray.init("auto", logging_level="WARNING", runtime_env={"py_executable": sys.executable, "env_vars": variables})
    actors = _actors(context, job, len(todo))
    waiting = todo[::-1]
    left = len(todo)
    # An actor gets work only once it is up, so one that waits for a GPU holds nothing back.
    pending = {actor.ready.remote(): actor for actor in actors}
    used = set()
    try:
        while left:
            [finished], _ = ray.wait(list(pending))
            actor = pending.pop(finished)
            used.add(actor)
            if answer := ray.get(finished):
                result, events = answer
                for kind, data in events:
                    job.emit(kind, data)
                left -= 1
                yield result
            if waiting:
                pending[actor.run.remote(*waiting.pop())] = actor
    except ray.exceptions.RayError as error:
        ending: Ending = "memory" if isinstance(error, ray.exceptions.OutOfMemoryError) else "lost"
        if "creation task" in str(error):
            ending = "unfit"
        yield "", Outcome(ending=ending, error_type=type(error).__name__, message=str(error)[-2000:])
    finally:
        with suppress(ray.exceptions.RayError):
            if used:
                ray.wait([actor.tidy.remote() for actor in used], num_returns=len(used), timeout=2)
        for actor in actors:
            ray.kill(actor)
