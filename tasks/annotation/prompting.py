"""Labels from a language or vision model in this process. The model is held to the schema as it writes."""

import io
import json
from functools import lru_cache
from typing import Any

from arno import Context, Ref
from arno.tasks.annotation import schemas
from arno.tasks.annotation.recipe import LabelOutcome, LabelQuestion, Recipe
from arno.tasks.language import generating, loading, thinking, turns
from arno.tasks.language.generating import Answer, Writer
from arno.tasks.shared.models import device

TRIES = 3
_PICTURES_A_BATCH = {"cpu": 1, "cuda": 8}


def messages(recipe: Recipe, content: Any) -> list[dict[str, Any]]:
    """Return the chat messages that ask `content`, after the recipe's system message if there is one."""
    asked = {"role": "user", "content": content}
    if not recipe.system:
        return [asked]
    return [{"role": "system", "content": recipe.system}, asked]


def judged(recipe: Recipe, checker: schemas.AnswerChecker, reply: Answer, most: int) -> LabelOutcome:
    """Return the labels in a reply, without the model's thinking, or an error that says why the reply is unusable.

    `most` is the token limit. Free text that was cut is kept, with a note.
    """
    text = thinking.answer_in(reply.text)
    try:
        if recipe.answers == "free" and text:
            return LabelOutcome({schemas.ANSWER: text}, note=None if reply.is_whole else "The answer was cut.")
        if not (reply.is_whole and text):
            raise ValueError("it is empty" if reply.is_whole else f"it did not end within {most} tokens")
        return LabelOutcome(checker.answer(text))
    except ValueError as cause:
        return unusable(str(cause), reply.text)


def unusable(cause: str, last_reply: str) -> LabelOutcome:
    """Return the failed outcome for a question that got no usable answer, quoting the start of the last reply."""
    return LabelOutcome(
        error=f"No answer was usable in {TRIES} tries. As for the last, {cause}. It was: {last_reply[:200]}"
    )


def grammar_of(recipe: Recipe) -> str:
    """Return the grammar of a recipe's answers, or an empty text if any answer will do.

    Keywords that llguidance cannot enforce are checked afterwards.
    """
    from llguidance import LLMatcher

    schema = recipe.schema
    if recipe.is_bare:
        [(name, kind)] = schemas.column_types(schema).items()
        if kind == "string":
            labels = [json.dumps(label) for label in schemas.field(schema, name).get("enum", ()) if label]
            return LLMatcher.grammar_from_lark(f"start: {' | '.join(labels)}") if labels else ""
        definitions = {key: schema[key] for key in ("$defs", "definitions") if key in schema}
        schema = definitions | schemas.field(schema, name)
    space = "" if recipe.answers == "compact json" else " "
    options: Any = {"whitespace_flexible": False, "item_separator": f",{space}", "key_separator": f":{space}"}
    return LLMatcher.grammar_from_json_schema(schema, overrides=options | {"lenient": True, "coerce_one_of": True})


class Prompter:
    """A labeller that prompts a language or vision model in this process. Only a vision model has a `processor`."""

    def __init__(self, recipe: Recipe, writer: Writer, processor: Any = None) -> None:
        self.recipe = recipe
        self.writer = writer
        self.processor = processor
        self.grammar = grammar_of(recipe)
        self.checker = schemas.AnswerChecker(recipe.schema, recipe.is_bare)

    @classmethod
    def of(cls, recipe: Recipe) -> "Prompter":
        """Return a prompter with the recipe's language or vision model, which is loaded unless it is cached."""
        assert recipe.model
        if recipe.kind == "vision":
            return cls(recipe, *_vision_model(recipe.model, recipe.precision))
        return cls(recipe, generating.kept(recipe.model, recipe.precision))

    def label(self, questions: list[LabelQuestion]) -> list[LabelOutcome]:
        """Return an outcome for each question. A second try has twice the room, and a third also samples at random."""
        found: dict[int, LabelOutcome] = {}
        prompts: dict[int, Any] = dict(enumerate(questions))  # those that still need an answer, by row
        if not self.processor:
            for row, question in enumerate(questions):
                prompts[row] = turns.question_tokens(self.writer.tokenizer, messages(self.recipe, self._text(question)))
                length = len(prompts[row])
                if length + min(32, self.recipe.max_tokens) > self.writer.window:
                    found[row] = LabelOutcome(
                        error=f"Its {length} tokens fill the model's window. Lower --max-characters."
                    )
                    del prompts[row]
        ask = self._look if self.processor else self.writer.answers
        for attempt in range(TRIES):
            max_tokens = self.recipe.max_tokens * (2 if attempt else 1)
            seed = max(0, attempt - 1)
            replies = ask(list(prompts.values()), max_tokens, self.grammar, seed)
            for row, reply in zip(prompts, replies, strict=True):
                found[row] = judged(self.recipe, self.checker, reply, max_tokens)
            prompts = {row: prompt for row, prompt in prompts.items() if found[row].error}
        return [found[row] for row in range(len(questions))]

    def _text(self, question: LabelQuestion) -> str:
        """Return the question's text, after the recipe's preface."""
        return self.recipe.preface + question.text

    def _look(self, questions: Any, most: int, grammar: str, seed: int) -> list[Answer]:
        """Return the vision model's answer to each question with its picture."""
        from PIL import Image
        from torch import cat, tensor

        size = _PICTURES_A_BATCH[self.writer.on]
        found = []
        for start in range(0, len(questions), size):
            batch = questions[start : start + size]
            pictures = [[Image.open(io.BytesIO(question.picture))] for question in batch if question.picture]
            texts = [
                self.processor.apply_chat_template(self._turns(question), add_generation_prompt=True)
                for question in batch
            ]
            texts = [text + thinking.closing_for(text) for text in texts]
            options = {"padding": True, "padding_side": "left", "add_special_tokens": False, "return_tensors": "pt"}
            inputs = self.processor(text=texts, images=pictures or None, **options)
            constraint = self.writer.constraint(grammar, len(batch))
            if constraint and constraint.opening:
                # The tokens that the grammar forces join the prompt, so each input with an entry for each token grows.
                opening = constraint.opening
                shape = inputs["input_ids"].shape
                additions = {"input_ids": opening, "attention_mask": [1] * len(opening)}
                per_token = [name for name in inputs if getattr(inputs[name], "shape", None) == shape]
                for name in per_token:
                    addition = additions.get(name, [0] * len(opening))
                    inputs[name] = cat([inputs[name], tensor([addition] * len(batch))], 1)
            network = self.writer.network
            found += self.writer.generate(inputs.to(network.device, network.dtype), most, constraint, seed)
        return found

    def _turns(self, question: LabelQuestion) -> list[dict[str, Any]]:
        """Return a question as the messages that a vision model's chat template takes, with a slot for any picture."""

        def part(text: str) -> dict[str, str]:
            """Return a text as one part of a message, with any control tokens made harmless."""
            return {"type": "text", "text": loading.as_plain_text(text, self.writer.tokenizer)}

        *system, asked = (
            each | {"content": [part(each["content"])]} for each in messages(self.recipe, self._text(question))
        )
        picture = [{"type": "image"}] if question.picture else []
        return [*system, asked | {"content": picture + asked["content"]}]


@lru_cache(maxsize=1)
def _vision_model(model: Ref, precision: str) -> tuple[Writer, Any]:
    """Load a vision model, and return a writer and the model's processor. The latest model is cached."""
    from transformers import AutoModelForImageTextToText, AutoProcessor

    ctx = Context.current()
    folder = ctx.path(model)
    on = device(ctx)
    options = {
        "dtype": loading.dtype_for(precision, on),
        "use_safetensors": True,
        "device_map": loading.device_map(on),
    }
    processor = loading.opened(AutoProcessor.from_pretrained, folder)
    if isinstance(processor.chat_template, str):
        processor.chat_template = loading.with_fixed_date(processor.chat_template)
    network = loading.opened(AutoModelForImageTextToText.from_pretrained, folder, **options)
    return Writer(network, processor.tokenizer), processor
