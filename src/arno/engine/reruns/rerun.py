"""Starting a run's flow from its record."""

import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from arno.catalog.calls import labelled_calls
from arno.catalog.naming import run_of
from arno.catalog.seen_libraries import seen_libraries
from arno.code import functions, snapshots
from arno.encoding import decode
from arno.engine.flow import flow as decorate
from arno.engine.keys.run_variables import as_recorded
from arno.engine.reruns import judging
from arno.engine.reruns.library_changes import LibraryChanges
from arno.engine.reruns.replay import Replay
from arno.engine.runs.launch_options import Launch, Overrides, launch
from arno.engine.runs.tracebacks import users_code
from arno.engine.workspace import Workspace
from arno.errors import Damaged, Refused
from arno.namespace import layout, withheld
from arno.namespace.history import Record, Result, Run, Start, numbered
from arno.patterns import Choice

T = TypeVar("T")
_MOST_REFUSALS = 10  # that are shown


class Rerun:
    """A rerun, whether the command or the deployment asks for it. Making one checks the record and computes nothing."""

    def __init__(self, workspace: Workspace, name: str, first: str | None, ignore: Sequence[str] = ()) -> None:
        """`first` is the step to start from, and `ignore` holds patterns of the files not to compare."""
        Choice(exclude=ignore).takes("")  # a pattern that cannot be read is refused before anything is computed
        self.ignore = ignore
        self.workspace = workspace
        self.earlier = run_of(workspace, name)
        self.start = workspace.start(self.earlier.id, trusted=True)
        self.options = launch_like(workspace, self.start)
        self.replay, self.records = _replay_of(workspace, self.earlier, first)
        self.options.replay = self.replay

    def run(self, execute: Callable[[Any, dict[str, Any]], T]) -> T:
        """Load the recorded flow, call `execute` with the flow and its parameters, and return what that returns."""
        with recorded_flow(self.workspace, self.options, self.start) as flow:
            launch.set(self.options)
            return execute(flow, {name: decode(value) for name, value in self.start.parameters.items()})

    def conclusion(self, tolerance: float) -> judging.RerunConclusion:
        """Compare the outputs of the rerun, which has ended, with the recorded ones.

        Refuse if a call could not be repeated and the flow carried on without it, since its result then shows nothing.
        """
        if causes := list(dict.fromkeys(map(str, self.replay.refusals))):
            if len(causes) > _MOST_REFUSALS:
                causes[_MOST_REFUSALS:] = [f"and {len(causes) - _MOST_REFUSALS} more: arno verify {self.earlier.id}"]
            raise Refused("\n".join(causes))
        is_command = self.start.flow == "exec" and "command_line" in self.start.parameters
        rerun = str(self.options.run_id)
        return judging.conclude(
            self.workspace, self.replay, rerun, tolerance=tolerance, ignore=self.ignore, is_command=is_command
        )

    def library_changes(self) -> LibraryChanges:
        """Compare what the calls of the rerun, which has ended, imported with what the recorded calls did."""
        recorded = numbered(self.replay.calls)
        records = {record.output: record for record in self.records}
        old_records = []
        new_outputs = []
        for use, call in numbered(self.workspace.index.calls(str(self.options.run_id))).items():
            old = recorded.get(use)
            if old and old.output and call.output and old.output != call.output:
                old_records.append(records[old.output.whole()])
                new_outputs.append(call.output)
        new_records = self.workspace.storage.each(self.workspace.record, new_outputs)
        return LibraryChanges.between(zip(old_records, new_records, strict=True))


def launch_like(workspace: Workspace, start: Start) -> Launch:
    """Return the options that a recorded run was started with. Where a named target is gone, the policy chooses."""
    on = {step: to for step, to in start.on.items() if to in workspace.site.targets}
    needs = {step: dict(fields) for step, fields in start.needs.items()}
    return Launch(
        site=workspace.site, overrides=Overrides(on, needs), recorded=start, restricts_calls=start.restricts_calls
    )


@contextmanager
def recorded_flow(workspace: Workspace, options: Launch, start: Start) -> Iterator[Any]:
    """Yield a run's flow, loaded from its snapshot, after changing to the folder that the run was started in.

    If that folder cannot be entered, the working folder stays as it is. It is not changed back afterwards. Within the
    block, environment variables have their recorded values and `options.code_folder` names the unpacked code. Refuse a
    run whose flow or parameters were not recorded.
    """
    if start.is_stand_in:
        raise Refused(f"Run {start.id} was killed before its first step, so nothing is lost. Start the flow again.")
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
            if not hasattr(flow, "body"):
                flow = decorate(flow)
            yield flow.with_options(name=start.flow)


def _replay_of(workspace: Workspace, run: Run, first: str | None) -> tuple[Replay, list[Record]]:
    """Return what a rerun takes from a run, and the records of the run's calls, all checked against signatures.

    `first` names the step to start from. Refuse a run that has not ended or that used withdrawn data, and raise Damaged
    if some calls are missing from the namespace.
    """
    storage = workspace.storage
    keyring = workspace.keyring
    if run.state == "running":
        raise Refused(f"Run {run.id} has not ended. See: arno resume {run.id}")
    withheld.now(storage).refuse_run(run.id)
    signed = (call for address in workspace.call_files(run.id) for call in workspace.calls_in(address, trusted=True))
    stored = {(call.key, call.occurrence): call for call in signed}
    if any((call.key, call.occurrence) not in stored for call in workspace.index.calls(run.id)):
        raise Damaged(f"Some calls of run {run.id} are missing from the namespace. See: arno verify {run.id}")
    calls = sorted(stored.values(), key=lambda call: (call.position, call.started))
    position = min(call.position for call, _ in labelled_calls(workspace, run.id, first)) if first else None
    address = layout.run_result(workspace.root(run.sensitivity), run.id)
    result = keyring.load(storage, address, Result) if run.state == "done" or storage.stat(address) else Result()
    if result.withdrawn:
        raise Refused(f"Run {run.id} used data that was withdrawn, so it cannot be run again.")
    records = [workspace.record(call.output, trusted=True) for call in calls if call.output]
    replay = Replay(
        run=run.id,
        calls=calls,
        pinned=list(result.sources),
        first=position,
        labels=dict(result.published),
        releases=dict(result.releases),
    )
    replay.libraries = seen_libraries(records)
    in_images = (record.spec for record in records if record.spec.image)
    replay.specs = list({(spec.step, spec.env, spec.allocation.target): spec for spec in in_images}.values())
    return replay, records
