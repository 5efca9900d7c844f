"""What people do to a service. Each change rewrites the plan, which the service's driver and its callers follow."""

import time
from typing import Any

from arno.catalog.archive import Archive
from arno.engine.runs import active_run
from arno.errors import Refused
from arno.namespace import services
from arno.namespace.audit import Event
from arno.namespace.services import ServicePlan


def save(archive: Archive, plan: ServicePlan, action: str, news: str, **changes: Any) -> ServicePlan:
    """Store a plan with some changes, record that in the audit trail, and return the new plan."""
    run = active_run.current.get()
    user = run.entry.user if run else archive.user
    plan = plan.model_copy(update=changes | {"user": user, "changed": time.time(), "news": news})
    digests = tuple(model.weights.digest for model in (plan.main, plan.candidate) if model)
    event = Event.now(action, plan.name, user=user, detail=news, digests=digests, run=run.id if run else None)
    archive.trail.record(event, plan.sensitivity)
    archive.keyring.save(archive.storage, services.folder_of(archive.storage, plan).plan, plan)
    return plan


def load_running(archive: Archive, name: str) -> ServicePlan:
    """Return the plan of a service, and refuse if the service has been stopped."""
    return services.require_running(services.load_plan(archive.storage, archive.keyring, name))


def promote(archive: Archive, name: str, candidate_id: str, evidence: str = "") -> ServicePlan:
    """Make the candidate the main model. Refuse if the candidate is no longer the one that was judged."""
    plan = load_running(archive, name)
    if not plan.candidate or plan.candidate.id != candidate_id:
        raise Refused(f"The candidate of {name} has changed meanwhile. {plan.news}")
    news = f"{plan.candidate.label} was promoted in place of {plan.main.label}. {evidence}".strip()
    models = {"main": plan.candidate, "previous": plan.main, "candidate": None}
    return save(archive, plan, "promote", news, **models, share=0, group=None)


def roll_back(archive: Archive, name: str) -> ServicePlan:
    """Drop the candidate or, if there is none, go back to the model that the main one replaced."""
    plan = load_running(archive, name)
    return _rolled_back(archive, plan, (plan.candidate or plan.main).id, because="")


def roll_back_model(archive: Archive, name: str, model_id: str, reason: str) -> ServicePlan:
    """Roll back one model that has failed, and no other. Nothing changes if that model is out of use already."""
    return _rolled_back(archive, load_running(archive, name), model_id, because=f", since {reason.rstrip('.')}")


def _rolled_back(archive: Archive, plan: ServicePlan, model_id: str, because: str) -> ServicePlan:
    """Store and return the plan in which a model is neither the candidate nor the main one."""
    if plan.candidate and model_id == plan.candidate.id:
        news = f"The candidate {plan.candidate.label} was rolled back{because}."
        return save(archive, plan, "rollback", news, candidate=None, share=0, group=None)
    if model_id != plan.main.id:
        return plan
    if not plan.previous:
        raise Refused(
            f"The service {plan.name} has no candidate, and {plan.main.label} is the first model that it has had."
        )
    news = f"{plan.main.label} was rolled back to {plan.previous.label}{because}."
    return save(archive, plan, "rollback", news, main=plan.previous, previous=plan.main)


def stop(archive: Archive, name: str, news: str = "It was stopped.") -> ServicePlan:
    """Mark a service as stopped. It takes no more requests, and its driver ends once the open ones are answered."""
    plan = services.load_plan(archive.storage, archive.keyring, name)
    return plan if plan.is_stopped else save(archive, plan, "stop", news, is_stopped=True)
