"""Bring a collection's search index up to date, at the cost of what changed."""

from typing import Annotated, Any

from pydantic import Field

import arno
from arno import tasks
from arno.documents import Reading, mended_readers
from arno.flows import fields
from arno.tasks.collection import compaction, cutting, embedding, extraction, outcome, planning, updating

_MODEL = f"a hub name, NAME@REVISION or a folder; unset keeps the collection's, at first {planning.DEFAULT_MODEL}"


@arno.flow
def index(
    source: fields.Source,
    name: fields.Name,
    model: Annotated[fields.Optional[str], Field(description=_MODEL)] = None,
    sensitivity: fields.Sensitivity = "internal",
    include: Annotated[fields.Patterns, Field(description="patterns of the files to take, such as *.pdf")] = None,
    exclude: Annotated[fields.Patterns, Field(description="patterns of files to leave, such as drafts/")] = None,
    id_column: fields.IdColumn = None,
    text_columns: fields.TextColumns = None,
    ocr_language: fields.Language = "eng",
    chunk_tokens: fields.ChunkTokens = None,
    precision: fields.Precision = "float32",
    server: fields.Server = None,
    max_megabytes: Annotated[float, Field(description="a larger file is set aside", gt=0)] = 500,
    max_seconds: Annotated[float, Field(description="a file that stalls this long is set aside", gt=0)] = 300,
    keep: Annotated[int, Field(description="how many earlier versions stay searchable", ge=0)] = 3,
    retry_skipped: Annotated[bool, Field(description="read again the files that were set aside")] = False,
    confirm_removals: Annotated[bool, Field(description="go on although most of the files are gone")] = False,
) -> dict[str, Any]:
    """Bring a collection's search index up to date."""
    left_out = [*planning.CLUTTER, *(exclude or ())]
    files = arno.listing(source, sensitivity, include=include or (), exclude=left_out, largest=int(max_megabytes * 1e6))
    remote = tasks.server_named(server, files)
    options = Reading(id_column, text_columns or (), ocr_language, max_megabytes, max_seconds, mended_readers())
    plan = planning.plan(name, files, model, options, chunk_tokens, precision, confirm_removals, retry_skipped)

    built, embedded, kept, reading = plan.previous, 0, plan.layers, plan.settings["reading"]
    if not (built and plan.current):
        if plan.bloated:
            kept = dict.fromkeys(kept, [compaction.compact(built)])  # noqa: RUF024
        extract = extraction.extract.with_options(reuse=not retry_skipped)
        texts = [*kept["texts"], extract(files.only(plan.unread), reading)]
        passages = [*kept["passages"], cutting.cut(files, reading, texts, kept["passages"], plan.model, chunk_tokens)]
        vectors = embedding.embed.submit(files, reading, passages, kept["vectors"], plan.model, precision, remote)
        embedded = vectors.result().value["rows"] * (not vectors.reused)
        shared = {"texts": texts, "passages": passages, "vectors": [*kept["vectors"], vectors]}
        updated = updating.update(files, built, shared, plan.settings, plan.state, confirm_removals)
        built = built if built and updated.value["same"] else updated

    parts = {"model": plan.model, "index": built / "index", "collection": built / "collection"}
    return outcome.conclude(arno.publish(name, parts, keep=keep), built, plan.previous, embedded)
