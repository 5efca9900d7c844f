"""The update step: the previous release's index, with the documents that differ replaced."""

from collections import Counter, defaultdict
from typing import Any

from arno import Context, Needs, Ref, Refused, step
from arno.documents import Reading, scans
from arno.tasks import indexes, sections, tables
from arno.tasks.collection import inventory, layers
from arno.tasks.collection.inventory import Entry
from arno.tasks.collection.layers import Layers
from arno.tasks.collection.staging import Staged, document_table


@step(id="arno.tasks.collection.updating.update", version=1, needs=Needs(memory="2GB"))
def update(
    ctx: Context,
    documents: Ref,
    previous: Ref | None,
    shared: Layers,
    settings: dict[str, Any],
    state: str,
    confirmed: bool,
) -> dict[str, Any]:
    """Write `index/`, and `collection/` with a row for each file and for each document."""
    import pyarrow as pa
    import pyarrow.compute as pc

    known = previous if previous and (previous / "collection").is_intact() else None
    old = {entry.path: entry for entry in inventory.read(known / "collection/files.parquet")} if known else {}
    before = known.value if known else {}
    same = known and before["passages"] and all(before["settings"][n] == settings[n] for n in ("passages", "vectors"))
    partial = layers.partial(shared["texts"])
    base = known if known and same and partial >= before["partial"] and (known / "index").is_intact() else None

    passages = layers.shards(shared["passages"], "passages")
    found = inventory.listed(documents, Reading(**settings["reading"]))
    files, settled = _fates(found, old, layers.held(passages), shared["texts"][-1], keep_old=bool(base))
    indexed = {entry.path: entry.key for entry in files if not entry.reason}
    was = {entry.path: entry.key for entry in old.values() if not entry.reason}
    touched = {path for path in indexed.keys() | was.keys() if not base or indexed.get(path) != was.get(path)}

    listed = tables.read(ctx, known / "collection/documents.parquet") if known else document_table([])
    stale = pc.is_in(listed["source"], pa.array(touched, pa.string()))
    outgoing, untouched = listed.filter(stale), listed.filter(pc.invert(stale))
    paths = defaultdict(list)
    for path in sorted(touched & indexed.keys()):
        paths[indexed[path]].append(path)
    staged = Staged(ctx, passages, paths, _distinct(outgoing, "version") if base else layers.keys([]))
    total = len(untouched) + len(staged.documents)
    aside = [entry for entry in files if entry.reason]
    if not total and not confirmed:
        _refuse_empty(aside, bool(was))

    versions = layers.column_keys(outgoing["version"])
    gone = outgoing.filter(~layers.among(versions, _distinct(staged.documents, "version")))["version"].to_pylist()
    rows = staged.with_vectors(layers.shards(shared["vectors"], "vectors"))
    facts = indexes.update(ctx, base, rows, [version.hex() for version in gone], before.get("approximate"))
    inventory.write(ctx.out / "collection/files.parquet", files)
    tables.write(ctx.out / "collection/documents.parquet", pa.concat_tables([untouched, staged.documents]))
    changes = _changes(outgoing, staged.documents, total)
    _report(ctx, changes, aside, facts, partial)
    kept = {name: [ref for ref in refs if ref.value["rows"]] for name, refs in shared.items()}
    return facts | {
        "layers": kept,
        "settings": settings,
        "state": state if settled else None,
        "files": len(files),
        "documents": total,
        "skipped": len(aside),
        "partial": partial,
        "changes": changes,
        "stored": sum(len(shard.key) for shard in passages),
        "same": bool(base and files == list(old.values()) and kept == before["layers"]),
    }


def _fates(
    found: list[Entry], old: dict[str, Entry], held: Any, extracted: Ref, keep_old: bool
) -> tuple[list[Entry], bool]:
    """Each file's entry, and whether every file held still. One that did not keeps its place in the index."""
    fresh = (
        inventory.read(extracted / "skipped") if any(f.path.startswith("skipped/") for f in extracted.files()) else []
    )
    reasons = {entry.key: entry for entry in [*old.values(), *fresh] if entry.reason}
    has = layers.among(layers.keys(entry.key or bytes(16) for entry in found), held)
    files = []
    for entry, present in zip(found, has, strict=True):
        if entry.key and not present:
            entry = reasons.get(entry.key, Entry("", entry.key, "empty", "It has no text."))._replace(path=entry.path)
        files.append(old.get(entry.path, entry) if keep_old and entry.reason == inventory.CHANGING else entry)
    return files, all(entry.reason != inventory.CHANGING for entry in fresh)


def _refuse_empty(aside: list[Entry], had_some: bool) -> None:
    reasons = ", ".join(f"{count} {reason}" for reason, count in Counter(entry.reason for entry in aside).items())
    example = f" For one, {aside[0].path}: {aside[0].detail}" if aside else ""
    advice = " The index is left as it is. To empty it, run again with --confirm-removals." * had_some
    raise Refused(f"No file of the source gives any text ({reasons or 'there are none'}).{example}{advice}")


def _distinct(documents: Any, column: str) -> Any:
    return layers.distinct([layers.column_keys(documents[column])])


def _changes(outgoing: Any, incoming: Any, total: int) -> dict[str, int]:
    stayed, same = (
        int(layers.among(layers.column_keys(incoming[column]), _distinct(outgoing, column)).sum())
        for column in ("name", "version")
    )
    added, changed = len(incoming) - stayed, stayed - same
    return {"added": added, "changed": changed, "removed": len(outgoing) - stayed, "unchanged": total - added - changed}


def _report(ctx: Context, changes: dict[str, int], aside: list[Entry], facts: dict[str, Any], partial: int) -> None:
    text = f"The index holds {facts['passages']} passages."
    if approximate := facts["approximate"]:
        text += (
            f" Its vector search is approximate, with a recall@10 of {approximate['recall']:.3f} when it was trained."
        )
    if partial:
        print(f"Warning: {(advice := scans.unread(partial))} Then run again with --retry-skipped.")
        text += f" {advice}"
    counts = changes | {"skipped": len(aside)}
    section = {"title": "Documents", "text": text, "columns": list(counts), "rows": [list(counts.values())]}
    sections.write(ctx, [section], [(e.path, e.reason, e.detail) for e in aside], "collection/files.parquet")
