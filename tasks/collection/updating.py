"""The update step, which takes the previous release's index and replaces the documents that differ."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable
from itertools import compress
from typing import Any

from arno import Context, Needs, Ref, Refused, step
from arno.collection.search.passage_table import PRELOAD
from arno.documents import Reading
from arno.documents.scans import image_files
from arno.tasks import tables
from arno.tasks.collection import describing, extraction, fates, file_news, inventory, layers, missing_tools
from arno.tasks.collection.file_staging import StagedFiles, document_table
from arno.tasks.collection.index_settings import IndexSettings
from arno.tasks.collection.inventory import InventoryEntry
from arno.tasks.collection.layers import Layers, Shard
from arno.tasks.shared import indexes, languages, sections


@step(id="arno.tasks.collection.updating.update", version=4, needs=Needs(memory="2GB"), preload=PRELOAD)
def update(
    ctx: Context,
    documents: Ref,
    previous: Ref | None,
    shared: Layers,
    settings: dict[str, Any],
    state: str,
    confirmed: bool,
    new_texts: list[Ref],
    descriptions: Ref | None,
) -> dict[str, Any]:
    """Write `index/`, and `collection/` with a row for each file and for each document.

    Return the collection's counts, layers and settings, with `same` true if nothing differs from `previous`.
    """
    known = previous if previous and (previous / "collection").is_intact() else None
    old = {entry.path: entry for entry in inventory.read(known / "collection/files.parquet")} if known else {}
    before = known.value if known else {}
    chosen = IndexSettings.among(settings.get("run", {}))
    passages = layers.shards(shared["passages"], "passages")
    notes = layers.notes(layers.shards(shared["texts"], "texts"))
    described, unmatched = describing.read(descriptions)

    found = inventory.listed(documents, Reading(**settings["reading"]), notes)
    fresh = [entry for artifact in new_texts for entry in extraction.set_aside(artifact)]
    is_held = _holder(passages, [*found, *old.values()])
    files = [
        entry._replace(described=described.get(entry.path)) for entry in fates.of_listed(found, old, fresh, is_held)
    ]
    if not confirmed:
        files += (entry for entry in fates.held_back(found, old.values(), chosen.choice) if is_held(entry.key))
    aside = [entry for entry in files if entry.is_set_aside]
    if all(entry.reason for entry in files) and not confirmed:
        _refuse_empty(aside, had_some=any(not entry.reason for entry in old.values()))

    language = _language(ctx, chosen.language, before.get("language"), passages, inventory.live(files))
    partial = layers.partial(shared["texts"])
    base = known if known and _can_be_updated(known, settings, language, partial) else None
    facts, altered = _write_index(
        ctx, previous=known, base=base, old=old, files=files, passages=passages, shared=shared, language=language
    )
    inventory.write(ctx.out / "collection/files.parquet", files)

    touched = [entry for entry in files if entry.path not in old or entry.key != old[entry.path].key]
    removed = list(file_news.removed(files, old.values(), chosen.choice))
    indexed_before = {entry.path for entry in old.values() if not entry.reason}
    indexed = [entry.path for entry in files if not entry.reason]
    added = [path for path in indexed if path not in indexed_before]
    changed = [path for path in indexed if path in indexed_before and path in altered]
    news = {
        "added": file_news.named("Added", added),
        "changed": file_news.named("Changed", changed),
        "removed": removed,
        "set_aside": sum(entry.is_set_aside for entry in touched),
        "other": [*file_news.of_reading(touched, notes), *unmatched],
    }
    (ctx.out / "collection/news.json").write_text(json.dumps(news))
    listed = {
        "Added": added,
        "Changed": changed,
        "Removed": removed,
        "Kept": [*file_news.held_back(files), *file_news.kept(files)],
        "Read in part, or with low confidence": list(file_news.of_reading(files, notes)),
        "The catalogue sheet": unmatched,
    }
    partly_read = missing_tools.count_partly_read(files, notes)
    _report(ctx, aside, facts, partly_read, file_news.sections(listed))
    kept = {name: [ref for ref in refs if ref.value["rows"]] for name, refs in shared.items()}
    pending = {entry.key for entry in fresh if entry.reason in (inventory.CHANGING, inventory.NOT_TRANSCRIBED)}
    is_same = base and files == list(old.values()) and (kept, settings) == (before["layers"], before["settings"])
    return facts | {
        "layers": kept,
        "settings": settings,
        "state": state if all(map(is_held, pending)) else None,
        "files": len(found),
        "skipped": len(aside),
        "stale": sum(bool(entry.stale) for entry in files),
        "partial": partial,
        "partly_read": partly_read,
        "awaits_tools": any(missing_tools.awaited_by(entry, notes) for entry in files),
        "stored": sum(len(shard.key) for shard in passages),
        "same": bool(is_same),
    }


def _holder(passages: list[Shard], entries: list[InventoryEntry]) -> Callable[[bytes | None], bool]:
    """Return a function that tells whether the key of one of the entries has passages."""
    keys = [entry.key for entry in entries if entry.key]
    return set(compress(keys, layers.among(layers.keys(keys), layers.held(passages)))).__contains__


def _language(ctx: Context, given: str | None, before: Any, passages: list[Shard], live: Any) -> dict[str, Any]:
    """Return what the index records of its language, sampling the live passages if the language must be detected."""
    count = sum(int(layers.among(shard.key, live).sum()) for shard in passages)

    def sample() -> list[str]:
        """Return the texts of an even sample of the live passages."""
        stride = max(1, count // languages.SAMPLE)
        return [text for table in layers.rows(ctx, passages, live) for text in table["text"][::stride].to_pylist()]

    return languages.choose(given, before, count, sample)


def _can_be_updated(previous: Ref, settings: dict[str, Any], language: dict[str, Any], partial: int) -> bool:
    """Tell whether the previous index can be updated. If not, the index is built again from the layers."""
    before = previous.value
    return bool(
        before["passages"]
        and all(before["settings"][layer] == settings[layer] for layer in ("passages", "vectors"))
        and indexes.has_present_rules(before)
        and before["language"]["name"] == language["name"]
        and partial >= before["partial"]
        and (previous / "index").is_intact()
    )


def _write_index(
    ctx: Context,
    previous: Ref | None,
    base: Ref | None,
    old: dict[str, InventoryEntry],
    files: list[InventoryEntry],
    passages: list[Shard],
    shared: Layers,
    language: dict[str, Any],
) -> tuple[dict[str, Any], set[str]]:
    """Write the index and the table of documents. Return their counts, and the files whose documents differ.

    With a `base`, only the documents of the files that changed are replaced in its index.
    """
    import pyarrow as pa
    import pyarrow.compute as pc

    now = {entry.path: (entry.key, entry.described) for entry in files if not entry.reason}
    was = {entry.path: (entry.key, entry.described) for entry in old.values() if not entry.reason}
    touched = {path for path in now.keys() | was.keys() if not base or now.get(path) != was.get(path)}
    listed = tables.read(ctx, previous / "collection/documents.parquet") if previous else document_table([])
    stale = pc.is_in(listed["source"], pa.array(touched, pa.string()))
    outgoing = listed.filter(stale)
    untouched = listed.filter(pc.invert(stale))
    incoming = defaultdict(list)
    for entry in files:
        if entry.path in touched and not entry.reason:
            incoming[entry.key].append(entry)
    present = _distinct(outgoing, "version") if base else layers.keys([])
    staged = StagedFiles(ctx, passages, incoming, present)

    versions = layers.column_keys(outgoing["version"])
    is_staged = layers.among(versions, _distinct(staged.documents, "version"))
    gone = outgoing.filter(~is_staged)["version"].to_pylist()
    rows = staged.with_vectors(layers.shards(shared["vectors"], "vectors"))
    approximate = base.value["approximate"] if base else None
    facts = indexes.update(
        ctx, base, rows, gone=[version.hex() for version in gone], approximate=approximate, language=language
    )
    tables.write(ctx.out / "collection/documents.parquet", pa.concat_tables([untouched, staged.documents]))
    total = len(untouched) + len(staged.documents)
    is_known = layers.among(layers.column_keys(staged.documents["version"]), _distinct(outgoing, "version"))
    differing = (outgoing.filter(~is_staged), staged.documents.filter(~is_known))
    altered = {path for documents in differing for path in documents["source"].unique().to_pylist()}
    return facts | {"documents": total, "changes": _changes(outgoing, staged.documents, total)}, altered


def _refuse_empty(aside: list[InventoryEntry], had_some: bool) -> None:
    """Raise Refused because no file gives any text. `had_some` adds advice on emptying an existing index."""
    reasons = ", ".join(f"{count} {reason}" for reason, count in Counter(entry.reason for entry in aside).items())
    example = f" For one, {aside[0].path}: {aside[0].detail}" if aside else ""
    advice = " The index is left as it is. To empty it, run again with --confirm-removals." if had_some else ""
    raise Refused(f"No file of the source gives any text ({reasons or 'there are none'}).{example}{advice}")


def _distinct(documents: Any, column: str) -> Any:
    """Return the distinct keys in one column of a table of documents, as a sorted array."""
    return layers.distinct([layers.column_keys(documents[column])])


def _changes(outgoing: Any, incoming: Any, total: int) -> dict[str, int]:
    """Count the documents added, changed, removed and unchanged when `incoming` replaces `outgoing` in the index.

    `total` is the number of documents after the update.
    """

    def count_in_both(column: str) -> int:
        """Count the incoming documents whose key in `column` an outgoing document has too."""
        return int(layers.among(layers.column_keys(incoming[column]), _distinct(outgoing, column)).sum())

    stayed = count_in_both("name")
    same = count_in_both("version")
    added = len(incoming) - stayed
    changed = stayed - same
    return {"added": added, "changed": changed, "removed": len(outgoing) - stayed, "unchanged": total - added - changed}


def _report(
    ctx: Context, aside: list[InventoryEntry], facts: dict[str, Any], partial: int, more: list[dict[str, Any]]
) -> None:
    """Write the step's report: the changes, the sections in `more`, and the files set aside.

    Print a warning too if `partial`, the count of what was read only in part, is not 0.
    """
    text = f"The index holds {facts['passages']} passages. {languages.sentence(facts['language'])}"
    if approximate := facts["approximate"]:
        text += (
            f" Its vector search is approximate, with a recall@10 of {approximate['recall']:.3f} when it was trained."
        )
    if partial:
        advice = image_files.unread(partial)
        print(f"Warning: {advice}")
        text += f" {advice}"
    counts = facts["changes"] | {"skipped": len(aside)}
    section = {"title": "Documents", "text": text, "columns": list(counts), "rows": [list(counts.values())]}
    aside_rows = [(entry.path, entry.reason, entry.detail) for entry in aside]
    sections.write(ctx, [section, *more], aside_rows, "collection/files.parquet")
