"""Serving a model: the flow that starts a service, the one that keeps it, and the one that promotes its candidate."""

from typing import Annotated, Any, Literal

from pydantic import Field, PositiveFloat

import arno
from arno.flows import fields
from arno.flows.fields import Count, Optional, remembered
from arno.models.inference_server import of_service
from arno.services import changes, drivers, keeping, starting
from arno.tasks.service import comparison, offering
from arno.values import NAME_RULE

_Precision = Literal["auto", "float32", "bfloat16", "8bit", "4bit"]
_Share = Annotated[float, Field(ge=0, le=100)]
_Availability = Annotated[float, Field(ge=50, lt=100)]
TestPrompts = Annotated[
    Optional[str], Field(description="chats with good answers, on which a candidate must do no worse to be promoted")
]


@arno.flow
def service(
    name: Annotated[fields.Name, Field(description=f"the service's name, and its model's in the API: {NAME_RULE}")],
    model: Annotated[
        Optional[str], Field(description="a release, a hub name or a folder; by default as before")
    ] = None,
    users: Annotated[Optional[Count], remembered("how many people use it at the same time", 1)] = None,
    share: Annotated[
        Optional[_Share], Field(description="the percentage of conversations for a running service's new model (10)")
    ] = None,
    group: Annotated[Optional[str], Field(description="a group whose conversations the new model gets")] = None,
    test_prompts: TestPrompts = None,
    adapters: Annotated[fields.Patterns, Field(description="releases of tune whose adapters share the model")] = None,
    context: Annotated[Optional[Count], remembered("the most tokens of a prompt with its answer", 8192)] = None,
    precision: Annotated[Optional[_Precision], remembered("auto, float32, bfloat16, 8bit or 4bit", "auto")] = None,
    runtime: Annotated[Optional[str], remembered("the program that serves it", "the target's best")] = None,
    target: Annotated[Optional[str], remembered("the only target to use", "any")] = None,
    least_replicas: Annotated[Optional[Count], remembered("the fewest replicas", 1)] = None,
    most_replicas: Annotated[Optional[Count], remembered("the most replicas", "enough for its users")] = None,
    idle_minutes: Annotated[
        Optional[PositiveFloat], remembered("end every replica after so long with no request", "never")
    ] = None,
    availability: Annotated[Optional[_Availability], remembered("the percentage of requests to answer", 99)] = None,
    first_token_seconds: Annotated[
        Optional[PositiveFloat], remembered("the wait that 95% of answers are to begin within", 5)
    ] = None,
    sensitivity: Annotated[Optional[fields.Level], remembered("the most sensitive text to send it", "internal")] = None,
    reset: fields.Reset = None,
) -> dict[str, Any]:
    """Serve a model through the portal's API. This run ends once it answers, and the service goes on by itself."""
    earlier = starting.earlier_plan(name)
    choices = offering.ServiceChoices.among(locals(), earlier, reset)
    served = offering.served_model(model, choices, earlier)
    prompts = arno.source(test_prompts, choices.sensitivity) if test_prompts else offering.kept_prompts(earlier, reset)
    settings: dict[str, Any] = choices.for_plan(served) | {"test_prompts": prompts}
    plan, served = starting.offer(name, served, choices.sensitivity, share, group, **settings)

    workspace = starting.workspace_of_run()
    drivers.ensure_driver(workspace, name)
    address = f"{drivers.ensure_gateway(workspace)}/v1"
    replica = starting.await_answer(plan, served)
    arno.summarize(starting.in_words(plan, served, replica, address))
    return {
        "service": name,
        "model": served.label,
        "url": address,
        "target": replica.target,
        "runtime": replica.runtime,
    }


@arno.flow
def serving(name: str, sensitivity: fields.Level) -> None:
    """Keep a service's replicas as its plan says, until the service is stopped."""
    keeping.keep(name, offering.steps())


@arno.flow
def promote(name: str, test_prompts: TestPrompts = None) -> dict[str, Any]:
    """Make a service's candidate its main model, if it answers and does no worse on the test prompts."""
    plan, candidate = starting.candidate_to_promote(name)
    prompts = arno.source(test_prompts, plan.sensitivity) if test_prompts else plan.test_prompts
    starting.await_answer(plan, candidate)
    evidence = ""
    if prompts:
        scores = comparison.compare_served(prompts, of_service(plan, plan.main), of_service(plan, candidate))
        is_no_worse, evidence = comparison.verdict(scores.value)
        if not is_no_worse:
            raise arno.Refused(f"{candidate.label} does worse than {plan.main.label}, and was not promoted. {evidence}")
    plan = changes.promote(starting.workspace_of_run(), name, candidate.id, evidence)
    arno.summarize(f"{plan.news}\nTo go back: arno service rollback {name}")
    return {"service": name, "model": plan.main.label}
