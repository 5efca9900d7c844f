"""`bundle.json`, the signed list of a bundle's files, and checking a stranger's folder against it."""

import hashlib
import os
import re
import zipfile
from dataclasses import dataclass
from pathlib import Path
from stat import S_ISREG

from arno.address import Address, is_address
from arno.catalog.verify import CheckResult, State
from arno.errors import Damaged, Refused
from arno.namespace import trees
from arno.namespace.documents import StoredDocument
from arno.namespace.manifests import is_safe
from arno.namespace.signing import Keyring
from arno.namespace.trusted_keys import key_from
from arno.values import LEVELS, Value, is_name

INVENTORY = "bundle.json"
SIGNER_KEY = "keys/exporter.pub"
EDITABLE = ("README.md", "ro-crate-metadata.json")  # An author adds a licence and a description to these.


class BundleFile(Value):
    """One file of a bundle, and where it belongs when the bundle is opened."""

    path: str
    size: int
    sha256: str
    address: str | None = None  # Its place in the namespace.
    original: str | None = None  # Its absolute path in the author's folder, if a rerun should find it there.
    is_executable: bool = False
    left_out: str = ""  # Why it was not copied. It may be put at its path later.
    is_input: bool = False  # Whether a rerun needs it.


class BundleInventory(StoredDocument):
    """What a bundle holds, as its exporter signed it."""

    type_name = "bundle"
    project: str
    run: str
    flow: str
    user: str  # Who exported it.
    created: float
    envs: tuple[str, ...]  # The names of the site's environments that its steps ran in.
    beyond: tuple[str, ...]  # The addresses of the ancestors at which it stops, which are restricted.
    files: tuple[BundleFile, ...]


def is_bundle(folder: str) -> bool:
    """Tell whether a path is a folder that `arno export --format bundle` wrote. Refuse a bundle that is in a zip."""
    if os.path.isfile(folder) and zipfile.is_zipfile(folder):
        with zipfile.ZipFile(folder) as archive:
            if any(f"/{name}".endswith(f"/{SIGNER_KEY}") for name in archive.namelist()):
                raise Refused(f"{folder} holds a bundle. Unpack it first, and name the folder that has {INVENTORY}.")
    return any(os.path.lexists(os.path.join(folder, name)) for name in (INVENTORY, SIGNER_KEY))


@dataclass(frozen=True)
class CheckedFolder:
    """A bundle whose files have been compared with its inventory."""

    folder: Path
    inventory: BundleInventory
    signer: str  # The id of the exporter's key.
    present: list[BundleFile]  # The files that are there, and are as listed.
    findings: list[CheckResult]


def check(folder: Path) -> CheckedFolder:
    """Read a bundle's inventory, and compare each file with it. Nothing outside the folder is read."""
    folder = folder.resolve()
    try:
        key = key_from(_own_file(folder, SIGNER_KEY).read_bytes())
    except ValueError:
        raise Damaged(f"{folder / SIGNER_KEY} is not a public key.") from None
    inventory = Keyring(None).check(_own_file(folder, INVENTORY).read_bytes(), INVENTORY, BundleInventory, key)
    _require_confined(inventory)
    present = []
    findings = []
    for file in inventory.files:
        state, detail = _state_of(folder, file)
        findings.append(CheckResult(what="file", uri=file.path, state=state, detail=detail))
        if state == "ok":
            present.append(file)
    listed = {INVENTORY, *(file.path for file in inventory.files)}
    for name, entry in trees.walk(str(folder), follow_links=False):
        if name not in listed and not entry.is_dir(follow_symlinks=False):
            findings.append(
                CheckResult(what="file", uri=name, state="unknown", detail="It was added, and is not used.")
            )
    return CheckedFolder(folder, inventory, key.keyid, present, findings)


def _own_file(folder: Path, name: str) -> Path:
    """Return the path of a plain file within a folder. Raise Damaged for a link, a pipe, or a file that is missing."""
    path = folder / name
    if not os.path.lexists(path):
        raise Damaged(f"{path} is missing.")
    if os.path.realpath(path) != str(path) or not S_ISREG(path.lstat().st_mode):
        raise Damaged(f"{path} is not a plain file within the bundle.")
    return path


def _require_confined(inventory: BundleInventory) -> None:
    """Refuse an inventory with a name that would lead out of the bundle, or out of the folder that it is opened in."""
    for file in inventory.files:
        paths = [file.path, *([file.original.removeprefix("/")] if file.original else [])]
        is_confined = all(is_safe(path) and "\0" not in path for path in paths)
        if not is_confined or (file.address and not is_own_address(file.address, inventory.project)):
            raise Refused(f"The bundle is refused: its file {file.path!r} names a place outside it.")
    if not (is_name(inventory.project) and re.fullmatch(r"[0-9a-f]{1,64}", inventory.run)):
        raise Refused("The bundle is refused: its project or its run has no valid name.")


def is_own_address(location: str, project: str) -> bool:
    """Tell whether a location is an address in one of a project's zones, with no part that leads out of the zone."""
    if not is_address(location) or location.count("/") < 3 or "\0" in location:
        return False
    address = Address.parse(location)
    return address.project == project and address.level in LEVELS and not {"", ".", ".."} & set(address.path)


def _state_of(folder: Path, file: BundleFile) -> tuple[State, str]:
    """Return whether a file of a bundle is as its inventory says, and a sentence about it if not."""
    if file.left_out and not os.path.lexists(folder / file.path):
        return "absent", f"It was left out, since {file.left_out}. Its SHA-256 is {file.sha256}."
    try:
        path = _own_file(folder, file.path)
    except Damaged as fault:
        return "damaged", str(fault).replace(str(folder / file.path), "It")
    if path.stat().st_size == file.size or file.left_out:  # The size of a file that was gone is not always known.
        with path.open("rb") as contents:
            if hashlib.file_digest(contents, "sha256").hexdigest() == file.sha256:
                return "ok", ""
    if file.path in EDITABLE:
        return "changed", "It was edited after the bundle was signed."
    return "damaged", "It does not match its SHA-256."
