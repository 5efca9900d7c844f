"""The kinds of target. Each backend describes its own kind, and is found through the entry points `arno.backends`."""

from dataclasses import dataclass
from functools import cache
from importlib import metadata
from typing import Literal

from arno.errors import Refused

ENTRY_POINTS = "arno.backends"
# A worker may have Arno's files without their metadata, as from a mount. These repeat the entries in pyproject.toml.
_WITHOUT_METADATA = {
    "process": "arno.backends.local:KIND",
    "ray": "arno.backends.ray:KIND",
    "slurm": "arno.backends.slurm:KIND",
    "kubernetes": "arno.backends.kubernetes:KIND",
}
Tier = Literal["desk", "pool", "batch"]


@dataclass(frozen=True, kw_only=True)
class Kind:
    """One kind of target, as an entry point of `arno.backends` describes it: its classes, and how it behaves.

    The classes are named as `MODULE:CLASS`, so that each is imported only by a process that uses it.
    """

    backend: str  # This class meets `arno.backends.protocol.Backend`.
    settings: str = "arno.site.site_file:Target"  # A subclass of `Target` adds the kind's own keys and checks.
    worker_side: str = "arno.worker.worker_side:WorkerSide"  # A subclass changes what a worker does on the target.

    tier: Tier  # Where the placement policy ranks such a target.
    job_seconds: tuple[float, float]  # The least work that is worth a job of its own, and the most to put in one.
    keeps_queue: bool = True  # A job may be submitted before there is room for it.
    one_machine: bool = False  # A target is a single machine: the flow's own, unless it has `ssh`.
    spans_nodes: bool = True  # A job may have several nodes.
    names_memory: bool = False  # A job must say how much memory it takes.
    reached_by: str = "ssh"  # The key of the site file that says where a target is.

    containers: tuple[str, ...] = ("apptainer", "podman")  # What may run images. With none, the target does so itself.
    confines_jobs: bool = False  # The scheduler holds a job to its cores and GPUs, and a container must stay within.
    job_variables: tuple[str, ...] = ()  # Patterns for the scheduler's variables that a container must be given.

    keeps_home: bool = True  # What a job leaves in its home folder is still there for the next job.
    one_account: bool = False  # Everyone's jobs run under the same account.
    purges_every_node: bool = False  # One call of `WorkerSide.purge` covers all the nodes that are up.


@cache
def built_in() -> dict[str, metadata.EntryPoint]:
    """Return Arno's own entry points, which is much quicker than reading the entry points of every package."""
    for distribution in metadata.distributions(name="arno"):
        if entries := distribution.entry_points.select(group=ENTRY_POINTS):
            return {entry.name: entry for entry in entries}
    return {name: metadata.EntryPoint(name, value, ENTRY_POINTS) for name, value in _WITHOUT_METADATA.items()}


def installed() -> dict[str, metadata.EntryPoint]:
    """Return the entry point of every kind, by name. A plug-in cannot replace a built-in kind."""
    others = {entry.name: entry for entry in metadata.entry_points(group=ENTRY_POINTS) if entry.name not in built_in()}
    return built_in() | dict(sorted(others.items()))


@cache
def find(name: str) -> Kind:
    """Return the kind with this name, importing only the module that describes it.

    Refuse a name that is unknown, or whose entry point does not load as a `Kind`.
    """
    entry = built_in().get(name) or installed().get(name)
    if not entry:
        raise Refused(f"give one of {', '.join(installed())}, or install the package that provides {name!r}")
    try:
        kind = entry.load()
    except Exception as error:
        raise Refused(f"the backend {name} ({entry.value}) cannot be loaded: {type(error).__name__}: {error}") from None
    if not isinstance(kind, Kind):
        raise Refused(f"the backend {name} ({entry.value}) is not an arno.site.kinds.Kind")
    return kind
