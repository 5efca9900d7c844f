"""`arno releases`."""

import argparse
from collections.abc import Iterator
from typing import Any

from arno import resolver
from arno.cli.printing import output
from arno.encoding import decode
from arno.errors import some
from arno.namespace import artifacts, withheld
from arno.namespace import releases as stored
from arno.namespace.access import Access
from arno.namespace.history import Release
from arno.namespace.signing import Keyring


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", nargs="?", metavar="NAME", help="only the versions of this name")


def opened(arguments: argparse.Namespace) -> artifacts.Artifacts:
    """The namespace alone, with no catalog."""
    resolver.active.set(found := artifacts.Artifacts(Access.of(arguments.site, patient=False)))
    return found


def release_view(release: Release) -> dict[str, Any]:
    return {key: value for key, value in release if key != "format"} | {
        "release": release.label,
        "scores": decode(release.scores),
    }


def _figures(scores: Any, names: tuple[str, ...] = ()) -> Iterator[str]:
    """Each number or text, after the keys that lead to it. Retrieval scores are known by their nDCG@10."""
    if isinstance(scores, dict) and "ndcg@10" in scores and names:
        yield from _figures(scores["ndcg@10"], names)
    elif isinstance(scores, dict):
        for name, value in scores.items():
            yield from _figures(value, (*names, str(name)))
    elif isinstance(scores, list):
        for value in scores:
            yield from _figures(value, names)
    elif isinstance(scores, int | float | str):
        yield " ".join([*names, f"{scores:.4g}" if isinstance(scores, float) else f"{scores!s:.30}"])


def _headline(scores: Any) -> str:
    systems = scores.values() if isinstance(scores, dict) else ()
    synthetic = any(isinstance(each, dict) and each.get("synthetic") for each in systems)
    return some(_figures(scores), 6) + " (synthetic)" * synthetic


def releases(arguments: argparse.Namespace) -> None:
    storage = opened(arguments).storage
    if arguments.name:
        stored.locate(storage, arguments.name)
    keyring = Keyring(arguments.site.trusted_keys)
    held = withheld.now(storage)
    found: list[dict[str, Any]] = [
        release_view(held.describable(release)) | {"trusted": stored.is_trusted(storage, keyring, address)}
        for address, release in stored.everything(storage, arguments.name and arguments.name.partition("@")[0]).items()
    ]
    if arguments.json:
        output.document({"releases": found})
    elif not found:
        print(f"Project {storage.access.project} has no releases{stored.caveat(storage)}.")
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
