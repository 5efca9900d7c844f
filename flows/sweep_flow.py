"""The research flow over a grid of training settings."""

from itertools import product
from typing import Annotated, Any

from pydantic import Field, PositiveFloat, PositiveInt

import arno
from arno import Refused, tasks
from arno.flows import fields
from arno.flows.research_flow import DEFAULT_MODEL, publish_best

MAX_GRID = 64

_LearningRates = Annotated[list[PositiveFloat], Field(description="the learning rates to try", min_length=1)]
_Epochs = Annotated[list[PositiveInt], Field(description="the numbers of epochs to try", min_length=1)]
_BatchSizes = Annotated[list[PositiveInt], Field(description="the batch sizes to try", min_length=1)]


@arno.flow
def sweep(
    source: fields.Source,
    name: fields.Name,
    model: fields.Model = DEFAULT_MODEL,
    learning_rates: _LearningRates = [2e-5, 6e-5],  # noqa: B006
    epochs: _Epochs = [1],  # noqa: B006
    batch_sizes: _BatchSizes = [16],  # noqa: B006
    chunk_tokens: fields.ChunkTokens = None,
    sensitivity: fields.Sensitivity = "internal",
    lora: fields.Lora = False,
    seed: fields.Seed = 0,
    precision: fields.Precision = "float32",
    id_column: fields.IdColumn = None,
    text_columns: fields.TextColumns = None,
    ocr_language: fields.Language = "eng",
    encoding: fields.Encoding = None,
) -> dict[str, Any]:
    """Fine-tune at each point of a grid, and publish the model that does best on the validation queries."""
    grid = {}
    for rate, epoch_count, batch_size in product(learning_rates, epochs, batch_sizes):
        grid[f"rate {rate:g}, epochs {epoch_count}, batch {batch_size}"] = (epoch_count, rate, batch_size)
    if len(grid) > MAX_GRID:
        raise Refused(f"The grid has {len(grid)} points, and the limit is {MAX_GRID}.")
    documents = arno.source(source, sensitivity)
    base = tasks.pin_model(model)
    arno.require_publishable(documents, base)
    tools = tasks.tools_for_ingest(documents, base, ocr_language)
    corpus = tasks.ingest(
        documents,
        base,
        chunk_tokens=chunk_tokens,
        id_column=id_column,
        text_columns=text_columns or (),
        ocr_language=ocr_language,
        tools=tools,
        encoding=encoding,
    )

    passes, rates, sizes = zip(*grid.values(), strict=True)
    tuned = tasks.finetune.map(corpus, base, epochs=passes, lora=lora, learning_rate=rates, batch_size=sizes, seed=seed)
    embeds = [tasks.embed.with_options(label=label) for label in ("base model", *grid)]
    embedded = [embed.submit(corpus, each, precision) for embed, each in zip(embeds, (base, *tuned), strict=True)]

    models = dict(zip(["base", *grid], [base, *tuned.result()], strict=True))
    vectors = {label: future.result() for label, future in zip(models, embedded, strict=True)}
    return publish_best(name, model, corpus, models, vectors)
