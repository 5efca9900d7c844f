"""Asking targets for their load, and no more of them than the decision needs."""

from arno.engine.workspace import Workspace
from arno.namespace.history import Decision
from arno.placement.load import Load
from arno.placement.policy import Request, place


def decide(workspace: Workspace, request: Request) -> tuple[Decision, dict[str, Load]]:
    loads: dict[str, Load] = {}
    while (decision := place(request, workspace.site, loads)).target and decision.target not in loads:
        loads[decision.target] = workspace.backend(decision.target).load()
    return decision, loads
