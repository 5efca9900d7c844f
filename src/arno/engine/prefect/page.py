"""A run's page in Prefect: its tasks, logs and tables. Nothing restricted may come here, and nothing here fails a run.

The scheduler runs the calls, so no Prefect task executes. Each is reported with the events of Prefect's own engine.
"""

import json
import logging
import threading
from collections.abc import Iterable
from contextlib import nullcontext, suppress
from datetime import UTC, datetime
from typing import Any
from uuid import uuid4

from prefect import get_client
from prefect.client.schemas.actions import ArtifactCreate, ArtifactUpdate
from prefect.client.schemas.objects import TaskRun, TaskRunResult
from prefect.context import FlowRunContext, TagsContext
from prefect.exceptions import TerminationSignal
from prefect.logging.loggers import flow_run_logger, get_logger
from prefect.states import Cancelled, Completed, Failed, Running, State
from prefect.utilities.engine import emit_task_run_state_change_event

from arno import errors
from arno.engine.futures import StepFuture, StepFutures
from arno.engine.page import Page, Task
from arno.engine.prefect import server
from arno.engine.prefect.futures import PrefectStepFuture, PrefectStepFutures
from arno.namespace.history import Decision
from arno.namespace.jobs import Progress

MAX_ROWS = 400
_cancelled: set[Any] = set()


class PrefectTask(Task):
    def __init__(self, page: "PrefectPage", name: str) -> None:
        super().__init__(name)
        self.page, self.id, self.tags = page, uuid4(), list(TagsContext.get().current_tags)
        context = FlowRunContext.get()  # which may be a subflow's
        self.flow_run: Any = context.flow_run if context else page.flow_run
        self.started: Any = None
        self.after: list[Any] = []
        self.state: State[Any] | None = None  # as Prefect was last told
        self.percent: float | None = None
        self.bar: tuple[Any, float] | None = None  # its artifact, and what that shows
        self.was_reused = False

    def start(self, after: Iterable[Task]) -> None:
        if not self.started:
            self.started, self.after = datetime.now(UTC), [task.id for task in after if isinstance(task, PrefectTask)]
            self.page.open_tasks[self] = None

    def end(self, error: BaseException | None) -> None:
        message = f"{type(error).__name__}: {error}"[:5000]
        with self.page.lock:
            self.report(
                Completed()
                if not error
                else Cancelled()
                if isinstance(error, errors.Cancelled)
                else Failed(message=message)
            )
            if not self.bar:
                self.page.open_tasks.pop(self, None)

    def report(self, state: State[Any]) -> None:
        with suppress(Exception):
            started: Any = self.started or state.timestamp
            task_run = TaskRun(
                id=self.id,
                name=self.name,
                task_key=f"arno-{self.name.partition(' ')[0]}",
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
                task_run.end_time, task_run.total_run_time = ended, ended - started
            with self.page.context_of(self.flow_run):
                emit_task_run_state_change_event(task_run, self.state, state)
        self.state = state

    def say(self, text: str, level: int = logging.INFO) -> None:
        known: dict[str, Any] = {"task_run_id": str(self.id), "task_run_name": self.name, "task_name": self.name}
        known |= {
            "flow_run_id": str(self.flow_run.id),
            "flow_run_name": self.flow_run.name,
            "flow_name": self.page.name,
        }
        get_logger("prefect.task_runs").log(level, "%s", text, extra=known)

    def progress(self, progress: Progress) -> None:
        if progress.total:
            self.percent = min(100.0, 100 * progress.done / progress.total)

    def placed(self, decision: Decision, reused: bool = False) -> None:
        if reused:
            if not self.was_reused:
                self.page.add_placement(
                    [{"Step": self.name, "Target": decision.target, "Why": "reused from an earlier run"}]
                )
            self.was_reused = True
            return
        super().placed(decision)
        chosen, *others = sorted(decision.considered, key=lambda verdict: verdict.target != decision.target)
        rows = [{"Step": self.name, "Target": chosen.target, "Why": chosen.reason}]
        self.page.add_placement(rows + [{"Step": "", "Target": f"not {v.target}", "Why": v.reason} for v in others])
        placement = PrefectTask(self.page, f"place {self.name}")
        placement.flow_run = self.flow_run
        placement.report(Completed(message=f"{decision.target}: {decision.reason}"))

    def failed(self, failures: dict[int, BaseException]) -> None:
        super().failed(failures)
        rows = [{"Step": self.name, "Item": n, "Error": str(failures[n]).partition("\n")[0]} for n in sorted(failures)]
        self.page.add("failures", f"The failed calls of Arno run {self.page.run_id}", rows)

    def send_bar(self, client: Any) -> None:
        if self.percent is not None and not self.bar:
            place: dict[str, Any] = {"flow_run_id": self.flow_run.id, "task_run_id": self.id}
            bar = ArtifactCreate(type="progress", description=self.name, data=self.percent, **place)
            self.bar = client.create_artifact(bar).id, self.percent
        elif self.percent is not None and self.bar and self.bar[1] != self.percent:
            self.bar = self.bar[0], self.percent
            client.update_artifact(self.bar[0], ArtifactUpdate(data=self.bar[1]))


class PrefectPage(Page):
    """Made within a flow run."""

    def __init__(self, most_calls: int | None = None) -> None:
        super().__init__()
        context: Any = FlowRunContext.get()
        self.context, self.flow_run, self.most_calls = context, context.flow_run, most_calls
        self.contexts = {self.flow_run.id: context}
        self.name, self.run_id = context.flow.name, ""
        self.identity = {"prefect_id": str(self.flow_run.id), "prefect_server": server.name()}
        # Prefect's server has one password for everyone, so it cannot say who asked for a deployment's run.
        self.served = bool(self.flow_run.deployment_id)
        self.open_tasks: dict[PrefectTask, None] = {}
        self.tables: dict[str, tuple[str, list[dict[str, Any]]]] = {}
        self.sent: dict[str, tuple[Any, int]] = {}  # each table's artifact, and how many rows it has
        self.named, self.lock, self.sending = False, threading.Lock(), threading.Lock()

    def open(self, run_id: str) -> None:
        self.run_id = run_id

    def context_of(self, flow_run: Any) -> Any:
        """An event belongs to the flow run in whose context it is sent."""
        return (
            nullcontext() if FlowRunContext.get() is (context := self.contexts[flow_run.id]) else context.model_copy()
        )

    def task(self, name: str) -> Task:
        if (context := FlowRunContext.get()) and context.flow_run:
            self.contexts.setdefault(context.flow_run.id, context)
        return PrefectTask(self, name)

    def future(self, task: Task) -> StepFuture:
        assert isinstance(task, PrefectTask)
        return PrefectStepFuture(task.id)

    def futures(self, futures: Iterable[StepFuture]) -> StepFutures:
        return PrefectStepFutures(futures)

    def say(self, text: str, level: int = logging.INFO) -> None:
        flow_run_logger(self.flow_run, self.context.flow).log(level, "%s", text)

    def add(self, key: str, description: str, rows: list[dict[str, Any]]) -> None:
        known = self.tables.setdefault(key, (description, []))[1]
        known += rows[: MAX_ROWS - len(known)]

    def add_placement(self, rows: list[dict[str, Any]]) -> None:
        self.add("placement", f"Where the steps of Arno run {self.run_id} went", rows)

    def scored(self, label: str, scores: Any) -> None:
        if not isinstance(scores, dict) or not scores:
            return
        nested = all(isinstance(each, dict) for each in scores.values())
        rows = [{"System": name, **each} for name, each in scores.items()] if nested else [scores]
        shown = [{k: f"{v:.4f}" if isinstance(v, float) else str(v) for k, v in row.items()} for row in rows]
        self.add("scores", f"The scores of {label}", shown)

    def send(self) -> None:
        client = self.context.client
        with self.sending, suppress(Exception):
            if not self.named and not self.context.flow.flow_run_name:
                client.update_flow_run(self.flow_run.id, name=f"{self.name}-{self.run_id}")
            self.named = True
            for task in list(self.open_tasks):  # one that ends within a moment is never shown as running
                with self.lock:
                    if not task.state:
                        task.report(Running(timestamp=task.started))
                has_ended = task.state and task.state.is_final()
                task.send_bar(client)
                if has_ended:
                    self.open_tasks.pop(task, None)
            for key, (description, rows) in list(self.tables.items()):
                artifact, count = self.sent.get(key, (None, 0))
                if count == len(rows := list(rows)):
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
        with suppress(Exception):  # the server may be away
            state = self.context.client.read_flow_run(self.flow_run.id).state
            return state.is_cancelling() or state.is_cancelled()
        return False

    def is_stop(self, error: BaseException) -> bool:
        return isinstance(error, KeyboardInterrupt | TerminationSignal)

    def mark_cancelled(self) -> None:
        """Now, which ends Prefect's own `Cancelling`, and again once the flow has raised."""
        _cancelled.add(self.flow_run.id)
        restate_if_cancelled(None, self.flow_run, None)


def restate_if_cancelled(flow: Any, flow_run: Any, state: Any) -> None:
    """A hook. Prefect ends a flow that raises as failed or crashed, even if a cancel is why."""
    if flow_run.id in _cancelled:
        with suppress(Exception), get_client(sync_client=True) as client:
            client.set_flow_run_state(flow_run.id, Cancelled(), force=True)
