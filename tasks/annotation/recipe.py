"""How an item gets its labels: by which model, with what words, and in what form."""

import json
import re
from dataclasses import dataclass
from typing import Any, NamedTuple

from arno import Ref, Refused
from arno.tasks.annotation import schemas
from arno.tasks.annotation.request import AnnotationRequest
from arno.tasks.annotation.schemas import Schema
from arno.tasks.collection import layers
from arno.tasks.language import loading, merging, wording
from arno.tasks.shared import models

PROMPTED = ("chat", "vision", "server")


class LabelQuestion(NamedTuple):
    """What a model is asked about one item."""

    text: str
    picture: bytes | None = None  # as JPEG


class LabelOutcome(NamedTuple):
    """The result of one question: an answer or an error, and perhaps a note for the user."""

    answer: Any = None
    error: str | None = None
    note: str | None = None


@dataclass(frozen=True)
class Recipe:
    """Everything that decides how an item is labelled: the model or server, the prompt, and the answer's form."""

    kind: str  # `server`, or a kind of model
    model: Ref | None
    server: dict[str, Any] | None
    origin: dict[str, str]  # the model's name and revision
    prompt: str  # with its placeholders
    schema: Schema
    answers: str = "json"  # or "compact json"; "text" is the value of the one field, and "free" any text
    preface: str = ""
    system: str | None = None
    max_tokens: int = 256
    precision: str = "auto"

    @property
    def is_bare(self) -> bool:
        """Whether the model answers in plain text, and not in JSON."""
        return self.answers in ("text", "free")

    @property
    def is_repeatable(self) -> bool:
        """Whether the model is known to stay the same. A server that states no revision may change its weights."""
        return not self.server or bool(self.server.get("revision"))

    @property
    def computed_in(self) -> str | None:
        """The precision that the model computes in, or None for a server."""
        return precision_of(self.kind, self.precision)

    @property
    def provenance(self) -> dict[str, str | None]:
        """The model's origin and the whole prompt. The prompt is None for a model that takes none."""
        prompt = "\n\n".join(filter(None, (self.system, self.prompt)))
        return {**self.origin, "prompt": prompt if self.kind in PROMPTED else None}

    @property
    def key(self) -> str:
        """The digest of what decides an answer, except for the item's own prompt and the table's precision."""
        who = self.model.digest if self.model else self.origin
        how = [self.schema, self.answers, self.preface, self.system, self.answers == "free" and self.max_tokens]
        if self.answers == "free":  # A free answer whose key lacks this mark may hold the model's thinking.
            how.append("without thinking")
        return layers.key(json.dumps([who, *how], sort_keys=True)).hex()

    def to_argument(self) -> dict[str, Any]:
        """Return this recipe as a step's argument. The schema becomes text, since the order of its fields counts."""
        return vars(self) | {"schema": json.dumps(self.schema)}

    @classmethod
    def of_argument(cls, argument: dict[str, Any]) -> "Recipe":
        """Rebuild a recipe from a step's argument, in which the schema is JSON text."""
        return cls(**argument | {"schema": json.loads(argument["schema"])})


def precision_of(kind: str, requested: str) -> str | None:
    """Return the precision that a kind of model computes in for a request, or None for a server, which has its own."""
    if kind == "server":
        return None
    return "float32" if requested == "auto" and kind not in PROMPTED else requested


def settle(
    request: AnnotationRequest, schema: Schema | None, model: Ref | None, server: dict[str, Any] | None
) -> Recipe:
    """Return the recipe for a request. What the request leaves open is taken from how the model was tuned."""
    if model:
        kind: str = loading.kind_of(model)
        origin = models.describe(str(request.model), model)
        taught = merging.tuned_for(model)
    else:
        assert server
        kind = "server"
        origin = {"model": server["model"], "revision": server.get("revision", "not stated")}
        taught = None
    _require_fit(request, kind)
    if model and kind not in PROMPTED:
        own_schema = _schema_of(model, kind, request.choices)
        return Recipe(
            kind=kind,
            model=model,
            server=None,
            origin=origin,
            prompt=wording.template(None),
            schema=own_schema,
            precision=request.precision,
        )
    prompt = request.prompt
    if not prompt and taught:
        prompt = taught["prompt"] or wording.template(None)
    if not prompt:
        raise Refused("Say what the model is to do with --prompt, or name a classifier or an NER model with --model.")
    answers = taught["answers"] if taught else "json"
    if not schema:
        schema = schemas.of_fields(**{schemas.ANSWER: {"type": "string"}})
        answers = "free"
    elif answers == "text" and len(schema["properties"]) > 1:
        answers = "json"
        taught = None
    wants_schema = not taught if request.show_schema is None else request.show_schema
    shows_schema = answers != "free" and wants_schema
    shown = json.dumps({key: value for key, value in schema.items() if key != "$schema"}, ensure_ascii=False)
    if request.per != "page":
        prompt = wording.template(prompt)
    system = request.system or (taught and taught["system"])
    bare = wording.template(None)
    if taught and taught["prompt"] == bare and not system and not wording.placeholders(prompt.removesuffix(bare)):
        # A model that was tuned on bare texts is less disturbed by an instruction in its system message.
        system = prompt.removesuffix(bare).strip()
        prompt = bare
    return Recipe(
        kind=kind,
        model=model,
        server=server,
        origin=origin,
        prompt=prompt,
        schema=schema,
        answers=answers,
        preface=f"Answer in JSON that follows this schema:\n{shown}\n\n" if shows_schema else "",
        system=system or None,
        max_tokens=request.max_tokens,
        precision=request.precision,
    )


def _require_fit(request: AnnotationRequest, kind: str) -> None:
    """Raise Refused unless a model of this kind can read the requested items and take the given prompt and schema."""
    if request.per == "page" and kind not in ("vision", "image classifier", "server"):
        raise Refused(f"Pictures and pages need a vision model, and {request.model} reads only text.")
    if request.per != "page" and kind == "image classifier":
        raise Refused(f"{request.model} classifies pictures. Give it a folder of them, or --per page.")
    if kind not in PROMPTED and (request.prompt or request.schema or request.system):
        raise Refused(f"{request.model} has labels of its own, so it takes no --prompt, --system or --schema.")


def _schema_of(model: Ref, kind: str, choices: list[str] | None) -> Schema:
    """Return the schema of the answers of a classifier or an NER model."""
    labels = list(json.loads((model / "config.json").path().read_bytes()).get("id2label", {}).values())
    if choices and not (kind == "classifier" and any(label.lower().startswith("entail") for label in labels)):
        raise Refused("Among classifiers, only one for entailment takes --choices. The others have their own labels.")
    if kind != "entities":
        return schemas.of_fields(label={"enum": choices} if choices else {"type": "string"}, score={"type": "number"})
    kinds = sorted({entity_field(label) for label in labels if label != "O"})
    lists = {name: {"type": "array", "items": {"type": "string"}} for name in kinds}
    return schemas.of_fields(**lists | {"entities": {"type": "array"}})


def entity_field(label: str) -> str:
    """Return the field name for an NER model's label, such as "per" for "B-PER"."""
    return re.sub(r"^[BIES]-", "", label).lower()
