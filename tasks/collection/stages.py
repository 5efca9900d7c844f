"""The stages of the index flow. Each calls its steps only if they have work, since even an idle step takes a moment."""

from dataclasses import dataclass

import arno
from arno import Ref, Refused
from arno.tasks.collection import (
    cutting,
    describing,
    extraction,
    inventory,
    layers,
    passage_vectors,
    transcription,
    updating,
)
from arno.tasks.collection.index_plan import IndexPlan
from arno.tasks.shared import reading_tools, speech
from arno.tasks.shared.models import pin_model


@dataclass(frozen=True)
class Layer:
    """The artifacts of one layer: those kept from the previous release, and those that this run made."""

    kept: list[Ref]
    new: list[Ref]
    computed: int = 0  # how many rows were computed, and not reused

    @property
    def whole(self) -> list[Ref]:
        """All of the layer's artifacts, the kept ones before the new ones."""
        return [*self.kept, *self.new]


def read(plan: IndexPlan) -> Layer:
    """Extract or transcribe the files that have no text yet, and return the layer of texts."""
    if not plan.unread:
        return Layer(plan.layers["texts"], [])
    documents = plan.documents
    near = inventory.beside(plan.documents.files(), plan.chosen.reading)
    beside = [file.path for path in plan.unread for _, file in near.get(path, ())]
    new = [_extracted(plan, documents.only(plan.unread), documents.only(beside) if beside else None)]
    recordings = [entry.path for entry in extraction.set_aside(new[0]) if entry.reason == inventory.NOT_TRANSCRIBED]
    if recordings and (model := _speech_model(plan.chosen.speech_model)):
        new.append(_transcribed(plan, documents.only(recordings), model))
    return Layer(plan.layers["texts"], new)


def _extracted(plan: IndexPlan, files: Ref, beside: Ref | None) -> Ref:
    """Run the extract step, and return its texts. The step runs again if a reused result lacked a tool."""
    call = extraction.extract.with_options(reuse=not plan.retry).submit(files, plan.reading, beside)
    texts = call.result()
    if call.reused and texts.value.get("missing_tools"):
        return extraction.extract.with_options(reuse=False)(files, plan.reading, beside)
    return texts


def _transcribed(plan: IndexPlan, recordings: Ref, model: Ref) -> Ref:
    """Run the transcribe step, and return its texts. The step runs again if a reused result lacked PyAV."""
    call = transcription.transcribe.submit(recordings, plan.reading, model)
    texts = call.result()
    if call.reused and any(reading_tools.blamed_in(entry.detail or "") for entry in extraction.set_aside(texts)):
        return transcription.transcribe.with_options(reuse=False)(recordings, plan.reading, model)
    return texts


def _speech_model(given: str | None) -> Ref | None:
    """Return the pinned speech model. If nobody named one and the default cannot be had, return None."""
    try:
        return pin_model(given or speech.DEFAULT_MODEL)
    except Refused as error:
        if given:
            raise
        arno.summarize("", [f"The recordings are not transcribed. Name a model with --speech-model. {error}"])
        return None


def describe(plan: IndexPlan, texts: Layer) -> Ref | None:
    """Return what the catalogue sheet says of each file, or None if the collection has no sheet."""
    if not plan.sheet:
        return None
    return describing.describe(plan.documents, plan.reading, texts.whole, plan.sheet, plan.chosen.metadata_column)


def cut(plan: IndexPlan, texts: Layer) -> Layer:
    """Cut the texts that have no passages yet, and return the layer of passages."""
    kept = plan.layers["passages"]
    if not cutting.uncut(plan.documents, plan.reading, texts.whole, kept, plan.earlier):
        return Layer(kept, [])
    passages = cutting.cut(
        documents=plan.documents,
        reading=plan.reading,
        texts=texts.whole,
        kept=kept,
        model=plan.model,
        chunk_tokens=plan.chosen.chunk_tokens,
        earlier=plan.earlier,
    )
    return Layer(kept, [passages])


def embed(plan: IndexPlan, passages: Layer) -> Layer:
    """Embed the passages that have no vector yet, and return the layer of vectors."""
    kept = plan.layers["vectors"]
    if not passage_vectors.unembedded(plan.documents, plan.reading, passages.whole, kept, plan.earlier):
        return Layer(kept, [])
    vectors = passage_vectors.embed.submit(
        documents=plan.documents,
        reading=plan.reading,
        passages=passages.whole,
        kept=kept,
        model=plan.model,
        precision=plan.chosen.precision,
        server=plan.server,
        earlier=plan.earlier,
    )
    output = vectors.result()
    rows = output.value["rows"]
    return Layer(kept, [output], 0 if vectors.reused else rows)


def update(plan: IndexPlan, texts: Layer, passages: Layer, vectors: Layer, descriptions: Ref | None) -> Ref:
    """Update the index, and return the new output. If nothing has changed, return the previous output."""
    shared = dict(zip(layers.NAMES, (texts.whole, passages.whole, vectors.whole), strict=True))
    updated = updating.update(
        documents=plan.documents,
        previous=plan.previous,
        shared=shared,
        settings=plan.settings,
        state=plan.state,
        confirmed=plan.confirmed,
        new_texts=texts.new,
        descriptions=descriptions,
    )
    return plan.previous if plan.previous and updated.value["same"] else updated
