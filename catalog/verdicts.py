"""Whether two artifacts are identical, equivalent or different."""

import json
import struct
from collections.abc import Iterator
from itertools import zip_longest
from pathlib import Path
from typing import Any, Literal

from arno.encoding import decode
from arno.namespace import tombstones
from arno.namespace.artifacts import Artifacts
from arno.ref import Ref

Verdict = Literal["identical", "equivalent", "different"]
TOLERANCE = 1e-4
_RELATIVE = 0.01  # so that small numbers, such as p-values, are not all equivalent
_FLOATS = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "BF16": "<u2"}


class Comparison:
    """Floating-point numbers may differ by the tolerance, and by at most 1% of the largest in their array."""

    def __init__(self, artifacts: Artifacts, tolerance: float = TOLERANCE) -> None:
        self.artifacts, self.tolerance = artifacts, tolerance

    def verdict(self, recorded: Ref, new: Ref) -> tuple[Verdict, str | None]:
        """With the first divergence, if they are different."""
        if (recorded.digest, recorded.subpath) == (new.digest, new.subpath):
            return "identical", None
        if tombstone := tombstones.find(self.artifacts.storage, recorded.address):
            return "different", f"its digest differs, and the recorded files were {tombstone.kind}"
        with self.artifacts.cache.borrowing():
            divergence = next(self._artifacts(recorded, new), None)
        return "different" if divergence else "equivalent", divergence

    def _artifacts(self, first: Ref, second: Ref) -> Iterator[str]:
        yield from self._values(
            decode(self.artifacts.manifest(first).value), decode(self.artifacts.manifest(second).value), "value"
        )
        # Two builds of a LanceDB table share few files, so it counts as one thing, and is compared by its rows.
        one, two = (
            {_unit(file.path): None if ".lance/" in file.path else file for file in self.artifacts.files(ref)}
            for ref in (first, second)
        )
        for name in sorted(one.keys() | two.keys()):
            if name not in one or name not in two:
                yield f"{name} is only in the {'rerun' if name in two else 'record'}"
            elif one[name] is None or one[name] != two[name]:
                paths = (self.artifacts.path(ref.whole() / name) for ref in (first, second))
                try:
                    yield from self._files(*paths, name=name)
                except (ValueError, KeyError, struct.error):
                    yield f"{name} has other bytes"

    def _files(self, first: Path, second: Path, *, name: str) -> Iterator[str]:
        match first.suffix:
            case ".json":
                yield from self._values(json.loads(first.read_bytes()), json.loads(second.read_bytes()), name)
            case ".parquet" | ".lance" | ".safetensors" | ".npy":
                read = {".safetensors": _tensors, ".npy": _array}.get(first.suffix, _columns)
                for (label, a), (other, b) in zip_longest(read(first), read(second), fillvalue=("its end", None)):
                    if label != other:
                        yield f"{name} has {other} in place of {label}"
                    else:
                        yield from self._values(a, b, f"{name}, {label}")
            case _:
                yield f"{name} has other bytes"

    def _values(self, a: Any, b: Any, where: str) -> Iterator[str]:
        if isinstance(a, Ref) and isinstance(b, Ref):
            if divergence := self.verdict(a, b)[1]:
                yield f"{where}: {divergence}"
        elif hasattr(a, "dtype") and hasattr(b, "dtype"):
            yield from self._arrays(a, b, where)
        elif isinstance(a, dict) and isinstance(b, dict) and a.keys() == b.keys():
            yield from (found for key in a for found in self._values(a[key], b[key], f"{where}.{key}"))
        elif isinstance(a, list) and isinstance(b, list) and len(a) == len(b):
            yield from (found for n in range(len(a)) for found in self._values(a[n], b[n], f"{where}[{n}]"))
        elif isinstance(a, float) and isinstance(b, float):
            if repr(a) != repr(b) and not abs(a - b) <= min(self.tolerance, _RELATIVE * abs(a)):
                yield f"{where} was {a!r}, and is {b!r}"
        elif type(a) is not type(b) or a != b:
            yield f"{where} was {a!r:.60}, and is {b!r:.60}"

    def _arrays(self, a: Any, b: Any, where: str) -> Iterator[str]:
        import numpy as np

        if a.shape != b.shape or a.dtype != b.dtype:
            yield f"{where} has another shape or type"
        elif a.dtype.kind != "f":
            if not np.array_equal(a, b):
                yield f"{where} has other values"
        elif not np.allclose(
            a, b, 0, min(self.tolerance, _RELATIVE * np.abs(a[np.isfinite(a)]).max(initial=0)), equal_nan=True
        ):
            yield f"{where} differs by up to {np.nanmax(np.abs(a - b)):.3g}"


def _unit(path: str) -> str:
    head, found, _ = path.partition(".lance/")
    return head + found.rstrip("/")


def _array(file: Path) -> Iterator[tuple[str, Any]]:
    import numpy as np

    yield "array", np.load(file, mmap_mode="r")


def _tensors(file: Path) -> Iterator[tuple[str, Any]]:
    """Read directly, since the library's numpy reader refuses bfloat16."""
    import numpy as np

    data = np.memmap(file, mode="r")
    start = 8 + struct.unpack("<Q", data[:8].tobytes())[0]
    for name, entry in sorted(json.loads(data[8:start].tobytes()).items()):
        if name != "__metadata__":
            begin, end = entry["data_offsets"]
            values = data[start + begin : start + end].view(_FLOATS.get(entry["dtype"], "u1"))
            yield (
                f"{name} {entry['shape']}",
                (values.astype("<u4") << 16).view("<f4") if entry["dtype"] == "BF16" else values,
            )


def _columns(path: Path) -> Iterator[tuple[str, Any]]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    if path.suffix == ".lance":
        import lancedb

        table = lancedb.connect(path.parent).open_table(path.stem)
        batches = (table.search().offset(start).limit(8192).to_arrow() for start in range(0, table.count_rows(), 8192))
    else:
        batches = (pa.table(batch) for batch in pq.ParquetFile(path).iter_batches(8192))
    for batch in batches:
        for name in batch.column_names:
            column = batch[name].combine_chunks()
            vectors = pa.types.is_fixed_size_list(column.type) and pa.types.is_floating(column.type.value_type)
            if vectors or pa.types.is_floating(column.type):
                yield f"column {name}", (column.flatten() if vectors else column).to_numpy(zero_copy_only=False)
            else:
                yield f"column {name}", column.to_pylist()
