"""This module opens the members of zip and tar files, and the contents of compressed files."""

import bz2
import gzip
import lzma
import shutil
import tarfile
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from io import BytesIO
from pathlib import Path
from typing import IO, Any

Opener = Callable[[], IO[bytes]]
DECOMPRESSORS: dict[str, Callable[[Path], Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}


def is_zip(file: Path) -> bool:
    """Tell whether a file starts as a zip file does, as .npz, .xlsx, .docx and the checkpoints of torch all do."""
    with file.open("rb") as stream:
        return stream.read(4) == b"PK\x03\x04"


@contextmanager
def members(file: Path) -> Iterator[dict[str, Opener]]:
    """Yield a dict that maps the name of each member of a zip or tar file to a function that opens the member."""
    if is_zip(file):
        with zipfile.ZipFile(file) as zipped:
            yield _by_name([(entry.filename, partial(zipped.open, entry)) for entry in zipped.infolist()])
    else:
        with tarfile.open(file) as tarred:
            yield _by_name([(entry.name, partial(_open_in_tar, tarred, entry)) for entry in tarred])


def _by_name(openers: list[tuple[str, Opener]]) -> dict[str, Opener]:
    """Return the openers of an archive's members by name, and raise ValueError if two members share a name."""
    found = dict(openers)
    if len(found) < len(openers):
        raise ValueError("Two members of the archive have the same name.")
    return found


def _open_in_tar(archive: tarfile.TarFile, entry: tarfile.TarInfo) -> IO[bytes]:
    """Open a member of a tar file. A folder or a link has no contents, so its type and target stand for them."""
    contents = archive.extractfile(entry) if entry.isfile() else None
    return contents or BytesIO(b"\0" + entry.type + entry.linkname.encode(errors="surrogateescape"))


def unpack(open_member: Opener, to: Path) -> None:
    """Copy a member of an archive to a file. Raise ValueError if the member cannot be unpacked."""
    try:
        with open_member() as source, to.open("wb") as copy:
            shutil.copyfileobj(source, copy)
    except OSError as error:
        if error.errno:
            raise
        raise ValueError("The data is not compressed as its name says.") from error
