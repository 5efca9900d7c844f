"""Opening the zip container of an office file or an e-book."""

import mmap
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from arno.documents.document_types import Reading, Unreadable

_COMPOUND_FILE = bytes.fromhex("d0cf11e0a1b11ae1")  # holds both Office 97 documents and encrypted modern ones


@contextmanager
def opened(file: Path, reading: Reading) -> Iterator[BinaryIO]:
    """Open a file such as a DOCX, refusing one that is encrypted, in the old format, or too large when unpacked."""
    locked = Unreadable("encrypted", "It needs a password. Save a copy without one.")
    with file.open("rb") as stream:
        if stream.read(8) == _COMPOUND_FILE:
            with mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as data:
                if data.find("EncryptedPackage".encode("utf-16-le")) >= 0:
                    raise locked
            raise Unreadable("unsupported", "It is in the format of Office 97-2003. Save it as DOCX, XLSX or PPTX.")
        with zipfile.ZipFile(stream) as archive:
            members = archive.infolist()
        if any(member.flag_bits & 1 for member in members):
            raise locked
        if sum(member.file_size for member in members) > reading.max_unpacked_bytes:
            raise Unreadable("too large", "It unpacks to over ten times max_megabytes. Split it, or raise that.")
        stream.seek(0)
        yield stream
