"""Labels from a model that has labels of its own: a classifier of texts or pictures, or an NER model."""

import io
from functools import lru_cache
from typing import Any

from arno import Context, Ref
from arno.tasks.annotation.recipe import LabelOutcome, LabelQuestion, Recipe, entity_field
from arno.tasks.language import loading
from arno.tasks.shared.models import device

_TASKS = {
    "classifier": "text-classification",
    "entities": "token-classification",
    "image classifier": "image-classification",
}


class Classifier:
    """A labeller that runs a classifier or an NER model in this process."""

    def __init__(self, recipe: Recipe) -> None:
        self.recipe = recipe
        self.choices = recipe.schema["properties"].get("label", {}).get("enum")
        task = "zero-shot-classification" if self.choices else _TASKS[recipe.kind]
        self.pipeline = _pipeline(task, recipe.model, recipe.precision)
        self.size = 8 if self.pipeline.device.type == "cpu" else 64

    def label(self, questions: list[LabelQuestion]) -> list[LabelOutcome]:
        """Return the best label, or the entities, for each question. A text that had to be cut gets a note."""
        if self.recipe.kind == "image classifier":
            from PIL import Image

            pictures = [Image.open(io.BytesIO(question.picture or b"")) for question in questions]
            return [_best(**found[0]) for found in self.pipeline(pictures, batch_size=self.size, top_k=1)]
        tokenizer = self.pipeline.tokenizer
        texts = [loading.as_plain_text(question.text, tokenizer) for question in questions]
        if self.recipe.kind == "entities":
            options = {"aggregation_strategy": "first", "stride": tokenizer.model_max_length // 8}
            return list(map(self._entities, texts, self.pipeline(texts, batch_size=self.size, **options)))
        if self.choices:
            ranked = self.pipeline(texts, self.choices, batch_size=self.size)
            found = [_best(each["labels"][0], each["scores"][0]) for each in ranked]
        else:
            found = [_best(**each) for each in self.pipeline(texts, batch_size=self.size, truncation=True)]
        lengths = map(len, tokenizer(texts, verbose=False)["input_ids"])
        window = tokenizer.model_max_length
        note = "The text was cut to the model's window."
        return [
            outcome._replace(note=note) if length > window else outcome
            for outcome, length in zip(found, lengths, strict=True)
        ]

    def _entities(self, text: str, found: list[dict[str, Any]]) -> LabelOutcome:
        """Return the outcome for the entities found in `text`: the distinct names of each type, and every mention."""
        entities = [
            {
                "type": entity_field(each["entity_group"]),
                "text": text[each["start"] : each["end"]],
                "start": int(each["start"]),
                "end": int(each["end"]),
                "score": round(float(each["score"]), 4),
            }
            for each in found
        ]
        names_by_type: dict[str, Any] = {}
        for kind in self.recipe.schema["properties"]:
            names = (entity["text"] for entity in entities if entity["type"] == kind)
            names_by_type[kind] = list(dict.fromkeys(names))
        return LabelOutcome(names_by_type | {"entities": entities})


def _best(label: str, score: float) -> LabelOutcome:
    """Return the outcome that holds a classifier's top label and the label's rounded score."""
    return LabelOutcome({"label": label, "score": round(float(score), 4)})


@lru_cache(maxsize=1)
def _pipeline(task: str, model: Ref, precision: str) -> Any:
    """Load a model as a transformers pipeline on the step's device. The latest pipeline is cached."""
    from transformers import pipeline

    ctx = Context.current()
    options = {"device": device(ctx), "dtype": "float32" if precision == "auto" else precision}
    found = loading.opened(lambda folder, **_: pipeline(task, str(folder), **options), ctx.path(model))
    if found.tokenizer:
        window = loading.window_of(found.model.config)
        if found.tokenizer.model_max_length > window:
            found.tokenizer.model_max_length = window - 2  # RoBERTa's first two positions are not for tokens
    return found
