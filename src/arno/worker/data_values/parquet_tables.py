"""Saving and loading pandas DataFrames and Arrow tables as Parquet, with their indexes and their types.

Parquet lacks some types, such as times in whole seconds and categories that are not texts. So each file also holds
its table with no rows, in Arrow's own format, and loading gives the columns those types again. Any reader of Parquet
can still open the file.
"""

from base64 import b64decode, b64encode
from pathlib import Path
from typing import Any

_TYPES_KEY = b"arno:types"
_FREQUENCY_KEY = b"arno:frequency"


def save_arrow(table: Any, file: Path) -> None:
    """Write an Arrow table to a Parquet file."""
    _write(table, file, {})


def load_arrow(file: Path) -> Any:
    """Read a Parquet file as an Arrow table."""
    table, empty = _read(file)
    if empty is None:
        return table
    for number, field in enumerate(empty.schema):
        column = table.column(number)
        if column.type != field.type:
            table = table.set_column(number, field, _as_type(column, field.type))
    return table.replace_schema_metadata(empty.schema.metadata)


def save_pandas(frame: Any, file: Path) -> None:
    """Write a pandas DataFrame to a Parquet file. Raise ValueError for labels that would come back as others."""
    import pyarrow as pa

    if frame.columns.inferred_type in ("mixed-integer", "mixed") and frame.columns.nlevels == 1:
        raise ValueError("its columns' names are of several types. Make them all texts")
    frequency = getattr(frame.index, "freqstr", None)
    _write(pa.Table.from_pandas(frame), file, {_FREQUENCY_KEY: frequency.encode()} if frequency else {})


def load_pandas(file: Path) -> Any:
    """Read a Parquet file as a pandas DataFrame."""
    import pandas as pd

    table, empty = _read(file)
    if empty is None:
        return table.to_pandas()
    for number, field in enumerate(empty.schema):
        if table.column(number).type != field.type:
            table = table.set_column(number, field, _with_categories(table.column(number), empty.column(number)))
    frame = table.to_pandas()
    frequency = table.schema.metadata.get(_FREQUENCY_KEY)
    if frequency and isinstance(frame.index, pd.DatetimeIndex | pd.TimedeltaIndex):
        frame.index.freq = frequency.decode()
    described = (table.schema.pandas_metadata or {}).get("columns", ())
    for place, column in enumerate(described[: frame.shape[1]]):
        if column["numpy_type"] == "object" and column["pandas_type"] == "unicode":  # pandas 3 would make it `str`.
            frame.isetitem(place, pd.Series(table.column(place).to_numpy(), index=frame.index, dtype=object))
    return frame


def _write(table: Any, file: Path, metadata: dict[bytes, bytes]) -> None:
    """Write a table with a copy that has no rows. Categories are written as their values, and the copy lists them."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    heads = [column.chunk(0)[:0] if column.num_chunks else pa.array([], column.type) for column in table.columns]
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_batch(pa.RecordBatch.from_arrays(heads, schema=table.schema))
    metadata = (table.schema.metadata or {}) | metadata | {_TYPES_KEY: b64encode(sink.getvalue().to_pybytes())}
    for number, field in enumerate(table.schema):
        if pa.types.is_dictionary(field.type):
            values = [chunk.dictionary_decode() for chunk in table.column(number).chunks]
            plain = pa.chunked_array(values, field.type.value_type)
            table = table.set_column(number, field.with_type(plain.type), plain)
    pq.write_table(table.replace_schema_metadata(metadata), file)


def _read(file: Path) -> tuple[Any, Any]:
    """Return a file's table, and its copy with no rows, which is None if another program wrote the file."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    with pq.ParquetFile(file) as opened:
        table = opened.read()
    stored = (table.schema.metadata or {}).get(_TYPES_KEY)
    empty = pa.ipc.open_stream(b64decode(stored)).read_next_batch() if stored else None
    # Another program may have changed the table and kept its metadata.
    return table, empty if empty is not None and empty.schema.names == table.schema.names else None


def _as_type(column: Any, wanted: Any) -> Any:
    """Return a column of an Arrow table in the type that it had."""
    import pyarrow as pa

    if pa.types.is_dictionary(wanted):
        column = column.cast(wanted.value_type).dictionary_encode()
    return column.cast(wanted)


def _with_categories(column: Any, head: Any) -> Any:
    """Return a column in the type of `head`. A categorical one gets all its categories back, in their order."""
    import pandas as pd
    import pyarrow as pa

    if not pa.types.is_dictionary(head.type):
        return column.cast(head.type)
    values = column.cast(head.type.value_type).to_pandas()
    codes = pd.Index(head.dictionary.to_pandas()).get_indexer(values)
    indices = pa.array(codes, head.type.index_type, mask=codes < 0)
    return pa.DictionaryArray.from_arrays(indices, head.dictionary, ordered=head.type.ordered)
