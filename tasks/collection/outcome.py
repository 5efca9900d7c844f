"""The result of a run of the index flow, and its summary."""

from typing import Any

import arno
from arno import Ref
from arno.documents import scans
from arno.tasks.collection import inventory
from arno.values import counted

_IN_RESULT = 20


def conclude(label: str, built: Ref, previous: Ref | None, embedded: int) -> dict[str, Any]:
    value, is_new = built.value, built != previous
    untouched = {"added": 0, "changed": 0, "removed": 0, "unchanged": value["documents"]}
    changes = value["changes"] if is_new else untouched
    counts = {change: changes[change] for change in untouched} | {"skipped": value["skipped"]}
    aside = inventory.read(built / "collection/files.parquet", set_aside=True) if value["skipped"] else []

    attention = [f"Set aside as {entry.reason}: {entry.path}. {entry.detail}" for entry in aside]
    if previous and counts["removed"]:
        attention += [f"Removed, as the source no longer has it: {path}" for path in _gone(previous, built)]
    if value["partial"]:
        attention.insert(0, f"{scans.unread(value['partial'])} Then run again with --retry-skipped.")
    news = f"Published {label}, with {counted(embedded, 'passage')} newly embedded."
    documents = ", ".join(f"{count} {change}" for change, count in counts.items())
    arno.summarize(f"{news if is_new else f'{label} is up to date.'}\nDocuments: {documents}.", attention)

    skipped = [{"path": e.path, "reason": e.reason, "detail": e.detail} for e in aside[:_IN_RESULT]]
    return {"release": label, "documents": counts, "embedded": embedded, "skipped": skipped}


def _gone(previous: Ref, built: Ref) -> list[str]:
    present = {entry.path for entry in inventory.read(built / "collection/files.parquet")}
    before = inventory.read(previous / "collection/files.parquet")
    return [entry.path for entry in before if not entry.reason and entry.path not in present]
