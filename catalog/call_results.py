"""The result of one call, named as `RUN:LABEL`, as in `last:train[lr=0.01]` or `last:train[min:val_loss]/model.pt`."""

import math
import re
from dataclasses import dataclass

from arno import labels
from arno.catalog import calls, conditions, table
from arno.catalog.archive import Archive
from arno.catalog.calls import Row
from arno.errors import Refused, some
from arno.namespace import tombstones, withheld
from arno.namespace.history import Run
from arno.ref import Ref

_PLACE = re.compile(r"(?P<run>[^/:]+):(?P<step>[^/\[]+)(?:\[(?P<terms>[^\]]*)\])?(?:/(?P<path>.*))?", re.S)
_RANKING = re.compile(r"\s*(min|max):\s*([^=]+?)\s*")


@dataclass(frozen=True)
class ChosenCall:
    """The call that a place names."""

    run: Run
    label: str
    ref: Ref
    reason: str  # Why it is the best, or "" if it was named by its label.
    passed_over: tuple[str, ...]  # The labels of the calls that could not be ranked.
    is_restricted: bool  # Whether its result, or any number that it was ranked against, is restricted.


def is_place(archive: Archive, text: str) -> bool:
    """Tell whether a text has the form `RUN:LABEL`, and starts with the name of a run."""
    match = _PLACE.fullmatch(text)
    return bool(match and archive.index.runs_named(match["run"]))


def is_ranking(label: str) -> bool:
    """Tell whether a label asks for the best call, as `train[min:val_loss]` does."""
    terms = label.partition("[")[2].removesuffix("]").split(",")
    return any(map(_RANKING.fullmatch, terms))


def chosen(archive: Archive, place: str) -> ChosenCall:
    """Return the one call that a place names, with the Ref of its result, after checking the result's signature.

    Among a label's terms, `min:COLUMN` or `max:COLUMN` chooses the best of the calls that the others select. Refuse a
    place that leads to no result or to several, and a result that was withdrawn or collected.
    """
    match = _PLACE.fullmatch(place)
    assert match
    run = archive.index.run(match["run"])
    held = withheld.now(archive.storage)
    held.refuse_run(run.id)
    terms = match["terms"].split(",") if match["terms"] else []
    rankings = [ranking for ranking in map(_RANKING.fullmatch, terms) if ranking]
    arguments = ",".join(term for term in terms if not _RANKING.fullmatch(term))
    wanted = f"{match['step']}[{arguments}]" if arguments else match["step"]
    rows = _selected(archive, run, wanted)
    passed_over: list[str] = []
    reason = ""
    if len(rankings) > 1:
        raise Refused(f"{place} ranks the calls in several ways. Give one min: or max:.")
    if rankings:
        row, reason, passed_over = _best(run, rows, rankings[0][1], rankings[0][2])
    elif len(rows) > 1:
        raise Refused(
            f"Run {run.id} has {len(rows):,} calls of {wanted}. Name one, or choose the best, as in "
            f"{match['step']}[min:loss]. They are: {some(row['label'] for row in rows)}"
        )
    else:
        row = rows[0]
    if not row["output"]:
        raise Refused(f"{row['label']} of run {run.id} has no result: its state is {row['state']}.")
    output = Ref(*row["output"])
    held.refuse_refs([output])
    tombstones.refuse_if_gone(archive.storage, output.address)
    archive.record(output, trusted=True)
    ref = output / (match["path"] or "")
    archive.artifacts.files(ref)  # This refuses a path that the result lacks.
    is_restricted = any(each["sensitivity"] == "restricted" for each in rows)
    return ChosenCall(run, row["label"], ref, reason, tuple(passed_over), is_restricted)


def _selected(archive: Archive, run: Run, wanted: str) -> list[Row]:
    """Return the rows of the run's calls that a step's name or a label selects, in order. Refuse if there are none."""
    rows = table.in_order(calls.rows(archive, [run.id]))
    names = [(row["step"], row["label"]) for row in rows]
    if not any(wanted in pair for pair in names):
        # A label leaves out an argument that is the same in every call, which the user may still give.
        fitting = [row for row in rows if labels.fits(wanted, row["step"], row["label"], row["arguments"])]
        if fitting:
            return fitting
    return [rows[number] for number in labels.select(wanted, names, f"Run {run.id}")]


def _best(run: Run, rows: list[Row], direction: str, column: str) -> tuple[Row, str, list[str]]:
    """Return the call with the lowest or highest number in a column, why it won, and the labels of those with none.

    Only a call with a result is ranked, and the earliest wins a tie. Refuse a run that has not ended, whose best call
    may be yet to come.
    """
    if run.state == "running":
        raise Refused(f"Run {run.id} has not ended, so its best call is not known. See: arno show {run.id} --follow")
    readers = (conditions.reader(*meaning) for meaning in conditions.meanings(column))
    read = next((read for read in readers if any(read(row) is not conditions.ABSENT for row in rows)), None)
    if not read:
        raise conditions.unknown(column, rows)
    ranked = []
    passed_over = []
    for row in rows:
        number = read(row)
        if row["output"] and type(number) in (int, float) and math.isfinite(number):
            ranked.append(row)
        else:
            passed_over.append(row["label"])
    if not ranked:
        raise Refused(f"No call of run {run.id} has both a result and a number for {column}.")
    best = min(ranked, key=read) if direction == "min" else max(ranked, key=read)
    extreme = "lowest" if direction == "min" else "highest"
    return best, f"the {extreme} {column} of {len(ranked):,}, {read(best):.6g}", passed_over
