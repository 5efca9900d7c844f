"""`arno search`. It needs only to read the namespace."""

import argparse
import textwrap
from dataclasses import asdict
from typing import Any

from arno.cli import output
from arno.cli.parser import pairs
from arno.cli.releases import opened
from arno.namespace import releases as stored
from arno.retrieval.search import search_in
from arno.text import printable


def print_hits(hits: list[Any]) -> None:
    for number, hit in enumerate(hits, 1):
        place = hit.id + f", page {hit.page}" * bool(hit.page) + f"  ({hit.source})" * (hit.source not in hit.id)
        start = textwrap.shorten(hit.text, 110, placeholder=" …")
        print(printable(f"{number:>2}. {hit.score:.3f}  {place}\n    {start}"))
    if not hits:
        print("No document matches.")


def search(arguments: argparse.Namespace) -> None:
    release, where = (
        stored.checked(opened(arguments).storage, arguments.name, warn=output.warning),
        dict[str, list[str]](),
    )
    for field, value in pairs(arguments.where, "--where", "FIELD=VALUE"):
        where.setdefault(field, []).append(value)
    hits = search_in(release, arguments.query, arguments.k, where, arguments.mode)
    output.document({"release": release.label, "hits": list(map(asdict, hits))}) if arguments.json else print_hits(hits)
