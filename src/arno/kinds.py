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
    runs_images: bool = False
    has_sbatch: bool = False  # it takes options for that, and a job must name its time and its memory
    has_srun: bool = False
    has_actors: bool = False


KINDS = {
    "process": Kind("arno.backends.local:LocalBackend", "desk", (0, 1), keeps_queue=False, one_machine=True),
    "ray": Kind("arno.backends.ray:RayBackend", "pool", (10, 120), needs_address=True, has_actors=True),
    "slurm": Kind(
        "arno.backends.slurm:SlurmBackend", "batch", (20, 300), runs_images=True, has_sbatch=True, has_srun=True
    ),
}
