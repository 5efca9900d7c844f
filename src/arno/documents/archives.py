"""Unpacking a zip archive."""

import lzma
import stat
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path

from arno.documents import members
from arno.documents.document_types import Reading, Unreadable, check_size
from arno.documents.file_formats import check_suffix
from arno.documents.members import Allowance, Member

_CLUTTER = ("__macosx", "thumbs.db", "desktop.ini")
# Flags of a zip entry.
_ENCRYPTED = 0x1
_UTF8 = 0x800


def unpack(
    file: Path, folder: Path, allowance: Allowance, reading: Reading, progress: Callable[[], None]
) -> list[Member]:
    """Unpack each member into `folder`, under its number, and list the members, with the fault of any that failed.

    Clutter, such as hidden files, is passed over. The members are deducted from `allowance`.
    """
    with zipfile.ZipFile(file) as archive:
        named = ((entry_name(entry), entry) for entry in archive.infolist() if not entry.filename.endswith(("/", "\\")))
        entries = [(name, entry) for name, entry in named if not _is_clutter(name)]
        # zipfile gives no more of a member than its stated size, so the limits hold before anything is unpacked.
        allowance.spend(len(entries), sum(entry.file_size for _, entry in entries))
        found = []
        for number, (name, entry) in enumerate(entries):
            try:
                check_suffix(members.suffix(name))
                check_size(entry.file_size, reading)
                _extract(archive, entry, folder, number)
                found.append(Member(name))
            except Unreadable as error:
                found.append(Member(name, (error.reason, error.detail)))
            progress()
        return found


def _extract(archive: zipfile.ZipFile, entry: zipfile.ZipInfo, folder: Path, number: int) -> None:
    """Unpack one entry of a zip into `folder`, as the member with this `number`.

    Raise Unreadable if the entry is encrypted, a link, damaged, or compressed in an unsupported way.
    """
    if entry.flag_bits & _ENCRYPTED:
        raise Unreadable("encrypted", "It needs a password. Save a copy without one.")
    if stat.S_ISLNK(entry.external_attr >> 16):
        raise Unreadable("unsupported", "It is a link.")
    try:
        with archive.open(entry) as contents:
            members.store(contents, folder, number)
    except NotImplementedError:
        raise Unreadable("unsupported", "It is compressed in a way that is not read. Unpack the archive.") from None
    except (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, ValueError, MemoryError, OSError) as error:
        if isinstance(error, OSError) and error.errno:  # the storage's fault; bzip2's errors have no number
            raise
        raise Unreadable("damaged", f"It cannot be unpacked ({str(error) or type(error).__name__}).") from None


def entry_name(entry: zipfile.ZipInfo) -> str:
    """Return the entry's name, decoded and tidied."""
    if entry.flag_bits & _UTF8:
        return members.tidy(entry.filename)
    try:  # macOS and Linux write UTF-8 without saying so
        return members.tidy(entry.filename.encode("cp437").decode())
    except UnicodeError:
        return members.tidy(entry.filename)


def _is_clutter(name: str) -> bool:
    """Tell whether a member is hidden, is Office's lock file, or is one that Windows or macOS adds to folders."""
    return any(part.startswith((".", "~$")) or part.lower() in _CLUTTER for part in name.split("/"))
