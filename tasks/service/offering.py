"""From what a person asks for to a model that a service serves."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, fields
from typing import Any

import arno
from arno import Ref, Refused
from arno.models import hub, spare_weights
from arno.models.inference_server import of_service
from arno.services import Objective, ServedModel, ServicePlan
from arno.tasks.service import service_needs
from arno.tasks.shared import models
from arno.tasks.shared.parameters import setting_names, settings_to_reset
from arno.values import Level, is_name


@dataclass(frozen=True)
class ServiceChoices:
    """What a start of a service was given. The next start keeps each choice that it does not give anew."""

    adapters: list[str] | None = None
    users: int = 1
    context: int | None = None
    precision: Any = "auto"
    runtime: str | None = None
    target: str | None = None
    least_replicas: int = 1
    most_replicas: int | None = None
    idle_minutes: float | None = None
    availability: float = 99
    first_token_seconds: float = 5
    sensitivity: Level = "internal"

    @classmethod
    def among(cls, given: dict[str, Any], earlier: ServicePlan | None, reset: list[str] | None) -> "ServiceChoices":
        """Return the choices among a flow's parameters, laid over those of the last start that are not in `reset`."""
        names = [field.name for field in fields(cls)]
        forgotten = settings_to_reset(reset, [*names, "test_prompts"], given)
        kept: dict[str, Any] = {
            name: choice for name, choice in (earlier.settings if earlier else {}).items() if name not in forgotten
        }
        changes = {name: given[name] for name in names if given.get(name) is not None}
        return cls(**kept | changes)

    def for_plan(self, model: ServedModel) -> dict[str, Any]:
        """Return the fields of a service's plan that these choices set."""
        most = self.most_replicas or max(self.least_replicas, service_needs.most_replicas(self.users, model.slots))
        if most < self.least_replicas:
            raise Refused(f"--least-replicas is {self.least_replicas}, which is above --most-replicas {most}.")
        return {
            "least_replicas": self.least_replicas,
            "most_replicas": most,
            "idle_minutes": self.idle_minutes,
            "objective": Objective(availability=self.availability / 100, first_token_seconds=self.first_token_seconds),
            "settings": asdict(self),
        }


def served_model(given: str | None, choices: ServiceChoices, earlier: ServicePlan | None) -> ServedModel:
    """Pin a model and its adapters, and size its replicas. With no model given, take the service's main one."""
    from arno.services import starting

    if given:
        weights = models.pin_model(given)
        release = starting.release_read(given)
        label = release or models.describe(given, weights)["model"]
    elif earlier:
        weights = starting.still_servable(earlier.main.weights)
        label = earlier.main.label
        release = label if label in earlier.main.releases else None
    else:
        raise Refused("Say what to serve with --model: a release, a name on the hub, or a folder.")
    adapters = {}
    releases = [release] if release else []
    for word in choices.adapters or ():
        name, adapter, of_release = _adapter(word, weights)
        if name in adapters:
            raise Refused(f"Two adapters are named {name}. Name one yourself, as in --adapters other={word}")
        adapters[name] = adapter
        if of_release:
            releases.append(of_release)
    config = service_needs.config_of(weights)
    files = spare_weights.files_without(weights)
    kind = service_needs.kind_of(config, {file.path.removeprefix(f"{weights.subpath}/") for file in files})
    stored = sum(file.size for file in files if file.path.endswith(".safetensors"))
    if not stored:
        raise Refused(f"{label} has no safetensors weights. Convert it, and pass the folder.")
    if kind == "embeddings" and (adapters or choices.precision in ("8bit", "4bit")):
        raise Refused(f"{label} is an embedding model, which is served whole and with no adapters.")
    size = service_needs.sizing(config, kind, stored, choices.precision, choices.context, choices.users)
    return ServedModel(
        id=secrets.token_hex(4),
        label=label,
        weights=weights,
        adapters=adapters,
        releases=tuple(releases),
        precision=choices.precision,
        runtime=choices.runtime,
        target=choices.target,
        **vars(size),
    )


def _adapter(word: str, base: Ref) -> tuple[str, Ref, str | None]:
    """Return the name, the files and the release of an adapter that is given as `[NAME=]RELEASE` or `[NAME=]FOLDER`."""
    from arno.services import starting

    name, _, given = word.rpartition("=")
    release = None
    if hub.is_name(given):
        parts = arno.release(given)
        if "adapter" not in parts:
            raise Refused(f"The release {given} has no part named adapter. It has: {', '.join(parts)}.")
        adapter = parts["adapter"]
        release = starting.release_read(given)
        if base.digest not in starting.input_digests(adapter):
            raise Refused(f"The adapter of {release} was tuned on another base model than the one given with --model.")
    else:
        adapter = arno.source(given)
    name = name or given.rstrip("/").rpartition("/")[2].partition("@")[0]
    if not is_name(name) or not any(file.path.endswith("adapter_config.json") for file in adapter.files()):
        raise Refused(f"{word} is not a LoRA adapter with a plain name. Give a release of tune, or NAME=FOLDER.")
    return name, adapter, release


def kept_prompts(earlier: ServicePlan | None, reset: list[str] | None) -> Ref | None:
    """Return the test prompts of a service's last start, unless they are among the settings to reset."""
    return earlier.test_prompts if earlier and "test_prompts" not in setting_names(reset) else None


def steps() -> Any:
    """Return the steps that a service's run calls."""
    from arno.services.replica_calls import ServiceSteps
    from arno.tasks.service.gguf import make_gguf
    from arno.tasks.service.replica import replica

    return ServiceSteps(replica=replica, make_gguf=make_gguf)


@contextmanager
def temporary_service(model: str, name: str | None = None, **choices: Any) -> Iterator[dict[str, Any]]:
    """Serve a model while a block of a flow runs, and yield the settings that `server_named` would give for it.

    The `choices` are parameters of the flow `service`, such as `users`. The replicas are calls of the current run.

    ```python
    with temporary_service("helper@1", users=32) as server:
        answers = ask_all(questions, server)  # `ask_all` is a step that uses `client_for(server)`
    ```
    """
    from arno.services import keeping, starting

    if unknown := sorted(choices.keys() - {field.name for field in fields(ServiceChoices)}):
        raise Refused(f"temporary_service has no choice named {unknown[0]}.")
    chosen = ServiceChoices(**choices)
    served = served_model(model, chosen, None)
    name = name or starting.temporary_name(served)
    plan, served = starting.offer(name, served, chosen.sensitivity, is_temporary=True, **chosen.for_plan(served))
    with keeping.kept_meanwhile(name, steps()):
        starting.await_answer(plan, served)
        yield of_service(plan, served)
