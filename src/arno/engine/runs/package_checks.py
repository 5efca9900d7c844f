"""Finding what is wrong with a flow's packages before any of its steps is queued."""

from collections.abc import Callable
from typing import Any

from arno.engine.keys import arguments
from arno.engine.keys.run_locks import steps_with_packages
from arno.engine.runs.active_run import ActiveRun
from arno.errors import Refused
from arno.placement import policy


def require_usable_packages(run: ActiveRun, flow: Callable[..., Any]) -> None:
    """Resolve the packages of each step that a flow names, and refuse if they leave one with no target."""
    site = run.workspace.site
    for step in steps_with_packages(flow):
        run.locks.of(step)
        # A step whose needs depend on its arguments is judged here only by what all its calls need.
        fixed = step.with_options(needs=None) if callable(step.options.needs) else step
        request = arguments.declared(run, fixed, {}, "internal")
        if request.lacks_packages and not policy.eligible(request, site):
            raise Refused(policy.refusal(step.name, request, site, policy.place(request, site)))
