"""`arno logs` prints what the attempts of a run's calls printed, and what the flow itself logged, or follows them."""

import argparse
from contextlib import suppress
from typing import Any

from arno.catalog import restricted_reads, run_texts
from arno.catalog.archive import Archive
from arno.catalog.calls import attempts_with_logs, labelled_calls
from arno.cli import common_flags
from arno.cli.history import following
from arno.cli.history.live_logs import LiveLogs, WantedCalls
from arno.cli.printing import output
from arno.cli.printing.run_view import MOST_ROWS
from arno.errors import Refused
from arno.namespace import tombstones, withheld
from arno.namespace.history import Attempt, Call, Result, Run
from arno.namespace.layout import AttemptFolder
from arno.text import printable
from arno.values import counted


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help=common_flags.RUN)
    parser.add_argument("step", nargs="?", metavar="STEP", help=common_flags.STEP)
    parser.add_argument("--item", type=int, metavar="N", help="only this call of a map, counting from 0")
    parser.add_argument("--failed", action="store_true", help="only the calls that failed")
    following.add_flag(parser, "print each line as it comes, until the run ends")


def logs(arguments: argparse.Namespace) -> int:
    """Print the logs that were asked for, or follow them to the run's end, and return the exit status."""
    archive = Archive(arguments.site)
    run = archive.index.run(arguments.run)
    wanted = WantedCalls(arguments.step, arguments.item, arguments.failed)
    if not arguments.follow:
        _print_logs(archive, run, wanted, arguments.json)
        return 0
    run = following.follow(archive, run, LiveLogs(archive, wanted).look, "its logs")
    if arguments.json:
        _print_logs(archive, run, wanted, as_json=True)
    else:
        labelled_calls(archive, run.id, wanted.step or None)  # This refuses a step that the run turned out not to have.
        _print_ending(archive, run)
    return following.exit_status(run)


def _print_ending(archive: Archive, run: Run) -> None:
    """Print how a run that was followed has ended."""
    error = archive.result(run).error or run.error
    if error:
        print(printable(error).rstrip())
    print(f"Run {run.id} of {run.flow}: {archive.index.state(run)}. To see it: arno show {run.id}")


def _print_logs(archive: Archive, run: Run, wanted: WantedCalls, as_json: bool) -> None:
    """Print the log of each attempt of the chosen calls, and the flow's own log if the whole run was asked for.

    Reading a restricted run is recorded in the audit trail. Refuse an --item that no map has, and logs that are being
    withdrawn.
    """
    calls = labelled_calls(archive, run.id, wanted.step or None)
    restricted_reads.record(archive, [run], "its logs")
    attempts_of_calls = attempts_with_logs(archive, run.id, [call for call, _ in calls])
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

    subjects = [
        (call, label, attempt)
        for (call, label), attempts in zip(calls, attempts_of_calls, strict=True)
        if wanted.includes(call, label)
        for attempt in attempts
    ]
    found = archive.storage.each(log_of, subjects)
    if wanted.item is not None and not any(call.item == wanted.item for call, _ in calls):
        raise Refused(f"No map of run {run.id} has an item {wanted.item}. Items count from 0.")
    result = archive.result(run) if wanted.is_whole_run else Result()
    error = result.error
    if wanted.is_whole_run and not any(call.state == "failed" for call, _ in calls):
        error = error or run.error  # A refusal that quotes no data is kept only in the run's entry.
    of_driver = run_texts.driver_log_of(archive, run).decode(errors="replace") if wanted.is_whole_run else ""
    if as_json:
        of_flow = {"flow": result.logged, "error": error, "driver": of_driver or None}
        output.document({"id": run.id, "logs": found} | of_flow)
        return
    shown = found if len(found) <= MOST_ROWS else [log for log in found if log["text"]]
    if len(shown) < len(found):
        print(f"{counted(len(found) - len(shown), 'attempt')} printed nothing.")
    for log in shown:
        print(printable(f"── {log['label']}, attempt {log['attempt']}"))
        print(printable(log["text"]).rstrip() or "(nothing was printed)")
    if of_driver:
        print("── the driver")
        print(printable(of_driver).rstrip())
    if lines := [*result.logged, *filter(None, [error])]:
        print("── the flow")
        print(printable("\n".join(lines)).rstrip())
