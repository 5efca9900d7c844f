"""`arno debug` repeats one call of a run in this terminal, with a debugger, and records no result."""

import argparse
import json
import shutil
import sys

from arno.catalog import restricted_reads
from arno.catalog.archive import Archive
from arno.catalog.calls import attempts_by_call, labelled_calls
from arno.cli import common_flags
from arno.cli.printing import output
from arno.encoding import decode
from arno.engine.runs import debugging
from arno.errors import Refused, choices
from arno.namespace.history import Call
from arno.site.site_file import Environment
from arno.text import printable


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help=common_flags.RUN)
    parser.add_argument(
        "step", nargs="?", metavar="STEP", help="a step or a label; by default the first call that failed"
    )
    parser.add_argument("--present-code", action="store_true", help="use the code as it is now, and not as recorded")
    parser.add_argument("--from-checkpoint", action="store_true", help="let it restore the call's newest checkpoint")
    parser.add_argument("--to", metavar="FOLDER", help="keep the files that it writes, in a new or empty folder")


def debug(arguments: argparse.Namespace) -> int:
    """Repeat the last attempt of one call in this terminal, and record no result. Return 1 unless the call returns.

    Refuse a run whose start is not signed by a trusted key, and a call that has no attempt. Reading a restricted run is
    still recorded in the audit trail. With --to, the files that the call writes are kept.
    """
    archive = Archive(arguments.site)
    run = archive.index.run(arguments.run)
    archive.start(run.id, trusted=True)  # The run's code is about to be executed with this user's rights.
    call, label = _one_of(labelled_calls(archive, run.id, arguments.step), run.id)
    desk = debugging.desk_for(archive.site, call)
    attempts = attempts_by_call(archive, run.id, [call])[0]
    if not attempts:
        raise Refused(f"{label} was never sent to a target, so there is nothing to repeat. {call.error or ''}".strip())
    folder = output.new_folder(arguments.to) if arguments.to else None
    restricted_reads.record(archive, [run], f"the inputs of {call.name}, in a debugger")
    if folder and call.sensitivity == "restricted":
        restricted_reads.mark_copy(archive.storage, folder)
    with debugging.prepared(archive, attempts[-1], desk, arguments.from_checkpoint) as job:
        roots = debugging.use_present_code(archive, run.id, job) if arguments.present_code else []
        env = debugging.environment_for(job, desk)
        if not env and job.spec.env != "default":
            output.warning(f"This machine has no environment named {job.spec.env}, so the call runs in Arno's own.")
        code = "present" if arguments.present_code else "recorded"
        print(
            printable(f"Repeating {label} of run {run.id} with its {code} code. Nothing is recorded."), file=sys.stderr
        )
        env = debugging.with_packages(archive, job, desk, env or Environment(python=sys.executable))
        has_returned, value = debugging.carry_out(job, env, roots)
        if folder and job.out.is_dir():
            folder.mkdir(parents=True, exist_ok=True, mode=0o700 if call.sensitivity == "restricted" else 0o777)
            for entry in job.out.iterdir():
                shutil.move(entry, folder)
            if call.sensitivity == "restricted":
                restricted_reads.mark_copied_contents(archive.storage, folder)
    shown = output.plain(decode(value))
    if arguments.json:
        found = {"id": run.id, "label": label, "ok": has_returned, "value": shown, "folder": folder and str(folder)}
        output.document(found)
    else:
        if not has_returned:
            ending = "gave no result"
        elif shown is None:
            ending = "ran to its end"
        else:
            ending = f"returned {json.dumps(shown, ensure_ascii=False):.2000}"
        print(printable(f"{label} {ending}" + (f"\nIts files are in {folder}" if folder else "")))
    return 0 if has_returned else 1


def _one_of(calls: list[tuple[Call, str]], run: str) -> tuple[Call, str]:
    """Return the first call that failed, or else the only call, with its label. Refuse if there is neither."""
    failed = [pair for pair in calls if pair[0].state == "failed"]
    if not failed and len(calls) != 1:
        labels = [label for _, label in calls]
        raise Refused(f"Name one call of run {run}, since none of these failed. {choices('', labels)}")
    return (failed or calls)[0]
