"""How a service stands, for `arno service list` and for the portal."""

import time
from typing import Any

from arno.engine.workspace import Workspace
from arno.namespace import services
from arno.namespace.services import CallerReport, ServedModel, ServicePlan, ServiceState, Tally
from arno.services import drivers, objectives
from arno.services.reports import KEPT_HOURS, Reports


def of(workspace: Workspace, plan: ServicePlan) -> dict[str, Any]:
    """Return a service's condition, its models with their counts of the last day, and its replicas."""
    folder = services.folder_of(workspace.storage, plan)
    state = services.find_state(workspace.storage, folder) or ServiceState(run="")
    reports = Reports(workspace.storage, folder).refresh()
    has_driver = bool(state.run) and workspace.index.is_alive(state.run)
    is_wanted = drivers.is_wanted(workspace, plan)
    roles = {"main": plan.main, "candidate": plan.candidate}
    shown = {"id", "label", "phase", "target", "reason", "runtime", "ends"}
    return {
        "name": plan.name,
        "condition": _condition(plan, state, is_wanted, has_driver),
        "kind": plan.main.kind,
        "sensitivity": plan.sensitivity,
        "run": state.run or None,
        "news": plan.news,
        "trouble": state.trouble,
        "share": plan.share,
        "group": plan.group,
        "objective": plan.objective.model_dump(),
        "models": [_model(role, model, plan, reports) for role, model in roles.items() if model],
        "replicas": [entry.model_dump(include=shown) for entry in state.replicas if is_wanted or has_driver],
        "hours": _hours(reports),
    }


def _condition(plan: ServicePlan, state: ServiceState, is_wanted: bool, has_driver: bool) -> str:
    """Return a few words for how a service stands, such as "answering" or "without a driver"."""
    if not is_wanted:
        return "stopping" if has_driver and not plan.within_run else "stopped"
    if not has_driver:
        return "without a driver"
    if any(entry.phase == "ready" for entry in state.replicas):
        return "answering"
    return "idle" if plan.idle_minutes is not None and not state.replicas else "starting"


def _model(role: str, model: ServedModel, plan: ServicePlan, reports: list[CallerReport]) -> dict[str, Any]:
    """Return what is shown of the main model or the candidate: its facts, its counts, and any missed objective."""
    tally = objectives.total(reports, model.id)
    facts = {"role": role, "label": model.label, "digest": model.weights.digest, "adapters": list(model.adapters)}
    return facts | {"context": model.context, "miss": objectives.miss(tally, plan.objective)} | _figures(tally)


def _figures(tally: Tally) -> dict[str, Any]:
    """Return a tally's counts and rates. `prompt_share` is the share of the streamed answers that began in time."""
    return {
        "requests": tally.requests,
        "failed": tally.failed,
        "tokens": tally.tokens,
        "availability": 1 - tally.failed / tally.requests if tally.requests else None,
        "prompt_share": 1 - tally.slow / tally.streamed if tally.streamed else None,
        "mean_first_token_seconds": tally.first_token_seconds / tally.streamed if tally.streamed else None,
    }


def _hours(reports: list[CallerReport]) -> list[dict[str, Any]]:
    """Return the counts of all the service's models for each hour of the last day, the oldest first."""
    now = int(time.time() // 3600)
    by_hour = dict.fromkeys(range(now - KEPT_HOURS + 1, now + 1), Tally())
    for tallies in (tallies for report in reports for tallies in report.tallies.values()):
        for hour in tallies.keys() & by_hour.keys():
            by_hour[hour] += tallies[hour]
    return [{"time": 3600 * hour} | _figures(tally) for hour, tally in by_hour.items()]
