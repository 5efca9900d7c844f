"""The research flow, which turns documents into a searchable release, with a model tuned on them and its scores."""

from typing import Annotated, Any

from pydantic import Field

import arno
from arno import Ref, tasks
from arno.flows import fields
from arno.tasks.research import packaging

DEFAULT_MODEL = "sentence-transformers/all-MiniLM-L6-v2"


@arno.flow
def research(
    source: fields.Source,
    name: fields.Name,
    model: fields.Model = DEFAULT_MODEL,
    epochs: Annotated[int, Field(description="passes over the training queries; 0 skips tuning", ge=0)] = 1,
    chunk_tokens: fields.ChunkTokens = None,
    sensitivity: fields.Sensitivity = "internal",
    lora: fields.Lora = False,
    seed: fields.Seed = 0,
    precision: fields.Precision = "float32",
    server: fields.Server = None,
    id_column: fields.IdColumn = None,
    text_columns: fields.TextColumns = None,
    ocr_language: fields.Language = "eng",
    encoding: fields.Encoding = None,
) -> dict[str, Any]:
    """Ingest, embed, fine-tune, evaluate and publish."""
    documents = arno.source(source, sensitivity)
    base = tasks.pin_model(model)
    remote = tasks.server_named(server, documents)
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

    models = {"base": base}
    vectors = {"base": tasks.embed.with_options(label="base model")(corpus, base, precision, remote)}
    if epochs:
        models["tuned"] = tasks.finetune(corpus, base, epochs, lora, seed=seed)
        vectors["tuned"] = tasks.embed.with_options(label="tuned model")(corpus, models["tuned"], precision)

    result = publish_best(name, model, corpus, models, vectors)
    return result | {"scores": {"tuned": None} | result["scores"]}


def publish_best(
    name: str, base_model: str, corpus: Ref, models: dict[str, Ref], vectors: dict[str, Ref]
) -> dict[str, Any]:
    """Score the models, release the one that does best on the validation queries, and return the flow's result."""
    evaluation = tasks.evaluate(corpus, models, vectors)
    winner = evaluation.value["winner"]
    scores = evaluation.value["scores"]

    built = tasks.publish(corpus, vectors[winner], evaluation, base_model)
    parts = {"model": models[winner], "index": built / "index", "scores": evaluation, "card": built / "README.md"}
    if corpus.value["skipped"]:
        parts["skipped"] = built / "skipped.json"
    facts = {key: evaluation.value[key] for key in ("scores", "winner", "differences", "queries", "synthetic")}
    label = arno.publish(name, parts, scores)
    packaging.summarize(label, corpus, evaluation.value)
    return facts | {"release": label, "skipped": corpus.value["skipped"]}
