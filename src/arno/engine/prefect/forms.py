"""The form that starts a deployment's run: its name, its fields, and how a message refers to them."""

import re
from collections.abc import Callable
from typing import Any

from coolname.data import config as word_lists

from arno.engine.parameters import declared

# The form comes filled in with one of these and an animal of up to six letters.
_PROPOSED = re.compile(
    "(Awesome|Rustic|Small|Gorgeous|Fantastic|Sleek|Intelligent|Unbranded|Refined|Licensed|Generic|Practical"
    "|Ergonomic|Handcrafted|Tasty|Handmade|Incredible)-[A-Z][A-Za-z' -]{1,5}"
)


# What `--on` and `--needs` are to the command line. `arno serve` adds them to each form.
OVERRIDES = {
    "arno_on": ("Targets", "send a step to a target, as in finetune=xe9640"),
    "arno_needs": ("Needs", "change a step's needs, as in finetune.gpus=2 or finetune.sbatch=--constraint=a100"),
}


def override_fields(position: int) -> dict[str, Any]:
    shape = {"type": "array", "items": {"type": "string"}}
    return {
        name: shape | {"title": title, "description": description, "position": position + number}
        for number, (name, (title, description)) in enumerate(OVERRIDES.items())
    }


def is_random_name(name: str) -> bool:
    """Prefect does not say whether a run's name was typed. Its own are an adjective and an animal."""
    lists: dict[str, Any] = word_lists
    known = {kind: entry.get("words", ()) for kind, entry in lists.items()}
    animals = {word for kind, words in known.items() if kind.startswith("animal") for word in words}
    first, _, second = name.partition("-")
    return bool(_PROPOSED.fullmatch(name)) or (second in animals and any(first in words for words in known.values()))


def with_plain_box(field: dict[str, Any]) -> dict[str, Any]:
    """The schema of a parameter like `note: str | None = None`. As it is, the UI offers a choice of types.

    Prefect's server accepts null for an optional field that has no default, so programs can still send that.
    """
    kinds = [kind for kind in field.get("anyOf", ()) if kind.get("type") != "null"]
    if len(kinds) != 1 or "type" not in kinds[0] or field.get("default", "") is not None:
        return field
    return kinds[0] | {key: value for key, value in field.items() if key not in ("anyOf", "default")}


def naming_fields(text: str, flow: Callable[..., Any]) -> str:
    """A message that names a parameter by its flag, as in `--confirm-removals`, for someone who has a form."""
    defaults = {name: default for name, (_, default) in declared(flow).items()}

    def field(flag: re.Match[str]) -> str:
        name, number = flag[1].replace("-", "_"), flag[2]
        if name not in defaults:
            return flag[0]
        setting = f" set to{number}" if number else " turned on" if defaults[name] is False else ""
        return f"the field {name}{setting}"

    return re.sub(r"(?<= )--([a-z][a-z0-9-]*)( \d+(?:\.\d+)?)?(?=[.,;]?(?:\s|$))", field, text)
