"""From example conversations to a tuned language model, with the scores to judge it by."""

from typing import Annotated, Any

from pydantic import Field, PositiveFloat

import arno
from arno import tasks
from arno.flows import fields
from arno.flows.fields import Count, Optional
from arno.tasks import language
from arno.tasks.language.supervised_tuning import Method
from arno.tasks.shared import models


@arno.flow
def tune(
    source: Annotated[fields.Text, Field(description="chats in JSONL or JSON, or a table, or a folder of them")],
    name: fields.Name,
    model: fields.Model = language.DEFAULT_MODEL,
    prompt_column: Annotated[Optional[str], Field(description="the column of a table that holds the prompts")] = None,
    answer_column: Annotated[Optional[str], Field(description="the column of a table that holds the answers")] = None,
    prompt: Annotated[Optional[str], Field(description="words around each prompt, as in 'Translate: {text}'")] = None,
    system: Annotated[Optional[str], Field(description="the system message of each chat that has none")] = None,
    test: Annotated[
        Optional[str],
        Field(description="the records to evaluate on; by default some prompts of the source are held out"),
    ] = None,
    test_prompts: Annotated[
        Optional[Count],
        Field(description="how many prompts to evaluate on; by default a tenth of the source, or all of --test"),
    ] = None,
    method: Annotated[Method, Field(description="one of lora, qlora (a 4-bit model) and full")] = "lora",
    epochs: Annotated[
        Optional[PositiveFloat],
        Field(description="how many passes over the examples; by default 1, or up to 5 if there are few"),
    ] = None,
    max_steps: Annotated[
        Optional[Count], Field(description="how many times to update the weights, in place of epochs")
    ] = None,
    learning_rate: Annotated[
        Optional[PositiveFloat],
        Field(description="the learning rate; by default one that suits the method and the model"),
    ] = None,
    batch_size: Annotated[Count, Field(description="the examples in one update, over all GPUs")] = 8,
    rank: Annotated[Count, Field(description="the rank of the LoRA adapter")] = 16,
    max_tokens: Annotated[
        Count, Field(description="the most tokens in an example; a longer one is cut, and reported")
    ] = 2048,
    precision: fields.LanguagePrecision = "auto",
    gpus: fields.Gpus = None,
    sensitivity: fields.Sensitivity = "internal",
    seed: Annotated[int, Field(description="the seed for the split and the order of training", ge=0, lt=2**32)] = 0,
    encoding: fields.Encoding = None,
) -> dict[str, Any]:
    """Tune a language model, compare it with the base on held-out prompts, and publish it."""
    settings = language.TuningSettings.among(locals())
    chats = arno.source(source, sensitivity)
    held_out = arno.source(test, sensitivity) if test else None
    base = tasks.pin_model(model)
    arno.require_publishable(chats, held_out, base)
    data = language.prepare(
        chats,
        base,
        test=held_out,
        prompt_column=prompt_column,
        answer_column=answer_column,
        prompt=prompt,
        system=system,
        max_tokens=max_tokens,
        test_prompts=test_prompts,
        seed=seed,
        encoding=encoding,
    )

    trained = language.train(data, base, settings.for_data(data))
    tuned = language.merge(base, trained, data)
    base_answers = language.answer.with_options(label="base model").submit(data, base, precision)
    tuned_answers = language.answer.with_options(label="tuned model").submit(data, tuned, precision)
    scores = language.compare(data, base_answers, tuned_answers, trained, models.describe(model, base))

    parts = {"model": tuned, "scores": scores, "card": scores / "README.md"}
    if method != "full":
        parts["adapter"] = trained
    label = arno.publish(name, parts, scores.value["scores"])
    language.summarize(label, data, scores)
    return {"release": label, "scores": scores.value["scores"]}
