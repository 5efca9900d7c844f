"""Taking out of service the models that a withdrawal reaches."""

from arno.catalog.withdrawal.orders import Order
from arno.engine.runs.cancel import cancel
from arno.engine.workspace import Workspace
from arno.namespace import services
from arno.namespace.services import ServedModel, ServicePlan
from arno.services import changes, drivers


def concerned(workspace: Workspace, order: Order) -> list[ServicePlan]:
    """Return the plans of the running services that have a withdrawn model, or whose run has had one."""
    touched = {run.id for run in order.found.runs}
    found = []
    for plan in services.plans(workspace.storage).values():
        if not (plan.is_stopped or plan.within_run):
            run = drivers.run_of(workspace, plan)
            if (run and run.id in touched) or any(_is_reached(model, order) for model in plan.models):
                found.append(plan)
    return found


def runs_to_end(workspace: Workspace, order: Order) -> set[str]:
    """Return the ids of the runs that `take_out` would end."""
    runs = (drivers.run_of(workspace, plan) for plan in concerned(workspace, order))
    return {run.id for run in runs if run}


def _is_reached(model: ServedModel | None, order: Order) -> bool:
    """Tell whether there is a model, and the order erases any of the model's files."""
    return bool(model and any(ref.address in order.found.addresses for ref in model.refs))


def in_words(plan: ServicePlan, order: Order) -> str:
    """Return a sentence that tells the user what the withdrawal does to a service."""
    if _is_reached(plan.main, order):
        return f"The service {plan.name} has a model that was made from it, and is stopped by the withdrawal."
    return f"The service {plan.name} has had a model that was made from it, and is restarted without that."


def take_out(workspace: Workspace, order: Order) -> None:
    """End the replicas of each service that is concerned, at once.

    A service whose main model is withdrawn stays stopped. Any other starts again in a new run, without what is
    withdrawn.
    """
    plans = [
        services.load_plan(workspace.storage, workspace.keyring, plan.name) for plan in concerned(workspace, order)
    ]
    for plan in plans:
        is_main_withdrawn = _is_reached(plan.main, order)
        kept = {
            role: None if _is_reached(getattr(plan, role), order) else getattr(plan, role)
            for role in ("candidate", "previous")
        }
        news = "Its model was withdrawn." if is_main_withdrawn else "Another model of its own was withdrawn."
        plan = changes.save(workspace, plan, "stop", news, is_stopped=True, **kept)
        if run := drivers.run_of(workspace, plan):
            cancel(workspace, run)
        if not is_main_withdrawn:
            news = "It was started again, since another of its models was withdrawn."
            changes.save(workspace, plan, "offer", news, is_stopped=False)
            drivers.ensure_driver(workspace, plan.name)
    if plans:
        order.look()
