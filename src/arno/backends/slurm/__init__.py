"""The kind `slurm`: each job is submitted with Slurm's own commands, here or over ssh."""

from arno.site.kinds import Kind

KIND = Kind(
    backend="arno.backends.slurm.backend:SlurmBackend",
    settings="arno.backends.slurm.settings:SlurmTarget",
    worker_side="arno.backends.slurm.worker_side:SlurmWorkerSide",
    tier="batch",
    job_seconds=(20, 300),
    names_memory=True,
    containers=("pyxis", "apptainer", "podman"),
    confines_jobs=True,
    job_variables=("SLURM*",),
)
