"""An annotation as people read it: a table of items and their labels, which can be filtered and saved."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from arno.collection.annotations import TABLE
from arno.collection.search.messages import Message
from arno.errors import Refused
from arno.namespace.artifacts import Artifacts
from arno.ref import Ref

if TYPE_CHECKING:
    import pyarrow as pa

MOST_CHOICES = 50  # A label with more values than this is not offered as a list to choose from.
# These columns are the same in every row, or mean nothing to a reader. A saved table has them all the same.
_NOT_SHOWN = ("document", "labelled_by", "model", "revision", "prompt")
_BATCH = 4096


@dataclass(frozen=True)
class LabelFilter:
    """Which items to keep. An item must meet every field that is given."""

    values: Sequence[tuple[str, str]] = ()  # Each column must have its value, or a list that holds the value.
    words: str = ""  # Each word must occur in some column, in either case.
    only_failed: bool = False  # Whether to keep only the items that got no label.

    @staticmethod
    def pairs(conditions: Sequence[str]) -> list[tuple[str, str]]:
        """Split conditions such as `topic=flood` into columns and values. Refuse one that has no `=`."""
        pairs = []
        for condition in filter(None, conditions):
            column, is_set, value = condition.partition("=")
            if not is_set:
                raise Refused(Message("Write a filter as COLUMN=VALUE, and not as {given}.", given=condition[:100]))
            pairs.append((column.strip(), value))
        return pairs


@dataclass
class LabelPage:
    """Some of the items that a filter keeps, with counts of them all."""

    total: int = 0
    rows: list[dict[str, Any]] = field(default_factory=list)
    # For each label that has few values, how many of the items have each value.
    counts: dict[str, Counter[str]] = field(default_factory=dict)


def annotations_among(artifacts: Artifacts, parts: Mapping[str, Ref]) -> dict[str, Ref]:
    """Return those parts of a release that are annotations, by name."""

    def is_annotation(ref: Ref) -> bool:
        manifest = artifacts.manifest(ref)
        has_facts = isinstance(manifest.value, dict) and {"request", "provenance", "columns"} <= manifest.value.keys()
        return has_facts and any(file.path == TABLE for file in manifest.files)

    return {name: ref for name, ref in parts.items() if not ref.subpath and is_annotation(ref)}


def as_text(value: Any) -> str:
    """Return a cell as a reader sees it and as a filter names it. The items of a list are joined by semicolons."""
    if isinstance(value, list):
        return "; ".join(map(as_text, value))
    if value is None:
        return ""
    return value if isinstance(value, str) else json.dumps(value)


class LabelTable:
    """The table of one annotation. It is read a batch at a time, so its size does not decide the memory it takes."""

    def __init__(self, artifacts: Artifacts, ref: Ref) -> None:
        import pyarrow.parquet as pq

        facts = artifacts.value(ref)
        self.collection: str | None = facts["request"]["collection"]
        self.provenance: dict[str, Any] = facts["provenance"]
        self.labels: list[str] = list(facts["columns"].values())
        self.left_out = 0  # how many items the last reading passed over, because of `keep_within`
        self._artifacts = artifacts
        self._file: Path = artifacts.path(ref / TABLE)
        self._schema = pq.read_schema(self._file)
        self._present: tuple[set[str], set[str]] | None = None

    @property
    def shown_columns(self) -> list[str]:
        """The columns that tell a reader something: the item's id, its labels, and then all that was labelled."""
        telling = [name for name in self._schema.names if name not in _NOT_SHOWN]
        return list(dict.fromkeys(["id", *self.labels, *telling]))

    def keep_within(self, inventory: Ref) -> None:
        """From now on leave out the items whose documents have changed in, or have left, a version of the collection.

        `inventory` is that version's part `collection`.
        """
        import pyarrow.parquet as pq

        documents = pq.read_table(self._artifacts.path(inventory / "documents.parquet"), columns=["version"])
        files = pq.read_table(self._artifacts.path(inventory / "files.parquet"), columns=["path", "reason"])
        textless = {file["path"] for file in files.to_pylist() if file["reason"] == "empty"}
        self._present = {version.hex() for version in documents["version"].to_pylist()}, textless

    def page(self, wanted: LabelFilter, offset: int, size: int) -> LabelPage:
        """Return up to `size` of the items that a filter keeps, after the first `offset`."""
        page = LabelPage(counts={label: Counter() for label in self.labels})
        for batch in self._batches(wanted):
            skipped = min(len(batch), max(0, offset - page.total))
            page.rows += batch.slice(skipped, size - len(page.rows)).to_pylist()
            page.total += len(batch)
            for label, counter in list(page.counts.items()):
                counter.update(text for cell in batch[label].to_pylist() for text in _texts(cell))
                if len(counter) > MOST_CHOICES:
                    del page.counts[label]
        return page

    def chosen(self, wanted: LabelFilter, most: int | None = None) -> "pa.Table":
        """Return every column of the items that a filter keeps. Refuse as soon as there are more than `most`."""
        import pyarrow as pa

        batches = []
        count = 0
        for batch in self._batches(wanted):
            batches.append(batch)
            count += len(batch)
            if most is not None and count > most:
                raise Refused(Message("A download may have {most} rows. Narrow it with a filter.", most=most))
        return pa.Table.from_batches(batches, self._schema)

    def _batches(self, wanted: LabelFilter) -> Iterator["pa.RecordBatch"]:
        """Yield the items that a filter keeps, in order. Refuse a filter on a column that the table lacks."""
        import pyarrow as pa
        import pyarrow.parquet as pq

        def where(batch: "pa.RecordBatch", marks: list[bool]) -> "pa.RecordBatch":
            return batch.filter(pa.array(marks, pa.bool_()))

        for column, _ in wanted.values:
            if column not in self._schema.names:
                known = ", ".join(self.shown_columns)
                raise Refused(
                    Message("The table has no column {name}. It has: {known}", name=column[:100], known=known)
                )
        self.left_out = 0
        with pq.ParquetFile(self._file) as file:
            for batch in file.iter_batches(_BATCH):
                if self._present:
                    versions, textless = self._present
                    places = zip(batch["document"].to_pylist(), batch["source"].to_pylist(), strict=True)
                    marks = [version in versions if version else source in textless for version, source in places]
                    self.left_out += marks.count(False)
                    batch = where(batch, marks)
                if wanted.only_failed:
                    batch = batch.filter(batch["error"].is_valid())
                for column, value in wanted.values:
                    batch = where(batch, [value in _texts(cell) for cell in batch[column].to_pylist()])
                if words := wanted.words.casefold().split():
                    rows = batch.select(self.shown_columns).to_pylist()
                    texts = (" ".join(map(as_text, row.values())).casefold() for row in rows)
                    batch = where(batch, [all(word in text for word in words) for text in texts])
                yield batch


def for_spreadsheet(table: "pa.Table") -> dict[str, list[Any]]:
    """Return a table's columns by name, with each list as one text."""
    return {
        name: [as_text(cell) if isinstance(cell, list) else cell for cell in cells]
        for name, cells in table.to_pydict().items()
    }


def _texts(cell: Any) -> set[str]:
    """Return the values by which a filter finds a cell: each item of a list, or else the cell itself."""
    return set(map(as_text, cell if isinstance(cell, list) else [cell])) - {""}
