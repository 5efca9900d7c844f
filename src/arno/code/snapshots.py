"""The user's code as a zip in the namespace."""

import hashlib
import io
import os
import zipfile
from collections.abc import Sequence
from pathlib import Path

from arno.code import notebooks
from arno.code.user_code import Content, Module, UserCode, is_installed
from arno.errors import Damaged
from arno.namespace import layout
from arno.namespace.documents import read_bytes
from arno.namespace.jobs import Snapshot
from arno.namespace.storage import Storage


def store(
    storage: Storage, root: str, project: UserCode, home: Module, files: Sequence[Path]
) -> tuple[Snapshot, Path] | tuple[None, None]:
    """Store the module `home`, the user's modules that it imports and some other files as one zip.

    Return the snapshot and the local folder that its paths start from. Both are None if there is nothing to store.
    """
    modules = [] if is_installed(home.name, str(home.path)) else project.closure(home)
    paths = sorted({*files, *(module.path for module in modules)})
    if not paths:
        return None, None
    roots = list(dict.fromkeys(module.root for module in modules))
    top = Path(os.path.commonpath([home.path.parent, *roots, *(path.parent for path in paths)]))
    written = {home.path: Content(home.source, False)} if home.name == notebooks.NAME else {}
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for path in paths:
            content = written.get(path) or project.read(path)
            entry = zipfile.ZipInfo(str(path.relative_to(top)))
            entry.external_attr = (0o100755 if content.executable else 0o100644) << 16
            archive.writestr(entry, content.data, zipfile.ZIP_DEFLATED)
    data = buffer.getvalue()
    sha256 = hashlib.sha256(data).hexdigest()
    address = layout.code(root, sha256)
    if read_bytes(storage, address) != data:
        storage.write(address, data)
    snapshot = Snapshot(
        address=address,
        sha256=sha256,
        roots=tuple(str(folder.relative_to(top)) for folder in roots),
        main=str(home.path.relative_to(top)) if modules else None,
        folder=str(home.path.parent.relative_to(top)),
    )
    return snapshot, top


def read(storage: Storage, snapshot: Snapshot, wait: float = 0) -> bytes:
    """Return the bytes of a snapshot's zip, checked against its SHA-256. The zip may take `wait` seconds to appear."""
    data = read_bytes(storage, snapshot.address, wait)
    if data is None or hashlib.sha256(data).hexdigest() != snapshot.sha256:
        fault = "is missing" if data is None else "does not match its SHA-256"
        raise Damaged(f"The code snapshot {storage.uri(snapshot.address)} {fault}.")
    return data


def open_checked(storage: Storage, snapshot: Snapshot) -> zipfile.ZipFile:
    """Open a snapshot's zip in memory. Raise Damaged if the zip is missing or does not match its SHA-256."""
    return zipfile.ZipFile(io.BytesIO(read(storage, snapshot)))


def extract(data: bytes, snapshot: Snapshot, folder: Path) -> list[str]:
    """Unpack a snapshot, and return the names of its files."""
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        for entry in archive.infolist():
            os.chmod(archive.extract(entry, folder), entry.external_attr >> 16 & 0o777)
    (folder / snapshot.folder).mkdir(parents=True, exist_ok=True)
    return archive.namelist()


def unpack(storage: Storage, snapshot: Snapshot, folder: Path) -> None:
    """Extract a stored snapshot into `folder`. Raise Damaged if the zip is missing or does not match its SHA-256."""
    extract(read(storage, snapshot), snapshot, folder)
