"""Saving and loading pandas DataFrames and Arrow tables as Parquet, with their indexes and their types.

Parquet lacks some types, such as times in whole seconds and categories that are not texts. So each file also holds
its table with no rows, in Arrow's own format, and loading gives the columns those types again. Any reader of Parquet
can still open the file.
"""

import json
from base64 import b64decode, b64encode
from pathlib import Path
from typing import Any

_OWN_KEY = b"arno"


def save_arrow(table: Any, file: Path) -> None:
    """Write an Arrow table to a Parquet file."""
    _write(table, file, frequency=None)


def load_arrow(file: Path) -> Any:
    """Read a Parquet file as an Arrow table."""
    table, _ = _read(file)
    return table


def save_pandas(frame: Any, file: Path) -> None:
    """Write a pandas DataFrame to a Parquet file. Raise ValueError for labels that would come back as others."""
    import pyarrow as pa

    if frame.columns.inferred_type in ("mixed-integer", "mixed") and frame.columns.nlevels == 1:
        raise ValueError("its columns' names are of several types. Make them all texts")
    _write(pa.Table.from_pandas(frame), file, frequency=getattr(frame.index, "freqstr", None))


def load_pandas(file: Path) -> Any:
    """Read a Parquet file as a pandas DataFrame."""
    import pandas as pd

    pd.io.parquet.get_engine("pyarrow")  # This makes pandas' periods and intervals known to Arrow.
    table, frequency = _read(file)
    frame = _as_frame(table)
    if frequency and isinstance(frame.index, pd.DatetimeIndex | pd.TimedeltaIndex):
        frame.index.freq = frequency
    described = (table.schema.pandas_metadata or {}).get("columns", ())
    for place, facts in enumerate(described[: frame.shape[1]]):
        is_text_as_objects = facts["numpy_type"] == "object" and facts["pandas_type"] == "unicode"
        if is_text_as_objects and facts["field_name"] == table.column_names[place]:  # pandas 3 has made it `str`.
            frame.isetitem(place, pd.Series(table.column(place).to_numpy(), index=frame.index, dtype=object))
    return frame


def _as_frame(table: Any) -> Any:
    """Convert a table to pandas. Arrow cannot convert categories that are intervals, so they are numbered meanwhile."""
    import pandas as pd
    import pyarrow as pa

    set_aside = {}
    for place, column in enumerate(table.columns):
        if _has_extension_categories(column.type):
            whole = column.chunk(0)
            set_aside[place] = pd.Index(whole.dictionary.to_pandas())
            numbers = pa.array(range(len(whole.dictionary)), pa.int64())
            numbered = pa.DictionaryArray.from_arrays(whole.indices, numbers, ordered=whole.type.ordered)
            table = table.set_column(place, table.column_names[place], numbered)
    frame = table.to_pandas()
    for place, categories in set_aside.items():
        level = place - frame.shape[1]  # The levels of the index follow the columns.
        if level < 0:
            frame.isetitem(place, frame.iloc[:, place].cat.rename_categories(categories))
        elif frame.index.nlevels == 1:
            frame.index = frame.index.rename_categories(categories)
        else:
            frame.index = frame.index.set_levels(frame.index.levels[level].rename_categories(categories), level=level)
    return frame


def _has_extension_categories(column_type: Any) -> bool:
    """Tell whether a column's categories are of a type that Arrow does not know itself, as those of `pd.cut` are."""
    import pyarrow as pa

    return pa.types.is_dictionary(column_type) and isinstance(column_type.value_type, pa.ExtensionType)


def _write(table: Any, file: Path, frequency: str | None) -> None:
    """Write a table with a copy that has no rows. Categories that are not texts are written as plain values."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    empty = pa.RecordBatch.from_arrays(list(map(_head_of, table.columns)), names=table.column_names)
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, empty.schema) as writer:
        writer.write_batch(empty)
    own = {"empty": b64encode(sink.getvalue().to_pybytes()).decode(), "frequency": frequency, "rows": table.num_rows}
    for place, field in enumerate(table.schema):
        if pa.types.is_dictionary(field.type) and field.type.value_type not in (pa.string(), pa.large_string()):
            values = [chunk.dictionary_decode() for chunk in table.column(place).chunks]
            plain = pa.chunked_array(values, field.type.value_type)
            table = table.set_column(place, field.with_type(plain.type), plain)
    pq.write_table(table.replace_schema_metadata((table.schema.metadata or {}) | {_OWN_KEY: json.dumps(own)}), file)


def _head_of(column: Any) -> Any:
    """Return a column with no rows, which still lists any categories. Arrow can list intervals only as plain pairs."""
    import pyarrow as pa

    if pa.types.is_dictionary(column.type) and column.num_chunks > 1:
        column = column.unify_dictionaries()
    head = column.chunk(0)[:0] if column.num_chunks else pa.array([], column.type)
    if _has_extension_categories(head.type):
        return pa.DictionaryArray.from_arrays(head.indices, head.dictionary.storage, ordered=head.type.ordered)
    return head


def _read(file: Path) -> tuple[Any, str | None]:
    """Return a file's table in the types that it had, and the frequency of its index if it had one."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    with pq.ParquetFile(file) as opened:
        table = opened.read()
    metadata = dict(table.schema.metadata or {})
    if _OWN_KEY not in metadata:
        return table, None
    own = json.loads(metadata.pop(_OWN_KEY))
    table = table.replace_schema_metadata(metadata or None)
    empty = pa.ipc.open_stream(b64decode(own["empty"])).read_next_batch()
    if empty.schema.names != table.column_names or own["rows"] != table.num_rows:
        return table, None  # Another program has changed the table, and kept its metadata.
    for place, head in enumerate(empty.columns):
        column = table.column(place)
        if pa.types.is_dictionary(head.type):
            column = _with_categories(column, head)
        elif pa.types.is_temporal(head.type) and pa.types.is_temporal(column.type):
            column = column.cast(head.type)
        table = table.set_column(place, table.field(place).with_type(column.type), column)
    return table, own["frequency"]


def _with_categories(column: Any, head: Any) -> Any:
    """Return a column with all the categories that `head` lists, in their order, unless it has other values too."""
    import pyarrow as pa
    import pyarrow.compute as pc

    categories = head.dictionary
    if isinstance(column.type, pa.ExtensionType):  # Arrow cannot look these up, and only pandas has them.
        import pandas as pd

        categories = pa.ExtensionArray.from_storage(column.type, categories)
        codes = pd.Index(categories.to_pandas()).get_indexer(column.to_pandas())
        indices = pa.array(codes, mask=codes < 0)
    elif pa.types.is_nested(categories.type) or pa.types.is_null(categories.type):
        return column
    else:
        indices = pc.index_in(column.cast(categories.type), value_set=categories).combine_chunks()
    if indices.null_count > column.null_count:
        return column
    return pa.DictionaryArray.from_arrays(indices.cast(head.type.index_type), categories, ordered=head.type.ordered)
