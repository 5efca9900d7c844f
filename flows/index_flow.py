"""Bring a collection's search index up to date, at the cost of what changed."""

from typing import Annotated, Any, Literal

from pydantic import Field

import arno
from arno.flows import fields
from arno.flows.fields import Optional, remembered
from arno.tasks import annotation
from arno.tasks.collection import index_outcome, index_plan, index_publishing, stages
from arno.tasks.collection.index_settings import IndexSettings
from arno.tasks.shared import speech
from arno.values import NAME_RULE

_SOURCE = "a folder, a file or an s3:// URI of documents; by default the collection's"
_SPEECH = f"the Whisper model that transcribes recordings; by default {speech.DEFAULT_MODEL}"
_MODEL = (
    f"a hub name, NAME@REVISION, a folder or a release; by default the collection's, or else {index_plan.DEFAULT_MODEL}"
)
_Precision = Literal["float32", "bfloat16", "float16"]
_Positive = Annotated[float, Field(gt=0)]
_Versions = Annotated[int, Field(ge=0)]


@arno.flow
def index(
    source: Annotated[Optional[str], Field(description=_SOURCE)] = None,
    name: Annotated[Optional[fields.Name], fields.required(f"the collection, which must be given: {NAME_RULE}")] = None,
    model: Annotated[Optional[str], Field(description=_MODEL)] = None,
    sensitivity: fields.RememberedSensitivity = None,
    include: Annotated[fields.Patterns, Field(description="patterns of the files to take, such as *.pdf")] = None,
    exclude: Annotated[fields.Patterns, Field(description="patterns of files to leave, such as drafts/")] = None,
    id_column: fields.IdColumn = None,
    text_columns: fields.TextColumns = None,
    ocr_language: Annotated[
        Optional[fields.Language], remembered("the language of scans, as in ita or ita+eng", "eng")
    ] = None,
    chunk_tokens: fields.ChunkTokens = None,
    precision: Annotated[
        Optional[_Precision], remembered("the precision to embed in; 16 bits suit a GPU", "float32")
    ] = None,
    server: fields.Server = None,
    max_megabytes: Annotated[Optional[_Positive], remembered("the size above which a file is set aside", 500)] = None,
    max_seconds: Annotated[
        Optional[_Positive], remembered("how long a file may stall before it is set aside", 300)
    ] = None,
    keep: Annotated[Optional[_Versions], remembered("how many earlier versions stay searchable", 3)] = None,
    retry_skipped: Annotated[bool, Field(description="read again the files that were set aside")] = False,
    confirm_removals: Annotated[
        bool, Field(description="agree that whole folders, or most files, leave the collection")
    ] = False,
    language: Annotated[
        Optional[str],
        Field(description="the language of keyword search, such as it for Italian; by default it is detected"),
    ] = None,
    metadata: Annotated[
        Optional[str],
        Field(description="a catalogue sheet, in CSV or XLSX; the word none drops the collection's sheet"),
    ] = None,
    metadata_column: Annotated[Optional[str], Field(description="the sheet's column that names the files")] = None,
    force_ocr: Annotated[Optional[bool], remembered("read every page of a PDF as a scan", "off")] = None,
    speech_model: Annotated[Optional[str], Field(description=_SPEECH)] = None,
    annotate: Annotated[bool, Field(description="then label what is new, for each annotation that it has")] = False,
    reset: fields.Reset = None,
    encoding: fields.Encoding = None,
) -> dict[str, Any]:
    """Bring a collection's search index up to date. A setting that is not given stays as it was in the last run."""
    changes = IndexSettings.changes_among(locals(), reset)
    plan = index_plan.plan(name, changes, model, confirmed=confirm_removals, retry=retry_skipped)
    arno.require_publishable(plan.documents, plan.sheet, plan.model)

    while True:
        built = plan.previous
        embedded = 0
        if not (built and plan.is_current):
            plan = plan.compacted()
            texts = stages.read(plan)
            descriptions = stages.describe(plan, texts)
            passages = stages.cut(plan, texts)
            vectors = stages.embed(plan, passages)
            built = stages.update(plan, texts, passages, vectors, descriptions)
            embedded = vectors.computed
        if published := index_publishing.publish(str(name), plan, built):
            break
        plan = index_plan.plan_again(str(name), plan, changes, model)  # another run has published meanwhile

    result = index_outcome.conclude(published, built, plan, embedded)
    if annotate:
        return result | {"annotations": annotation.follow(published.parts)}
    return result
