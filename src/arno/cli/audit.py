"""`arno audit`."""

import argparse
import sys
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from arno.catalog import audit as trail
from arno.catalog.archive import Archive
from arno.cli import output, spreadsheet, times
from arno.errors import Refused
from arno.values import counted


def audit(arguments: argparse.Namespace) -> int:
    if arguments.csv and arguments.json:
        raise Refused("Give --csv or --json, and not both.")
    archive = Archive(arguments.site)
    found = trail.listing(archive, times.since(arguments.since), arguments.user, arguments.what)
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


def _in_words(event: dict[str, Any]) -> tuple[str, ...]:
    details = [
        event["detail"],
        event["query"] and f'for "{" ".join(event["query"].split())}"',
        event["run"] and event["run"] != event["what"] and f"in run {event['run']}",
        event["route"] and f"through the portal ({event['route']})",
        event["outcome"] != "ok" and f"not served: {event['outcome']}",
        event["zone"] == "restricted" and "restricted",
    ]
    signer = (event["signed_by"] or "a key") + " (unknown)" * (not event["trusted"])
    said = "; ".join(" ".join(detail.split()) for detail in details if detail)
    return output.when(event["time"]), event["user"], event["action"], event["what"], signer, said


def _as_csv(events: list[dict[str, Any]]) -> bytes:
    columns = {name: [event[name] for event in events] for name in trail.COLUMNS}
    columns["time"] = [datetime.fromtimestamp(moment, UTC) for moment in columns["time"]]
    columns["digests"] = list(map(" ".join, columns["digests"]))
    return spreadsheet.as_csv(columns)
