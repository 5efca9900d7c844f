"""The result of a run of the index flow, and its summary."""

import json
from typing import Any

import arno
from arno import Ref
from arno.documents.scans import image_files
from arno.tasks.collection import describing, file_news, inventory
from arno.tasks.collection.index_plan import IndexPlan
from arno.tasks.collection.index_publishing import Published
from arno.tasks.shared import languages
from arno.values import counted

_IN_RESULT = 20


def conclude(version: Published, built: Ref, plan: IndexPlan, embedded: int) -> dict[str, Any]:
    """Write the run's summary, and return the result of the index flow."""
    label = version.label
    value = built.value
    is_new = built != plan.previous
    untouched = {"added": 0, "changed": 0, "removed": 0, "unchanged": value["documents"]}
    changes = value["changes"] if is_new else untouched
    counts = {change: changes[change] for change in untouched} | {"skipped": value["skipped"]}
    is_troubled = value["skipped"] or value["stale"]
    troubled = inventory.read(built / "collection/files.parquet", troubled=True) if is_troubled else []
    news = json.loads((built / "collection/news.json").path().read_bytes()) if is_new else {}

    lost = [
        f"The annotation {name} is damaged or gone, so {label} does not have its fields. "
        f"To make it again: arno run annotate --name {name}"
        for name in version.damaged
    ]
    attention = [*lost, *plan.announcements, *file_news.held_back(troubled), *file_news.kept(troubled)]
    if partly_read := value.get("partly_read", value["partial"]):
        attention.append(f"{image_files.unread(partly_read)} The next run then reads them.")
    attention += [*file_news.set_aside(troubled), *news.get("removed", ())]
    attention += describing.for_summary(news.get("other", ()), (entry.path for entry in troubled if entry.is_set_aside))
    published = f"Published {label}, with {counted(embedded, 'passage')} newly embedded."
    lines = [published if is_new or lost else f"{label} is up to date."]
    change_counts = ", ".join(f"{count} {change}" for change, count in counts.items())
    lines.append(f"Documents: {change_counts}.")
    lines += filter(None, [news.get("added"), news.get("changed")])
    if not plan.previous or plan.previous.value.get("language") != value["language"]:
        lines.append(languages.sentence(value["language"]))
    # A file that was set aside in an earlier run is not worth a notification. An index that may be out of date is, in
    # every run.
    is_urgent = lost or plan.announcements or value["stale"] or news.get("removed") or news.get("set_aside")
    arno.summarize("\n".join(lines), attention, notify=bool(is_urgent))

    aside = [entry for entry in troubled if entry.is_set_aside][:_IN_RESULT]
    kept = [entry for entry in troubled if entry.stale][:_IN_RESULT]
    return {
        "release": label,
        "documents": counts,
        "embedded": embedded,
        "language": value["language"]["name"],
        "skipped": [{"path": entry.path, "reason": entry.reason, "detail": entry.detail} for entry in aside],
        "kept": [{"path": entry.path, "reason": entry.stale, "detail": entry.detail} for entry in kept],
    }
