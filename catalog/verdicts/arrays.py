"""This module reads the arrays and columns of a file, a few at a time."""

import json
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

_FLOATS = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "BF16": "<u2"}


def read(path: Path, suffix: str) -> Iterator[tuple[str, Any]]:
    """Yield each array of a .npy or .safetensors file, or each piece of a table's columns, with a label for it."""
    reader = {".npy": _array, ".safetensors": _tensors}.get(suffix, _columns)
    return reader(path)


def _array(file: Path) -> Iterator[tuple[str, Any]]:
    """Yield the one array of a .npy file, mapped into memory, with the label `array`."""
    import numpy as np

    yield "array", np.load(file, mmap_mode="r")


def _tensors(file: Path) -> Iterator[tuple[str, Any]]:
    """Yield each tensor of a .safetensors file. It is read directly, as the library's numpy reader refuses bfloat16."""
    import numpy as np

    data = np.memmap(file, mode="r")
    start = 8 + struct.unpack("<Q", data[:8].tobytes())[0]
    for name, entry in sorted(json.loads(data[8:start].tobytes()).items()):
        if name != "__metadata__":
            begin, end = entry["data_offsets"]
            values = data[start + begin : start + end].view(_FLOATS.get(entry["dtype"], "u1"))
            if entry["dtype"] == "BF16":  # A bfloat16 is the upper half of a float32.
                values = (values.astype("<u4") << 16).view("<f4")
            yield f"{name} {entry['shape']}", values


def _columns(path: Path) -> Iterator[tuple[str, Any]]:
    """Yield each column of a Parquet file or a LanceDB table with a label, 8,192 rows at a time.

    A column of floats or of vectors of floats comes as a flat numpy array, and any other column as a list.
    """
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
            is_vectors = pa.types.is_fixed_size_list(column.type) and pa.types.is_floating(column.type.value_type)
            if is_vectors:
                yield f"column {name}", column.flatten().to_numpy(zero_copy_only=False)
            elif pa.types.is_floating(column.type):
                yield f"column {name}", column.to_numpy(zero_copy_only=False)
            else:
                yield f"column {name}", column.to_pylist()
