"""Following a program's own CSV, JSONL or TensorBoard log, and passing its rows on as the step's metrics."""

import csv
import glob
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from arno.namespace import trees
from arno.worker.job import Job

Row = dict[str, float]
_TABLES = (".csv", ".tsv")
_JSON_LINES = (".jsonl", ".ndjson")
_NO_ROWS = "logged no metrics: no file that was named for them got a row of numbers, as CSV, JSONL or TensorBoard."
_NO_TENSORBOARD = "has a TensorBoard log that is not read, since its environment lacks the package tensorboard."


class MetricsFiles:
    def __init__(self, job: Job, places: Sequence[Path]) -> None:
        """Follow the logs at `places`, each of which is a file, a folder or a pattern.

        Rows that are there already are skipped: they were restored, and an earlier attempt has passed them on.
        """
        self.job = job
        self.places = [os.path.realpath(place) for place in places]
        self.logs: dict[str, TextLog | TensorBoardLog] = {}
        self.has_rows = bool(list(self._rows(is_last=False)))

    def look(self, is_last: bool = False) -> None:
        """Pass on the rows that are new. With `is_last`, a last line counts even without a line ending."""
        for row in self._rows(is_last):
            self.job.emit("metrics", row)
            self.has_rows = True

    def finish(self, has_succeeded: bool) -> None:
        """Pass on the last rows after the program has ended, and warn if a successful program gave no rows at all."""
        self.look(is_last=has_succeeded)  # a program that was cut short may have left half a number
        if has_succeeded and not self.has_rows:
            self.job.warn(_NO_ROWS)

    def _rows(self, is_last: bool) -> Iterator[Row]:
        """Yield the new rows of every log. Warn if a TensorBoard log is found and TensorBoard is not installed."""
        for path in self._files():
            try:
                if path not in self.logs:
                    self.logs[path] = TensorBoardLog(path) if "tfevents" in os.path.basename(path) else TextLog(path)
                yield from filter(None, self.logs[path].fresh(is_last))
            except ImportError:
                self.job.warn(_NO_TENSORBOARD)
            except OSError:  # the file is being replaced
                continue

    def _files(self) -> Iterator[str]:
        """Yield the path of each log that exists now at the given files, folders or glob patterns."""
        for place in self.places:
            matches = [place] if os.path.exists(place) else sorted(glob.glob(place, recursive=True))
            for match in matches:
                if os.path.isfile(match):
                    yield match
                else:
                    yield from _logs_in(match)


def _logs_in(folder: str) -> list[str]:
    """Return the sorted paths of the tables, JSON Lines files and TensorBoard logs at any depth in a folder."""
    logs = []
    with suppress(OSError):  # The program may be making or deleting the folder, and the next look tells.
        for name, entry in trees.walk(folder, follow_links=False):
            if entry.is_file() and (name.endswith(_TABLES + _JSON_LINES) or "tfevents" in entry.name):
                logs.append(os.path.join(folder, name))
    return sorted(logs)


class TextLog:
    """A log in CSV, TSV or JSONL, which a program may append to, or write anew with the earlier rows in it."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.offset = 0
        self.end = b""  # the last bytes that were read, which show whether the file has been written anew
        self.header: list[str] = []
        self.separator = ","
        self.has_rows = False
        self.given: set[int] = set()  # the hash of each row
        self.repeated: set[int] = set()  # the hashes of the rows that were given before the file was written anew

    def fresh(self, is_last: bool) -> Iterator[Row]:
        """Yield the numbers of each line that is new since the last call. A line with none gives an empty row."""
        with open(self.path, "rb") as file:
            file.seek(self.offset - len(self.end))
            if file.read(len(self.end)) != self.end:
                self.offset = file.seek(0)
                self.end = b""
                self.repeated = set(self.given)
                self.header = []
                self.has_rows = False
            data = file.read()
        if not is_last:
            data = data[: data.rfind(b"\n") + 1]
        self.offset += len(data)
        self.end = (self.end + data)[-256:]
        for line in data.decode("utf-8-sig", errors="replace").splitlines():
            row = self._parse(line.strip(" \r"))
            row_hash = hash(repr(sorted(row.items())))
            if row_hash not in self.repeated:
                self.given.add(row_hash)
                yield row

    def _parse(self, line: str) -> Row:
        """Return the numbers in a line by name. A line that names the columns is remembered, and gives no numbers."""
        if line.startswith("{"):
            with suppress(ValueError):
                return dict(_numbers(json.loads(line.removesuffix(","))))
            return {}
        if self.path.endswith(_JSON_LINES) or not line:
            return {}
        with suppress(csv.Error):
            if self.header and (row := self._row(line)):
                self.has_rows = True
                return row
            # A line with no number names the columns, unless it is a row of units or a remark.
            separator = max(",;\t", key=line.count)
            names = [name.strip() for name in next(csv.reader([line.lstrip("# ")], delimiter=separator))]
            old = set(self.header) - {""}
            new = set(names) - {""}
            is_header = old & new if self.has_rows else len(new) > len(old)
            if is_header and all(_number(name) is None for name in names):
                self.header = names
                self.separator = separator
        return {}

    def _row(self, line: str) -> Row:
        """Return the numbers in one line of a table, by column name. Cells that are not numbers are left out."""
        cells = next(csv.reader([line], delimiter=self.separator))
        numbers = (_number(cell if self.separator == "," else cell.replace(",", ".")) for cell in cells)
        return {name: number for name, number in zip(self.header, numbers, strict=False) if name and number is not None}


class TensorBoardLog:
    def __init__(self, path: str) -> None:
        from tensorboard.backend.event_processing.event_file_loader import EventFileLoader

        self.loader = EventFileLoader(path)

    def fresh(self, is_last: bool) -> Iterator[Row]:
        """Yield one row, with the step's number, for each scalar that has been logged since the last call."""
        from tensorboard.util.tensor_util import make_ndarray

        for event in self.loader.Load():
            for value in event.summary.value:
                if value.tensor.tensor_shape.dim:  # not a scalar
                    continue
                number = make_ndarray(value.tensor)
                if number.dtype.kind in "fiu":
                    yield {"step": float(event.step), value.tag: float(number)}


def _number(text: str) -> float | None:
    """Return the text as a float, or None if the text is not a number."""
    with suppress(ValueError):
        return float(text)
    return None


def _numbers(record: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, float]]:
    """Yield the name and value of each number in a record. Nested names are joined with dots."""
    for name, value in record.items():
        if isinstance(value, dict):
            yield from _numbers(value, f"{prefix}{name}.")
        elif not isinstance(value, bool) and (number := _number(str(value))) is not None:
            yield f"{prefix}{name}", number
