"""The describe step: what a catalogue sheet says of each file."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from arno import Context, Needs, Ref, step
from arno.collection.search.passage_table import PRELOAD
from arno.documents import Reading, facts
from arno.documents.tables import catalogue
from arno.errors import some
from arno.tasks.collection import inventory, layers
from arno.tasks.shared.reading import metadata_text

_NAMED = 3  # files, in a line of the summary


@step(id="arno.tasks.collection.describing.describe", version=2, needs=Needs(memory="1GB"), preload=PRELOAD)
def describe(
    ctx: Context, documents: Ref, reading: dict[str, Any], texts: list[Ref], sheet: Ref, column: str | None
) -> dict[str, Any]:
    """Match the catalogue sheet's rows to the files, and write each file's fields to `described.json`."""
    found = inventory.listed(documents, Reading(**reading), layers.notes(layers.shards(texts, "texts")))
    paths = [entry.path for entry in found if entry.reason != inventory.TRANSCRIBES]
    described = catalogue.describe(ctx.path(sheet), paths, column, reading.get("encoding"))
    write(ctx, {path: metadata_text(fields) for path, fields in described.fields.items()}, described.problems)
    return {"files": len(described.fields), "column": described.column}


def write(ctx: Context, described: Mapping[str, str], problems: Sequence[str]) -> None:
    """Write `described.json`, which holds what the catalogue sheet says of each file and the sheet's problems."""
    (ctx.out / "described.json").write_text(json.dumps({"files": described, "problems": problems}))


def read(descriptions: Ref | None) -> tuple[dict[str, str], list[str]]:
    """Return the fields of each described file as JSON, and a list of what did not match."""
    if not descriptions:
        return {}, []
    found = json.loads((descriptions / "described.json").path().read_bytes())
    return found["files"], found["problems"]


def for_summary(findings: Sequence[str], set_aside: Iterable[str]) -> list[str]:
    """Return a run's findings with one line in place of all those for files that no row describes.

    The files in `set_aside` are not counted, since a row would not bring them into the index.
    """
    lines = [line for line in findings if not line.startswith(catalogue.NO_ROW)]
    paths = [line[len(catalogue.NO_ROW) : -1] for line in findings if line.startswith(catalogue.NO_ROW)]
    unread = set(set_aside)
    paths = [path for path in paths if path not in unread]
    if len(paths) == 1:
        lines.append(f"{catalogue.NO_ROW}{paths[0]}.")
    elif paths:
        advice = " The run's report lists them." if len(paths) > _NAMED else ""
        lines.append(f"{catalogue.NO_ROW}{len(paths):,} files: {some(paths, _NAMED)}.{advice}")
    return lines


def overriding(own: dict[str, Any], described: Mapping[str, Any]) -> dict[str, Any]:
    """Return a document's metadata with the catalogue sheet's fields laid over it.

    A date or a year from the sheet puts aside all that the file itself says of its date.
    """
    replaced = {name.casefold() for name in described}
    if not replaced.isdisjoint(facts.DATE_FIELDS):
        replaced.update(facts.DATE_FIELDS)
    return {name: value for name, value in own.items() if name.casefold() not in replaced} | dict(described)
