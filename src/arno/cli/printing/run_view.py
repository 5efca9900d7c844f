"""A run as `--json` gives it, and as the terminal shows it."""

import json
from collections import Counter, defaultdict
from contextlib import suppress
from operator import itemgetter
from typing import Any

from arno.catalog import run_texts, schema
from arno.catalog.archive import Archive
from arno.catalog.calls import labels_of
from arno.catalog.database import BATCH
from arno.cli.printing import output
from arno.cli.printing.results import print_result
from arno.encoding import decode
from arno.errors import Damaged, some
from arno.namespace import withheld
from arno.namespace.history import Attempt, Call, Run
from arno.namespace.layout import AttemptFolder
from arno.text import printable, titled
from arno.values import counted, show_size

MOST_ROWS = 20  # a step with more calls is shown as one row
_OF_CALL = ("name", "target", "key", "generation", "sensitivity", "error", "started", "ended")
_NOT_OF_ATTEMPT = {"format", "project", "key", "generation", "address", "step", "shape", "decision", "sealed_by"}


def summary(archive: Archive, run: Run) -> dict[str, Any]:
    """Return a run's own fields with its present state. The error of a run that was withdrawn is hidden."""
    found = run.model_dump(exclude={"format", "reads"}) | {"state": archive.index.state(run)}
    found["awaits"] = run.awaits if found["state"] == "running" else None
    if run.error and withheld.now(archive.storage).covers_run(run.id):
        found["error"] = "withdrawn"
    return found


def view(archive: Archive, run: Run) -> dict[str, Any]:
    """Return a run with its result, calls and attempts, as strict JSON data. Refuse a run that is being withdrawn.

    The parameters are left out if the run's start is damaged. The catalog's rows are used as they are, without building
    a model for each, since there may be tens of thousands.
    """
    withheld.now(archive.storage).refuse_run(run.id)
    result = archive.result(run)
    found = summary(archive, run) | {"result": decode(result.value), "note": run_texts.note_of(archive, run)}
    found |= {"summary": result.summary, "attention": result.attention, "published": list(result.published.values())}
    with suppress(Damaged):
        start = archive.start(run.id, clearance="restricted")
        found |= {"parameters": {name: decode(value) for name, value in start.parameters.items()}, "git": start.git}
    return output.plain(found) | {"steps": steps_of(archive, run, gone=found["state"] == "interrupted")}


def steps_of(archive: Archive, run: Run, gone: bool = False) -> list[dict[str, Any]]:
    """Return the view of each of a run's calls. If the run's driver is `gone`, the targets are asked about its jobs."""
    calls = sorted(archive.index.documents(Call, schema.calls.c.run == run.id), key=itemgetter("position", "started"))
    labels = {} if all(call.get("title") for call in calls) else labels_of(archive, run.id)
    shared: dict[str, Any] = {}
    steps = []
    while calls:  # A batch at a time, so that a large run is not in memory twice.
        batch = calls[:BATCH]
        del calls[:BATCH]
        attempts = _attempts_of(archive, batch, gone, shared)
        for call in batch:
            if labels:
                call["title"] = labels.get((call["key"], call["occurrence"]), call["name"])
            steps.append(_step(archive, call, attempts[call["key"], call["generation"]], gone))
    return steps


def _attempts_of(
    archive: Archive, calls: list[dict[str, Any]], gone: bool, shared: dict[str, Any]
) -> defaultdict[tuple[str, int], list[dict[str, Any]]]:
    """Return the attempts of some calls, by key and generation.

    Equal needs and decisions are kept once, in `shared`.
    """
    wanted = {(call["key"], call["generation"]) for call in calls}
    of_keys = archive.index.documents(Attempt, schema.attempts.c.key.in_({key for key, _ in wanted}))
    stored = [attempt for attempt in of_keys if (attempt["key"], attempt["generation"]) in wanted]
    if gone:
        _bring_up_to_date(archive, [attempt for attempt in stored if attempt["state"] == "live"])
    attempts = defaultdict(list)
    for attempt in sorted(stored, key=itemgetter("number")):
        for name in ("needs", "decision"):
            attempt[name] = shared.setdefault(repr(attempt[name]), attempt[name])
        attempts[attempt["key"], attempt["generation"]].append(attempt)
    return attempts


def _bring_up_to_date(archive: Archive, attempts: list[dict[str, Any]]) -> None:
    """Give each attempt that the catalog calls live the state and the detail that its target and its worker report."""
    from arno.engine.runs import left_jobs
    from arno.engine.workspace import Workspace

    parsed = [Attempt.parse(attempt, "The catalog") for attempt in attempts]
    for attempt, standing in zip(attempts, left_jobs.ask_targets(Workspace(archive.site), parsed), strict=True):
        attempt.update(standing._asdict())


def _step(archive: Archive, call: dict[str, Any], attempts: list[dict[str, Any]], gone: bool) -> dict[str, Any]:
    """Return the view of one call. `gone` means that the run was interrupted, so no call is still running."""
    made = call["output"]
    shown_output = made and {
        "uri": archive.storage.uri(AttemptFolder(made["address"]).out),
        "digest": made["digest"],
        "sensitivity": call["sensitivity"],
    }
    return {
        **{name: call[name] for name in _OF_CALL},
        "item": call.get("item"),
        "label": call["title"],
        "state": "interrupted" if gone and call["state"] == "running" else call["state"],
        "output": shown_output,
        "decision": attempts[-1]["decision"] if attempts else None,
        "attempts": [_attempt(archive, attempt) for attempt in attempts],
    }


def _attempt(archive: Archive, attempt: dict[str, Any]) -> dict[str, Any]:
    """Return the view of one attempt, with URIs for its log and its checkpoints."""
    uri = archive.storage.uri
    notes = [
        {name: value for name, value in note.items() if name != "address"} | {"uri": uri(note["address"])}
        for note in attempt["checkpoints"]
    ]
    shown = {name: value for name, value in attempt.items() if name not in _NOT_OF_ATTEMPT}
    return shown | {"log": uri(AttemptFolder(attempt["address"]).log), "checkpoints": notes}


def print_run(run: dict[str, Any], brief: bool = False) -> None:
    """Print a run as `view` gives it. `brief` leaves out the start, the parameters, the attempts and the error."""
    name = printable(titled(run["id"], run["name"]))
    took = output.took(run["started"], run["ended"])
    print(f"\nRun {name} of {run['flow']}: {run['state']}  {took}".rstrip())
    if not brief:
        print(f"Started {output.when(run['started'])} by {run['user']}, in project {run['project']}")
        if run["note"]:
            print(printable(f"Note: {run['note']}"))
        parameters = run.get("parameters", {})
        if is_command(run):
            print(printable(f"Command: {parameters['command_line']}\n"))
        else:
            print(f"Parameters: {json.dumps(parameters, ensure_ascii=False):.2000}\n")
    groups = grouped(run["steps"])
    if rows := [_row(steps, brief) for steps in groups]:
        columns = 5 if any(row[4] for row in rows) else 4
        output.table(("Step", "State", "Target", "Time", "Why")[:columns], [row[:columns] for row in rows])
    if not brief:
        for steps in groups:
            if len(steps) == 1:
                _print_attempts(steps[0])
            else:
                _print_failures(steps, run["id"])
    if (run["result"] is not None and not is_command(run)) or run["summary"]:
        print()
        print_result(run, brief)
    if run["published"] and not run["rerun_of"]:
        print(f"For the report: arno show {run['published'][-1]} --html")
    if run["error"] and not brief:
        print(f"\n{printable(run['error'])}")
    if run["awaits"]:
        print(printable(f"\n{run['awaits']}"))
    if run["state"] == "interrupted":
        print(f"\nIts driver has gone. To keep what its jobs have done, and go on: arno resume {run['id']}")


def is_command(run: dict[str, Any]) -> bool:
    """Tell whether `arno exec` made the run."""
    return run["flow"] == "exec" and "command_line" in run.get("parameters", {})


def grouped(steps: list[dict[str, Any]]) -> list[list[dict[str, Any]]]:
    """Group calls into the rows of a table: one for each call, or one for a step with over `MOST_ROWS` calls."""
    counts = Counter(step["name"] for step in steps)
    groups: dict[str | int, list[dict[str, Any]]] = defaultdict(list)
    for number, step in enumerate(steps):
        has_many_calls = counts[step["name"]] > MOST_ROWS
        groups[step["name"] if has_many_calls else number].append(step)
    return list(groups.values())


def title(steps: list[dict[str, Any]]) -> str:
    """Return the heading of a group of calls: the label of a single call, or else the step's name."""
    return steps[0]["label" if len(steps) == 1 else "name"]


def tally(steps: list[dict[str, Any]], field: str) -> str:
    """Count the values of a field in a group of calls, as in "30 done, 2 failed".

    The value of a single call, or a target that is the only one, is given without a count.
    """
    counts = Counter(step[field] for step in steps if step[field])
    if len(steps) == 1 or (field == "target" and len(counts) == 1):
        return next(iter(counts), "")
    return ", ".join(f"{count:,} {value}" for value, count in counts.most_common())


def _row(steps: list[dict[str, Any]], brief: bool) -> tuple[str, ...]:
    """Return the cells Step, State, Target, Time and Why for a group of calls."""
    ends = [step["ended"] for step in steps]
    took = output.took(min(step["started"] for step in steps), None if None in ends else max(ends))
    decision = next((step["decision"] for step in steps if step["decision"]), {"considered": ()})
    why = next((each["reason"] for each in decision["considered"] if each["target"] == decision["target"]), "")
    if all(step["state"] == "reused" and step["attempts"] for step in steps):
        why = f"computed by run {some(dict.fromkeys(step['attempts'][-1]['run'] for step in steps), 3)}"
    elif left := [step for step in steps if step["state"] == "interrupted" and step["attempts"]]:
        details = Counter(step["attempts"][-1]["detail"] or step["attempts"][-1]["state"] for step in left)
        why = "; ".join(text if len(steps) == 1 else f"for {count:,}, {text}" for text, count in details.items())
    elif brief and len(decision["considered"]) == 1:  # there was no choice to explain
        why = ""
    return title(steps), tally(steps, "state"), tally(steps, "target"), took, why


def _print_failures(steps: list[dict[str, Any]], run_id: str) -> None:
    """Print how many calls and jobs a step with many calls had, and the errors of the first that failed."""
    name = steps[0]["name"]
    failed = [(number, step) for number, step in enumerate(steps) if step["state"] == "failed"]
    jobs = {attempt["job"] for step in steps for attempt in step["attempts"] if attempt["run"] == run_id}
    print(printable(f"\n{name}: {len(steps):,} calls in {counted(len(jobs), 'job')}. For each: arno table {run_id}"))
    for number, step in failed[:MOST_ROWS]:
        error = str(step["error"]).partition("\n")[0]
        print(printable(f"  item {number if step['item'] is None else step['item']}: {error}"))
    if len(failed) > MOST_ROWS:
        print(f"  and {len(failed) - MOST_ROWS:,} more failed")
    if failed:
        print(f"  For what they printed: arno logs {run_id} --failed")


def _print_attempts(step: dict[str, Any]) -> None:
    """Print where one call's output is, and then each attempt with its checkpoints."""
    print(printable(f"\n{step['label']}: {step['output']['uri'] if step['output'] else 'no output'}"))
    for attempt in step["attempts"]:
        facts = [
            attempt["state"],
            output.took(attempt["started"], attempt["ended"]),
            attempt["nodes"] and f"host {','.join(attempt['nodes'])}",
            attempt["span"],
            attempt["peak_memory"] and f"peak {show_size(attempt['peak_memory'])}",
            attempt["peak_gpu_memory"] and f"{show_size(attempt['peak_gpu_memory'])} on a GPU",
            attempt["detail"],
        ]
        print(printable(f"  attempt {attempt['number']} on {attempt['target']}: {', '.join(filter(None, facts))}"))
        for note in attempt["checkpoints"]:
            what = counted(note["number"], "shard") if note["kind"] == "shards" else str(note["number"])
            print(f"    checkpoint {what}: {show_size(note['size'])}, {output.when(note['created'])}")
