"""The step that `arno gc` sends to a target."""

import time

from arno.engine.step import step
from arno.worker.context import Context
from arno.worker.environments import sweeping


@step(version=1, reuse=False)
def sweep_environments(ctx: Context, used_before: float) -> dict[str, int]:
    """Delete the environments that a target has not used since a time, and return the size of each by its folder."""
    job = ctx._job
    return sweeping.sweep(job.spec.allocation.workdir, job.access.project, used_before, time.time(), deletes=True)
