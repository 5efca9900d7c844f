"""Telling a withdrawn folder's own files from those, such as a licence, that other folders have too."""

import hashlib
import io
import zipfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import accumulate

from arno.catalog.archive import Archive
from arno.governance.known_files import KnownFile, KnownFiles


def shared_with_other_folders(archives: Iterable[Archive], known: KnownFiles, withdrawn: set[str]) -> set[KnownFile]:
    """Return the files of the named folder whose contents a run has also read in a folder that is no copy of it.

    `withdrawn` has the contents that were withdrawn of this folder before, and whose pins may be gone.
    """
    if not known.in_folder:
        return set()
    depths = defaultdict(set)  # How deep each of the contents lies in the folder.
    for file, path_within in known.in_folder.items():
        depths[file.sha256].add(path_within.count("/") + 1)
    elsewhere = (known.elsewhere | set(_shipped_from_elsewhere(archives, known))) - known.in_folder.keys()

    # A file with the same contents belongs to a copy of the folder only if the folder that far above it is one.
    tops = {
        file: {file.path.rsplit("/", depth)[0] for depth in depths[file.sha256]}
        for file in elsewhere
        if file.sha256 in depths
    }
    versions = [version | withdrawn for version in (*known.versions, set(depths))]
    contents_of = _contents_under(set().union(*tops.values()), elsewhere)
    copies = {top for top, contents in contents_of.items() if _is_a_copy(contents, versions)}
    shared = {file.sha256 for file, above in tops.items() if copies.isdisjoint(above)}
    shared -= withdrawn | {file.sha256 for file in known.named}
    return {file for file in known.in_folder if file.sha256 in shared}


def _is_a_copy(contents: set[str], versions: list[set[str]]) -> bool:
    """Tell whether a folder has all the files of some version. One file among others never makes a copy."""
    return any(contents == version or (len(version) > 1 and contents > version) for version in versions)


def _contents_under(folders: set[str], files: Iterable[KnownFile]) -> dict[str, set[str]]:
    """Return, for each of the folders that has any, the digests of the known files at any depth below the folder."""
    found = defaultdict(set)
    if not folders:
        return {}
    for file in files:
        folders_above = accumulate(file.path.split("/")[:-1], "{}/{}".format)
        for folder in folders.intersection(folders_above):
            found[folder].add(file.sha256)
    return found


def _shipped_from_elsewhere(archives: Iterable[Archive], known: KnownFiles) -> Iterator[KnownFile]:
    """Yield the files in copies of code that did not come from the named folder. A copy has only relative paths."""
    own_paths = defaultdict(list)
    for file in known.in_folder:
        own_paths[file.sha256].append(file.path)
    for archive in archives:
        for address in archive.listed("code"):
            for member, sha256 in _members(archive, address):
                if not any(path.endswith(f"/{member}") for path in own_paths.get(sha256, ())):
                    yield KnownFile(f"{address}/{member}", sha256)


def _members(archive: Archive, address: str) -> list[tuple[str, str]]:
    """Return the path and the SHA-256 of each file in a copy of code, except for empty files.

    A copy that cannot be read gives an empty list, since the survey reports that fault.
    """
    with suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(io.BytesIO(archive.storage.read(address))) as snapshot:
        names = [member.filename for member in snapshot.infolist() if member.file_size]
        return [(name, hashlib.sha256(snapshot.read(name)).hexdigest()) for name in names]
    return []
