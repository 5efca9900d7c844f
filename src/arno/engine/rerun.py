"""Starting a run's flow from its record, and judging a rerun against the run that it repeats."""

import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from arno.catalog.calls import labelled_calls
from arno.catalog.naming import run_of
from arno.catalog.verdicts import Comparison, Verdict
from arno.code import functions, snapshots
from arno.encoding import decode
from arno.engine import reuse
from arno.engine.flow import flow as decorate
from arno.engine.replay import Replay
from arno.engine.run import Launch, launch
from arno.engine.tracebacks import users_code
from arno.engine.variables import as_recorded
from arno.engine.workspace import Workspace
from arno.errors import Damaged, Refused
from arno.namespace import layout
from arno.namespace.history import Call, Record, Result, Run, Start, numbered
from arno.version import __version__

T = TypeVar("T")


class Judgement(NamedTuple):
    step: str
    verdict: Verdict
    divergence: str | None


class Rerun:
    """For the command and for the deployment alike. Making one checks the record, and computes nothing."""

    def __init__(self, workspace: Workspace, name: str, first: str | None) -> None:
        self.workspace, self.earlier = workspace, run_of(workspace, name)
        self.start = workspace.start(self.earlier.id, trusted=True)
        self.options = launch_like(workspace, self.start)
        self.replay, self.records = _replay_of(workspace, self.earlier, first)
        self.options.replay = self.replay

    def library_changes(self) -> list[dict[str, str]]:
        found = {("arno", self.start.libraries["arno"], __version__)}
        libraries_in = cache(partial(reuse.libraries_in, self.workspace))
        for record in (each for each in self.records if not each.spec.image):  # the others get the same again
            if now := libraries_in(self.options.on.get(record.spec.step, record.attempt.target), record.attempt.env):
                found |= {(name, was, now.get(name, "none")) for name, was in record.outcome.libraries.items()}
        return [{"name": name, "recorded": was, "now": now} for name, was, now in sorted(found) if was != now]

    def run(self, execute: Callable[[Any, dict[str, Any]], T]) -> T:
        """`execute` is given the recorded flow and its parameters."""
        with recorded_flow(self.workspace, self.options, self.start) as flow:
            launch.set(self.options)
            return execute(flow, {name: decode(value) for name, value in self.start.parameters.items()})

    def verdicts(self, tolerance: float) -> list[Judgement]:
        return _judge(self.workspace, str(self.options.run_id), self.replay.calls, tolerance)


def launch_like(workspace: Workspace, start: Start) -> Launch:
    """A target that the run was sent to may be gone by now, and then the policy chooses."""
    on = {step: to for step, to in start.on.items() if to in workspace.site.targets}
    return Launch(
        site=workspace.site, on=on, needs={step: dict(fields) for step, fields in start.needs.items()}, recorded=start
    )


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
        with as_recorded(start.variables, Path(options.code_folder), start.parameters):
            with users_code(f"The recorded code of run {start.id} cannot be imported"):
                flow = functions.load(start.function, start.code, Path(options.code_folder))
            yield (flow if hasattr(flow, "body") else decorate(flow)).with_options(name=start.flow)


def _replay_of(workspace: Workspace, run: Run, first: str | None) -> tuple[Replay, list[Record]]:
    """Everything that the rerun relies on is checked against its signature here."""
    storage, load = workspace.storage, workspace.keyring.load
    if run.state == "running":
        raise Refused(f"Run {run.id} has not ended. See: arno resume {run.id}")
    signed = (call for address in workspace.call_files(run.id) for call in workspace.calls_in(address, trusted=True))
    stored = {(call.key, call.occurrence): call for call in signed}
    if any((call.key, call.occurrence) not in stored for call in workspace.index.calls(run.id)):
        raise Damaged(f"Some calls of run {run.id} are missing from the namespace. See: arno verify {run.id}")
    calls = sorted(stored.values(), key=lambda call: (call.position, call.started))
    position = min(call.position for call, _ in labelled_calls(workspace, run.id, first)) if first else None
    address = layout.run_result(workspace.root(run.sensitivity), run.id)
    result = load(storage, address, Result) if run.state == "done" or storage.stat(address) else Result()
    if result.withdrawn:
        raise Refused(f"Run {run.id} used data that was withdrawn, so it cannot be run again.")
    records = [workspace.record(call.output, trusted=True) for call in calls if call.output]
    replay = Replay(run.id, calls, list(result.sources), position, dict(result.published), dict(result.releases))
    contained = (record.spec for record in records if record.spec.image)
    replay.specs = list({(spec.step, spec.env, spec.allocation.target): spec for spec in contained}.values())
    return replay, records


def _judge(workspace: Workspace, rerun: str, recorded: list[Call], tolerance: float) -> list[Judgement]:
    """One for each call of the rerun, and then one for each recorded call that it did not make."""
    comparison, before, found = Comparison(workspace.artifacts, tolerance), numbered(recorded), []
    for use, call in numbered(workspace.index.calls(rerun)).items():
        old = before.pop(use, None)
        if old and old.output and call.output:
            found.append(Judgement(call.title or call.name, *comparison.verdict(old.output, call.output)))
        elif old and old.state == call.state:  # a failure that the flow expects
            found.append(Judgement(call.title or call.name, "equivalent", None))
        else:
            was = old.state if old else "not called"
            found.append(Judgement(call.title or call.name, "different", f"it was {was}, and is {call.state}"))
    return found + [Judgement(name, "different", "the rerun did not call it") for name, _ in before]
