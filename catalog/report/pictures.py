"""A report's pictures are the image files among the results, which the page holds within itself."""

import base64
import hashlib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, zip_longest
from pathlib import PurePosixPath

from arno.catalog.archive import Archive
from arno.catalog.report.timing import each
from arno.errors import ArnoError
from arno.ref import File, Ref

# A browser runs no script in a picture that a page shows with `img`, even in an SVG.
MEDIA_TYPES = {
    ".png": "image/png",
    ".jpg": "image/jpeg",
    ".jpeg": "image/jpeg",
    ".gif": "image/gif",
    ".webp": "image/webp",
    ".svg": "image/svg+xml",
}
MAX_PICTURES = 12
MAX_RESULTS = 200  # the results that are looked through
MAX_BYTES = 2_000_000
MAX_BYTES_IN_ALL = 8_000_000


@dataclass(frozen=True)
class Picture:
    maker: str
    path: str
    uri: str  # A `data:` URI, so that the page loads nothing.


def media_type(path: str) -> str | None:
    """Return the media type of a file that a browser shows as a picture, or None for any other file."""
    return MEDIA_TYPES.get(PurePosixPath(path).suffix.lower())


def among(archive: Archive, results: Mapping[Ref, str]) -> tuple[tuple[Picture, ...], int]:
    """Return the pictures of some results, and how many more had no room or could not be read.

    `results` gives each Ref the name to show it under. The results take turns, so that one with many pictures does not
    crowd out the others.
    """

    def listed(ref: Ref) -> list[tuple[Ref, File]]:
        with suppress(ArnoError, OSError):  # The result may have been collected.
            return [(ref, file) for file in archive.artifacts.files(ref) if media_type(file.path)]
        return []

    in_turns = chain.from_iterable(zip_longest(*each(listed, list(results)[:MAX_RESULTS])))
    found = [pair for pair in in_turns if pair]
    chosen: list[tuple[Ref, File]] = []
    room = MAX_BYTES_IN_ALL
    for ref, file in found:
        if len(chosen) < MAX_PICTURES and file.size <= min(MAX_BYTES, room):
            chosen.append((ref, file))
            room -= file.size

    def picture(pair: tuple[Ref, File]) -> Picture | None:
        ref, file = pair
        with suppress(ArnoError, OSError), archive.storage.open(f"{archive.artifacts.base(ref)}/{file.path}") as stored:
            data = stored.read(file.size + 1)
            if hashlib.sha256(data).hexdigest() == file.sha256:
                uri = f"data:{media_type(file.path)};base64,{base64.b64encode(data).decode()}"
                return Picture(results[ref], file.path, uri)
        return None

    pictures = tuple(filter(None, each(picture, chosen)))
    return pictures, len(found) - len(pictures)
