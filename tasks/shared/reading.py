"""Which files of a source are read, and in what form their documents are handed on, in the index and research flows."""

import json
from collections.abc import Mapping, Sequence

from arno.documents import TRANSCRIPTION

CLUTTER = (".*", "~$*", "thumbs.db", "desktop.ini", "lost+found/", "__macosx/")
Beside = Sequence[tuple[str, str]]  # the ending and the path of each file that may be another's transcription


def metadata_text(metadata: Mapping[str, object]) -> str:
    """Return metadata as JSON with sorted keys, so that equal metadata gives equal text."""
    return json.dumps(metadata, ensure_ascii=False, sort_keys=True)


def transcription_used(metadata: Mapping[str, object], beside: Beside) -> str | None:
    """Return the path of the file that gave a document its text, and is therefore no document of its own."""
    return next((path for ending, path in beside if ending == metadata.get(TRANSCRIPTION)), None)
