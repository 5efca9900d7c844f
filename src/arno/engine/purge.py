"""The step that a withdrawal sends to a target."""

from typing import Any

from arno.engine.step import step
from arno.worker.context import Context
from arno.worker.copies import Copies
from arno.worker.worker_side import worker_side


@step(version=1, reuse=False)
def purge_copies(ctx: Context, copies: dict[str, Any]) -> list[str]:
    """Delete a target's copies of withdrawn data, and return the nodes on which that was done."""
    job = ctx._job
    return worker_side(job.spec.allocation).purge(job.access, Copies.model_validate(copies))
