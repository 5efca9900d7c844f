"""What sets the kinds of target apart. Code outside a backend asks these questions, and never for a kind's name."""

from dataclasses import dataclass
from typing import Literal

Tier = Literal["desk", "pool", "batch"]


@dataclass(frozen=True)
class Kind:
    backend: str  # MODULE:CLASS
    tier: Tier  # its place in the policy
    job_seconds: tuple[float, float]  # the least work that is worth a job of its own, and the most to put in one
    keeps_queue: bool = True  # a job may be submitted before there is room for it
    one_machine: bool = False
    needs_address: bool = False
    reached_by: str = "ssh"  # the key of the site file that says where it is
    containers: tuple[str, ...] = ("apptainer", "podman")  # what may run its images; with none, it does so itself
    keeps_home: bool = True  # what a job leaves in its home folder is still there for the next
    spans_nodes: bool = True  # a job may have several
    names_memory: bool = False  # a job must say how much it takes
    has_sbatch: bool = False  # it takes options for that, and a job must name its time
    has_srun: bool = False
    has_actors: bool = False


KINDS = {
    "process": Kind("arno.backends.local:LocalBackend", "desk", (0, 1), keeps_queue=False, one_machine=True),
    "ray": Kind(
        "arno.backends.ray:RayBackend", "pool", (10, 120), needs_address=True, reached_by="address", has_actors=True
    ),
    "slurm": Kind(
        "arno.backends.slurm:SlurmBackend",
        "batch",
        (20, 300),
        containers=("pyxis", "apptainer", "podman"),
        names_memory=True,
        has_sbatch=True,
        has_srun=True,
    ),
    "kubernetes": Kind(
        "arno.backends.kubernetes:KubernetesBackend",
        "pool",
        (20, 300),
        reached_by="kubernetes",
        containers=(),
        keeps_home=False,
        spans_nodes=False,
        names_memory=True,
    ),
}
