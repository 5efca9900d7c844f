"""The terminal. With `--json`, standard output gets one document and nothing else."""

import json
import math
import os
import re
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from typing import IO, Any

_reserved: IO[str] | None = None
_written = False


@contextmanager
def reserved(for_json: bool) -> Iterator[None]:
    """Send to standard error whatever else is printed, by a flow or by a program that it starts."""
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


def plain(value: Any) -> Any:
    """Strict JSON for values, documents and Refs."""
    from arno.namespace import artifacts
    from arno.ref import Ref
    from arno.values import Value

    if isinstance(value, Ref):
        artifacts.active.set(artifacts.current())  # or the site file is read again for each
        return {"uri": value.uri, "digest": value.digest, "sensitivity": value.sensitivity}
    if isinstance(value, dict | Value):
        return {key: plain(item) for key, item in dict(value).items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def document(value: Any) -> None:
    global _written
    if not _written:
        print(json.dumps(plain(value), indent=2), file=_reserved, flush=True)
        _written = bool(_reserved)


def printable(text: str) -> str:
    """Text from documents and logs may not steer the terminal."""
    return re.sub(r"\x1b\[[0-9;]*m|[\x00-\x08\x0b-\x1f\x7f-\x9f]", "", text)


def warning(text: str) -> None:
    print(printable(f"Warning: {text}"), file=sys.stderr)


def failure(error: BaseException) -> None:
    lines = [*getattr(error, "__notes__", []), f"arno: {error or 'interrupted'}" if str(error) else "arno: interrupted"]
    print(printable("\n".join(lines)), file=sys.stderr)


def table(headers: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    grid = Table(box=None, pad_edge=False, header_style="bold")
    for number, header in enumerate(headers, 1):
        grid.add_column(header, no_wrap=number < len(headers), overflow="fold")
    for row in rows:
        grid.add_row(*(Text(printable("" if cell is None else str(cell))) for cell in row))
    console = Console(width=None if sys.stdout.isatty() else 400)
    with console.capture() as captured:
        console.print(grid)
    print("\n".join(line.rstrip() for line in captured.get().splitlines()))


def when(moment: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(moment))


def took(start: float | None, end: float | None) -> str:
    if start is None or end is None:
        return ""
    seconds = end - start
    return (
        f"{seconds:.1f} s"
        if seconds < 100
        else f"{seconds / 60:.0f} min"
        if seconds < 6000
        else f"{seconds / 3600:.1f} h"
    )
