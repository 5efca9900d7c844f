"""The form that starts a deployment's run: its name, its fields, and how a message refers to them."""

import re
from collections.abc import Callable
from typing import Any

from coolname.data import config as word_lists

from arno.engine.flow_parameters import declared

# Prefect's form proposes a name for the run: one of these words, and an animal of up to six letters.
_PROPOSED = re.compile(
    "(Awesome|Rustic|Small|Gorgeous|Fantastic|Sleek|Intelligent|Unbranded|Refined|Licensed|Generic|Practical"
    "|Ergonomic|Handcrafted|Tasty|Handmade|Incredible)-[A-Z][A-Za-z' -]{1,5}"
)


# The fields that do in a form what `--on` and `--needs` do on the command line. `arno serve` adds them to each form.
OVERRIDES = {
    "arno_on": ("Targets", "send a step to a target, as in finetune=xe9640"),
    "arno_needs": ("Needs", "change a step's needs, as in finetune.gpus=2 or finetune.sbatch=--constraint=a100"),
}


def override_fields(position: int) -> dict[str, Any]:
    """Return the schemas of the override fields, placed in the form from `position` on."""
    shape = {"type": "array", "items": {"type": "string"}}
    return {
        name: shape | {"title": title, "description": description, "position": position + number}
        for number, (name, (title, description)) in enumerate(OVERRIDES.items())
    }


def is_random_name(name: str) -> bool:
    """Tell whether a run's name looks like one that Prefect made up: an adjective and an animal.

    Prefect does not say whether a name was typed.
    """
    lists: dict[str, Any] = word_lists
    known = {kind: entry.get("words", ()) for kind, entry in lists.items()}
    animals = {word for kind, words in known.items() if kind.startswith("animal") for word in words}
    first, _, second = name.partition("-")
    if _PROPOSED.fullmatch(name):
        return True
    return second in animals and any(first in words for words in known.values())


def with_plain_box(field: dict[str, Any]) -> dict[str, Any]:
    """Simplify the schema of a parameter like `note: str | None = None`, so that the UI offers no choice of types.

    Prefect's server accepts null for an optional field that has no default, so programs can still send that.
    """
    kinds = [kind for kind in field.get("anyOf", ()) if kind.get("type") != "null"]
    if len(kinds) != 1 or "type" not in kinds[0] or field.get("default", "") is not None:
        return field
    return kinds[0] | {key: value for key, value in field.items() if key not in ("anyOf", "default")}


def naming_fields(text: str, flow: Callable[..., Any]) -> str:
    """Reword a message for someone who has a form, so that it names fields and not flags like `--confirm-removals`."""
    defaults = {name: default for name, (_, default) in declared(flow).items()}

    def field(flag: re.Match[str]) -> str:
        name = flag[1].replace("-", "_")
        number = flag[2]
        if name not in defaults:
            return flag[0]
        if number:
            setting = f" set to{number}"
        elif defaults[name] is False:
            setting = " turned on"
        else:
            setting = ""
        return f"the field {name}{setting}"

    return re.sub(r"(?<= )--([a-z][a-z0-9-]*)( \d+(?:\.\d+)?)?(?=[.,;]?(?:\s|$))", field, text)
