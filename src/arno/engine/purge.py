"""The step that a withdrawal sends to a target."""

from typing import Any

from arno.engine.step import step
from arno.system import host
from arno.worker.context import Context
from arno.worker.copies import Copies, purge_this_node


@step(version=1, reuse=False)
def purge_copies(ctx: Context, copies: dict[str, Any], on_every_node: bool) -> list[str]:
    """Delete a target's copies of withdrawn data, and return the nodes on which that was done."""
    access = ctx._job.access
    workdir = ctx._job.spec.allocation.workdir
    if on_every_node:
        from arno.worker.copies_on_ray import purge_ray_nodes  # Only a Ray target has Ray.

        return purge_ray_nodes(access, workdir, Copies.model_validate(copies))
    purge_this_node(access, workdir, Copies.model_validate(copies))
    return [host.name()]
