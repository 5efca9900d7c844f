"""Answering a request for a part of a stored file. Safari plays a recording only from a server that does."""

import re
from collections.abc import Mapping

from fastapi.responses import Response, StreamingResponse

from arno.namespace.storage import Storage

_ONE_RANGE = re.compile(r"bytes=(\d{0,18})-(\d{0,18})", re.ASCII)


def _wanted(asked: Mapping[str, str], size: int) -> range | None:
    """Return the offsets that a request's headers ask for, which are none if they all lie past the file's end.

    Return None if the whole file is to be sent, which HTTP allows for several ranges and for a malformed one.
    """
    found = _ONE_RANGE.fullmatch(asked.get("range", ""))
    if not found or "if-range" in asked:
        return None
    first, last = found.groups()
    if not first:
        return range(max(0, size - int(last)), size) if last else None
    if not last:
        return range(int(first), size)
    return range(int(first), min(size, int(last) + 1)) if int(first) <= int(last) else None


def response(
    storage: Storage, location: str, size: int, asked: Mapping[str, str], headers: dict[str, str], media_type: str
) -> Response:
    """Return a file of `size` bytes, or the part of the file that the request's headers, `asked`, name."""
    headers = headers | {"Accept-Ranges": "bytes"}
    wanted = _wanted(asked, size)
    if wanted is None:
        headers["Content-Length"] = str(size)
        return StreamingResponse(storage.chunks(location, size), headers=headers, media_type=media_type)
    if not wanted:
        return Response(status_code=416, headers={"Content-Range": f"bytes */{size}"})
    headers["Content-Length"] = str(len(wanted))
    headers["Content-Range"] = f"bytes {wanted.start}-{wanted.stop - 1}/{size}"
    chunks = storage.object_chunks(location, wanted.start, wanted.stop)
    return StreamingResponse(chunks, 206, headers, media_type)
