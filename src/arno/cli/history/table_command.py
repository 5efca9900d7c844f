"""`arno table` lists calls with their arguments, values and last metrics, or writes them to a file."""

import argparse
import io
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from arno import spreadsheet
from arno.catalog import restricted_reads
from arno.catalog import table as tables
from arno.catalog.archive import Archive
from arno.catalog.calls import Row
from arno.catalog.conditions import FIELDS
from arno.cli import common_flags
from arno.cli.printing import output
from arno.cli.printing.saving import save_copy
from arno.encoding import decode
from arno.errors import ArnoError, Refused
from arno.labels import short
from arno.namespace import layout
from arno.namespace.layout import Folder
from arno.ref import Ref
from arno.values import counted

SHOWN_ROWS = 50
SHOWN_COLUMNS = 10


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("runs", nargs="*", metavar="RUN", help="only these runs, and not all of the project's")
    parser.add_argument("--step", metavar="NAME", help=common_flags.STEP)
    parser.add_argument(
        "--where", action="append", default=[], metavar="CONDITION", help="as in 're > 500 and converged'"
    )
    parser.add_argument("--sort", action="append", default=[], metavar="COLUMN", help="lowest first; may be repeated")
    parser.add_argument("--descending", action="store_true", help="highest first")
    parser.add_argument("-n", type=int, help="how many rows (50 on the terminal, and otherwise all)")
    parser.add_argument("--to", metavar="FILE", help="write every column to a .csv, .xlsx or .parquet file")


def table(arguments: argparse.Namespace) -> None:
    """Print the chosen calls as a table or JSON, or with --to write them as CSV, XLSX or Parquet.

    Reading restricted calls is recorded in the audit trail, and a file that holds any is made private and marked as a
    restricted copy.
    """
    archive = Archive(arguments.site)
    suffix = Path(arguments.to or "").suffix.lower()
    if arguments.to is not None and suffix not in (*spreadsheet.WRITERS, ".parquet"):
        raise Refused(f"--to takes a file that ends in .csv, .xlsx or .parquet, not {arguments.to!r}.")
    if arguments.n is not None and arguments.n < 1:
        raise Refused(f"-n is {arguments.n}. Give the number of rows, 1 or more.")
    sort = [f"-{column}" if arguments.descending else column for column in arguments.sort]
    rows = tables.chosen(archive, arguments.runs, arguments.step, arguments.where, sort)
    if arguments.descending and not sort:
        rows = rows[::-1]
    rows = rows[: arguments.n]
    restricted_runs = dict.fromkeys(row["run"] for row in rows if row["sensitivity"] == "restricted")
    restricted_reads.record(archive, map(archive.index.run, restricted_runs), "its table of calls")
    if arguments.to:
        write = spreadsheet.WRITERS.get(suffix, _as_parquet)
        content = write(tables.columns(archive, rows))
        save_copy(archive.storage, arguments.to, content, is_restricted=bool(restricted_runs))
    if arguments.json:
        output.document({"rows": [as_json(archive, row) for row in rows]}, is_plain=True)
    elif arguments.to:
        print(f"Wrote {counted(len(rows), 'row')} to {Path(arguments.to).absolute()}")
    else:
        print_rows(rows, arguments.n or SHOWN_ROWS)


def as_json(archive: Archive, row: Row) -> dict[str, Any]:
    """Return a call's row as strict JSON data, in which each Ref is given by its URI, digest and sensitivity."""

    def of_ref(ref: Ref) -> dict[str, str]:
        uri = f"{archive.storage.uri(Folder(ref.address).out)}/{ref.subpath}".rstrip("/")
        if layout.is_source(ref.address):
            with suppress(ArnoError, OSError):
                uri = archive.artifacts.uri(ref)
        return {"uri": uri, "digest": ref.digest, "sensitivity": ref.sensitivity}

    def plain(data: Any) -> Any:
        """Decode stored data. A flat dict with no "$" in its keys holds nothing encoded, and is returned as it is."""
        is_flat = type(data) is dict and "$" not in "".join(data) and {list, dict}.isdisjoint(map(type, data.values()))
        return data if is_flat else decode(data, of_ref, lambda _: None)

    made = row["output"] and of_ref(Ref(*row["output"]))
    own = {"arguments": plain(row["arguments"]), "value": plain(row["value"]), "metrics": row["metrics"]}
    return {name: row[name] for name in FIELDS} | own | {"output": made}


def print_rows(rows: Sequence[Row], most: int = SHOWN_ROWS) -> None:
    """Print the first `most` rows as a table, and say how many rows and columns did not fit.

    Arguments that are the same in each of several rows are left out. So are columns that hold lists or dicts, which
    are too long for a terminal, and columns of whole Refs.
    """
    shown = rows[:most]
    if not shown:
        print("No call matches.")
        return
    arguments, value, metrics = tables.own_columns(shown, lambda ref: ref.subpath or None).values()
    varying = [name for name, cells in arguments.items() if len({*map(repr, cells)}) > 1 or len(shown) == 1]
    columns = arguments | value | metrics
    given = [name for name in varying if _fits(columns[name])]
    results = [name for name in [*value, *metrics] if _fits(columns[name])]
    # The arguments come first. They may take half of the columns, and more if the results leave room.
    room = max(SHOWN_COLUMNS // 2, SHOWN_COLUMNS - len(results))
    names = [*given[:room], *results, *given[room:]]
    fields = ["label", "state", "target"]
    if len({row["run"] for row in shown}) > 1:
        fields.insert(0, "run")
    lines = [
        [
            *(row[field] for field in fields),
            output.took(0, row["seconds"]),
            *(_brief(columns[name][number]) for name in names[:SHOWN_COLUMNS]),
        ]
        for number, row in enumerate(shown)
    ]
    headers = [field.replace("label", "call").capitalize() for field in fields]
    output.table([*headers, "Time", *names[:SHOWN_COLUMNS]], lines)
    more = {"row": len(rows) - len(shown), "column": len(names) - SHOWN_COLUMNS}
    left_out = [counted(count, f"more {noun}") for noun, count in more.items() if count > 0]
    if left_out:
        print(f"And {' and '.join(left_out)}. For all: --to FILE.csv")


def _fits(cells: list[Any]) -> bool:
    """Tell whether a column suits a terminal: it has some value, and no list or dict."""
    return any(cell is not None for cell in cells) and tables.is_plain(cells)


def _brief(cell: Any) -> str | None:
    """Return a cell as one short line of text, or None if the cell is None."""
    if isinstance(cell, str):
        clipped = cell if len(cell) <= 40 else f"{cell[:39]}…"
        return " ".join(clipped.split())
    return None if cell is None else short(cell)


def _as_parquet(columns: dict[str, list[Any]]) -> bytes:
    """Return the bytes of a Parquet file that holds these columns."""
    import pyarrow.parquet as pq

    file = io.BytesIO()
    pq.write_table(tables.as_arrow(columns), file)
    return file.getvalue()
