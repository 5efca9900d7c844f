"""The rows that an update adds to the index: passages, under their files' names, with their vectors."""

import json
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from arno import Context
from arno.collection.search import passage_table as search_index
from arno.documents import Document
from arno.tasks import tables
from arno.tasks.collection import layers
from arno.tasks.collection.describing import overriding
from arno.tasks.collection.inventory import InventoryEntry
from arno.tasks.collection.layers import Shard
from arno.tasks.shared.reading import metadata_text


def document_table(rows: list[dict[str, Any]]) -> Any:
    """Return a table of documents.

    The column `name` is the key of a document's source and id. `version` is the key of that name with the contents.
    """
    import pyarrow as pa

    schema = pa.schema({"source": pa.string(), "id": pa.string(), "name": pa.binary(16), "version": pa.binary(16)})
    return pa.Table.from_pylist(rows, schema)


class StagedFiles:
    """The rows that the index lacks. They wait on disk while their vectors are gathered."""

    def __init__(
        self, ctx: Context, passages: list[Shard], files: dict[Any, list[InventoryEntry]], present: Any
    ) -> None:
        import pyarrow as pa

        self.ctx = ctx
        self.file = ctx.scratch / "rows.arrow"
        schema = (
            search_index.schema().append(pa.field("document", pa.string())).append(pa.field("words", pa.binary(16)))
        )
        documents = [document_table([])]
        words = []
        with pa.ipc.new_stream(self.file, schema) as writer:
            for table in layers.rows(ctx, passages, layers.distinct([layers.keys(files)])):
                for rows in _named(table.to_pylist(), files):
                    documents.append(document_table([row for row in rows if not row["passage"]]))
                    batch = pa.Table.from_pylist(rows, schema)
                    versions = layers.keys(row["version"] for row in rows)
                    batch = batch.filter(~layers.among(versions, present))
                    words.append(layers.column_keys(batch["words"]).copy())
                    writer.write_table(batch)
        self.documents = pa.concat_tables(documents)
        self.words = layers.distinct(words)

    def with_vectors(self, shards: list[Shard]) -> Iterator[Any]:
        """Yield the waiting rows in batches, each row with its vector."""
        import numpy as np
        import pyarrow as pa

        places = np.full(len(self.words), -1)
        count = 0
        file = self.ctx.scratch / "vectors"
        with file.open("wb") as sink:
            for table in layers.rows(self.ctx, shards, self.words):
                positions = np.searchsorted(self.words, layers.column_keys(table["key"]))
                places[positions] = count + np.arange(len(table))
                sink.write(tables.matrix(table).tobytes())
                count += len(table)
        assert (places >= 0).all(), "the embed step gives every live passage a vector"
        with pa.OSFile(str(self.file)) as stream:
            for batch in filter(len, pa.ipc.open_stream(stream)):
                words = layers.column_keys(pa.chunked_array([batch["words"]]))
                rows = places[np.searchsorted(self.words, words)]
                # The file is mapped anew each time, so that its pages leave memory.
                vectors = np.memmap(file, "float32", "r").reshape(count, -1)[rows]
                yield batch.drop_columns("words").append_column("vector", tables.vector_column(vectors))


def _named(passages: list[dict[str, Any]], files: dict[Any, list[InventoryEntry]]) -> Iterator[list[dict[str, Any]]]:
    """Yield the index's rows for some passages, once for each file that has those contents."""
    rows = []
    for passage in passages:
        document = Document(passage["record"], passage["row"], member=passage.get("member"))
        for file in files[passage["key"]]:
            identifier = document.id(file.path)
            name = layers.key(file.path, identifier)
            metadata = passage["metadata"]
            described = [file.described] if file.described else []
            if file.described:
                metadata = _described(metadata, file.described)
            version = layers.key(name.hex(), passage["digest"].hex(), *described)
            known = {"name": name, "version": version, "document": version.hex(), "id": identifier, "source": file.path}
            rows.append(passage | known | {"metadata": metadata, "tags": search_index.tags(metadata)})
            if len(rows) == layers.SHARD_ROWS:
                yield rows
                rows = []
    yield rows


@lru_cache(maxsize=16)
def _described(metadata: str, described: str) -> str:
    """Return a document's metadata with the catalogue sheet's fields laid over it. All three are JSON text."""
    return metadata_text(overriding(json.loads(metadata), json.loads(described)))
