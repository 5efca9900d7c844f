"""`arno get`. It needs only to read the namespace."""

import argparse
import hashlib
import os
import tempfile
from pathlib import Path

from arno.cli import output
from arno.cli.releases import opened, release_view
from arno.errors import Damaged, Refused, choices
from arno.namespace import bundles, layout
from arno.namespace import releases as stored
from arno.namespace.cache import fetch


def get(arguments: argparse.Namespace) -> None:
    store = opened(arguments)
    release = stored.checked(store.storage, arguments.name, warn=output.warning)
    if arguments.part and arguments.part not in release.parts:
        raise Refused(f"{release.label} has no part named {arguments.part}. {choices(arguments.part, release.parts)}")
    folder = Path(arguments.to or f"{release.name}-{release.version}").absolute()
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise Refused(f"{folder} is there already. Give a new or empty folder with --to.")
    parts = {name: ref for name, ref in release.parts.items() if arguments.part in (None, name)}
    signature = store.storage.read(layout.bundle(stored.locate(store.storage, release.label)))
    if hashlib.sha256(signature).hexdigest() != release.bundle:
        raise Damaged(f"The {bundles.SIGNATURE} of {release.label} is not the one that was signed for.")
    folder.mkdir(parents=True, exist_ok=True, mode=0o700 if release.sensitivity == "restricted" else 0o777)
    with tempfile.TemporaryDirectory(dir=folder, prefix=".arriving-") as draft:
        for name, ref in parts.items():
            fetch(store.storage, *bundles.contents(store, ref), Path(draft, name))
        for name in parts:
            os.replace(Path(draft, name), folder / name)
    if not arguments.part:
        (folder / bundles.SIGNATURE).write_bytes(signature)
    if arguments.json:
        paths = {
            name: output.plain(ref) | {"path": str(folder / name), "value": ref.value} for name, ref in parts.items()
        }
        output.document(release_view(release) | {"folder": str(folder), "parts": paths})
    else:
        print(f"{release.label} is in {folder}: {', '.join(parts)}")
