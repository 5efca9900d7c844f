"""The calls that are a service's replicas: what they ask of a target, and submitting them."""

import secrets
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from arno.encoding import decode, encode
from arno.engine.futures import StepFuture
from arno.engine.scheduler import placing
from arno.engine.step import Step
from arno.engine.workspace import Workspace
from arno.errors import ShareableRefusal
from arno.namespace.services import ReplicaEntry, ServedModel, ServicePlan, folder_of
from arno.needs import Needs
from arno.placement import policy
from arno.placement.policy import PlacementRequest
from arno.services import runtime_choice

_BATCH_MINUTES = 480  # A replica asks for so many minutes on a target that wants a time limit.
_CORES_WITH_A_GPU = 4
_CORES_WITHOUT = 16


@dataclass(frozen=True)
class ServiceSteps:
    """The steps that a service calls."""

    replica: Step
    make_gguf: Step


def first_choice(
    workspace: Workspace, plan: ServicePlan, model: ServedModel, avoids: Mapping[str, str] = {}
) -> tuple[str, str]:
    """Return the target that a model's next replica would go to, and the reason. Refuse if none can take it."""
    unserved = tuple((runtime_choice.lacking(model, workspace.site) | dict(avoids)).items())
    request = PlacementRequest(model.needs, plan.sensitivity, on=model.target, unserved=unserved)
    decision = placing.decide(workspace, request)
    if not decision.target:
        raise ShareableRefusal(policy.refusal("A replica", request, workspace.site, decision))
    return decision.target, decision.reason


def new_replica(workspace: Workspace, plan: ServicePlan, model: ServedModel, avoids: Mapping[str, str]) -> ReplicaEntry:
    """Return the entry of a new replica, with its call. Refuse if no target can take it.

    A call has one runtime, so it is given that of the target that it is likely to get. It may then go to any target
    that has the same.
    """
    site = workspace.site
    likely, _ = first_choice(workspace, plan, model, avoids)
    runtime = runtime_choice.for_target(likely, model, site)
    others = {name: "it serves with another runtime" for name in site.targets if name not in runtime.targets}
    others |= runtime_choice.lacking(model, site)
    replica_id = secrets.token_hex(4)
    is_alone = not site.portal.url and all(target.here for target in site.targets.values())
    order = {
        "id": replica_id,
        "service": plan.name,
        "folder": folder_of(workspace.storage, plan).address,
        "model": model.model_dump(include={"kind", "precision", "context", "slots", "cache_bytes"}),
        "gpu_memory": model.needs.gpu_memory,
        "runtime": runtime.to_argument(),
        "is_only_for_this_machine": is_alone,
        "private_loopbacks": [name for name, target in site.targets.items() if target.has_private_loopback],
        "unified_memories": [name for name, target in site.targets.items() if target.unified_memory],
        "stall_seconds": site.serving.stall_seconds,
    }
    call = {
        "order": order,
        "weights": model.weights,
        "adapters": model.adapters,
        "takes_gguf": runtime.takes_gguf,
        "needs": _needs_on(workspace, likely, model).model_dump(mode="json"),
        "on": model.target,
        "lacking": others,
        "avoids": dict(avoids),
    }
    encoded = {name: encode(value, name) for name, value in call.items()}
    return ReplicaEntry(id=replica_id, model=model.id, label=model.label, call=encoded, asked=time.time())


def _needs_on(workspace: Workspace, name: str, model: ServedModel) -> Needs:
    """Return a model's needs, with the cores and the minutes that suit the target `name`."""
    target = workspace.site.targets[name]
    half = max(1, target.cpus // 2)
    cores = min(_CORES_WITH_A_GPU, half) if target.gpus else min(_CORES_WITHOUT, half)
    if target.traits.one_machine and not target.gpus:
        cores = min(_CORES_WITHOUT, target.cpus)  # On one machine, a replica shares the cores with other steps.
    minutes = min(_BATCH_MINUTES, target.max_minutes or _BATCH_MINUTES) if target.traits.tier == "batch" else None
    return model.needs.but(cpus=cores, minutes=minutes)


def submit(steps: ServiceSteps, entry: ReplicaEntry) -> StepFuture:
    """Submit a replica's call, after the one that makes its GGUF if it needs one.

    In a resumed run, this attaches to the replica's job if that still runs.
    """
    call: dict[str, Any] = {name: decode(value) for name, value in entry.call.items()}
    order = call["order"]
    env = order["runtime"]["env"]
    gguf = None
    if call["takes_gguf"]:
        converting = steps.make_gguf.with_options(env=env, avoids=call["lacking"], on=call["on"], label=entry.label)
        gguf = converting.submit(call["weights"], order["model"]["precision"], order["runtime"]["converter"])
        gguf.seen = True  # Its failure is reported as the replica's.
    replica = steps.replica.with_options(
        needs=Needs(**call["needs"]), env=env, on=call["on"], avoids=call["lacking"] | call["avoids"], label=entry.id
    )
    return replica.submit(order, call["weights"], call["adapters"], gguf)
