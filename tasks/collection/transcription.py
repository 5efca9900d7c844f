"""The transcribe step, which makes the texts of the recordings that the collection has not transcribed yet."""

from functools import partial
from typing import Any

from arno import Context, File, Ref, step
from arno.documents import Reading
from arno.tasks.collection import extraction
from arno.tasks.shared import sizing, speech
from arno.tasks.shared.models import device


@step(id="arno.tasks.collection.transcription.transcribe", version=1, needs=sizing.for_transcribe)
def transcribe(ctx: Context, files: Ref, reading: dict[str, Any], model: Ref) -> dict[str, int]:
    """Transcribe some recordings. After an interruption, only the recordings that were in progress are done again."""
    return extraction.summed(ctx.map(partial(transcribe_one, files, reading, model), enumerate(files.files())))


def transcribe_one(listing: Ref, reading: dict[str, Any], model: Ref, item: tuple[int, list[Any]]) -> dict[str, int]:
    """Transcribe one numbered recording, write the text to the step's output, and return the counts."""
    ctx = Context.current()
    number, file = item
    return extraction.write_texts(
        ctx,
        number,
        jobs=[extraction.ReadingJob(File(*file), [])],
        listing=listing,
        reading=Reading(**reading),
        read=lambda copy, *_: [speech.transcribe(copy, ctx.path(model), device(ctx))],
    )
