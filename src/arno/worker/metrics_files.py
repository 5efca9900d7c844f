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
_TABLES, _JSON_LINES = (".csv", ".tsv"), (".jsonl", ".ndjson")
_NO_ROWS = "logged no metrics: no file that was named for them got a row of numbers, as CSV, JSONL or TensorBoard."
_NO_TENSORBOARD = "has a TensorBoard log that is not read, since its environment lacks the package tensorboard."


class MetricsFiles:
    def __init__(self, job: Job, places: Sequence[Path]) -> None:
        """Each place is a file, a folder or a pattern. What they hold already was restored, and has been passed on."""
        self.job, self.places = job, [os.path.realpath(place) for place in places]
        self.logs: dict[str, TextLog | TensorBoardLog] = {}
        self.has_rows = bool(list(self._rows(is_last=False)))

    def look(self, is_last: bool = False) -> None:
        for row in self._rows(is_last):
            self.job.emit("metrics", row)
            self.has_rows = True

    def finish(self, has_succeeded: bool) -> None:
        self.look(is_last=has_succeeded)  # a program that was cut short may have left half a number
        if has_succeeded and not self.has_rows:
            self.job.warn(_NO_ROWS)

    def _rows(self, is_last: bool) -> Iterator[Row]:
        for path in self._files():
            try:
                if path not in self.logs:
                    self.logs[path] = TensorBoardLog(path) if "tfevents" in os.path.basename(path) else TextLog(path)
                yield from filter(None, self.logs[path].fresh(is_last))
            except ImportError:
                self.job.warn(_NO_TENSORBOARD)
            except OSError:  # it is being replaced
                continue

    def _files(self) -> Iterator[str]:
        for place in self.places:
            for match in [place] if os.path.exists(place) else sorted(glob.glob(place, recursive=True)):
                if os.path.isfile(match):
                    yield match
                else:
                    yield from _logs_in(match)


def _logs_in(folder: str) -> list[str]:
    logs = []
    with suppress(OSError):  # The program may be making or deleting the folder, and the next look tells.
        for name, entry in trees.walk(folder, follow_links=False):
            if entry.is_file() and (name.endswith(_TABLES + _JSON_LINES) or "tfevents" in entry.name):
                logs.append(os.path.join(folder, name))
    return sorted(logs)


class TextLog:
    """A program may append to it, or write it anew with the earlier rows in it."""

    def __init__(self, path: str) -> None:
        self.path, self.offset, self.end = path, 0, b""
        self.header: list[str] = []
        self.separator, self.has_rows = ",", False
        self.given: set[int] = set()  # the hash of each row
        self.repeated: set[int] = set()

    def fresh(self, is_last: bool) -> Iterator[Row]:
        with open(self.path, "rb") as file:
            file.seek(self.offset - len(self.end))
            if file.read(len(self.end)) != self.end:
                self.offset, self.end, self.repeated = file.seek(0), b"", set(self.given)
                self.header, self.has_rows = [], False
            data = file.read()
        data = data if is_last else data[: data.rfind(b"\n") + 1]
        self.offset += len(data)
        self.end = (self.end + data)[-256:]
        for line in data.decode("utf-8-sig", errors="replace").splitlines():
            row = self._parse(line.strip(" \r"))
            if (mark := hash(repr(sorted(row.items())))) not in self.repeated:
                self.given.add(mark)
                yield row

    def _parse(self, line: str) -> Row:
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
            old, new = set(self.header) - {""}, set(names) - {""}
            is_header = old & new if self.has_rows else len(new) > len(old)
            if is_header and all(_number(name) is None for name in names):
                self.header, self.separator = names, separator
        return {}

    def _row(self, line: str) -> Row:
        cells = next(csv.reader([line], delimiter=self.separator))
        numbers = (_number(cell if self.separator == "," else cell.replace(",", ".")) for cell in cells)
        return {name: number for name, number in zip(self.header, numbers, strict=False) if name and number is not None}


class TensorBoardLog:
    def __init__(self, path: str) -> None:
        from tensorboard.backend.event_processing.event_file_loader import EventFileLoader

        self.loader = EventFileLoader(path)

    def fresh(self, is_last: bool) -> Iterator[Row]:
        from tensorboard.util.tensor_util import make_ndarray

        for event in self.loader.Load():
            for value in event.summary.value:
                if not value.tensor.tensor_shape.dim and (number := make_ndarray(value.tensor)).dtype.kind in "fiu":
                    yield {"step": float(event.step), value.tag: float(number)}


def _number(text: str) -> float | None:
    with suppress(ValueError):
        return float(text)
    return None


def _numbers(record: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, float]]:
    for name, value in record.items():
        if isinstance(value, dict):
            yield from _numbers(value, f"{prefix}{name}.")
        elif not isinstance(value, bool) and (number := _number(str(value))) is not None:
            yield f"{prefix}{name}", number
