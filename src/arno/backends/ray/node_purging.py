"""Deleting what the nodes of a Ray cluster have kept of withdrawn data. This runs as a job of that cluster."""

import fnmatch
import os
import sys
from pathlib import Path

import ray
from ray.job_submission import JobSubmissionClient
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from arno.namespace.access import Access
from arno.worker.copies import Copies, purge_this_node

_NODE_ID_CHARACTERS = 12  # As many as an attempt records.


def purge_ray_nodes(access: Access, workdir: str | None, copies: Copies) -> list[str]:
    """Purge each live node of the cluster, and return the ids of those nodes."""
    ray.init("auto", logging_level="WARNING", runtime_env={"py_executable": sys.executable})
    log_patterns = _log_patterns(copies)
    nodes = [node for node in ray.nodes() if node["Alive"]]
    tasks = []
    for node in nodes:
        logs = Path(node["RayletSocketName"]).parent.with_name("logs")
        on_node = NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
        # The task asks for no core, so that it runs on a busy node too.
        purge = ray.remote(_purge_node).options(num_cpus=0, scheduling_strategy=on_node)
        tasks.append(purge.remote(access, workdir, copies, logs, log_patterns))
    ray.get(tasks)
    return [node["NodeID"][:_NODE_ID_CHARACTERS] for node in nodes]


def _log_patterns(copies: Copies) -> list[str]:
    """Return patterns for the files in which Ray keeps what some jobs, and the actors of their `ctx.map`, printed."""
    jobs = (job for job in JobSubmissionClient().list_jobs() if job.submission_id in copies.jobs and job.job_id)
    of_actors = [f"worker-*-{job.job_id}-*" for job in jobs]
    return [*of_actors, *(f"job-driver-{name}.log*" for name in copies.jobs)]


def _purge_node(access: Access, workdir: str | None, copies: Copies, logs: Path, log_patterns: list[str]) -> None:
    """Delete this node's copies of withdrawn data, and empty Ray's log files that match `log_patterns`."""
    purge_this_node(access, workdir, copies)
    names = os.listdir(logs)
    for pattern in log_patterns:
        for name in fnmatch.filter(names, pattern):
            os.truncate(logs / name, 0)  # Ray may still have the file open.
