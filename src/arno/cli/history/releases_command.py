"""`arno releases` lists the project's releases with their parts and scores."""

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
    """Open the site's namespace without the catalog, and make it the place from which Refs are read."""
    found = artifacts.Artifacts(Access.of(arguments.site, patient=False))
    resolver.active.set(found)
    return found


def release_view(release: Release) -> dict[str, Any]:
    """Return a release's fields as `--json` gives them, with its label and its decoded scores."""
    return {key: value for key, value in release if key != "format"} | {
        "release": release.label,
        "scores": decode(release.scores),
    }


def _figures(scores: Any, names: tuple[str, ...] = ()) -> Iterator[str]:
    """Yield each number or text in `scores`, after the keys that lead to it.

    Of a system's retrieval scores, only nDCG@10 is given.
    """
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
    """Return the first few of a release's scores in one line, with a mark if any of them are synthetic."""
    systems = scores.values() if isinstance(scores, dict) else ()
    synthetic = any(isinstance(each, dict) and each.get("synthetic") for each in systems)
    return some(_figures(scores), 6) + (" (synthetic)" if synthetic else "")


def releases(arguments: argparse.Namespace) -> None:
    """List the project's releases, or the versions of one, and mark any that is withdrawn or untrusted.

    Refuse a name that no release has.
    """
    storage = opened(arguments).storage
    if arguments.name:
        stored.locate(storage, arguments.name)
    keyring = Keyring(arguments.site.trusted_keys)
    held = withheld.now(storage)
    name = arguments.name and arguments.name.partition("@")[0]
    found: list[dict[str, Any]] = [
        release_view(held.describable(release)) | {"trusted": stored.is_trusted(storage, keyring, address)}
        for address, release in stored.everything(storage, name).items()
    ]
    if arguments.json:
        output.document({"releases": found})
    elif not found:
        print(f"Project {storage.access.project} has no releases{stored.caveat(storage)}.")
    else:
        rows = [_row(view) for view in found]
        output.table(("Release", "Published", "Run", "Sensitivity", "Parts", "Scores"), rows)


def _row(view: dict[str, Any]) -> tuple[Any, ...]:
    """Return the cells of one release's row in the table that `arno releases` prints."""
    label = view["release"]
    if view["withdrawn"]:
        label += " (withdrawn)"
    if not view["trusted"]:
        label += " (untrusted)"
    published = output.when(view["created"])
    return label, published, view["run"], view["sensitivity"], ", ".join(view["parts"]), _headline(view["scores"])
