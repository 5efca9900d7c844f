"""The kind `ray`: each job is submitted to a cluster's Jobs API."""

from arno.site.kinds import Kind

KIND = Kind(
    backend="arno.backends.ray.backend:RayBackend",
    settings="arno.backends.ray.settings:RayTarget",
    worker_side="arno.backends.ray.worker_side:RayWorkerSide",
    tier="pool",
    job_seconds=(10, 120),
    reached_by="address",
    one_account=True,
    purges_every_node=True,
)
