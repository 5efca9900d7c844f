"""`arno releases`."""

import argparse
from typing import Any

from arno import resolver
from arno.cli import output
from arno.encoding import decode
from arno.namespace import artifacts
from arno.namespace import releases as stored
from arno.namespace.access import Access
from arno.namespace.history import Release
from arno.namespace.signing import Keyring


def opened(arguments: argparse.Namespace) -> artifacts.Artifacts:
    """The namespace alone, with no catalog."""
    resolver.active.set(found := artifacts.Artifacts(Access.of(arguments.site, patient=False)))
    return found


def release_view(release: Release) -> dict[str, Any]:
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
    storage = opened(arguments).storage
    if arguments.name:
        stored.locate(storage, arguments.name)
    keyring = Keyring(arguments.site.trusted_keys)
    found: list[dict[str, Any]] = [
        release_view(release) | {"trusted": stored.is_trusted(storage, keyring, address)}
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
