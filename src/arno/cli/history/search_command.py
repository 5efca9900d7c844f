"""`arno search`. It needs only to read the namespace."""

import argparse
import re
import sys
import textwrap
from collections.abc import Collection
from dataclasses import asdict

from arno.cli import common_flags
from arno.cli.common_flags import pairs
from arno.cli.history.releases_command import opened
from arno.cli.printing import output
from arno.collection.search.filters import field_name
from arno.collection.search.hits import Hit, Hits, place_cited
from arno.collection.search.searcher import Searcher
from arno.documents.tables.rows import as_text
from arno.namespace import releases as stored
from arno.namespace import withheld
from arno.text import printable
from arno.values import counted

_WIDTH = 110  # The characters of an excerpt.
_LEAD = 40  # About this many of them come before the first match.
_FACET_VALUES = 20
_MATCHED = {"words": "by words", "meaning": "by meaning", "both": "by words and meaning"}


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME[@VERSION]", help=common_flags.RELEASE)
    parser.add_argument("query", metavar="QUERY", help="the words or the question to look for")
    parser.add_argument("-k", type=int, default=10, help="how many hits (10)")
    parser.add_argument(
        "--where",
        action="append",
        default=[],
        metavar="FIELD=VALUE",
        help="keep the documents with a value, a range such as 1860..1890, or a pattern such as letters/*",
    )
    parser.add_argument(
        "--mode", choices=("vector", "keyword", "hybrid"), help="unset is hybrid for a collection, and else vector"
    )
    parser.add_argument("--operators", action="store_true", help='read "exact phrases", prefix* and -excluded')
    parser.add_argument("--passages", action="store_true", help="give every passage with the words, and their total")
    parser.add_argument("--reading-order", action="store_true", help="order the hits as they come in their files")
    parser.add_argument("--offset", type=int, default=0, metavar="N", help="pass over the first N hits")
    parser.add_argument(
        "--facet", action="append", default=[], metavar="FIELD", help="count the hits by a field's values"
    )
    parser.add_argument(
        "--rerank",
        nargs="?",
        const=True,
        default=False,
        metavar="MODEL",
        help="order the first 20 hits again with a cross-encoder: the default one, or a hub name or a folder",
    )


def excerpt(hit: Hit, bold: bool) -> str:
    """Return a short line of a hit's text around its cited words. With `bold`, add terminal codes to each match."""
    first = (hit.cited[0], hit.cited[0] + 1) if hit.cited else (0, 0)
    start = 0 if first[1] < _WIDTH - _LEAD else hit.text.rfind(" ", 0, max(0, first[0] - _LEAD)) + 1
    start = max(start, first[0] - 2 * _LEAD)
    text = " ".join(printable(hit.text[start:]).split())
    shown = textwrap.shorten(text, _WIDTH, placeholder=" …", break_on_hyphens=False)
    if len(shown) <= min(_LEAD, len(text) - 1):  # A very long word has left too little to show.
        shown = f"{text[:_WIDTH]} …"
    if start:
        shown = f"… {shown}"
    if bold and hit.spans:
        found = sorted({" ".join(hit.text[begin:end].split()) for begin, end in hit.spans}, key=len, reverse=True)
        shown = re.sub(rf"\b({'|'.join(map(re.escape, found))})\b", "\x1b[1m\\1\x1b[0m", shown)
    return shown


def _place(hit: Hit) -> str:
    """Return where a hit is from: the id, any page or time, and the source unless the id already holds that."""
    where = place_cited(hit, time=", at {}", page=", page {}", pages=", pages {}")
    if hit.source in hit.id:
        return hit.id + where
    return f"{hit.id}{where}  ({hit.source})"


def print_hits(hits: list[Hit], offset: int = 0) -> None:
    """Print each hit's rank, score, place, excerpt and annotations. Ranks start at `offset` + 1."""
    for number, hit in enumerate(hits, offset + 1):
        matched = _MATCHED.get(hit.matched or "", "")
        if hit.matched in ("words", "both") and not hit.spans:
            matched = "by title or author"
        print(printable(f"{number:>2}. {hit.score:.3f}  {_place(hit)}  {matched}".rstrip()))
        print(f"    {excerpt(hit, sys.stdout.isatty())}")
        if labels := "; ".join(f"{field}={as_text(each['value'])}" for field, each in hit.annotations.items()):
            print(f"    Model-labelled: {textwrap.shorten(printable(labels), _WIDTH, placeholder=' …')}")


def _print(hits: Hits, labelled: Collection[str], arguments: argparse.Namespace) -> None:
    """Print the hits, a note on how many match, and a table for each facet. `labelled` names model-labelled fields."""
    shown = hits if arguments.query.strip() or not arguments.facet else []
    print_hits(shown, arguments.offset)
    unit = "passage" if arguments.passages else "document"
    last = arguments.offset + len(hits)
    if not shown:
        print(f"{counted(hits.total, unit).capitalize()} in all." if hits.total else f"No {unit} matches.")
    elif arguments.passages and hits.ranked:
        more = f" For the next: --offset {last}" if last < hits.ranked else ""
        if hits.ranked == hits.total:
            print(f"{arguments.offset + 1} to {last} of {counted(hits.ranked, unit)}.{more}")
        else:
            print(f"With the query's words: {counted(hits.total or 0, unit)}. Others are near in meaning.{more}")
    if shown and hits.total == 0:
        print("None of these has the query's words. They are only the nearest in meaning, and may be far from it.")
    elif shown and hits.with_all_words == 0:
        print("No passage has all of the query's words, so the collection may not hold what you are looking for.")
    if hits.undated:
        print(f"The range of years leaves out {counted(hits.undated, unit)} with no year.")
    for field, counts in hits.facets.items():
        print()
        heading = f"{field} (model-labelled)" if field_name(field) in labelled else field
        output.table((heading, f"{unit}s".capitalize()), list(counts.items())[:_FACET_VALUES])
        if len(counts) > _FACET_VALUES:
            print(f"and {len(counts) - _FACET_VALUES:,} more, which --json lists")


def search(arguments: argparse.Namespace) -> None:
    """Check a release, search it for the query, and print the hits and facets."""
    with withheld.ignored():  # The searcher leaves out what is withheld, and shows the rest of a collection.
        release = stored.checked(opened(arguments).storage, arguments.name, warn=output.warning)
    where = dict[str, list[str]]()
    for field, value in pairs(arguments.where, "--where", "FIELD=VALUE"):
        where.setdefault(field, []).append(value)
    searcher = Searcher(release)
    options = {
        name: getattr(arguments, name) for name in ("operators", "passages", "offset", "rerank", "reading_order")
    }
    # The notes below the hits need the counts.
    options["count"] = bool(arguments.query.strip() or where) and not arguments.json
    hits = searcher.search(arguments.query, arguments.k, where, arguments.mode, facets=arguments.facet, **options)
    if arguments.json:
        found = {"hits": list(map(asdict, hits)), **hits.counts(), "facets": hits.facets, "mode": hits.mode}
        output.document({"release": release.label} | found | {"model_labelled": searcher.model_labelled()})
    else:
        _print(hits, searcher.model_labelled(), arguments)
