"""`search`, `releases` and `get`. They need only to read the namespace."""

import argparse
import hashlib
import os
import tempfile
import textwrap
from dataclasses import asdict
from pathlib import Path
from typing import Any

from arno.cli import output
from arno.cli.parser import pairs
from arno.encoding import decode
from arno.errors import Damaged, Refused, choices
from arno.namespace import artifacts, bundles, layout
from arno.namespace import releases as stored
from arno.namespace.access import Access
from arno.namespace.cache import fetch
from arno.namespace.history import Release
from arno.namespace.signing import Keyring
from arno.site import Site


def _artifacts() -> artifacts.Artifacts:
    artifacts.active.set(found := artifacts.Artifacts(Access.of(Site.load(), patient=False)))
    return found


def _checked(store: artifacts.Artifacts, label: str) -> Release:
    return stored.checked(store.storage, Site.load(), label, warn=output.warning)


def print_hits(hits: list[Any]) -> None:
    for number, hit in enumerate(hits, 1):
        place = hit.id + f", page {hit.page}" * bool(hit.page) + f"  ({hit.source})" * (hit.source not in hit.id)
        start = textwrap.shorten(hit.text, 110, placeholder=" …")
        print(output.printable(f"{number:>2}. {hit.score:.3f}  {place}\n    {start}"))
    if not hits:
        print("No document matches.")


def search(arguments: argparse.Namespace) -> None:
    from arno.tasks import searching

    release, where = _checked(_artifacts(), arguments.name), dict[str, list[str]]()
    for field, value in pairs(arguments.where, "--where", "FIELD=VALUE"):
        where.setdefault(field, []).append(value)
    hits = searching.search_in(release, arguments.query, arguments.k, where, arguments.mode)
    output.document({"release": release.label, "hits": list(map(asdict, hits))}) if arguments.json else print_hits(hits)


def _view(release: Release) -> dict[str, Any]:
    return {key: value for key, value in release if key != "format"} | {
        "release": release.label,
        "scores": decode(release.scores),
    }


def _headline(scores: Any) -> str:
    if not isinstance(scores, dict):
        return ""
    firsts = {name: value.get("ndcg@10") if isinstance(value, dict) else value for name, value in scores.items()}
    synthetic = any(isinstance(value, dict) and value.get("synthetic") for value in scores.values())
    return (
        ", ".join(f"{name} {value:.4g}" for name, value in firsts.items() if isinstance(value, int | float))
        + " (synthetic)" * synthetic
    )


def releases(arguments: argparse.Namespace) -> None:
    storage = _artifacts().storage
    if arguments.name:
        stored.locate(storage, arguments.name)
    keyring = Keyring(Site.load().trusted_keys)
    found: list[dict[str, Any]] = [
        _view(release) | {"trusted": stored.is_trusted(storage, keyring, address)}
        for address, release in stored.everything(storage, arguments.name and arguments.name.partition("@")[0]).items()
    ]
    if arguments.json:
        output.document({"releases": found})
    elif not found:
        print(f"Project {storage.access.project} has no releases.")
    else:
        rows = [
            (
                r["release"] + " (withdrawn)" * r["withdrawn"] + " (untrusted)" * (not r["trusted"]),
                output.when(r["created"]),
                r["run"],
                r["sensitivity"],
                ", ".join(r["parts"]),
                _headline(r["scores"]),
            )
            for r in found
        ]
        output.table(("Release", "Published", "Run", "Sensitivity", "Parts", "Scores"), rows)


def get(arguments: argparse.Namespace) -> None:
    store = _artifacts()
    release = _checked(store, arguments.name)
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
        output.document(_view(release) | {"folder": str(folder), "parts": paths})
    else:
        print(f"{release.label} is in {folder}: {', '.join(parts)}")
