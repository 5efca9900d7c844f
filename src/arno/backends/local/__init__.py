"""The kind `process`: each job is a process on one machine, here or over ssh."""

from arno.site.kinds import Kind

KIND = Kind(
    backend="arno.backends.local.backend:LocalBackend",
    tier="desk",
    job_seconds=(0, 1),
    keeps_queue=False,
    one_machine=True,
)
