"""Showing what a command printed, when its recorded result is reused."""

from collections.abc import Iterator

from arno.namespace.artifacts import Artifacts
from arno.namespace.layout import PRINTED_FILES, Folder
from arno.ref import Ref

_MOST_LINES = 200
_MOST_BYTES = 100_000


def last_lines(artifacts: Artifacts, output: Ref) -> Iterator[str]:
    """Yield the end of a command's errors, and then the end of its output, which usually holds its result."""
    sizes = {file.path: file.size for file in artifacts.files(output) if file.path in PRINTED_FILES}
    for name in sorted(sizes):
        start = max(0, sizes[name] - _MOST_BYTES)
        text = artifacts.storage.read(f"{Folder(output.address).out}/{name}", start).decode(errors="replace")
        lines = [shown[:2000] for line in text.split("\n") if (shown := line.rstrip().rpartition("\r")[2])]
        if start or len(lines) > _MOST_LINES:
            yield f"(earlier lines are in the result's {name})"
        yield from lines[-_MOST_LINES:]
