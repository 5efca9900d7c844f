"""The form that starts a deployment's run: its name, its fields, and how a message refers to them."""

import re
from collections.abc import Callable
from typing import Any, Literal, get_args, get_origin

from coolname.data import config as word_lists

from arno.engine.flow_parameters import declared

# Prefect's form proposes a name for the run: one of these words, and an animal of up to six letters.
_PROPOSED = re.compile(
    "(Awesome|Rustic|Small|Gorgeous|Fantastic|Sleek|Intelligent|Unbranded|Refined|Licensed|Generic|Practical"
    "|Ergonomic|Handcrafted|Tasty|Handmade|Incredible)-[A-Z][A-Za-z' -]{1,5}"
)
_COMMAND_OR_FLAG = re.compile(
    r"""
    \barno\ [a-z]+(?:\ \S*[^\s.,;])*
    | (?:\b(?P<article>a|another|no|fewer)\ )?
      (?<![^\s(])--(?P<flag>[a-z][a-z0-9-]*)(?=[.,;:?)]*(?:\s|$))
      (?=(?:\ (?P<value>\S*[^\s.,;]))?)
    """,
    re.VERBOSE,
)
_VALUE = re.compile(r"\d+(\.\d+)?|none|\S+=\S+")  # Such a word after a flag is the flag's value.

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


def is_name_from_id(name: str, flow: str) -> bool:
    """Tell whether a run's name is one that Arno made from a flow's name and a run's id."""
    return bool(re.fullmatch(rf"{re.escape(flow)}-[0-9a-f]{{12}}", name))


def with_plain_box(field: dict[str, Any]) -> dict[str, Any]:
    """Simplify the schema of a parameter like `note: str | None = None`, so that the UI offers no choice of types.

    Prefect's server accepts null for an optional field that has no default, so programs can still send that.
    """
    kinds = [kind for kind in field.get("anyOf", ()) if kind.get("type") != "null"]
    if len(kinds) != 1 or "type" not in kinds[0] or field.get("default", "") is not None:
        return field
    return kinds[0] | {key: value for key, value in field.items() if key not in ("anyOf", "default")}


def required_fields(fields: dict[str, Any]) -> list[str]:
    """Return the names of the fields whose schemas say that they must be given, though Python has a default."""
    return [name for name, field in fields.items() if field.get("must_be_given")]


def naming_fields(text: str, flow: Callable[..., Any]) -> str:
    """Reword a message for someone who has a form, so that it names fields and not flags like `--confirm-removals`.

    A whole command that the message quotes keeps its flags.
    """
    parameters = declared(flow)

    def reworded(match: re.Match[str]) -> str:
        name = (match["flag"] or "").replace("-", "_")
        if name in parameters:
            kind, default = parameters[name]
        elif f"arno_{name}" in OVERRIDES:
            name = OVERRIDES[f"arno_{name}"][0]
            kind, default = str, None
        else:
            return match[0]
        words = f"the field {name}"
        following = match["value"]
        if following and (_VALUE.fullmatch(following) or following in _choices(kind)):
            words += " set to"
        elif default is False:
            words += " turned on"
        if article := match["article"]:
            return f"{article} {'in' if article == 'fewer' else 'value in'} {words}"
        starts_a_sentence = re.search(r"(^|[.?] |\n)$", text[: match.start()])
        return words.replace("the", "The", 1) if starts_a_sentence else words

    return _COMMAND_OR_FLAG.sub(reworded, text)


def _choices(kind: Any) -> list[Any]:
    """Return the values of each `Literal` within a type."""
    if get_origin(kind) is Literal:
        return list(get_args(kind))
    return [choice for inner in get_args(kind) for choice in _choices(inner)]
