"""`arno audit`."""

import argparse
import sys
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from arno.catalog import audit as trail
from arno.catalog.archive import Archive
from arno.cli import common_flags
from arno.cli.printing import output, spreadsheet, times
from arno.errors import Refused
from arno.governance import readers
from arno.values import counted

_VERBS = {
    "start": "asked for run",
    "run": "started run",
    "resume": "resumed run",
    "cancel": "cancelled run",
    "search": "searched release",
    "get": "fetched release",
    "request": "asked for approval, in request",
    "approve": "approved request",
    "refuse": "refused request",
    "declassify": "declassified data",
    "publish": "published release",
    "withdraw": "withdrew data, in withdrawal",
    "lift": "lifted withdrawal",
    "collect": "deleted unneeded files of project",
}


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--since", metavar="WHEN", help=common_flags.SINCE)
    parser.add_argument("--user", metavar="NAME", help="only what this person did")
    parser.add_argument("--what", metavar="WHAT", help="only of a file, a release, a run, a request or an action")
    parser.add_argument("--csv", action="store_true", help="print CSV")
    parser.add_argument("--to", metavar="FILE", help="write CSV to a file")


def audit(arguments: argparse.Namespace) -> int:
    if arguments.csv and arguments.json:
        raise Refused("Give --csv or --json, and not both.")
    (archive := Archive(arguments.site)).require_member()
    traces = readers.traces_of(archive, arguments.what) if arguments.what else None
    found = trail.listing(archive, times.since(arguments.since), arguments.user, arguments.what, traces)
    if arguments.to:
        is_private = any(event["zone"] == "restricted" for event in found.events)
        output.save(spreadsheet.csv_file(arguments.to), _as_csv(found.events), is_private)
    if arguments.json:
        faults = [{"uri": archive.storage.uri(fault.address), "detail": fault.detail} for fault in found.faults]
        output.document({"events": found.events, "faults": faults, "closed_zones": found.closed}, is_plain=True)
    elif arguments.to:
        print(f"Wrote {counted(len(found.events), 'event')} to {Path(arguments.to).absolute()}")
    elif arguments.csv:
        sys.stdout.flush()
        sys.stdout.buffer.write(_as_csv(found.events))
    elif found.events:
        headers = ("When", "Who", "Did", "What", "Signed by", "Details")
        output.table(headers, map(_in_words, found.events))
    else:
        asked = arguments.since or arguments.user or arguments.what
        print(f"Project {archive.site.project} has no {'such ' * bool(asked)}events.")
    for level in found.closed:
        output.warning(f"You may not read the {level} zone, so its events are left out.")
    if found.faults:
        output.warning(f"The trail has {counted(len(found.faults), 'fault')}, so it is not whole. See: arno verify")
    return 1 if found.faults else 0


def _details(event: dict[str, Any]) -> str:
    details = [
        event["detail"],
        event["query"] and f'for "{" ".join(event["query"].split())}"',
        event["run"] and event["run"] != event["what"] and f"in run {event['run']}",
        event["route"] and f"through the portal ({event['route']})",
        event["outcome"] != "ok" and f"not served: {event['outcome']}",
        event["zone"] == "restricted" and "restricted",
    ]
    return "; ".join(" ".join(detail.split()) for detail in details if detail)


def _in_words(event: dict[str, Any]) -> tuple[str, ...]:
    signer = (event["signed_by"] or "a key") + " (unknown)" * (not event["trusted"])
    return output.when(event["time"]), event["user"], event["action"], event["what"], signer, _details(event)


def _sentence(event: dict[str, Any]) -> str:
    """For a reader who does not know Arno."""
    verb = "fetched the files of run" if (event["action"], event["what"]) == ("get", event["run"]) else None
    said, details = (
        f"{event['user']} {verb or _VERBS.get(event['action'], event['action'])} {event['what']}",
        _details(event),
    )
    return f"{said} ({details})." if details else f"{said}."


def _as_csv(events: list[dict[str, Any]]) -> bytes:
    columns: dict[str, list[Any]] = {"time": [datetime.fromtimestamp(event["time"], UTC) for event in events]}
    columns["in_words"] = list(map(_sentence, events))
    for name in trail.COLUMNS[1:]:
        columns[name] = [" ".join(event[name]) if isinstance(event[name], list) else event[name] for event in events]
    return spreadsheet.as_csv(columns)
