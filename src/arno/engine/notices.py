"""What a run tells people, through Prefect's logs and artifacts. Nothing restricted may come here."""

import logging
import time
from contextlib import suppress
from typing import Any

from prefect import get_client, get_run_logger
from prefect.context import FlowRunContext
from prefect.exceptions import MissingContextError
from prefect.states import Cancelled

from arno.namespace.jobs import Progress


def _logger() -> Any:
    try:
        return get_run_logger()
    except MissingContextError:
        return logging.getLogger("arno")


def say(text: str) -> None:
    _logger().info("%s", text)


def warn(text: str) -> None:
    _logger().warning("%s", text)


class ProgressArtifact:
    """A bar on the step's page in Prefect. It is made only for steps that take a while, and may fail unnoticed."""

    def __init__(self, step: str) -> None:
        self.step, self.updated = step, time.monotonic()
        self.id: Any = None

    def show(self, progress: Progress, last: bool = False) -> None:
        if not progress.total or not (time.monotonic() - self.updated > 2 or (last and self.id)):
            return
        from prefect.artifacts import create_progress_artifact, update_progress_artifact

        percent = min(100.0, 100 * progress.done / progress.total)
        with suppress(Exception):
            if self.id:
                update_progress_artifact(self.id, percent)
            else:
                self.id = create_progress_artifact(percent, description=self.step)
        self.updated = time.monotonic()


def cancelled_in_prefect(context: Any) -> bool:
    with suppress(Exception):  # the server may be away
        state = context.client.read_flow_run(context.flow_run.id).state
        return state.is_cancelling() or state.is_cancelled()
    return False


_cancelled: set[Any] = set()


def mark_cancelled() -> None:
    """Now, which ends Prefect's own `Cancelling`, and again once the flow has raised."""
    if (context := FlowRunContext.get()) and context.flow_run:
        _cancelled.add(context.flow_run.id)
        restate_if_cancelled(context.flow, context.flow_run, None)


def restate_if_cancelled(flow: Any, flow_run: Any, state: Any) -> None:
    """A hook. Prefect ends a flow that raises as failed or crashed, even if a cancel is why."""
    if flow_run.id in _cancelled:
        with suppress(Exception), get_client(sync_client=True) as client:
            client.set_flow_run_state(flow_run.id, Cancelled(), force=True)
