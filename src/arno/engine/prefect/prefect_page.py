"""A run's page in Prefect: its tasks, logs and tables. Nothing restricted may come here, and nothing here fails a run.

The scheduler runs the calls, so no Prefect task executes. Each is reported with the events of Prefect's own engine.
"""

import json
import logging
import re
import threading
from collections.abc import Iterable
from contextlib import nullcontext, suppress
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any, NamedTuple
from uuid import UUID, uuid4

from prefect.client.schemas.actions import ArtifactCreate, ArtifactUpdate
from prefect.client.schemas.objects import TaskRun, TaskRunResult
from prefect.context import FlowRunContext, TagsContext
from prefect.exceptions import Pause, TerminationSignal
from prefect.logging.loggers import flow_run_logger, get_logger
from prefect.states import Cancelled, Completed, Failed, Running, State
from prefect.utilities.engine import emit_task_run_state_change_event

from arno import errors
from arno.engine.futures import StepFuture, StepFutures
from arno.engine.prefect import flow_logs, forms, internals, pauses, server, summaries
from arno.engine.prefect.prefect_futures import PrefectStepFuture, PrefectStepFutures
from arno.engine.runs.page import WITHHELD, Page, Task, withheld_message
from arno.engine.runs.summary import Summary
from arno.namespace.history import Attempt, Decision
from arno.namespace.jobs import Progress
from arno.namespace.portals import REQUEST_KEY

MAX_ROWS = 400
AWAITING_TAG = "awaits approval"


class HeldParameters(NamedTuple):
    """What Prefect is told of a flow run only once the run is known not to be restricted."""

    flow_run: UUID
    parameters: dict[str, Any]
    name: str | None


class PrefectTask(Task):
    """A call, or a large map, that is shown as a task run in Prefect."""

    def __init__(self, page: "PrefectPage", name: str) -> None:
        super().__init__(page, name)
        self.page = page
        self.id = uuid4()
        self.tags = list(TagsContext.get().current_tags)
        context = FlowRunContext.get()  # This may be the context of a subflow.
        self.flow_run: Any = context.flow_run if context else page.flow_run
        self.started: Any = None
        self.after: list[Any] = []
        self.state: State[Any] | None = None  # The state that Prefect was last told of.
        self.percent: float | None = None
        self.bar: tuple[Any, float] | None = None  # The id of the progress bar's artifact, and the percentage shown.

    def start(self, after: Iterable[Task]) -> None:
        """Note the task's first start and the tasks that came before. The page's next `send` tells Prefect."""
        if not self.started:
            self.started = datetime.now(UTC)
            self.after = [task.id for task in after if isinstance(task, PrefectTask)]
            self.page.open_tasks[self] = None

    def end(self, error: BaseException | None) -> None:
        """Tell Prefect that the task has completed, or, given an error, has failed or was cancelled."""
        state: State[Any]
        if not error:
            # A large map, which has progress, may have reused results from many runs, so it names none.
            is_reused = self.computed_by and self.percent is None
            state = Completed(message=f"Reused from run {self.computed_by}." if is_reused else None)
        elif isinstance(error, errors.Cancelled):
            state = Cancelled(message=self.page.in_words(error))
        else:
            state = Failed(message=self.page.in_words(error))
        with self.page.lock:
            if not error and self.percent is not None:
                self.percent = 100.0
            self.report(state)
            if not self.bar:
                self.page.open_tasks.pop(self, None)

    def report(self, state: State[Any]) -> None:
        """Send Prefect the task's new state, by the event that Prefect's own engine would send. Errors are ignored."""
        with suppress(Exception):
            started: Any = self.started or state.timestamp
            task_run = TaskRun(
                id=self.id,
                name=self.name,
                task_key=f"arno-{self.name.partition(' ')[0].partition('[')[0]}",
                dynamic_key=str(self.id),
                flow_run_id=self.flow_run.id,
                tags=self.tags,
                task_inputs={"after": [TaskRunResult(id=each) for each in dict.fromkeys(self.after[:MAX_ROWS])]},
                run_count=1,
                expected_start_time=started,
                start_time=started,
            )
            if state.is_final():
                ended: Any = state.timestamp
                task_run.end_time = ended
                task_run.total_run_time = ended - started
            with self.page.context_of(self.flow_run):
                emit_task_run_state_change_event(task_run, self.state, state)
        self.state = state

    def say(self, text: str, level: int = logging.INFO) -> None:
        """Write a line to this task run's log in Prefect."""
        known: dict[str, Any] = {
            "task_run_id": str(self.id),
            "task_run_name": self.name,
            "task_name": self.name,
            "flow_run_id": str(self.flow_run.id),
            "flow_run_name": self.flow_run.name,
            "flow_name": self.page.name,
        }
        text = self.page.for_its_reader(text, level)
        get_logger("prefect.task_runs").log(level, "%s", text, extra=known | flow_logs.ARNOS_OWN)

    def progress(self, progress: Progress) -> None:
        """Note the percentage done, which the page's next `send` shows as a progress bar."""
        if progress.total:
            self.percent = min(100.0, 100 * progress.done / progress.total)

    def reused(self, attempt: Attempt) -> None:
        """Note that a result was reused, and add a row to the placement table for the task's first such result."""
        if not self.computed_by:
            row = {"Step": self.name, "Target": attempt.target, "Why": f"reused from run {attempt.run}"}
            self.page.add_placement([row])
        super().reused(attempt)

    def placed(self, decision: Decision, name: str) -> None:
        """Show the chosen target in the log and as a task run, and each target's verdict in the placement table."""
        super().placed(decision, name)
        chosen, *others = sorted(decision.considered, key=lambda verdict: verdict.target != decision.target)
        rows = [{"Step": name, "Target": chosen.target, "Why": chosen.reason}]
        rows += [{"Step": "", "Target": f"not {verdict.target}", "Why": verdict.reason} for verdict in others]
        self.page.add_placement(rows)
        placement = PrefectTask(self.page, f"place {name}")
        placement.flow_run = self.flow_run
        placement.report(Completed(message=f"{decision.target}: {decision.reason}"))

    def failed(self, failures: dict[int, BaseException]) -> None:
        """Log the items of a large map that have failed, and add each to the page's table of failures."""
        super().failed(failures)
        rows = [
            {"Step": getattr(error, "label", None) or self.name, "Item": item, "Error": str(error).partition("\n")[0]}
            for item, error in sorted(failures.items())
        ]
        self.page.add("failures", f"The failed calls of Arno run {self.page.run_id}", rows)

    def send_bar(self, client: Any) -> None:
        """Create the task's progress bar in Prefect, or update it if the percentage has changed."""
        if self.percent is not None and not self.bar:
            place: dict[str, Any] = {"flow_run_id": self.flow_run.id, "task_run_id": self.id}
            bar = ArtifactCreate(type="progress", description=self.name, data=self.percent, **place)
            self.bar = client.create_artifact(bar).id, self.percent
        elif self.percent is not None and self.bar and self.bar[1] != self.percent:
            self.bar = self.bar[0], self.percent
            client.update_artifact(self.bar[0], ArtifactUpdate(data=self.bar[1]))


class PrefectPage(Page):
    """The page of one Prefect flow run. It must be made within that flow run's context."""

    def __init__(self, outer: "PrefectPage | None" = None) -> None:
        """`outer` is the page of the run, if this is the page of one of its subflows."""
        super().__init__()
        flow_logs.guard()
        self.outer = outer
        self.withheld: list[HeldParameters] = []  # of this flow run and of its subflows
        context: Any = FlowRunContext.get()
        self.context = context
        self.flow_run = context.flow_run
        self.contexts = {self.flow_run.id: context}
        self.name = context.flow.name
        self.run_id = ""
        self.project = ""
        self.title = self.flow_run.name
        summaries.ended.discard(str(self.flow_run.id))  # A flow with retries may have ended once before.
        self.identity = {"prefect_id": str(self.flow_run.id), "prefect_server": server.name()}
        # Prefect's server has one password for everyone, so it cannot say who asked for a deployment's run.
        self.served = bool(self.flow_run.deployment_id)
        asked = re.fullmatch(f"{REQUEST_KEY}([0-9a-f]{{12}})", self.flow_run.idempotency_key or "")
        self.request = (asked[1], str(self.flow_run.deployment_id)) if asked else None
        self.parameters = self.flow_run.parameters
        self.is_repeated = self.flow_run.run_count > 1
        self.shows_parameters = self.served and WITHHELD not in self.parameters.values()
        # After Retry or Resume, the page still has the name that Arno gave it for the earlier run.
        is_made_up = forms.is_random_name(self.title) or forms.is_name_from_id(self.title, self.name)
        was_typed = self.served and not self.flow_run.auto_scheduled and not is_made_up
        self.chosen_name = self.title.strip() if was_typed else None
        self.is_nested = bool(self.flow_run.parent_task_run_id)
        self.tags = set(self.flow_run.tags) - {AWAITING_TAG}  # A driver that was killed may have left that tag.
        self.open_tasks: dict[PrefectTask, None] = {}
        self.tables: dict[str, tuple[str, list[dict[str, Any]]]] = {}
        self.sent: dict[str, tuple[Any, int]] = {}  # each table's artifact, and how many rows it has
        self.lock = threading.Lock()
        self.sending = threading.Lock()

    def open(self, run_id: str, project: str, name: str | None = None) -> None:
        """Tie the page to an Arno run, and choose the title that the next `send` gives the flow run."""
        self.run_id = run_id
        self.project = project
        self.title = self.chosen_name or name or f"{self.name}-{run_id}"

    def describe(self, parameters: dict[str, Any], name: str | None, is_name_fixed: bool) -> None:
        """Give the page its flow's parameters and the run's name.

        Unless Prefect shows the parameters already, they are held back until the run ends, and so is a name that is
        made from them. `is_name_fixed` says that the name is the same for every run, and so reveals nothing.
        """
        if name and (self.shows_parameters or is_name_fixed):
            self.title = self.chosen_name = name
        elif name:
            self.pending_name = name
        if not self.shows_parameters and (parameters or self.pending_name):
            (self.outer or self).withheld.append(HeldParameters(self.flow_run.id, parameters, self.pending_name))

    def _reveal(self) -> None:
        """Show the parameters and the names that were held back, now that the run has ended and is not restricted."""
        self.title = self.flow_run.name = self.pending_name or self.title
        flow_logs.release(self.held_records)
        for each in self.withheld:
            with suppress(Exception):
                self.context.client.update_flow_run(each.flow_run, parameters=each.parameters, name=each.name)

    def in_words(self, error: BaseException) -> str:
        """Return the message that the page may show for an error."""
        if self.withholds(error) or (self.outer and self.outer.withholds(error)):
            return withheld_message(error, (self.outer or self).run_id)
        if isinstance(error, errors.Refused):
            return forms.naming_fields(str(error)[:5000], self.context.flow.fn)
        message = str(error) if isinstance(error, errors.ArnoError) else f"{type(error).__name__}: {error}"
        return message[:5000]

    def for_its_reader(self, text: str, level: int) -> str:
        """Return a line of the log, in which a warning names fields and not flags if the run came from a form."""
        return forms.naming_fields(text, self.context.flow.fn) if self.served and level == logging.WARNING else text

    def close(self, error: BaseException | None, is_subflow: bool = False) -> State[Any] | None:
        """Show the run's summary. If there is an error, return the state to end in, and otherwise None.

        The state that Prefect would make of the error would bury its message. A run that is not restricted also gets
        the parameters and log lines that were held back. With `is_subflow`, neither those nor the summary are shown.
        """
        is_cancel = bool(error and self.is_stop(error)) or isinstance(error, errors.Cancelled)
        if not error:
            message = ""
        elif is_cancel:
            message = "The run was cancelled."
        else:
            message = self.in_words(error)
        summary = self.summary or Summary(message)
        is_paused = isinstance(error, Pause) or internals.is_suspension_requested(self.context)
        is_held = is_paused and is_cancel and self.served
        if is_held:
            summary = replace(summary, headline=pauses.message(self.run_id or self.title))
        if is_cancel:
            message = summary.headline
        elif isinstance(error, errors.Refused):
            summary = replace(summary, headline=message)
        attention = tuple(forms.naming_fields(line, self.context.flow.fn) for line in summary.attention)
        lines = tuple(forms.naming_fields(line, self.context.flow.fn) for line in summary.lines)
        summary = replace(summary, lines=lines if self.served else summary.lines, attention=attention)
        if error and not is_cancel:
            level = logging.ERROR
        elif error or attention:
            level = logging.WARNING
        else:
            level = logging.INFO
        self.send()
        if not is_subflow:
            if not self.served:  # Prefect would not let such a run end while it is shown as paused.
                self._undo_a_pause_in_name_only()
            if self.summary and not self.is_restricted:
                self._reveal()
            summaries.show(self.context, summary, level, self.project)
            if self.notifies and not error:
                summaries.notify(self.flow_run, summary)
        summaries.ended.add(str(self.flow_run.id))
        ending: State[Any] | None = None
        if is_cancel:  # Prefect raises the state's `data` in its event loop, which a KeyboardInterrupt would end.
            ending = Cancelled(message=message, data=errors.Cancelled(message))
        elif error:
            ending = Failed(message=message, data=error)
        if is_held:
            pauses.hold(self.context.client, self.flow_run, message)
        elif is_paused:
            pauses.override(self.context.client, self.flow_run, ending or Completed())
        return ending

    def context_of(self, flow_run: Any) -> Any:
        """Return a context manager within which events are sent as those of `flow_run`."""
        context = self.contexts[flow_run.id]
        return nullcontext() if FlowRunContext.get() is context else context.model_copy()

    def task(self, name: str) -> Task:
        """Return a new task for a call, and remember the context of the flow or subflow that makes the call."""
        context = FlowRunContext.get()
        if context and context.flow_run:
            self.contexts.setdefault(context.flow_run.id, context)
        return PrefectTask(self, name)

    def future(self, task: Task) -> StepFuture:
        """Return a new future for a call, which Prefect accepts as the future of `task`."""
        assert isinstance(task, PrefectTask)
        return PrefectStepFuture(task.id)

    def futures(self, futures: Iterable[StepFuture]) -> StepFutures:
        """Gather the futures of a map into a list that Prefect accepts too."""
        return PrefectStepFutures(futures)

    def say(self, text: str, level: int = logging.INFO) -> None:
        """Write a line to the flow run's log in Prefect."""
        text = self.for_its_reader(text, level)
        flow_run_logger(self.flow_run, self.context.flow).log(level, "%s", text, extra=flow_logs.ARNOS_OWN)

    def trace(self, traceback: str) -> None:
        """Write a traceback to the flow run's log in Prefect, marked so that the terminal leaves the traceback out."""
        flow_run_logger(self.flow_run, self.context.flow).error("%s", traceback, extra={"is_shown_by_command": True})

    def awaits_approval(self, is_waiting: bool) -> None:
        """Tag the flow run while it waits, which its page and the list of runs then show."""
        self.tags = self.tags | {AWAITING_TAG} if is_waiting else self.tags - {AWAITING_TAG}
        self.send()

    def add(self, key: str, description: str, rows: list[dict[str, Any]]) -> None:
        """Add rows to the table `key`, up to `MAX_ROWS` in all. The next `send` passes them on to Prefect."""
        known = self.tables.setdefault(key, (description, []))[1]
        known += rows[: MAX_ROWS - len(known)]

    def add_placement(self, rows: list[dict[str, Any]]) -> None:
        """Add rows to the table that shows where the run's steps went."""
        self.add("placement", f"Where the steps of Arno run {self.run_id} went", rows)

    def scored(self, label: str, scores: Any) -> None:
        """Add scores to the page's table, a row for each system. Ignore anything but a dict that has entries."""
        if not isinstance(scores, dict) or not scores:
            return
        nested = all(isinstance(each, dict) for each in scores.values())
        rows = [{"System": name, **each} for name, each in scores.items()] if nested else [scores]
        shown = [
            {column: f"{score:.4f}" if isinstance(score, float) else str(score) for column, score in row.items()}
            for row in rows
        ]
        self.add("scores", f"The scores of {label}", shown)

    def send(self) -> None:
        """Send Prefect the changes to the title, tags, tasks, bars and tables. An error only ends the sending."""
        client = self.context.client
        with self.sending, suppress(Exception):
            if self.title != self.flow_run.name:
                client.update_flow_run(self.flow_run.id, name=self.title)
                self.flow_run.name = self.title
            if (tags := self.tags) != set(self.flow_run.tags):
                client.update_flow_run(self.flow_run.id, tags=sorted(tags))
                self.flow_run.tags = sorted(tags)
            for task in list(self.open_tasks):  # one that ends within a moment is never shown as running
                with self.lock:
                    if not task.state:
                        task.report(Running(timestamp=task.started))
                has_ended = task.state and task.state.is_final()
                task.send_bar(client)
                if has_ended:
                    self.open_tasks.pop(task, None)
            for key, (description, growing_rows) in list(self.tables.items()):
                artifact, count = self.sent.get(key, (None, 0))
                rows = list(growing_rows)
                if count == len(rows):
                    continue
                if artifact:
                    client.update_artifact(artifact, ArtifactUpdate(data=json.dumps(rows)))
                else:
                    fields: Any = {"type": "table", "description": description, "data": json.dumps(rows)}
                    artifact = client.create_artifact(
                        ArtifactCreate(key=key, flow_run_id=self.flow_run.id, **fields)
                    ).id
                self.sent[key] = artifact, len(rows)

    def is_cancelled(self) -> bool:
        """Ask Prefect whether the flow run has been cancelled or paused. Return False if the server is away.

        A pause that could not be resumed is undone, with a warning.
        """
        if internals.is_suspension_requested(self.context):
            return True
        state = self._undo_a_pause_in_name_only()
        return bool(state and (state.is_cancelling() or state.is_cancelled()))

    def _undo_a_pause_in_name_only(self) -> State[Any] | None:
        """Undo a pause that stops nothing. Return the flow run's state as it was found, or None if Prefect is away."""
        with suppress(Exception):
            flow_run = self.context.client.read_flow_run(self.flow_run.id)
            if pauses.is_in_name_only(flow_run):
                pauses.undo(self.context.client, flow_run)
                self.say(pauses.CANNOT_PAUSE, logging.WARNING)
            return flow_run.state
        return None

    def is_stop(self, error: BaseException) -> bool:
        """Tell whether an exception stands for Ctrl-C, a signal to terminate or a pause."""
        return isinstance(error, KeyboardInterrupt | TerminationSignal | Pause)
