"""`arno audit` lists who did what in the project, and when, as a table, CSV or JSON."""

import argparse
import sys
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from arno import spreadsheet
from arno.catalog import audit_listing as trail
from arno.catalog.archive import Archive
from arno.cli import common_flags
from arno.cli.printing import output, times
from arno.cli.printing.saving import save_copy
from arno.errors import Refused
from arno.governance import file_readers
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
    "offer": "started or changed service",
    "promote": "promoted the candidate of service",
    "rollback": "rolled back service",
    "stop": "stopped service",
    "key": "made key",
    "revoke": "revoked key",
    "serve": "asked model",
    "ask": "asked assistant",
}


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--since", metavar="WHEN", help=common_flags.SINCE)
    parser.add_argument("--user", metavar="NAME", help="only what this person did")
    parser.add_argument("--what", metavar="WHAT", help="only of a file, a release, a run, a request or an action")
    parser.add_argument("--csv", action="store_true", help="print CSV")
    parser.add_argument("--to", metavar="FILE", help="write CSV to a file")


def audit(arguments: argparse.Namespace) -> int:
    """Print or save the chosen events of the audit trail. Return 1 if the trail has faults."""
    if arguments.csv and arguments.json:
        raise Refused("Give --csv or --json, and not both.")
    archive = Archive(arguments.site)
    archive.require_member()
    traces = file_readers.traces_of(archive, arguments.what) if arguments.what else None
    since = times.since(arguments.since)
    found = trail.listing(archive, since, user=arguments.user, what=arguments.what, traces=traces)
    if arguments.to:
        is_restricted = any(event["zone"] == "restricted" for event in found.events)
        file = spreadsheet.csv_file(arguments.to)
        save_copy(archive.storage, file, _as_csv(found.events), is_restricted)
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
        such = "such " if arguments.since or arguments.user or arguments.what else ""
        print(f"Project {archive.site.project} has no {such}events.")
        was_never_read = traces and not (traces.runs or traces.results)
        if was_never_read and "/" in arguments.what and not Path(arguments.what).exists():
            output.warning(f"No run has read a file named {arguments.what}, and there is none now. Check its spelling.")
    for level in found.closed:
        output.warning(f"You may not read the {level} zone, so its events are left out.")
    if found.faults:
        output.warning(f"The trail has {counted(len(found.faults), 'fault')}, so it is not whole. See: arno verify")
    return 1 if found.faults else 0


def _details(event: dict[str, Any]) -> str:
    """Return, in one line, what an event records besides who did what and when."""
    details = [
        event["target"] and f"{event['releases'][0]} on {event['target']}",
        event["target"] and f"{event['prompt_tokens']:,} + {event['answer_tokens']:,} tokens",
        event["detail"],
        event["query"] and f'for "{" ".join(event["query"].split())}"',
        event["run"] and event["run"] != event["what"] and f"in run {event['run']}",
        event["route"] and f"through the portal ({event['route']})",
        event["outcome"] != "ok" and f"not served: {event['outcome']}",
        event["zone"] == "restricted" and "restricted",
    ]
    return "; ".join(" ".join(detail.split()).removesuffix(".") for detail in details if detail)


def _in_words(event: dict[str, Any]) -> tuple[str, ...]:
    """Return an event's row in the table for the terminal."""
    signer = event["signed_by"] or "a key"
    if not event["trusted"]:
        signer += " (unknown)"
    return output.when(event["time"]), event["user"], event["action"], event["what"], signer, _details(event)


def _sentence(event: dict[str, Any]) -> str:
    """Return an event as a sentence for a reader who does not know Arno."""
    if event["action"] == "get" and event["what"] == event["run"]:
        verb = "fetched the files of run"
    else:
        verb = _VERBS.get(event["action"], event["action"])
    said = f"{event['user']} {verb} {event['what']}"
    details = _details(event)
    return f"{said} ({details})." if details else f"{said}."


def _as_csv(events: list[dict[str, Any]]) -> bytes:
    """Return audit events as the bytes of a CSV file, with times in UTC and a column that puts each event in words."""
    columns: dict[str, list[Any]] = {"time": [datetime.fromtimestamp(event["time"], UTC) for event in events]}
    columns["in_words"] = list(map(_sentence, events))
    for name in trail.COLUMNS[1:]:
        columns[name] = [" ".join(event[name]) if isinstance(event[name], list) else event[name] for event in events]
    return spreadsheet.as_csv(columns)
