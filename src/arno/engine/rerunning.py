"""Starting a run's flow from its record, and judging a rerun against the run that it repeats."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from arno import __version__
from arno.catalog.verdicts import Comparison, Verdict
from arno.code import functions, snapshots
from arno.engine import reuse
from arno.engine.active import Launch
from arno.engine.flows import flow as decorate
from arno.engine.replaying import Replay
from arno.engine.tracebacks import users_code
from arno.engine.workspace import Workspace
from arno.errors import Refused, choices
from arno.namespace import layout
from arno.namespace.history import Call, Record, Result, Run, Start, numbered


class Judgement(NamedTuple):
    step: str
    verdict: Verdict
    divergence: str | None


def launch_like(workspace: Workspace, start: Start) -> Launch:
    """A target that the run was sent to may be gone by now, and then the policy chooses."""
    on = {step: to for step, to in start.on.items() if to in workspace.site.targets}
    return Launch(on=on, needs={step: dict(fields) for step, fields in start.needs.items()}, recorded=start)


@contextmanager
def recorded_flow(workspace: Workspace, options: Launch, start: Start) -> Iterator[Any]:
    """A run's flow, from its snapshot, in the folder that the run was started in."""
    if not start.function or start.unrecorded:
        why = f"its parameter {start.unrecorded[0]} is not JSON" if start.unrecorded else "its flow was not recorded"
        raise Refused(f"Run {start.id} cannot be started from its record: {why}. Call the flow again instead.")
    with tempfile.TemporaryDirectory(prefix="arno-code-") as folder:
        options.code_folder = os.path.realpath(folder)
        if start.code:
            snapshots.unpack(workspace.storage, start.code, Path(options.code_folder))
        with suppress(OSError):
            os.chdir(start.folder)
        with users_code(f"The recorded code of run {start.id} cannot be imported"):
            flow = functions.load(start.function, start.code, Path(options.code_folder))
        yield (flow if hasattr(flow, "body") else decorate(flow)).with_options(name=start.flow)


def replay_of(workspace: Workspace, run: Run, first: str | None) -> tuple[Replay, list[Record]]:
    """Everything that the rerun relies on is checked against its signature here."""
    storage, root, load = workspace.storage, workspace.root("internal"), workspace.keyring.load
    if run.state == "running":
        raise Refused(f"Run {run.id} has not ended. See: arno resume {run.id}")
    calls = [load(storage, layout.call(root, run.id, c.key, c.occurrence), Call) for c in workspace.index.calls(run.id)]
    if first and first not in (names := {call.name for call in calls}):
        raise Refused(f"Run {run.id} has no step named {first}. {choices(first, names)}")
    address = layout.run_result(workspace.root(run.sensitivity), run.id)
    result = load(storage, address, Result) if run.state == "done" or storage.stat(address) else Result()
    if result.withdrawn:
        raise Refused(f"Run {run.id} used data that was withdrawn, so it cannot be run again.")
    records = [workspace.record(call.output, trusted=True) for call in calls if call.output]
    return Replay(run.id, calls, list(result.sources), first, dict(result.published), dict(result.releases)), records


def library_changes(
    workspace: Workspace, start: Start, records: list[Record], on: dict[str, str]
) -> list[dict[str, str]]:
    found = {("arno", start.libraries["arno"], __version__)}
    for record in records:
        if now := reuse.libraries_in(workspace, on.get(record.spec.step, record.attempt.target), record.attempt.env):
            found |= {(name, was, now.get(name, "none")) for name, was in record.outcome.libraries.items()}
    return [{"name": name, "recorded": was, "now": now} for name, was, now in sorted(found) if was != now]


def judge(workspace: Workspace, rerun: str, recorded: list[Call], tolerance: float) -> list[Judgement]:
    """One for each call of the rerun, and then one for each recorded call that it did not make."""
    comparison, before, found = Comparison(workspace.artifacts, tolerance), numbered(recorded), []
    for use, call in numbered(workspace.index.calls(rerun)).items():
        old = before.pop(use, None)
        if old and old.output and call.output:
            found.append(Judgement(call.name, *comparison.verdict(old.output, call.output)))
        elif old and old.state == call.state:  # a failure that the flow expects
            found.append(Judgement(call.name, "equivalent", None))
        else:
            was = old.state if old else "not called"
            found.append(Judgement(call.name, "different", f"it was {was}, and is {call.state}"))
    return found + [Judgement(name, "different", "the rerun did not call it") for name, _ in before]
