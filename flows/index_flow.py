"""Bring a collection's search index up to date, at the cost of what changed."""

from typing import Annotated, Any

from pydantic import Field

import arno
from arno.flows import fields
from arno.flows.fields import Optional
from arno.tasks import annotation, speech
from arno.tasks.collection import outcome, planning, stages
from arno.tasks.collection.settings import Settings
from arno.values import NAME_RULE

_SOURCE = "a folder, a file or an s3:// URI of documents; unset repeats the collection's last settings"
_SPEECH = f"the Whisper model that transcribes recordings; unset is {speech.DEFAULT_MODEL}"
_MODEL = (
    f"a hub name, NAME@REVISION, a folder or a release; unset keeps the collection's, at first {planning.DEFAULT_MODEL}"
)


@arno.flow
def index(
    source: Annotated[Optional[str], Field(description=_SOURCE)] = None,
    name: Annotated[
        Optional[fields.Name], Field(description=f"the collection, which must be given: {NAME_RULE}")
    ] = None,
    model: Annotated[Optional[str], Field(description=_MODEL)] = None,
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
    confirm_removals: Annotated[bool, Field(description="let whole folders, or most files, go")] = False,
    language: Annotated[Optional[str], Field(description="of keyword search, such as it; unset detects it")] = None,
    metadata: Annotated[
        Optional[str], Field(description="a catalogue sheet, in CSV or XLSX; none drops the last")
    ] = None,
    metadata_column: Annotated[Optional[str], Field(description="the sheet's column that names the files")] = None,
    force_ocr: Annotated[bool, Field(description="read every page of a PDF as a scan, whatever text it has")] = False,
    speech_model: Annotated[Optional[str], Field(description=_SPEECH)] = None,
    annotate: Annotated[bool, Field(description="then label what is new, for each annotation that it has")] = False,
) -> dict[str, Any]:
    """Bring a collection's search index up to date."""
    plan = planning.plan(name, Settings.among(locals()), model, confirm_removals, retry_skipped)

    built, embedded = plan.previous, 0
    if not (built and plan.is_current):
        plan = plan.compacted()
        texts = stages.read(plan)
        descriptions = stages.describe(plan, texts)
        passages = stages.cut(plan, texts)
        vectors = stages.embed(plan, passages)
        built, embedded = stages.update(plan, texts, passages, vectors, descriptions), vectors.computed

    parts = {"model": plan.model, "index": built / "index", "collection": built / "collection"}
    parts |= planning.annotations_of(str(name))
    result = outcome.conclude(arno.publish(str(name), parts, keep=plan.chosen.keep), built, plan, embedded)
    return result | {"annotations": annotation.follow(parts)} if annotate else result
