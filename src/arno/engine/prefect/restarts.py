"""Stopping `arno serve` without its jobs, and taking up at the next start what was left or missed."""

import os
import signal
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any
from uuid import UUID

from prefect.client.schemas.filters import FlowRunFilter
from prefect.client.schemas.sorting import FlowRunSort
from prefect.exceptions import ObjectNotFound
from prefect.states import Cancelled, Completed, Failed, Scheduled

from arno.catalog import schema
from arno.engine.prefect import server
from arno.engine.prefect.schedules import ScheduledCollection
from arno.engine.runs.cancel import cancel
from arno.engine.workspace import Workspace
from arno.namespace.history import Run
from arno.system import host

AWAITING = "AwaitingServe"
_FRESH = timedelta(hours=24)  # a run whose driver died before that is left to `arno resume`
_ENDINGS = {"done": Completed, "failed": Failed}


def _flow_runs(client: Any, deployments: Iterable[UUID], limit: int | None = None, **conditions: Any) -> list[Any]:
    """Return the flow runs of some deployments that meet some conditions, the latest first."""
    own: Any = {"any_": list(deployments)}
    chosen = FlowRunFilter(deployment_id=own, **conditions)
    return client.read_flow_runs(flow_run_filter=chosen, sort=FlowRunSort.EXPECTED_START_TIME_DESC, limit=limit)


def _put_back(client: Any, flow_run_id: UUID) -> None:
    """Schedule a flow run again, so that the next `arno serve` continues the run."""
    message = "arno serve was stopped. The run's jobs go on, and it continues when arno serve is started again."
    client.set_flow_run_state(flow_run_id, Scheduled(name=AWAITING, message=message), force=True)


def leave(client: Any, deployments: list[UUID], running: set[UUID]) -> int:
    """Kill this process's drivers, put their runs back to wait, and return how many runs that is.

    A run can be resumed from wherever its driver is killed. Workers and a private Prefect server have sessions of their
    own, and go on.
    """
    for pid in host.descendants(os.getpid()):
        with suppress(ProcessLookupError):
            if os.getsid(pid) == os.getsid(0):
                os.kill(pid, signal.SIGKILL)
    begun = _flow_runs(client, deployments, state={"type": {"any_": ["PENDING", "RUNNING"]}})
    left = [each for each in begun if each.id in running or each.state.is_pending()]
    for each in left:
        _put_back(client, each.id)
    return len(left)


def take_up(client: Any, workspace: Workspace, deployments: list[UUID]) -> list[str]:
    """Make Prefect and the catalog agree on the runs whose drivers are gone. Return the ids of those that go on.

    A run that was left waiting, or whose driver died within the last day, is scheduled again. One that was cancelled in
    Prefect is cancelled in the catalog too. Only the runs of `deployments` are touched.
    """
    index = workspace.index
    going_on: list[str] = []
    for run in index.runs(None, schema.runs.c.state == "running"):
        if run.prefect_id and run.prefect_server == server.name() and not index.is_alive(run.id):
            with suppress(ObjectNotFound):
                flow_run = client.read_flow_run(UUID(run.prefect_id))
                if flow_run.deployment_id in deployments and _goes_on(client, workspace, run, flow_run):
                    going_on.append(run.id)
    # End the waiting flow runs whose runs someone has cancelled or resumed in the meantime.
    for flow_run in _flow_runs(client, deployments, state={"name": {"any_": [AWAITING]}}):
        recent = index.runs(None, schema.runs.c.started >= flow_run.created.timestamp() - 86400)
        for run in recent:
            if str(flow_run.id) in (run.prefect_id, *run.earlier_prefect_ids) and run.id not in going_on:
                ending: Any = _ENDINGS.get(run.state, Cancelled)(message=f"See: arno show {run.id}")
                client.set_flow_run_state(flow_run.id, ending, force=True)
    return going_on


def _goes_on(client: Any, workspace: Workspace, run: Run, flow_run: Any) -> bool:
    """Put back or cancel a run whose driver is gone, as its state in Prefect asks, and tell whether it will go on."""
    state = flow_run.state
    if state.is_cancelling() or state.is_cancelled():
        cancel(workspace, run)
        client.set_flow_run_state(flow_run.id, Cancelled(message=f"To continue: arno resume {run.id}"), force=True)
        return False
    if state.name != AWAITING:
        if not (state.is_running() or state.is_crashed()) or datetime.now(UTC) - state.timestamp > _FRESH:
            return False
        _put_back(client, flow_run.id)
    if run.rerun_of:  # A rerun is not continued, but starts afresh.
        cancel(workspace, run)
    return True


def run_if_missed(client: Any, deployment_id: UUID, collection: ScheduledCollection) -> bool:
    """Schedule one run in place of all those that fell due while nothing was serving. Tell whether one was made.

    Prefect's own overdue firings are deleted. No run is made if none fell due, or if one is waiting or under way
    already.
    """
    now = datetime.now(UTC)
    deployment = client.read_deployment(deployment_id)
    past: dict[str, Any] = {"expected_start_time": {"before_": now}}
    while waiting := _flow_runs(client, [deployment_id], state={"name": {"any_": ["Scheduled", "Late"]}}, **past):
        firings = [each for each in waiting if each.auto_scheduled]
        if not firings:
            return False  # Someone has asked for a run already.
        for each in firings:
            client.delete_flow_run(each.id)
    unfinished = {"type": {"any_": ["SCHEDULED", "PENDING", "RUNNING"]}}
    if _flow_runs(client, [deployment_id], limit=1, state=unfinished, **past):
        return False
    last = _flow_runs(client, [deployment_id], limit=1, **past)
    since = last[0].expected_start_time + timedelta(seconds=1) if last else deployment.created
    due = collection.firings(since, count=1)
    if not (due and due[0] <= now):
        return False
    late: Any = Scheduled(
        scheduled_time=now, name="Late", message=f"It fell due at {due[0]}, when nothing was serving."
    )
    client.create_flow_run_from_deployment(deployment_id, state=late)
    return True
