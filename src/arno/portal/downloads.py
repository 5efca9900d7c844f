"""Sending stored files to a browser, singly or as one ZIP file. Each is checked against its record as it is sent."""

import hashlib
import io
import zipfile
from collections.abc import Iterator, Mapping
from itertools import chain
from typing import Any, NamedTuple
from urllib.parse import quote

from fastapi.responses import Response, StreamingResponse

from arno.errors import Damaged
from arno.namespace.storage import Storage
from arno.ref import File

_TABLE_TYPES = {
    ".csv": "text/csv; charset=utf-8",
    ".xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
}


class StoredFile(NamedTuple):
    """A file that a page offers."""

    location: str
    record: File
    is_program: bool = False


def headers(name: str) -> dict[str, str]:
    """Return the headers that make a browser save a file under a name, and never run it as a page of the portal."""
    return {
        "Content-Disposition": f"attachment; filename*=UTF-8''{quote(name, safe='', errors='replace')}",
        # An SVG that is shown as a picture needs its own styles.
        "Content-Security-Policy": "sandbox; default-src 'none'; style-src 'unsafe-inline'; img-src data:",
    }


def table(content: bytes, name: str, suffix: str) -> Response:
    """Return a CSV or XLSX file that the portal has made, as a download."""
    return Response(content, headers=headers(name + suffix), media_type=_TABLE_TYPES[suffix])


def checked_chunks(storage: Storage, file: StoredFile) -> Iterator[bytes]:
    """Yield a file's bytes, and raise `Damaged` in place of the last of them if the file is not as recorded.

    A browser then reports a download that failed, and keeps no altered file.
    """
    digest = hashlib.sha256()
    size = 0
    held = b""
    for chunk in storage.chunks(file.location, file.record.size):
        digest.update(chunk)
        size += len(chunk)
        if size > file.record.size:
            break
        if held:
            yield held
        held = chunk
    if digest.hexdigest() != file.record.sha256:
        raise Damaged("A stored file is not the one that was recorded. See: arno verify")
    yield held


def one(storage: Storage, file: StoredFile, name: str, media_type: str | None) -> Response:
    """Return one file as a download. A fault at the file's start is raised now, so that the reader gets a page."""
    chunks = checked_chunks(storage, file)
    first = next(chunks)
    return StreamingResponse(
        chain([first], chunks),
        headers=headers(name) | {"Content-Length": str(file.record.size)},
        media_type=media_type or "application/octet-stream",
    )


class _Outbox(io.RawIOBase):
    """A file that cannot be sought in, and that hands over what was written to it."""

    def __init__(self) -> None:
        self._written: list[bytes] = []

    def write(self, data: Any) -> int:
        self._written.append(bytes(data))
        return len(data)

    def take(self) -> bytes:
        """Return what has been written since the last time."""
        data = b"".join(self._written)
        self._written.clear()
        return data


def zipped(storage: Storage, files: Mapping[str, StoredFile], extras: Mapping[str, bytes], name: str) -> Response:
    """Return some files, by their paths, as a ZIP file that is made as it is sent. `extras` are added as they are."""

    def chunks() -> Iterator[bytes]:
        outbox = _Outbox()
        with zipfile.ZipFile(outbox, "w") as archive:
            for path, file in files.items():
                with archive.open(_entry(path, file), "w") as member:
                    for chunk in checked_chunks(storage, file):
                        member.write(chunk)
                        yield outbox.take()
            for path, content in extras.items():
                archive.writestr(path, content)
        yield outbox.take()

    rest = chunks()
    first = next(rest)
    return StreamingResponse(chain([first], rest), headers=headers(f"{name}.zip"), media_type="application/zip")


def _entry(path: str, file: StoredFile) -> zipfile.ZipInfo:
    """Return a file's entry in a ZIP file. Some programs would take a backslash in its name for a folder's end."""
    entry = zipfile.ZipInfo(path.replace("\\", "%5C"))
    entry.file_size = file.record.size
    entry.external_attr = (0o100755 if file.is_program else 0o100644) << 16
    return entry
