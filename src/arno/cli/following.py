"""`runs`, `show`, `logs` and `cancel`."""

import argparse
import json
import os
from contextlib import suppress
from functools import partial
from typing import Any

from arno.catalog.subjects import release_named
from arno.cli import output
from arno.cli.results import print_result
from arno.encoding import decode
from arno.engine import cancelling
from arno.engine.workspace import Workspace
from arno.errors import Damaged, Refused, choices
from arno.namespace import tombstones
from arno.namespace.history import Attempt, Call, Release, Run
from arno.namespace.layout import AttemptFolder
from arno.values import counted, show_size


def _summary(workspace: Workspace, run: Run) -> dict[str, Any]:
    return run.model_dump(exclude={"format", "reads"}) | {"state": workspace.index.state(run)}


def view(workspace: Workspace, run: Run) -> dict[str, Any]:
    """A run as `--json` gives it."""
    found = _summary(workspace, run) | {"result": decode(workspace.result(run).value)}
    with suppress(Damaged):
        start = workspace.start(run.id)
        found |= {"parameters": {name: decode(value) for name, value in start.parameters.items()}, "git": start.git}
    gone = found["state"] == "interrupted"
    return found | {"steps": [_step(workspace, call, gone) for call in workspace.index.calls(run.id)]}


def _step(workspace: Workspace, call: Call, gone: bool) -> dict[str, Any]:
    attempts = workspace.index.attempts(call.key, call.generation)
    return {
        **call.model_dump(include={"name", "target", "key", "generation", "sensitivity", "error", "started", "ended"}),
        "state": "interrupted" if gone and call.state == "running" else call.state,
        "output": call.output,
        "decision": attempts[-1].decision if attempts else None,
        "attempts": [_attempt(workspace, attempt) for attempt in attempts],
    }


def _attempt(workspace: Workspace, attempt: Attempt) -> dict[str, Any]:
    uri = workspace.storage.uri
    return attempt.model_dump(
        exclude={"format", "project", "key", "generation", "address", "step", "shape", "decision"}
    ) | {
        "log": uri(AttemptFolder(attempt.address).log),
        "checkpoints": [
            note.model_dump(exclude={"address"}) | {"uri": uri(note.address)} for note in attempt.checkpoints
        ],
    }


def print_run(run: dict[str, Any], brief: bool = False) -> None:
    print(f"\nRun {run['id']} of {run['flow']}: {run['state']}  {output.took(run['started'], run['ended'])}".rstrip())
    if not brief:
        print(f"Started {output.when(run['started'])} by {run['user']}, in project {run['project']}")
        print(f"Parameters: {json.dumps(output.plain(run.get('parameters', {})), ensure_ascii=False)}\n")
    steps = run["steps"] if not brief or len(run["steps"]) <= 30 else []
    rows = [
        (
            s["name"],
            s["state"],
            s["target"],
            output.took(s["started"], s["ended"]),
            s["decision"] and s["decision"].reason,
        )
        for s in steps
    ]
    if rows:
        output.table(("Step", "State", "Target", "Time", "Why there"), rows)
    elif run["steps"]:
        print(f"{len(run['steps'])} steps. See: arno show {run['id']}")
    for step in [] if brief else steps:
        _print_attempts(step)
    if run["result"] is not None:
        print()
        print_result(run["result"], run["flow"])
    if run["error"] and not brief:
        print(f"\n{output.printable(run['error'])}")


def _print_attempts(step: dict[str, Any]) -> None:
    print(f"\n{step['name']}: {step['output'].uri if step['output'] else 'no output'}")
    for attempt in step["attempts"]:
        facts = [
            attempt["state"],
            output.took(attempt["started"], attempt["ended"]),
            ",".join(attempt["nodes"]),
            attempt["span"],
        ]
        facts += [attempt["peak_memory"] and f"peak {show_size(attempt['peak_memory'])}", attempt["detail"]]
        print(
            output.printable(f"  attempt {attempt['number']} on {attempt['target']}: {', '.join(filter(None, facts))}")
        )
        for note in attempt["checkpoints"]:
            what = counted(note["number"], "shard") if note["kind"] == "shards" else str(note["number"])
            print(f"    checkpoint {what}: {show_size(note['size'])}, {output.when(note['created'])}")


def runs(arguments: argparse.Namespace) -> None:
    workspace = Workspace()
    found = [_summary(workspace, run) for run in workspace.index.runs(max(0, arguments.n))]
    if arguments.json:
        output.document({"runs": found})
    elif not found:
        print(f"Project {workspace.site.project} has no runs. Try: arno demo")
    else:
        rows = [
            (
                r["id"],
                r["flow"],
                r["state"],
                output.when(r["started"]),
                output.took(r["started"], r["ended"]),
                r["user"],
            )
            for r in found
        ]
        output.table(("Run", "Flow", "State", "Started", "Time", "User"), rows)


def show(arguments: argparse.Namespace) -> None:
    workspace = Workspace()
    release = release_named(workspace, arguments.run)
    if release and not release.run and arguments.html is None:
        raise Refused(f"{release.label} was published outside a run. See: arno show {release.label} --html")
    name = release.run if release else arguments.run
    run = None if name is None else workspace.index.run(name)
    written = {} if arguments.html is None else {"html": _write_report(workspace, release or run, arguments.html)}
    if arguments.json:
        output.document((view(workspace, run) if run else {}) | written)
    elif written:
        print(output.printable(f"Wrote {written['html']}"))
    elif run:
        print_run(view(workspace, run))


def _write_report(workspace: Workspace, subject: Release | Run | None, file: str) -> str:
    from arno.catalog.report import gathering

    if isinstance(subject, Release):
        found, file = gathering.of_release(workspace, subject), file or f"{subject.name}-{subject.version}.html"
    else:
        assert subject
        found, file = gathering.of_run(workspace, subject), file or f"{subject.id}.html"
    page, private = found.html, found.sensitivity == "restricted"
    with open(file, "wb", opener=partial(os.open, mode=0o600 if private else 0o666)) as sink:
        if private and os.path.isfile(file):
            os.fchmod(sink.fileno(), 0o600)  # it may have been there before
        sink.write(page)
    return os.path.abspath(file)


def logs(arguments: argparse.Namespace) -> None:
    workspace = Workspace()
    run = workspace.index.run(arguments.run)
    calls, found = workspace.index.calls(run.id), list[dict[str, Any]]()
    if arguments.step and arguments.step not in (names := {call.name for call in calls}):
        raise Refused(f"Run {run.id} has no step named {arguments.step}. {choices(arguments.step, names)}")
    for call in calls:
        for attempt in (
            workspace.index.attempts(call.key, call.generation) if arguments.step in (None, call.name) else ()
        ):
            address, text = AttemptFolder(attempt.address).log, ""
            with suppress(FileNotFoundError):
                text = workspace.storage.read(address).decode(errors="replace")
            if not text and (tombstone := tombstones.find(workspace.storage, attempt.address)):
                text = "(it was withdrawn)" if tombstone.kind == "withdrawn" else ""
            found.append(
                {"step": call.name, "attempt": attempt.number, "uri": workspace.storage.uri(address), "text": text}
            )
    error = None if arguments.step else workspace.result(run).error
    if arguments.json:
        output.document({"id": run.id, "logs": found, "error": error})
        return
    for log in found:
        print(f"── {log['step']}, attempt {log['attempt']}")
        print(output.printable(log["text"]).rstrip() or "(nothing was printed)")
    if error:
        print(f"── the flow\n{output.printable(error).rstrip()}")


def cancel(arguments: argparse.Namespace) -> None:
    workspace = Workspace(patient=True)
    run = cancelling.cancel(workspace, workspace.index.run(arguments.run))
    if arguments.json:
        output.document(view(workspace, run))
    elif run.state == "cancelled":
        print(f"Run {run.id} is cancelled. Its checkpoints are kept: arno resume {run.id}")
    else:
        print(f"Run {run.id} had already ended: {run.state}")
