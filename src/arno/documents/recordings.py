"""Sound and video, whose text comes from subtitles or from a speech model."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from arno.documents import subtitles
from arno.documents.decoding import Decoder
from arno.documents.document_types import SUBTITLE_SUFFIXES, TRANSCRIPTION, Document, Unreadable

# FFmpeg goes by a file's contents, and a playlist would have it open other files and addresses.
_SELF_CONTAINED = {"format_whitelist": "wav,w64,mp3,mov,flac,ogg,aac,matroska", "protocol_whitelist": "none"}


def read(file: Path, beside: Sequence[tuple[str, Path]], decoder: Decoder) -> Document:
    """Return a recording's text from the subtitles beside it. With none, raise Unreadable to say what is needed."""
    for ending, path in beside:
        if ending not in SUBTITLE_SUFFIXES:
            continue
        try:
            document = subtitles.read(decoder.text(path.read_bytes()))
        except Unreadable as error:
            raise Unreadable(error.reason, f"The {ending} file beside it cannot be read. {error.detail}") from None
        if document.pages:
            return replace(document, metadata={TRANSCRIPTION: ending})
    with opened(file) as container:
        if not container.streams.audio or next(container.decode(audio=0), None) is None:
            raise Unreadable("unsupported", "It has no sound.")
    raise Unreadable("not transcribed", "It is a recording. Put a .vtt or .srt file beside it, or name a speech model.")


@contextmanager
def opened(file: Path) -> Iterator[Any]:
    """Open a recording as a PyAV container that can reach nothing but this file."""
    try:
        import av
    except ImportError:
        raise Unreadable("unsupported", "Recordings need PyAV. Install Arno with its speech extra.") from None
    try:
        with (
            file.open("rb") as stream,
            av.open(stream, "r", options=_SELF_CONTAINED, metadata_errors="ignore") as found,
        ):
            yield found
    except av.FFmpegError as error:
        raise Unreadable(
            "unsupported", f"It cannot be decoded as sound ({error.strerror}). Save it as WAV, MP3 or FLAC."
        ) from None
