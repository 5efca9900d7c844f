"""Finding the files that lie beside a scan or a recording and may hold its text."""

import posixpath
from collections import defaultdict
from collections.abc import Iterable

from arno.documents.document_types import RECORDING_SUFFIXES, SCAN_SUFFIXES, SUBTITLE_SUFFIXES
from arno.documents.unicode import nfc

_SCAN_ENDINGS = (".alto.xml", ".page.xml", ".xml", ".hocr", ".txt")
_ENDINGS = dict.fromkeys(SCAN_SUFFIXES, _SCAN_ENDINGS) | dict.fromkeys(RECORDING_SUFFIXES, SUBTITLE_SUFFIXES)


def candidates(paths: Iterable[str]) -> dict[str, list[tuple[str, str]]]:
    """Map each scan or recording to the files that may hold its text, as (ending, path) with the best first.

    A scan or recording that has no such file is left out.
    """
    originals: list[str] = []
    texts: dict[tuple[str, str], list[str]] = defaultdict(list)
    for path in paths:
        if posixpath.splitext(path)[1].lower() in _ENDINGS:
            originals.append(path)
            continue
        for ending in (*_SCAN_ENDINGS, *SUBTITLE_SUFFIXES):
            if path[-len(ending) :].lower() == ending:
                texts[_key(path[: -len(ending)]), ending].append(path)
                break
    found = {}
    for path in originals:
        stem, suffix = posixpath.splitext(path)
        near = []
        for ending in _ENDINGS[suffix.lower()]:
            for name in (_key(path), _key(stem)):
                near += [(ending, text) for text in sorted(texts.get((name, ending), ()))]
        if near:
            found[path] = near
    return found


def _key(name: str) -> str:
    """Return the form in which names are matched: NFC, with the suffix of a scan or a recording in lower case."""
    stem, suffix = posixpath.splitext(nfc(name))
    return stem + (suffix.lower() if suffix.lower() in _ENDINGS else suffix)
