"""The ingest step: documents in, sharded passages and split queries out."""

import hashlib
import json
import os
from collections.abc import Container, Iterable, Iterator
from pathlib import Path
from typing import Any

from arno import Context, Ref, Refused, step
from arno.tasks import models, passages, queries, readers, sizing, tables
from arno.tasks.queries import Query
from arno.tasks.readers import Document

_QRELS = {"train": "train", "dev": "validation", "validation": "validation", "test": "test"}


def shard_rows(number: int) -> int:
    """The first shards are small, so that even a small corpus spreads over an allocation and resumes finely."""
    return 128 if number < 64 else 4096


@step(version=1, needs=sizing.for_ingest)
def ingest(ctx: Context, source: Ref, model: Ref, chunk_tokens: int | None = None) -> dict[str, Any]:
    """Read a BEIR folder, JSONL, Parquet, or a folder of text and Markdown.

    Passages have at most `chunk_tokens` tokens: by default what the model's window holds. 0 keeps documents whole.
    """
    import pyarrow as pa

    root, encoder = ctx.path(source), models.load(ctx.path(model))
    window = encoder.max_seq_length - len(encoder.tokenizer(models.prompt(encoder, "document"))["input_ids"])
    if chunk_tokens is not None and not 0 <= chunk_tokens <= window:
        raise Refused(
            f"chunk_tokens is {chunk_tokens}; give 0 to keep documents whole, or at most {window} for this model."
        )
    seen: dict[str, tuple[bytes, str]] = {}
    sampler, rows = queries.Sampler(), list[dict[str, Any]]()
    counts = dict.fromkeys(("documents", "passages", "tokens", "shards"), 0)

    def flush() -> None:
        tables.write(ctx.out / "passages" / tables.shard_name(counts["shards"]), pa.Table.from_pylist(rows))
        counts["shards"] += 1
        rows.clear()

    for document in _distinct(_documents(root), seen):
        pieces = passages.cut(document.text, encoder.tokenizer, chunk_tokens or window)
        if chunk_tokens == 0:
            pieces = iter([(document.text, next(pieces)[1])])
        metadata = json.dumps(document.metadata, ensure_ascii=False, sort_keys=True, default=str)
        for number, (text, tokens) in enumerate(pieces):
            rows.append(
                {"id": document.id, "passage": number, "text": text, "source": document.source, "metadata": metadata}
            )
            sampler.offer(document.id, text)
            counts["passages"] += 1
            counts["tokens"] += tokens
            if len(rows) == shard_rows(counts["shards"]):
                flush()
        counts["documents"] += 1
        ctx.progress(counts["documents"], message="documents")
    if not counts["documents"]:
        raise Refused(f"{root.name} holds no text. Give a BEIR folder, JSONL, Parquet, or .txt and .md files.")
    if rows:
        flush()
    splits = queries.split(_judged(root, seen), sampler.queries())
    for name, chosen in splits.items():
        tables.write_queries(ctx.out / "queries" / f"{name}.parquet", chosen)
    return counts | {
        "queries": {name: len(chosen) for name, chosen in splits.items()},
        "synthetic": {name: any(query.synthetic for query in chosen) for name, chosen in splits.items()},
    }


def _warn(count: int, what: str, example: object) -> None:
    if count:
        print(f"Warning: {count} {what}, such as {example}")


def _beir(root: Path, stem: str) -> Path | None:
    names = [stem + suffix for suffix in readers.RECORD_SUFFIXES]
    return next((file for file in sorted(root.iterdir()) if file.name.lower() in names), None)


def _documents(root: Path) -> Iterator[Document]:
    if root.is_file():
        files = {root.name: root}
    elif (corpus := _beir(root, "corpus")) and (_beir(root, "queries") or (root / "qrels").is_dir()):
        files = {corpus.name: corpus}
    else:
        found = {
            str(Path(top, name).relative_to(root)): Path(top, name)
            for top, _, names in os.walk(root, followlinks=True)
            for name in names
        }
        files = {
            name: file
            for name, file in found.items()
            if file.is_file() and not any(p.startswith(".") for p in Path(name).parts)
        }
    other = sorted(
        name
        for name, file in files.items()
        if file.suffix.lower() not in readers.TEXT_SUFFIXES + readers.RECORD_SUFFIXES
    )
    _warn(len(other), "file(s) are of no kind that ingest reads and are left out", other and other[0])
    for name in sorted(files.keys() - other):
        yield from readers.documents(files[name], name)


def _distinct(documents: Iterable[Document], seen: dict[str, tuple[bytes, str]]) -> Iterator[Document]:
    empty, example = 0, ""
    for document in documents:
        digest = hashlib.sha256(document.text.encode()).digest()[:12]
        if document.id not in seen:
            seen[document.id] = digest, document.place
            if document.text:
                yield document
            else:
                empty, example = empty + 1, document.place
        elif seen[document.id][0] != digest:
            raise Refused(
                f"The id {document.id} has two different texts: in {seen[document.id][1]} and in {document.place}."
            )
    _warn(empty, "record(s) have no text and are left out", example)


def _judged(root: Path, documents: Container[str]) -> dict[str, list[Query]]:
    found = sorted(root.glob("qrels/[!.]*"))
    files = {file: _QRELS[file.stem.lower()] for file in found if file.stem.lower() in _QRELS}
    if len(set(files.values())) < len(files):
        raise Refused(f"qrels/ has two files for one split: {', '.join(file.name for file in files)}")
    other = [file.name for file in found if file not in files]
    _warn(len(other), "file(s) in qrels/ are not named train, dev or test and are left out", other and other[0])
    if not files:
        return {}
    if not (listing := _beir(root, "queries")):
        raise Refused(f"{root.name} has judgments in qrels/, and no queries.jsonl.")
    texts = {query.id: query.text for query in _distinct(readers.documents(listing, listing.name), {})}
    judged = {}
    for file, split in files.items():
        rows = list(readers.judgments(file, name := f"qrels/{file.name}"))
        dangling = [row.document for row in rows if row.document not in documents]
        unasked = [row.query for row in rows if row.query not in texts]
        if len(rows) in (len(dangling), len(unasked)):
            raise Refused(f"No judgment in {name} names both a known query and a known document. Do the ids match?")
        _warn(len(dangling), f"judgment(s) in {name} point at no document", dangling and dangling[0])
        _warn(len(unasked), f"judgment(s) in {name} point at no query and are left out", unasked and unasked[0])
        relevant: dict[str, dict[str, int]] = {}
        for row in rows:
            if row.query in texts:
                relevant.setdefault(row.query, {})[row.document] = row.score
        judged[split] = [Query(key, texts[key], scores) for key, scores in relevant.items() if max(scores.values()) > 0]
    return judged
