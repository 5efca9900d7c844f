"""Writing a bundle's folder: its files, what people read, its RO-Crate, and last its signed inventory."""

import json
import os
import re
import time
from collections.abc import Sequence
from pathlib import Path

import jinja2

from arno.catalog.bundles.contents import Contents, Piece
from arno.catalog.bundles.inventory import INVENTORY, SIGNER_KEY, BundleFile, BundleInventory
from arno.catalog.export import crate
from arno.catalog.report import report_contents
from arno.code import snapshots
from arno.encoding import Json, decode
from arno.errors import Damaged
from arno.namespace import trees
from arno.namespace.packages import Lock
from arno.text import printable

_MOST_ROWS = 50
_FOLDERS = {
    "results": "What each call wrote, with the results of earlier runs that it used",
    "sources": "The data that went in",
    "files": "Other files that the steps read in their author's folder",
    "code": "The flow's code, as it was run",
    "other-code": "The code of the calls that earlier runs made",
    "locks": "The exact versions of the packages, in the form of a requirements file",
    "packages": "Those packages, so that a rerun needs no index",
    "records": "The signed records of how each result was made",
    "keys": "The public keys that check the signatures",
}


def write(contents: Contents, locks: Sequence[Lock], notes: Sequence[str], folder: Path, is_private: bool) -> None:
    """Write a bundle to a new folder, which appears only once it is whole. `notes` say what else a rerun needs."""
    draft = folder.with_name(f".{folder.name}.{os.urandom(4).hex()}")
    draft.mkdir(parents=True, mode=0o700 if is_private else 0o777)
    try:
        _write(contents, locks, notes, draft)
        draft.rename(folder)
    finally:
        trees.discard(draft)


def _write(contents: Contents, locks: Sequence[Lock], notes: Sequence[str], folder: Path) -> None:
    """Fill an empty folder with a bundle."""
    archive = contents.archive
    pieces = list(contents.pieces.values())
    archive.storage.each(lambda piece: _copy(contents, piece, folder), pieces)
    _write_keys(contents, folder)
    _write_other_code(contents, folder)
    for lock in locks:
        _save(folder / f"locks/{lock.digest[:12]}.txt", lock.as_requirements())
    (folder / "report.html").write_bytes(report_contents.of_run(archive, contents.run).html)
    _save(folder / "README.md", _readme(contents, notes, folder))
    described = {ref.address: name for ref, name in contents.folders.items() if (folder / name).is_dir()}
    crate(archive, contents.run, folder, contents.start, described)
    files = {piece.file.path: piece.file for piece in pieces}
    for name, stat in archive.storage.walk(str(folder)).items():
        if name not in files:
            files[name] = BundleFile(path=name, size=stat.size, sha256=archive.storage.sha256(str(folder / name), 0))
    inventory = BundleInventory(
        project=contents.run.project,
        run=contents.run.id,
        flow=contents.run.flow,
        user=archive.user,
        created=time.time(),
        envs=tuple(sorted({record.spec.env for record in contents.records.values()})),
        beyond=tuple(contents.beyond),
        files=tuple(files[name] for name in sorted(files)),
    )
    (folder / INVENTORY).write_bytes(archive.keyring.sign(INVENTORY, inventory))


def _save(file: Path, text: str) -> None:
    """Write a text to a file, and make the folders that it needs."""
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text, encoding="utf-8")


def _copy(contents: Contents, piece: Piece, folder: Path) -> None:
    """Copy one file into a bundle unless it is left out. Raise Damaged if it is not what was recorded."""
    file = piece.file
    if file.left_out:
        return
    if contents.storage.transfer(piece.location, str(folder / file.path), file.size) != file.sha256:
        raise Damaged(f"{contents.storage.uri(piece.location)} does not match its SHA-256. See: arno verify")
    if file.is_executable:
        (folder / file.path).chmod(0o755)


def _write_keys(contents: Contents, folder: Path) -> None:
    """Write the public key of the exporter, and of each other person who signed one of the records."""
    keyring = contents.archive.keyring
    _save(folder / SIGNER_KEY, keyring.public_pem.decode())
    for key_id in contents.signers - {keyring.key_id}:
        if key_id not in keyring.trusted:
            raise Damaged(f"A record is signed by key {key_id[:16]}, which you do not trust. See: arno verify")
        _save(folder / f"keys/{key_id[:16]}.pub", keyring.trusted[key_id].keyval["public"])


def _write_other_code(contents: Contents, folder: Path) -> None:
    """Unpack, for people to read, each snapshot that holds a file which the flow's own code does not."""

    def checksums(sha256: str) -> set[tuple[int, int]]:
        with snapshots.open_checked(contents.storage, contents.code[sha256]) as code:
            return {(entry.CRC, entry.file_size) for entry in code.infolist()}

    own = contents.start.code
    shown = checksums(own.sha256) if own and own.main else set()
    for sha256, snapshot in contents.code.items():
        if not checksums(sha256) <= shown:
            snapshots.unpack(contents.storage, snapshot, folder / "other-code" / sha256[:12])


def _as_markdown(text: object) -> str:
    """Return some text as one line of Markdown that shows just that text."""
    return re.sub(r"([\\`*\[\]<>|#&!~$]|\b_|_\b)", r"\\\1", " ".join(printable(str(text)).split()))


def _shown(encoded: Json) -> str:
    """Return a recorded value as a short text. None is empty."""
    value = decode(encoded, lambda ref: ref.digest[:12], str)
    if value is None:
        return ""
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return text if len(text) <= 200 else f"{text[:199]}…"


def _readme(contents: Contents, notes: Sequence[str], folder: Path) -> str:
    """Return the README of a bundle, most of whose other files are in `folder` already."""
    results = []
    for call in contents.calls:
        if not call.output:
            continue
        shown = _shown(contents.archive.artifacts.manifest(call.output).value)
        place = contents.folders[call.output]
        digest = contents.records[call.output].spec.lock if call.output in contents.records else None
        lock = f"locks/{digest[:12]}.txt" if digest else ""
        results.append((call.title or call.name, shown, place if (folder / place).is_dir() else "", lock))
    parameters = {name: _shown(value) for name, value in contents.start.parameters.items()}
    command = parameters.get("command_line") if contents.run.flow == "exec" else None
    environment = jinja2.Environment(trim_blocks=True, keep_trailing_newline=True, undefined=jinja2.StrictUndefined)
    environment.filters["text"] = _as_markdown
    template = environment.from_string(Path(__file__).with_name("readme.md.jinja").read_text())
    return template.render(
        run=contents.run,
        day=time.strftime("%Y-%m-%d", time.gmtime(contents.run.started)),
        arno=contents.start.libraries.get("arno", ""),
        key=contents.archive.keyring.key_id[:16],
        command=command,
        parameters={} if command else parameters,
        python=contents.start.libraries.get("python", ""),
        results=results[:_MOST_ROWS],
        more_results=max(0, len(results) - _MOST_ROWS),
        folders=[(name, what) for name, what in _FOLDERS.items() if name == "code" or (folder / name).is_dir()],
        left_out=[piece.file for piece in contents.pieces.values() if piece.file.left_out],
        most_rows=_MOST_ROWS,
        notes=notes,
    )
