"""What the `--input` flags of `arno exec` name: files, URIs, releases, or the results of earlier calls."""

import os
import sys
from collections.abc import Iterable

from arno.catalog import call_results, restricted_reads
from arno.catalog.call_results import ChosenCall
from arno.cli.printing import output
from arno.cli.running.exec_points import Point
from arno.engine.workspace import Workspace
from arno.errors import Refused, some
from arno.namespace import releases
from arno.text import printable


def located(workspace: Workspace, place: str, point: Point) -> str:
    """Return the place of an input, with the version added to a release's name, so that a resumed run reads the same.

    A place that is no URI, and at `point` is no file, folder, call or release, is refused here, so that a typing
    mistake makes no run.
    """
    first = place.format_map(point)
    if "://" in first or os.path.lexists(first) or call_results.is_place(workspace, first):
        return place
    name, slash, rest = place.partition("/")
    if name.partition("@")[0] not in releases.names(workspace.storage):
        hint = " For a call's result, write RUN:LABEL with a run that `arno runs` lists." if ":" in name else ""
        raise Refused(f"The input {first} is no file, folder or release.{hint}")
    return f"{releases.load(workspace.storage, name).label}{slash}{rest}"


def calls_named(workspace: Workspace, places: Iterable[str], points: list[Point]) -> dict[str, ChosenCall]:
    """Return the call that each input of the form `RUN:LABEL` names at each point, and say which were ranked best.

    They are chosen before the run begins, so that `last` is the run before it, and a rerun takes the same results.
    """
    filled = dict.fromkeys(place.format_map(point) for place in places for point in points)
    named = [place for place in filled if not os.path.lexists(place) and call_results.is_place(workspace, place)]
    found = {place: call_results.chosen(workspace, place) for place in named}
    restricted_reads.record(workspace, {call.run.id: call.run for call in found.values()}.values(), "its calls")
    for place, call in found.items():
        if call.reason:
            print(printable(f"{place} is {call.label} of run {call.run.id}, with {call.reason}."), file=sys.stderr)
        if call.passed_over:
            output.warning(f"These have no result or no such number, and were not ranked: {some(call.passed_over)}")
    return found
