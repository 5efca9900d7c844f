"""From documents to a searchable release, with a model tuned on them and the scores to judge it by."""

from typing import Annotated, Any, Literal

from pydantic import Field

import arno
from arno import tasks

DEFAULT_MODEL = "sentence-transformers/all-MiniLM-L6-v2"


@arno.flow
def research(
    source: Annotated[str, Field(description="a BEIR folder, JSONL, Parquet, or a folder of text and Markdown")],
    name: Annotated[str, Field(description="the name to publish under", pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]{0,99}$")],
    model: Annotated[str, Field(description="a hub name, NAME@REVISION or a folder")] = DEFAULT_MODEL,
    epochs: Annotated[int, Field(description="0 skips tuning", ge=0)] = 1,
    chunk_tokens: Annotated[
        int | None, Field(description="0 keeps documents whole; unset fills the window", ge=0)
    ] = None,
    sensitivity: Annotated[
        Literal["public", "internal", "restricted"], Field(description="of the source")
    ] = "internal",
    lora: Annotated[bool, Field(description="tune a low-rank adapter, not every weight")] = False,
    seed: int = 0,
) -> dict[str, Any]:
    """Ingest, embed, fine-tune, evaluate and publish."""
    documents, base = arno.source(source, sensitivity), tasks.pin_model(model)
    corpus = tasks.ingest(documents, base, chunk_tokens)

    models, vectors = {"base": base}, {"base": tasks.embed(corpus, base)}
    if epochs:
        models["tuned"] = tasks.finetune(corpus, base, epochs, lora, seed=seed)
        vectors["tuned"] = tasks.embed(corpus, models["tuned"])

    evaluation = tasks.evaluate(corpus, models, vectors)
    winner, scores = evaluation.value["winner"], evaluation.value["scores"]

    built = tasks.publish(corpus, vectors[winner], evaluation, model)
    parts = {"model": models[winner], "index": built / "index", "scores": evaluation, "card": built / "README.md"}
    return {
        "release": arno.publish(name, parts, scores),
        "scores": {"tuned": None} | scores,
        **{key: evaluation.value[key] for key in ("winner", "differences", "queries", "synthetic")},
    }
