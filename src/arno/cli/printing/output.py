"""Printing on the terminal, and writing the files that a command is asked for.

With `--json`, standard output gets one document and nothing else.
"""

import json
import math
import os
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from functools import partial
from pathlib import Path
from typing import IO, Any

from arno.errors import Refused, is_disk_full
from arno.text import printable

ITEMS_AT_ONCE = 1000
_reserved: IO[str] | None = None  # The real standard output, while it is kept for the JSON document.
_written = False  # Whether the document has been printed there.


@contextmanager
def reserved(for_json: bool) -> Iterator[None]:
    """Keep standard output for the JSON document, if `for_json` is true.

    Whatever else is printed, by a flow or by a program that the flow starts, goes to standard error.
    """
    global _reserved, _written
    if not for_json:
        yield
        return
    sys.stdout.flush()
    with open(os.dup(1), "w") as _reserved, redirect_stdout(sys.stderr):
        _written = False
        os.dup2(2, 1)
        try:
            yield
        finally:
            os.dup2(_reserved.fileno(), 1)
    _reserved = None


def _simple(value: Any) -> Any:
    """Return a Ref's URI, digest and sensitivity, or the fields of any other document, as a dict."""
    from arno.ref import Ref

    if isinstance(value, Ref):
        return {"uri": value.uri, "digest": value.digest, "sensitivity": value.sensitivity}
    return dict(value)


def plain(value: Any) -> Any:
    """Convert a value, a document or a Ref to strict JSON data, in which NaN and the infinities become None."""
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    fields = value if isinstance(value, dict) else _simple(value)
    return {key: plain(item) for key, item in fields.items()}


def document(value: Any, is_plain: bool = False) -> None:
    """Print `value` as the command's JSON document, unless one was already printed under `--json`.

    With `is_plain`, the caller vouches that the value is strict JSON already, which spares a walk over a large value.
    """
    global _written
    if _written:
        return
    for piece in json_in_pieces(value if is_plain else plain(value)):
        print(piece, end="", file=_reserved)
    print(file=_reserved, flush=True)
    _written = bool(_reserved)


def json_in_pieces(data: Any) -> Iterator[str]:
    """Yield the indented JSON of plain data. If it is an object that ends in a long list, that comes a part at a time.

    The text of a run with very many calls would otherwise take more memory than the run did.
    """
    name, items = next(reversed(data.items())) if isinstance(data, dict) and data else ("", None)
    if not isinstance(items, list) or len(items) <= ITEMS_AT_ONCE:
        yield _json(data)
        return
    closing = "\n  ]\n}"
    yield _json(data | {name: items[:ITEMS_AT_ONCE]}).removesuffix(closing)
    for start in range(ITEMS_AT_ONCE, len(items), ITEMS_AT_ONCE):
        _, _, listed = _json({"items": items[start : start + ITEMS_AT_ONCE]}).partition("[")
        yield "," + listed.removesuffix(closing)
    yield closing


def _json(data: Any) -> str:
    """Return the indented JSON of plain data, in ASCII."""
    from pydantic_core import PydanticSerializationError, to_json

    try:
        return to_json(data, indent=2, ensure_ascii=True, inf_nan_mode="null").decode()
    except (PydanticSerializationError, TypeError):  # A text is not valid Unicode, or pydantic lacks these options.
        return json.dumps(data, indent=2)


def new_folder(name: str) -> Path:
    """Return the absolute path of a folder given with `--to`, without making it. Refuse one that is in use."""
    folder = Path(os.path.abspath(name))
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise Refused(f"{folder} is there already. Give a new or empty folder with --to.")
    return folder


def save(file: str, content: bytes, is_private: bool) -> None:
    """Write `content` to a file. A private file is readable by its owner alone."""
    with open(file, "wb", opener=partial(os.open, mode=0o600 if is_private else 0o666)) as sink:
        if is_private and os.path.isfile(file):
            os.fchmod(sink.fileno(), 0o600)  # The file may have existed already, with a wider mode.
        sink.write(content)


def warning(text: str) -> None:
    """Print "Warning: " and the text on standard error, made safe for a terminal."""
    print(printable(f"Warning: {text}"), file=sys.stderr)


def failure(error: BaseException) -> None:
    """Print an error on standard error, after any notes that were added to the error."""
    text = str(error) or "interrupted"
    if isinstance(error, OSError) and is_disk_full(error):
        from arno.system import host

        text = host.no_space(error)
    lines = [*getattr(error, "__notes__", []), f"arno: {text}"]
    print(printable("\n".join(lines)), file=sys.stderr)


def table(headers: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Print rows in aligned columns, of which only the last may wrap. A cell that is None is left empty."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    grid = Table(box=None, pad_edge=False, header_style="bold")
    for number, header in enumerate(headers, 1):
        grid.add_column(Text(printable(header)), no_wrap=number < len(headers), overflow="fold")
    for row in rows:
        grid.add_row(*(Text(printable("" if cell is None else str(cell))) for cell in row))
    console = Console(width=None if sys.stdout.isatty() else 400)
    with console.capture() as captured:
        console.print(grid)
    print("\n".join(line.rstrip() for line in captured.get().splitlines()))


def when(moment: float) -> str:
    """Return a Unix time as the local date and time, to the minute."""
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(moment))


def took(start: float | None, end: float | None) -> str:
    """Return the time from `start` to `end` in seconds, minutes or hours, or "" if either is unknown."""
    if start is None or end is None:
        return ""
    seconds = end - start
    if seconds < 100:
        return f"{seconds:.1f} s"
    if seconds < 6000:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.1f} h"
