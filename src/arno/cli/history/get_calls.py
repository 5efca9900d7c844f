"""`arno get RUN STEP` copies the files of a run's calls to a folder, whether the calls gave a result or failed."""

import argparse
import os
import re
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from arno.catalog import call_results, naming, restricted_reads
from arno.catalog.archive import Archive
from arno.catalog.calls import attempts_by_call, labelled_calls
from arno.cli.printing import output
from arno.errors import ArnoError, Refused, some
from arno.namespace import executables, release_folders, tombstones, withheld
from arno.namespace.audit import Event
from arno.namespace.cache import fetch
from arno.namespace.history import Attempt, Call
from arno.namespace.layout import AttemptFolder
from arno.namespace.manifests import Partial
from arno.text import printable
from arno.values import counted

NOTICE = "PARTIAL.txt"


def names_a_run(arguments: argparse.Namespace) -> bool:
    """Whether the name given to `arno get` is that of a run. The answer is False if the catalog cannot be read."""
    with suppress(ArnoError):  # someone who only fetches releases may have no catalog
        return naming.names_a_run(Archive(arguments.site), arguments.name)
    return False


def get(arguments: argparse.Namespace) -> None:
    """Copy the files of a run's calls to a folder, and record the read. Refuse if no call has files.

    Also refuse a folder that is not empty, and files that are being withdrawn. If any call is restricted, the copy is
    marked as restricted, and a new folder is made private.
    """
    archive = Archive(arguments.site)
    run = archive.index.run(arguments.name)
    wanted = arguments.part
    if wanted and call_results.is_ranking(wanted):
        wanted = call_results.chosen(archive, f"{run.id}:{wanted}").label
    pairs = labelled_calls(archive, run.id, wanted)
    if not pairs:
        raise Refused(f"Run {run.id} called no step, so it has no files.")
    calls = [call for call, _ in pairs]
    attempts_of_calls = attempts_by_call(archive, run.id, calls)
    held = withheld.now(archive.storage)
    for attempts in attempts_of_calls:
        for attempt in attempts:
            held.refuse_address(attempt.address, attempt.step)  # Another run may have made the attempt.
    folder = output.new_folder(arguments.to or _file_name(f"{run.id}-{wanted or run.flow}"))
    is_private = any(call.sensitivity == "restricted" for call in calls)
    digests = tuple(call.output.digest for call in calls if call.output)
    event = Event.now("get", run.id, run=run.id, detail=f"the files of {counted(len(calls), 'call')}", digests=digests)
    archive.trail.record_read(event, "restricted" if is_private else "internal", output.warning)
    if is_private:
        restricted_reads.mark_copy(archive.storage, folder)
    folder.parent.mkdir(parents=True, exist_ok=True)
    found: list[dict[str, Any]] = []
    with tempfile.TemporaryDirectory(dir=folder if folder.exists() else folder.parent, prefix=".arriving-") as draft:
        for number, ((call, label), attempts) in enumerate(zip(pairs, attempts_of_calls, strict=True)):
            name = _file_name(label) if len(pairs) > 1 else ""
            if name and Path(draft, name).exists():
                name += f"-{number}"
            facts = _copy(archive, call, attempts, Path(draft, name))
            found.append({"step": call.name, "label": label, "state": call.state, "path": str(folder / name)} | facts)
        if all(each["missing"] for each in found):
            raise Refused(f"{found[0]['label']} has no files to fetch: {found[0]['missing']}.")
        folder.mkdir(exist_ok=True, mode=0o700 if is_private else 0o777)
        for name in os.listdir(draft):
            os.replace(Path(draft, name), folder / name)
    if is_private:
        restricted_reads.mark_copied_contents(archive.storage, folder)
    if arguments.json:
        output.document({"id": run.id, "folder": str(folder), "calls": found})
    else:
        print(printable("\n".join(map(_account, found))))


def _copy(archive: Archive, call: Call, attempts: Sequence[Attempt], folder: Path) -> dict[str, Any]:
    """Copy a call's output to `folder`, or else the files of the newest attempt that left any.

    Return how many files were copied, whether they are partial, which were not kept, and why if there are none. Partial
    files get a `PARTIAL.txt` beside them. Nothing is copied if the files were collected or withdrawn.
    """
    storage = archive.storage
    facts: dict[str, Any] = {"files": 0, "partial": False, "left_out": (), "missing": None}
    for attempt in reversed(attempts):
        if tombstone := tombstones.find(storage, attempt.address):
            return facts | {"missing": f"they were {tombstone.kind}"}
        if call.output:
            release_folders.copy(archive.artifacts, call.output, folder)
            return facts | {"files": len(archive.artifacts.files(call.output))}
        place = AttemptFolder(attempt.address).partial
        if kept := Partial.find(storage, place.manifest):
            fetch(storage, place.out, kept.files, folder)
            executables.mark(folder, kept.executable)
            lines = [f"These files are from attempt {attempt.number} of a call that gave no result ({attempt.state})."]
            lines += [f"Not kept: {name}" for name in kept.left_out]
            with suppress(FileExistsError), (folder / NOTICE).open("x") as notice:
                notice.write("\n".join(lines) + "\n")
            return facts | {"files": len(kept.files), "partial": True, "left_out": kept.left_out}
    return facts | {"missing": f"its state is {call.state}, and no attempt left any in its folder of outputs"}


def _account(call: dict[str, Any]) -> str:
    """Return the words that tell the user where one call's files are, or why there are none."""
    if call["missing"]:
        return f"{call['label']} has no files: {call['missing']}"
    kind = f", PARTIAL, since its state is {call['state']}" if call["partial"] else ""
    lacking = ""
    if call["left_out"]:
        lacking = f"\n  Not kept, as links or over policy.partial_limit: {some(call['left_out'])}"
    return f"{call['label']} is in {call['path']}: {counted(call['files'], 'file')}{kind}{lacking}"


def _file_name(label: str) -> str:
    """Turn a label into a file name of at most 100 safe characters."""
    return re.sub(r"[^\w.=+-]+", "-", label).strip("-.")[:100] or "call"
