"""The Parquet files of a corpus and of its vectors."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from arno import Context, Ref
from arno.tasks.research.queries import JudgedQuery


def shard_name(number: int) -> str:
    """Return the file name of the shard with this number."""
    return f"part-{number:05}.parquet"


def write(file: Path, table: Any) -> None:
    """Write an Arrow table as a zstd-compressed Parquet file, making the file's folder if needed."""
    import pyarrow.parquet as pq

    file.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table, file, compression="zstd")


def read(ctx: Context, file: Ref) -> Any:
    """Read a whole Parquet file of an artifact into memory as an Arrow table."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    with ctx.open(file) as stream:
        return pq.ParquetFile(pa.BufferReader(stream.read())).read(use_threads=False)


def shards(ctx: Context, artifact: Ref, folder: str) -> Iterator[Any]:
    """Yield the table of each shard in a folder of an artifact, whose value says how many shards there are."""
    for number in range(artifact.value["shards"]):
        yield read(ctx, artifact / folder / shard_name(number))


def vector_column(vectors: Any) -> Any:
    """Return a NumPy matrix as an Arrow column with one vector in each row."""
    import pyarrow as pa

    return pa.FixedSizeListArray.from_arrays(pa.array(vectors.reshape(-1)), vectors.shape[1])


def matrix(table: Any) -> Any:
    """Return a table's `vector` column as a NumPy matrix."""
    return table["vector"].combine_chunks().flatten().to_numpy().reshape(len(table), -1)


def write_queries(file: Path, queries: list[JudgedQuery]) -> None:
    """Write queries as a table with a row for each query and each document that is judged for that query."""
    import pyarrow as pa

    text = pa.string()
    schema = pa.schema({"query_id": text, "query": text, "id": text, "score": pa.int32(), "synthetic": pa.bool_()})
    rows = [
        dict(zip(schema.names, (query.id, query.text, document, score, query.synthetic), strict=True))
        for query in sorted(queries, key=lambda query: query.id)
        for document, score in sorted(query.relevant.items())
    ]
    write(file, pa.Table.from_pylist(rows, schema))


def read_queries(ctx: Context, corpus: Ref, split: str) -> list[JudgedQuery]:
    """Return the queries of one split of a corpus, as `write_queries` wrote them."""
    found: dict[tuple[str, str, bool], dict[str, int]] = {}
    for row in read(ctx, corpus / "queries" / f"{split}.parquet").to_pylist():
        scores = found.setdefault((row["query_id"], row["query"], row["synthetic"]), {})
        scores[row["id"]] = row["score"]
    return [JudgedQuery(query_id, text, relevant, synthetic) for (query_id, text, synthetic), relevant in found.items()]
