"""`arno logs` prints what the attempts of a run's calls printed, and what the flow itself logged."""

import argparse
from collections import defaultdict
from contextlib import suppress
from typing import Any

from arno.catalog.archive import Archive
from arno.catalog.calls import labelled_calls
from arno.catalog.index import attempts_of_run, select
from arno.cli import common_flags
from arno.cli.printing import output
from arno.cli.printing.run_view import MOST_ROWS
from arno.errors import Refused
from arno.governance import restricted_reads
from arno.namespace import tombstones, withheld
from arno.namespace.history import Attempt, Call, Result
from arno.namespace.layout import AttemptFolder
from arno.text import printable
from arno.values import counted


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help=common_flags.RUN)
    parser.add_argument("step", nargs="?", metavar="STEP", help=common_flags.STEP)
    parser.add_argument("--item", type=int, metavar="N", help="only this call of a map, counting from 0")
    parser.add_argument("--failed", action="store_true", help="only the calls that failed")


def logs(arguments: argparse.Namespace) -> None:
    """Print the log of each attempt of the chosen calls, and the flow's own log if the whole run was asked for.

    Reading a restricted run is recorded in the audit trail. Refuse an --item that no map has, and logs that are being
    withdrawn.
    """
    archive = Archive(arguments.site)
    run = archive.index.run(arguments.run)
    calls = labelled_calls(archive, run.id, arguments.step or None)
    restricted_reads.record(archive, [run], "its logs")
    attempts = defaultdict(list)
    for attempt in archive.index.read(lambda connection: select(connection, Attempt, *attempts_of_run(run.id))):
        attempts[attempt.key, attempt.generation].append(attempt)

    held = withheld.now(archive.storage)

    def log_of(subject: tuple[Call, str, Attempt]) -> dict[str, Any]:
        call, label, attempt = subject
        address = AttemptFolder(attempt.address).log
        text = ""
        held.refuse_address(attempt.address, label)  # Another run may have made the attempt.
        with suppress(FileNotFoundError):
            text = archive.storage.read(address).decode(errors="replace")
        if not text:
            tombstone = tombstones.find(archive.storage, attempt.address)
            if tombstone and tombstone.kind == "withdrawn":
                text = "(it was withdrawn)"
        uri = archive.storage.uri(address)
        which = {"step": call.name, "label": label, "item": call.item, "attempt": attempt.number}
        return which | {"uri": uri, "text": text}

    wanted = [
        (call, label, attempt)
        for call, label in calls
        if arguments.item in (None, call.item)
        if call.state == "failed" or not arguments.failed
        for attempt in sorted(attempts[call.key, call.generation or 0], key=lambda attempt: attempt.number)
    ]
    found = archive.storage.each(log_of, wanted)
    if arguments.item is not None and not any(call.item == arguments.item for call, _ in calls):
        raise Refused(f"No map of run {run.id} has an item {arguments.item}. Items count from 0.")
    is_of_whole_run = not (arguments.step or arguments.failed or arguments.item is not None)
    result = archive.result(run) if is_of_whole_run else Result()
    if arguments.json:
        output.document({"id": run.id, "logs": found, "flow": result.logged, "error": result.error})
        return
    shown = found if len(found) <= MOST_ROWS else [log for log in found if log["text"]]
    if len(shown) < len(found):
        print(f"{counted(len(found) - len(shown), 'attempt')} printed nothing.")
    for log in shown:
        print(printable(f"── {log['label']}, attempt {log['attempt']}"))
        print(printable(log["text"]).rstrip() or "(nothing was printed)")
    if lines := [*result.logged, *filter(None, [result.error])]:
        print("── the flow")
        print(printable("\n".join(lines)).rstrip())
