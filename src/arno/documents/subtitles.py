"""WebVTT and SubRip, and any other words that come with their times."""

import html
import re
from collections.abc import Iterable

from arno.documents.document_types import Document, Mark, Unreadable
from arno.documents.unicode import composed


def timed(cues: Iterable[tuple[float, str]]) -> Document:
    """Join cues, each (start in seconds, words), into one text marked with times. With no words, it has no pages."""
    parts = []
    marks = []
    offset = 0
    for start, words in cues:
        if words := " ".join(words.split()):
            minutes, seconds = divmod(max(0, int(start)), 60)
            marks.append(Mark(None, offset, f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"))
            parts.append(words)
            offset += len(words) + 1
    return composed(Document(pages=((None, " ".join(parts)),) if parts else (), marks=tuple(marks)))


def read(text: str) -> Document:
    """Make a document of the cues in a WebVTT or SubRip file. Raise Unreadable if there is text but no cue."""
    import pysubs2

    text = text.strip()
    kind = "vtt" if text.startswith("WEBVTT") or re.search(r"\d\.\d+ *-->", text) else "srt"
    if kind == "vtt":
        text = _cues_only(text)
    events = pysubs2.SSAFile.from_string(text, format_=kind)
    if text and not events:
        raise Unreadable("damaged", "It has no line of times, such as 00:00:01.000 --> 00:00:04.000. Save it again.")
    return timed((event.start / 1000, html.unescape(event.plaintext)) for event in events)


def _cues_only(text: str) -> str:
    """Return WebVTT with only its cues, and with each speaker's name written before the words.

    pysubs2 would take notes, names of cues and times of single words for speech, and would drop the speakers.
    """
    blocks = (re.search(r"(?ms)^[^\n]*-->.*", block) for block in re.split(r"\n\n+", text))
    cues = "\n\n".join(block[0] for block in blocks if block)
    return re.sub(r"<v(?:\.\S+)? +([^<>\n]+)>", r"\1: ", re.sub(r"<[\d:.]+>", "", cues))
