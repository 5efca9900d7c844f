"""Which runtime serves a model on a target."""

import os
from dataclasses import dataclass
from typing import Any

from arno.errors import Refused, choices
from arno.namespace.services import ServedModel
from arno.site.serving_settings import BUILT_IN_RUNTIMES, Runtime
from arno.site.site_file import Site

AUTOMATIC = "automatic"  # The replica takes vLLM if it has a GPU and finds that installed, and else transformers.
_GGUF_RUNTIMES = ("llama.cpp", "ollama")


@dataclass(frozen=True)
class ChosenRuntime:
    name: str
    settings: Runtime
    targets: tuple[str, ...]  # All the targets on which the model gets this runtime.

    @property
    def takes_gguf(self) -> bool:
        return self.name in _GGUF_RUNTIMES or self.settings.weights == "gguf"

    def to_argument(self) -> dict[str, Any]:
        """Return this runtime as an argument of a step."""
        return {"name": self.name, **self.settings.model_dump(mode="json")}


def require_known(name: str, site: Site) -> None:
    """Refuse the name of a runtime that is neither built in nor in the site file."""
    known = [*BUILT_IN_RUNTIMES, *site.runtimes]
    if name not in known:
        raise Refused(f"There is no runtime named {name}. {choices(name, known)}")


def unfitness(name: str, model: ServedModel, site: Site) -> str | None:
    """Return why a runtime cannot serve a model, or None if it can."""
    if name in ("vllm", "transformers"):
        return None
    serves = ("chat",) if name in _GGUF_RUNTIMES else site.runtimes[name].serves
    if model.kind not in serves:
        return f"{name} does not serve {model.kind}"
    return f"{name} does not serve adapters" if model.adapters else None


def for_target(target: str, model: ServedModel, site: Site) -> ChosenRuntime:
    """Return the runtime that a model gets on a target, with the other targets on which it gets the same."""
    name = _name_on(target, model, site)
    settings = site.runtimes.get("vllm" if name == AUTOMATIC else name, Runtime())
    if name == AUTOMATIC:
        settings = settings.model_copy(update={"env": "default"})
    llama_cpp = site.runtimes.get("llama.cpp", Runtime())
    if not settings.converter and name != AUTOMATIC:
        beside_program = llama_cpp.program and f"{os.path.dirname(llama_cpp.program)}/convert_hf_to_gguf.py"
        settings = settings.model_copy(update={"converter": llama_cpp.converter or beside_program})
    alike = tuple(other for other in site.targets if _name_on(other, model, site) == name)
    return ChosenRuntime(name, settings, alike)


def lacking(model: ServedModel, site: Site) -> dict[str, str]:
    """Return the targets that lack the runtime that was asked for, or that are staged, each with that reason.

    If no target lists the runtime, it is taken to be installed wherever it is asked for.
    """
    having = [name for name, target in site.targets.items() if model.runtime in target.runtimes]
    staged = {
        name: "a replica there could not reach the namespace" for name, each in site.targets.items() if each.staged
    }
    if not having or model.runtime == "transformers":
        return staged
    return {name: f"it does not have {model.runtime}" for name in site.targets if name not in having} | staged


def _name_on(target: str, model: ServedModel, site: Site) -> str:
    """Return the name of a model's runtime on a target: the one asked for, or else the target's first that fits."""
    fitting = (name for name in site.targets[target].runtimes if not unfitness(name, model, site))
    return model.runtime or next(fitting, AUTOMATIC)
