"""Publishing an annotation, joining it to its collection, and saying what came of it."""

import json
from contextlib import suppress
from typing import Any

import arno
from arno import Ref, Refused, Superseded
from arno.collection import annotations
from arno.collection.annotations import TABLE
from arno.collection.parts import ANNOTATION_PREFIX, Collection
from arno.documents.tables.rows import as_text
from arno.tasks.annotation import annotation_plan
from arno.tasks.annotation.annotation_plan import PART, AnnotationPlan
from arno.tasks.annotation.collecting import collect
from arno.tasks.annotation.gathering import gather
from arno.tasks.annotation.labelling import label
from arno.tasks.collection.index_settings import IndexSettings
from arno.values import counted, within

_SHOWN = 50


def follow(parts: dict[str, Ref]) -> dict[str, Any]:
    """Bring each annotation of a collection up to date with the collection, and return the result of each."""
    collection = Collection.of(parts)
    attached = collection.annotations if collection else {}
    if not attached:
        arno.summarize("", ["The collection has no annotation to follow it yet. Make one with: arno run annotate"])
    results = {}
    for name, last in attached.items():
        plan = annotation_plan.plan({}, parts, last)
        table = plan.previous
        items = None
        if not (table and plan.is_current):
            items = gather(plan.data, plan.pictures, plan.reading, plan.previous)
            recipe = plan.recipe.to_argument()
            ask = label.with_options(reuse=plan.recipe.is_repeatable)
            answers = None
            if items.value["questions"]:
                answers = ask(items, recipe, plan.pictures, plan.request.gpus)
            table = collect(items, answers, plan.previous, recipe, plan.facts)
        results[name] = conclude(plan, table, items)
    return results


def conclude(plan: AnnotationPlan, table: Ref, items: Ref | None, sampled: Ref | None = None) -> dict[str, Any]:
    """Publish a table of labels and return the flow's result. Given the answers of a sample, publish nothing."""
    value = table.value
    sent = items.value["questions"] if items else 0
    result: dict[str, Any] = {"release": None, "collection": None, "table": (table / TABLE).uri, "sent": sent}
    result |= {name: value[name] for name in ("items", "failed", "failures", "scores", "confusions")}
    result |= {"labelled": value["items"] - value["failed"], "fields": [], "columns": list(value["columns"].values())}
    attention = [
        *plan.warnings,
        *value["warnings"],
        *(f"{counted(count, 'item')}: {note}" for note, count in value["notes"].items()),
    ]
    attention += [f"No label for {_place(each)}: {each['error']}" for each in value["failures"]]
    if sampled and items:
        lines = _of_sample(table, items, sampled, result)
    else:
        keep = _keep(plan.data) if plan.request.collection else None
        last = {PART: plan.published} if plan.published else {}
        result["release"] = arno.publish(
            str(plan.request.name), {PART: table}, value["scores"], keep=keep, replacing=last
        )
        lines = [
            f"{result['release']} has {counted(result['labelled'], 'model-labelled item')}, and {value['failed']} that "
            f"failed. This run sent the model {sent}. For the table: arno get {result['release']}"
        ]
        if plan.request.collection:
            lines += _attach(plan, table, result, attention)
    if scores := value["scores"]:
        lines.append(
            f"Accuracy {scores['accuracy']:.3f} and macro-F1 {scores['macro_f1']:.3f} on "
            f"{counted(scores['items'], 'item')}, for the field {scores['field']}. "
            f"The commonest label alone would score {scores['commonest']:.3f}."
        )
        lines += [
            f"The model said {each['labelled']} for {counted(each['count'], 'item')} of {each['true']}."
            for each in value["confusions"][:3]
        ]
    arno.summarize("\n".join(lines), attention, notify=bool(sent and value["failed"]))
    return result


def _keep(collection: Ref) -> int:
    """Return how many earlier versions a collection keeps."""
    return IndexSettings.among(collection.value["settings"].get("run", {})).keep


def _attach(plan: AnnotationPlan, table: Ref, result: dict[str, Any], attention: list[str]) -> list[str]:
    """Join the table to the collection's newest version, and return lines for the summary.

    Another run may replace that version at any moment, and the table is then joined to the new one.
    """
    name = str(plan.request.collection)
    if "@" in name:
        return [
            f"{name} is one version, and never changes. To search by these labels, annotate {name.partition('@')[0]}."
        ]
    while True:
        with suppress(Superseded):
            return _attach_to(arno.release(name), plan, table, result, attention)


def _attach_to(
    parts: dict[str, Ref], plan: AnnotationPlan, table: Ref, result: dict[str, Any], attention: list[str]
) -> list[str]:
    """Publish the collection `parts` with the labels attached, or with earlier ones removed if the request says so.

    Return lines for the summary, and record the new release in `result`. Labels too sensitive for the collection are
    not attached, and get a line in `attention`. Raise Refused if the release is no longer a collection.
    """
    name = str(plan.request.collection)
    part = ANNOTATION_PREFIX + str(plan.request.name)
    collection = Collection.of(parts)
    if not collection:
        raise Refused(f"The release {name} is no longer a collection, so the labels cannot join it.")
    keep = _keep(collection.built)
    if not plan.request.attach:
        if part in parts:
            others = {each: ref for each, ref in parts.items() if each != part}
            result["collection"] = arno.publish(name, others, keep=keep, replacing=parts)
            return [f"{result['collection']} no longer has these fields."]
        return []
    level = collection.index.sensitivity
    if not within(table.sensitivity, level):
        attention.append(
            f"The labels are {table.sensitivity}, as their model or schema is, "
            f"so they do not join {name}, which is {level}."
        )
        return []
    result["collection"] = arno.publish(name, parts | {part: table}, keep=keep, replacing=parts)
    result["fields"] = list(table.value["fields"])
    if not result["fields"]:
        return []
    return [f"{result['collection']} can be searched by: {', '.join(result['fields'])}."]


def _place(row: dict[str, Any]) -> str:
    """Name an item for a message: the id, followed by any passage or page number."""
    if row.get("passage") is not None:
        return f"{row['id']}, passage {row['passage']}"
    if row.get("page"):
        return f"{row['id']}, page {row['page']}"
    return row["id"]


def _of_sample(table: Ref, items: Ref, answers: Ref, result: dict[str, Any]) -> list[str]:
    """Add a sample's answers and an estimate for the whole job to `result`, and return lines for the summary."""
    import pyarrow.parquet as pq

    asked = pq.read_table((items / "items").path(), columns=["id", "passage", "page", "text"]).to_pylist()
    given = pq.read_table((table / annotations.ANSWERS).path(), columns=["answer", "error"]).to_pylist()
    result["sample"] = [
        item | {"text": item["text"][:200], "answer": json.loads(row["answer"] or "null"), "error": row["error"]}
        for item, row in zip(asked, given, strict=True)
    ]
    total = items.value["items"]
    pending = items.value["pending"]
    minutes = pending * answers.value["seconds"] / 60
    result["estimate"] = {"items": total, "to_send": pending, "minutes": minutes}
    lines = []
    for each in result["sample"][:_SHOWN]:
        excerpt = " ".join(each["text"].split())
        if len(excerpt) > 80:
            excerpt = f"{excerpt[:80]} …"
        lines.append(f"{_place(each)}: {excerpt}" if excerpt else _place(each))
        lines.append(f"→ {as_text(each['answer'])[:300] or 'no label'}")
    if minutes < 1:
        duration = "under a minute"
    elif minutes < 120:
        duration = f"{minutes:.0f} min"
    else:
        duration = f"{minutes / 60:.1f} hours"
    why_fewer = ", as the others are repeats, empty or already labelled" if pending < total else ""
    return [
        *lines,
        f"These {len(asked)} are model-labelled, and nothing was published. The whole job would send the model "
        f"{pending:,} of {counted(total, 'item')}{why_fewer}. "
        f"At this pace, on the same hardware, that takes {duration}.",
    ]
