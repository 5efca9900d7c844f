"""`arno logs`."""

import argparse
from collections import defaultdict
from contextlib import suppress
from typing import Any

from arno.catalog.archive import Archive
from arno.catalog.index import attempts_of_run, select
from arno.cli import output
from arno.cli.run_view import MOST_ROWS
from arno.errors import Refused, choices
from arno.namespace import tombstones
from arno.namespace.history import Attempt, Call
from arno.namespace.layout import AttemptFolder
from arno.text import printable
from arno.values import counted


def logs(arguments: argparse.Namespace) -> None:
    archive = Archive(arguments.site)
    run = archive.index.run(arguments.run)
    calls = archive.index.calls(run.id)
    if arguments.step and arguments.step not in (names := {call.name for call in calls}):
        raise Refused(f"Run {run.id} has no step named {arguments.step}. {choices(arguments.step, names)}")
    attempts = defaultdict(list)
    for attempt in archive.index.read(lambda c: select(c, Attempt, *attempts_of_run(run.id))):
        attempts[attempt.key, attempt.generation].append(attempt)

    def log_of(pair: tuple[Call, Attempt]) -> dict[str, Any]:
        call, attempt = pair
        address, text = AttemptFolder(attempt.address).log, ""
        with suppress(FileNotFoundError):
            text = archive.storage.read(address).decode(errors="replace")
        if not text and (tombstone := tombstones.find(archive.storage, attempt.address)):
            text = "(it was withdrawn)" if tombstone.kind == "withdrawn" else ""
        uri = archive.storage.uri(address)
        return {"step": call.name, "item": call.item, "attempt": attempt.number, "uri": uri, "text": text}

    wanted = [
        (call, attempt)
        for call in calls
        if arguments.step in (None, call.name) and arguments.item in (None, call.item)
        if call.state == "failed" or not arguments.failed
        for attempt in sorted(attempts[call.key, call.generation or 0], key=lambda attempt: attempt.number)
    ]
    found = archive.storage.each(log_of, wanted)
    if arguments.item is not None and not any(call.item == arguments.item for call in calls):
        raise Refused(f"No map of run {run.id} has an item {arguments.item}. Items count from 0.")
    error = None if arguments.step or arguments.failed or arguments.item is not None else archive.result(run).error
    if arguments.json:
        output.document({"id": run.id, "logs": found, "error": error})
        return
    shown = found if len(found) <= MOST_ROWS else [log for log in found if log["text"]]
    if len(shown) < len(found):
        print(f"{counted(len(found) - len(shown), 'attempt')} printed nothing.")
    for log in shown:
        item = "" if log["item"] is None else f", item {log['item']}"
        print(f"── {log['step']}{item}, attempt {log['attempt']}")
        print(printable(log["text"]).rstrip() or "(nothing was printed)")
    if error:
        print(f"── the flow\n{printable(error).rstrip()}")
