"""The ingest step, which reads documents, and writes shards of passages and the three splits of queries."""

import hashlib
import json
import os
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from arno import ArnoError, Context, Ref, Refused, step
from arno.documents import UNREAD, Document, Reader, Reading, Unreadable, file_formats
from arno.documents.beside import candidates
from arno.documents.decoding import Decoder
from arno.documents.document_types import RECORD_SUFFIXES
from arno.documents.scans import image_files
from arno.patterns import Choice
from arno.tasks import tables
from arno.tasks.research import judgments, queries
from arno.tasks.research.queries import JudgedQuery
from arno.tasks.shared import reading_tools, sizing
from arno.tasks.shared.passages import Cutter
from arno.tasks.shared.reading import CLUTTER, metadata_text, transcription_used

_QRELS = {"train": "train", "dev": "validation", "validation": "validation", "test": "test"}
_MOST_REMARKS = 50
_UNLIMITED = Reading(max_megabytes=10**9, max_seconds=10**9)
_VERSION = " ".join(["2", *(f"{name} {version}" for name, version in file_formats.reader_versions().items())])


def shard_rows(number: int) -> int:
    """Return how many rows shard `number` holds.

    The first shards are small, so that even a small corpus spreads over an allocation.
    """
    return 128 if number < 64 else 4096


@step(id="arno.tasks.ingestion.ingest", version=_VERSION, needs=sizing.for_ingest)
def ingest(
    ctx: Context,
    source: Ref,
    model: Ref,
    chunk_tokens: int | None = None,
    id_column: str | None = None,
    text_columns: Sequence[str] = (),
    ocr_language: str = "eng",
    tools: Ref | None = None,
    encoding: str | None = None,
) -> dict[str, Any]:
    """Read a BEIR folder, a folder of documents, or one file.

    Passages have at most `chunk_tokens` tokens: by default what the model's window holds. 0 keeps documents whole.
    `tools` is what `tools_for_ingest` returns. Without it, a result that lacked Tesseract is never reused.
    `encoding` is that of the files that are not Unicode. By default it is guessed, and the result's `remarks` say so.
    """
    import pyarrow as pa

    reading = Reading(id_column, text_columns, ocr_language, encoding=encoding)
    if tools:
        _require_tools(source, ocr_language, tools)
    elif missing := reading_tools.missing_here((file.path for file in source.files()), ocr_language):
        ctx.forbid_reuse(f"it was made without {' and '.join(missing)}, which may be installed later")
    root = ctx.path(source)
    cutter = Cutter(model, chunk_tokens)
    seen: dict[str, tuple[bytes, str]] = {}
    sampler = queries.Sampler()
    rows: list[dict[str, Any]] = []
    skipped: dict[str, Unreadable] = {}
    fields = {"id": pa.string(), "passage": pa.int64(), "page": pa.int32()}
    fields |= dict.fromkeys(("text", "source", "metadata"), pa.string())
    counts = dict.fromkeys(("documents", "passages", "tokens", "shards"), 0)
    partial = 0
    remarks: list[str] = []

    def flush() -> None:
        """Write the waiting rows as the next shard."""
        # With no labels, a corpus has the digest that it had in format 1, and its vectors are reused.
        schema = pa.schema(fields | ({"labels": pa.string()} if any(row["labels"] for row in rows) else {}))
        tables.write(ctx.out / "passages" / tables.shard_name(counts["shards"]), pa.Table.from_pylist(rows, schema))
        counts["shards"] += 1
        rows.clear()

    for name, document in _distinct(_documents(root, reading, ctx.scratch, skipped), seen):
        shared = {"id": document.id(name), "source": name, "metadata": metadata_text(document.metadata)}
        for passage in cutter.passages(document):
            rows.append(shared | passage._asdict())
            sampler.offer(shared["id"], passage.text)
            counts["passages"] += 1
            counts["tokens"] += passage.tokens
            if len(rows) == shard_rows(counts["shards"]):
                flush()
        counts["documents"] += 1
        remarks += [f"{name}: {remark}" for remark in document.remarks]
        if UNREAD in document.metadata:
            partial += 1
        ctx.progress(counts["documents"], message="documents")
    if not counts["documents"]:
        why = next((error.about(name) for name, error in skipped.items()), "Give a BEIR folder, or documents.")
        raise Refused(f"{root.name} holds no text. {why}")
    _warn(len(skipped), "file(s) are set aside and listed in skipped.json", next(iter(skipped), None))
    if partial:
        print(f"Warning: {image_files.unread(partial)}")
    listed = [{"path": name, "reason": error.reason, "detail": error.detail} for name, error in skipped.items()]
    (ctx.out / "skipped.json").write_text(json.dumps(listed, indent=1))
    if rows:
        flush()
    splits = queries.split(_judged(root, seen, ctx.scratch, encoding, remarks), sampler.queries())
    for name, chosen in splits.items():
        tables.write_queries(ctx.out / "queries" / f"{name}.parquet", chosen)
    for remark in remarks:
        print(f"Warning: {remark}")
    return counts | {
        **({"remarks": remarks[:_MOST_REMARKS]} if remarks else {}),
        "skipped": len(skipped),
        "queries": {name: len(chosen) for name, chosen in splits.items()},
        "synthetic": {name: any(query.synthetic for query in chosen) for name, chosen in splits.items()},
    }


def tools_for_ingest(source: Ref, model: Ref, ocr_language: str = "eng") -> Ref | None:
    """Find out, for the argument `tools` of `ingest`, whether its target lacks a tool that the source is read with.

    This runs a short step each time, unless no file of the source is read with Tesseract or PyAV. If a plug-in has
    added a reader, another short step makes sure that the target has that reader too.
    """
    if file_formats.has_plug_ins():
        reading_tools.require_plug_ins_on_target("ingest", sizing.for_ingest(model), source)
    if not reading_tools.used_for(file.path for file in source.files()):
        return None
    return reading_tools.ask_target("ingest", sizing.for_ingest(model), source, ocr_language)


def _require_tools(source: Ref, ocr_language: str, tools: Ref) -> None:
    """Raise if this machine lacks a tool that `tools` found, since the result would be reused as one made with it."""
    missing = reading_tools.missing_here((file.path for file in source.files()), ocr_language)
    if lost := [tool for tool in missing if tool not in tools.value["missing"]]:
        raise ArnoError(
            f"This machine lacks {' and '.join(lost)}, unlike the one that was asked for its tools. "
            "Install the same on both, or choose one target with --on ingest=TARGET."
        )


def _warn(count: int, what: str, example: object) -> None:
    """Print a warning with the count and an example, unless the count is 0."""
    if count:
        print(f"Warning: {count} {what}, such as {example}")


def _beir(root: Path, stem: str) -> Path | None:
    """Return the file of a BEIR folder with this stem, such as `corpus`, or None if there is none."""
    names = [stem + suffix for suffix in RECORD_SUFFIXES]
    return next((file for file in sorted(root.iterdir()) if file.name.lower() in names), None)


def _documents(
    root: Path, reading: Reading, scratch: Path, skipped: dict[str, Unreadable]
) -> Iterator[tuple[str, Document]]:
    """Yield the name of each document's file, and the document. Record in `skipped` the files that are set aside."""
    corpus = _beir(root, "corpus") if root.is_dir() else None
    if corpus and (_beir(root, "queries") or (root / "qrels").is_dir()):
        unlimited = replace(
            _UNLIMITED, id_column=reading.id_column, text_columns=reading.text_columns, encoding=reading.encoding
        )
        yield from _records(corpus, unlimited, scratch)
        return
    with Reader(reading, scratch) as reader:
        files = _files(root)
        used = set()
        near = candidates(files)
        # Possible transcriptions are read last, once it is known which of them gave another file its text.
        last = {path for beside in near.values() for _, path in beside}
        for name in sorted(files, key=lambda name: (name in last, name)):
            file = files[name]
            beside = near.get(name, [])
            if name in used:
                continue
            try:
                for document in reader.read(file, file.suffix, [(ending, files[path]) for ending, path in beside]):
                    used.add(transcription_used(document.metadata, beside))
                    yield name, document
            except Unreadable as error:
                if root.is_file() or (error.places and file.suffix.lower() in RECORD_SUFFIXES):
                    raise Refused(error.about(name)) from None
                skipped[name] = error.with_traceback(None)


def _files(root: Path) -> dict[str, Path]:
    """Return the files at or under `root` by relative name, following links and leaving out clutter."""
    if root.is_file():
        return {root.name: root}
    found = (Path(top, name) for top, _, names in os.walk(root, followlinks=True) for name in names)
    named = {os.fsencode(file.relative_to(root)).decode(errors="backslashreplace"): file for file in found}
    choice = Choice(exclude=CLUTTER)
    return {name: file for name, file in named.items() if file.is_file() and choice.takes(name)}


def _records(file: Path, reading: Reading, scratch: Path) -> Iterator[tuple[str, Document]]:
    """Yield the records in a file of a BEIR folder. Such a file is never set aside, since the run needs it."""
    with Reader(reading, scratch) as reader:
        try:
            documents = reader.read(file, file.suffix)
        except Unreadable as error:
            raise Refused(error.about(file.name)) from None
    for document in documents:
        if document.record is None:
            raise Refused(f"{_place(file.name, document)} has no text field or no id. BEIR's are text and _id.")
        yield file.name, document


def _place(name: str, document: Document) -> str:
    """Say where a document came from: the file's name, followed by any row or line number."""
    unit = "row" if name.lower().endswith((".parquet", ".xlsx")) else "line"
    return name if document.row is None else f"{name}, {unit} {document.row}"


def _distinct(
    documents: Iterable[tuple[str, Document]], seen: dict[str, tuple[bytes, str]]
) -> Iterator[tuple[str, Document]]:
    """Yield each document once, and record its id in `seen`. Refuse an id that has two different texts."""
    for name, document in documents:
        key = document.id(name)
        place = _place(name, document)
        digest = hashlib.sha256(document.text.encode()).digest()[:12]
        if key not in seen:
            seen[key] = digest, place
            yield name, document
        elif seen[key][0] != digest:
            raise Refused(f"The id {key} has two different texts: in {seen[key][1]} and in {place}.")


def _judged(
    root: Path, documents: Container[str], scratch: Path, encoding: str | None, remarks: list[str]
) -> dict[str, list[JudgedQuery]]:
    """Return the judged queries of each split, from the folder `qrels/` of a BEIR folder, or {} if there is none.

    A guess at a file's encoding is added to `remarks`, and a judgment that cannot be used is warned of.
    """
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
    texts = {}
    for name, query in _records(listing, replace(_UNLIMITED, encoding=encoding), scratch):
        texts[query.id(name)] = query.text
        remarks += [f"{name}: {remark}" for remark in query.remarks]
    judged = {}
    for file, split in files.items():
        name = f"qrels/{file.name}"
        guesses: list[str] = []
        rows = list(judgments.judgments(file, name, Decoder(encoding, guesses.append)))
        remarks += [f"{name}: {guess}" for guess in guesses]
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
        judged[split] = [
            JudgedQuery(key, texts[key], scores) for key, scores in relevant.items() if max(scores.values()) > 0
        ]
    return judged
