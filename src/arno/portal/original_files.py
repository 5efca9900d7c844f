"""Serving a document's own file, and pictures of its pages, as long as the file is the one that was indexed."""

import tempfile
import threading
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path, PurePosixPath
from urllib.parse import quote

from fastapi.responses import FileResponse, Response

from arno.collection.search.messages import Message
from arno.collection.search.searcher import Searcher
from arno.documents.document_types import RECORDING_SUFFIXES, SCAN_SUFFIXES, Unreadable
from arno.documents.scans.page_image import draw
from arno.errors import ArnoError, Withdrawn
from arno.namespace.storage import Stat, Storage
from arno.portal import byte_ranges
from arno.portal.library import Version
from arno.portal.refusals import Gone, NotFound
from arno.portal.visits import Visit
from arno.ref import File
from arno.tasks.collection.inventory import suffix

VIDEO = {".mp4": "video/mp4", ".mov": "video/mp4", ".mkv": "video/webm", ".webm": "video/webm"}
_SOUND = {".mp3": "audio/mpeg", ".m4a": "audio/mp4", ".opus": "audio/ogg"}
_TYPES = {kind: f"audio/{kind[1:]}" for kind in RECORDING_SUFFIXES} | _SOUND | VIDEO
_drawing = threading.Semaphore(2)


@lru_cache(maxsize=4096)
def _sha256(storage: Storage, location: str, stat: Stat) -> str:
    """Return a file's SHA-256, which is cached for as long as the file's `stat` stays the same."""
    return storage.sha256(location, stat.size)


def is_unchanged(version: Version, path: str) -> bool:
    """Tell whether a document's file still has the contents that were indexed."""
    if not (file := version.files.get(path)):
        return False
    storage = version.archive.storage
    location = version.location(path)
    try:
        stat = storage.stat(location)
        digest = _sha256 if stat and stat.stamp else _sha256.__wrapped__
        return bool(stat and stat.size == file.size and digest(storage, location, stat) == file.sha256)
    except PermissionError:
        return False


def _find(visit: Visit, name: str, path: str, digest: str) -> tuple[str, File]:
    """Return the location and the manifest's entry of an indexed file, and note the digest for the audit trail.

    Raise `NotFound` if the collection `name` has no such file, and `Gone` if the file changed after it was indexed.
    If the version that `name` gives is gone, the newest one serves, if its file's SHA-256 starts with `digest`.
    """

    def work(version: Version, searcher: Searcher) -> tuple[str, File]:
        if not searcher.has_source(path):  # the source's other files are not the collection's to give
            raise NotFound(f"{searcher.release} has no such file.")
        if not (is_unchanged(version, path) and version.files[path].sha256.startswith(digest)):
            raise Gone(Message("The original has changed or gone since it was indexed."))
        visit.digests = [version.files[path].sha256]
        return version.location(path), version.files[path]

    try:
        return visit.using(name, work)
    except (Gone, Withdrawn):
        if not (digest and "@" in name):
            raise
    return visit.using(name.partition("@")[0], work, afresh=True)


def original(visit: Visit, name: str, path: str, digest: str, asked: Mapping[str, str]) -> Response:
    """Return a document's own file, always as a download, which a browser does not run as a page of the portal.

    `asked` has the request's headers, which may name a range of the file's bytes.
    """
    location, file = _find(visit, name, path, digest)
    storage = visit.service.workspace.storage
    kind = _TYPES.get(suffix(path), "application/octet-stream")
    headers = {
        "Content-Disposition": f"attachment; filename*=UTF-8''{quote(PurePosixPath(path).name, safe='')}",
        "Content-Security-Policy": "sandbox; default-src 'none'",
    }
    if local := storage.local(location):
        return FileResponse(local, headers=headers, media_type=kind)
    return byte_ranges.response(storage, location, file.size, asked=asked, headers=headers, media_type=kind)


def page_image(visit: Visit, name: str, path: str, page: int, digest: str) -> Response:
    """Return a JPEG of one page of a document's file, counting from 1. Raise `NotFound` if there is no such page."""
    location, file = _find(visit, name, path, digest)
    if suffix(path) not in SCAN_SUFFIXES or page < 1:
        raise NotFound("This file has no such page.")
    storage = visit.service.workspace.storage
    with _drawing, tempfile.TemporaryDirectory() as scratch:
        if not (local := storage.local(location)):
            local = Path(scratch, "file")
            storage.transfer(location, str(local), file.size)
        try:
            return Response(draw(Path(local), suffix(path), page), media_type="image/jpeg")
        except Unreadable as error:
            if error.reason == "too slow":
                raise ArnoError(error.detail) from None
            raise NotFound("This page cannot be drawn.") from None
