"""EPUB: a book's chapters, in the order in which they are read."""

import posixpath
import zipfile
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from arno.documents import facts, office
from arno.documents.archives import entry_name
from arno.documents.decoding import Decoder
from arno.documents.document_types import Document, Reading, Unreadable
from arno.documents.markup import prose, web
from arno.documents.unicode import nfc

_ENCRYPTION = "META-INF/encryption.xml"
_PUBLICATION = ("original-publication", "publication", None)  # the events that date a book, the best first
_CALIBRES_BLANK_DATES = ("0100-", "0101-")


def read(file: Path, reading: Reading, decoder: Decoder) -> Document:
    """Make a document of a book. Raise Unreadable if its chapters are locked, or if one of them is missing."""
    with office.opened(file, reading) as stream, zipfile.ZipFile(stream) as archive:
        entries = {entry_name(entry): entry for entry in archive.infolist()}

        def contents(path: str) -> bytes:
            if path not in entries:
                raise Unreadable("damaged", f"It lacks its part {path}. Download or save it again.")
            return archive.read(entries[path])

        rootfile = prose.parse(contents("META-INF/container.xml")).find(".//{*}rootfile")
        package_path = _path("", rootfile.get("full-path"))
        package = prose.parse(contents(package_path))
        chapters = _chapters(package, posixpath.dirname(package_path))
        locks = prose.parse(contents(_ENCRYPTION)).iter("{*}CipherReference") if _ENCRYPTION in entries else ()
        if any(_path("", lock.get("URI", "")) in chapters for lock in locks):  # Many books scramble only their fonts.
            raise Unreadable("encrypted", "Its chapters are locked by DRM. Get a copy that is not.")
        pages = filter(bytes.strip, map(contents, chapters))
        texts = [web.main_text(web.parse(page, decoder)) for page in pages]
    return Document(pages=((None, "\n\n".join(filter(None, texts))),), metadata=_metadata(package))


def _path(folder: str, address: str) -> str:
    """Return the path within the book that an address stands for, seen from `folder`."""
    return nfc(posixpath.normpath(posixpath.join(folder, unquote(address.partition("#")[0])))).lstrip("/")


def _chapters(package: Any, folder: str) -> list[str]:
    """Return the paths of the chapters in the order of the book's spine, without any that are only a picture."""
    items = {item.get("id"): item for item in package.iterfind("{*}manifest/{*}item")}
    listed = (items.get(entry.get("idref")) for entry in package.iterfind("{*}spine/{*}itemref"))
    pages = (item for item in listed if item is not None and not item.get("media-type", "").startswith("image/"))
    return list(dict.fromkeys(_path(folder, item.get("href")) for item in pages))


def _metadata(package: Any) -> dict[str, Any]:
    """Return the title, authors and date of publication that a book states."""
    dates: dict[str | None, str] = {}
    for date in package.iterfind("{*}metadata//{*}date"):
        if date.text and not date.text.strip().startswith(_CALIBRES_BLANK_DATES):
            dates.setdefault(date.get("{http://www.idpf.org/2007/opf}event", date.get("event")), date.text)
    published = next(filter(None, map(dates.get, _PUBLICATION)), None)
    authors = [creator.text or "" for creator in package.iterfind("{*}metadata//{*}creator")]
    return facts.stated(package.findtext("{*}metadata//{*}title"), published, authors)
