"""Starting a service, or offering a running one another model, and waiting until that model answers."""

import json
import time
from collections.abc import Iterator
from typing import Any

from arno.encoding import fingerprint
from arno.engine.runs import active_run
from arno.engine.workspace import Workspace
from arno.errors import ArnoError, Refused
from arno.namespace import assistants, services
from arno.namespace.services import ReplicaEntry, ServedModel, ServicePlan, ServiceState
from arno.ref import Ref
from arno.services import changes, drivers, replica_calls, routes, runtime_choice
from arno.services.router import Router
from arno.system.waiting import pauses
from arno.values import Level, highest, within

USUAL_SHARE = 10.0
_STOPPING_SECONDS = 60  # The run of a stopped service gets this long to end, before the service is started anew.
_REACHING_SECONDS = 120  # A ready replica that cannot be reached for this long is reported as an error.
_PATIENT_SECONDS = 15  # After this long, the user is told what a replica is waiting for.


def workspace_of_run() -> Workspace:
    return active_run.require("Starting a service").workspace


def earlier_plan(name: str) -> ServicePlan | None:
    """Return the plan that a service has or last had. For a restricted one, the current run becomes restricted."""
    run = active_run.require("Starting a service")
    plan = services.find_plan(run.workspace.storage, run.workspace.keyring, name)
    if plan and plan.sensitivity == "restricted":
        run.restrict()
    return plan


def offer(
    name: str,
    model: ServedModel,
    sensitivity: Level,
    share: float | None = None,
    group: str | None = None,
    is_temporary: bool = False,
    **settings: Any,
) -> tuple[ServicePlan, ServedModel]:
    """Store the plan in which a service has a model, and return the plan with the model as it stands there.

    Other weights for a running service become its candidate. The same weights with other settings replace the main
    model once they answer. `settings` are further fields of the plan.
    """
    run = active_run.require("Starting a service")
    workspace = run.workspace
    level = highest(["internal", sensitivity, *(ref.sensitivity for ref in model.refs)])
    earlier = earlier_plan(name)
    if earlier and not drivers.is_wanted(workspace, earlier):
        drivers.await_end(workspace, earlier, _STOPPING_SECONDS)
        if earlier.sensitivity != level:
            workspace.storage.remove(services.folder_of(workspace.storage, earlier).address)
        earlier = None
    if name in workspace.site.inference or name in assistants.folders(workspace.storage):
        raise Refused(f"{name} is the name of an assistant or of a server of the site. Give the service another.")
    if model.runtime:
        runtime_choice.require_known(model.runtime, workspace.site)
        if unfit := runtime_choice.unfitness(model.runtime, model, workspace.site):
            raise Refused(f"{unfit}. Leave --runtime out, or give vllm or transformers.")
    if earlier and earlier.within_run != (run.id if is_temporary else None):
        raise Refused(f"Another run keeps a service named {name}. Give this one another name.")
    if earlier:
        _require_same_kind(earlier, model, level)
        plan = earlier.model_copy(update=settings)
        model = next((each for each in earlier.models if _is_same(each, model) and each != earlier.previous), model)
        news, models = _with_model(plan, model, share, group)
    elif share is not None or group:
        raise Refused(f"--share and --group are for a new model of a running service, and {name} is not running.")
    else:
        within_run = run.id if is_temporary else None
        plan = ServicePlan(
            name=name, sensitivity=level, user="", changed=0, main=model, within_run=within_run, **settings
        )
        news = f"It was started with {model.label}."
        models = {}
    target, reason = replica_calls.first_choice(workspace, plan, model)  # This refuses what no target can serve.
    if run.options.planning:
        raise Refused(f"A service cannot be planned further than this: {name} would go to {target}, as {reason}.")
    return changes.save(workspace, plan, "offer", news, **models), model


def _is_same(one: ServedModel, other: ServedModel) -> bool:
    """Tell whether two models differ in nothing but their ids."""
    return one.model_copy(update={"id": other.id}) == other


def _require_same_kind(plan: ServicePlan, model: ServedModel, level: Level) -> None:
    """Refuse a model that a running service's users could not be given in place of its main one."""
    if not within(level, plan.sensitivity):
        raise Refused(
            f"The service {plan.name} is {plan.sensitivity}, and this would be {level}. Give it another name."
        )
    if model.kind != plan.main.kind:
        raise Refused(f"The service {plan.name} serves {plan.main.kind}, and {model.label} is for {model.kind}.")
    if model.kind == "embeddings" and model.weights.digest != plan.main.weights.digest:
        raise Refused(
            f"The vectors of {model.label} cannot be compared with those that {plan.name} has given. "
            "Give the new model a service of its own."
        )


def _with_model(
    plan: ServicePlan, model: ServedModel, share: float | None, group: str | None
) -> tuple[str, dict[str, Any]]:
    """Return the news and the changed fields of a running service's plan, once it has been offered a model."""
    is_trial = share is not None or bool(group)
    if model == plan.main:
        if is_trial:
            raise Refused(f"{model.label} is the main model of {plan.name} already. Give a new one with --model.")
        return plan.news, {}
    if model.refs == plan.main.refs and not is_trial:
        return f"{model.label} was given new settings.", {"main": model, "previous": plan.main}
    if not is_trial and model == plan.candidate:
        return plan.news, {}
    if share is None:
        share = 0 if group else USUAL_SHARE
    portions = []
    if share or not group:
        portions.append(f"{share:g}% of the conversations")
    if group:
        portions.append(f"the conversations of the group {group}")
    news = f"{model.label} is the candidate, with {' and '.join(portions)}."
    return news, {"candidate": model, "share": share, "group": group}


def await_answer(plan: ServicePlan, model: ServedModel) -> ReplicaEntry:
    """Show the progress of a model's replicas until this machine can reach one, and return that one.

    Raise an error if the model is given up first.
    """
    run = active_run.require("Starting a service")
    workspace = run.workspace
    folder = services.folder_of(workspace.storage, plan)
    router = Router(workspace.storage, folder, workspace.keyring, routes.through_backends(workspace.backend))
    said: set[str] = set()
    try:
        with router.asking(model.id):  # This wakes a service that has no replica because it was idle.
            for _ in pauses(longest=0.3):
                run.check()
                router.refresh()
                own = [entry for entry in router.state.replicas if entry.model == model.id]
                for line in (line for entry in own for line in _progress(entry) if line not in said):
                    run.page.say(line)
                    said.add(line)
                if (route := router.choose([model.id])) and not route.is_retiring:
                    return next(entry for entry in own if entry.id == route.replica)
                _require_may_yet_answer(workspace, router.plan, model, own)
    finally:
        router.close()
        router.report()
    raise AssertionError


def _progress(entry: ReplicaEntry) -> Iterator[str]:
    """Yield the lines that say how far a starting replica has come."""
    has_waited = time.time() - entry.asked > _PATIENT_SECONDS
    if entry.phase == "retiring" or entry.endpoint:
        return
    if entry.target:
        yield f"A replica of {entry.label} goes to {entry.target}: {entry.reason}"
    if entry.runtime:
        yield f"{entry.runtime} is loading {entry.label} on {entry.target}"
    elif has_waited and entry.target and not entry.began:
        yield f"The replica waits in the queue of {entry.target}. The service goes on starting if you leave."
    elif has_waited and not entry.target and entry.call["takes_gguf"]:
        yield f"{entry.label} is being converted to GGUF"
    elif has_waited and not entry.target:
        yield "The replica waits for free memory or a GPU. The service goes on starting if you leave."


def _require_may_yet_answer(
    workspace: Workspace, plan: ServicePlan, model: ServedModel, own: list[ReplicaEntry]
) -> None:
    """Raise an error if the service has dropped a model, or if this machine cannot reach its ready replica."""
    if plan.is_stopped or model not in (plan.main, plan.candidate):
        state = services.find_state(workspace.storage, services.folder_of(workspace.storage, plan))
        trouble = (state or ServiceState(run="")).trouble if plan.is_stopped else ""
        raise ArnoError(f"{model.label} is not being served. {plan.news}\n{trouble}".strip())
    for entry in own:
        if entry.ready and entry.endpoint and time.time() - entry.ready > _REACHING_SECONDS:
            raise ArnoError(
                f"The replica on {entry.target} answers at port {entry.endpoint.port} of {entry.endpoint.hosts[-1]}, "
                "and this machine cannot reach that, directly or through the target. The service is still running."
            )


def in_words(plan: ServicePlan, model: ServedModel, replica: ReplicaEntry, address: str) -> str:
    """Return what to tell the person who has started a service: where it is, and how to try it."""
    lines = [
        f"The service {plan.name} answers at {address}, with {model.label} under {replica.runtime} on {replica.target}."
    ]
    if model == plan.candidate:
        lines += [plan.news, f"Next: arno service promote {plan.name}, or arno service rollback {plan.name}"]
        return "\n".join(lines)
    if model.adapters:
        lines.append(f"Its adapters are the models {', '.join(f'{plan.name}:{name}' for name in model.adapters)}.")
    question = {"messages": [{"role": "user", "content": "Hello"}], "max_tokens": 50}
    path, body = ("chat/completions", question) if model.kind == "chat" else ("embeddings", {"input": "Hello"})
    key = f'-H "Authorization: Bearer $(arno service key {plan.name})"'
    lines.append(f"To try it: curl {address}/{path} {key} -d '{json.dumps({'model': plan.name} | body)}'")
    return "\n".join(lines)


def candidate_to_promote(name: str) -> tuple[ServicePlan, ServedModel]:
    """Return a running service's plan and its candidate, and refuse if it has none."""
    workspace = workspace_of_run()
    earlier_plan(name)  # This restricts the run if the service is restricted.
    plan = changes.load_running(workspace, name)
    if not plan.candidate:
        offering = f"arno service start {name} --model RELEASE"
        raise Refused(f"The service {name} has no candidate. {plan.news} To give it one: {offering}")
    drivers.ensure_driver(workspace, name)
    return plan, plan.candidate


def release_read(given: str) -> str | None:
    """Return the label of the release that the current run has read under a name, or None if it named no release."""
    return active_run.require("Starting a service").releases.get(given)


def still_servable(weights: Ref) -> Ref:
    """Return the weights that a service had, and refuse if they have since been deleted or changed."""
    if not weights.is_intact():
        raise Refused("The model that this service had is no longer as it was. Say what to serve with --model.")
    return weights


def input_digests(output: Ref) -> set[str]:
    """Return the digests of the Refs that were given to the call which made an output."""
    return {ref.digest for ref in workspace_of_run().record(output).inputs}


def temporary_name(model: ServedModel) -> str:
    """Return a name for a flow's own service. It is the same in each run, so that the results of its steps are reused.

    A run that finds the name in use gets one of its own.
    """
    run = active_run.require("Starting a service")
    name = f"temporary-{fingerprint('service', model.revision)[:8]}"
    plan = earlier_plan(name)
    is_taken = plan and plan.within_run != run.id and drivers.is_wanted(run.workspace, plan)
    return f"{name}-{run.id}" if is_taken else name
