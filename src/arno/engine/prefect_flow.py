"""The Prefect flow that `@flow` gives."""

import functools
import inspect
import json
import logging
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from prefect import Flow, get_client
from prefect.context import FlowRunContext
from prefect.exceptions import ObjectNotFound, ParameterTypeError
from prefect.task_runners import ThreadPoolTaskRunner

from arno.code import functions
from arno.engine import active, notices, runs, server
from arno.errors import ArnoError, Refused
from arno.site import Site

MAX_IN_FLIGHT = 64


class ArnoFlow(Flow[Any, Any]):
    body: Callable[..., Any]

    @classmethod
    def wrapping(cls, body: Callable[..., Any], options: dict[str, Any]) -> "ArnoFlow":
        if inspect.iscoroutinefunction(body) or inspect.isgeneratorfunction(body):
            raise Refused("@flow takes a plain function. Use .submit and .map to run steps at the same time.")

        @functools.wraps(body)
        def recorded(*args: Any, **kwargs: Any) -> Any:
            return runs.conduct(body, args, kwargs)

        # Results may be restricted, so Prefect is never to store them.
        defaults: dict[str, Any] = {"task_runner": ThreadPoolTaskRunner(max_workers=MAX_IN_FLIGHT)}
        flow = cls(recorded, **{**defaults, **options, "persist_result": False})
        flow.body = body
        flow.on_failure(notices.restate_if_cancelled)
        flow.on_crashed(notices.restate_if_cancelled)
        return flow

    def with_options(self, **options: Any) -> "ArnoFlow":
        flow: Any = super().with_options(**options)
        flow.__class__, flow.body = ArnoFlow, self.body
        return flow

    def serialize_parameters(self, parameters: dict[str, Any]) -> dict[str, Any]:
        with suppress(TypeError, ValueError):  # Prefect's own way imports FastAPI, which is a third of a second
            return json.loads(json.dumps(parameters, allow_nan=False))
        return super().serialize_parameters(parameters)

    def detach(self, **parameters: Any) -> str:
        """Hand a run to this flow's deployment for the project, and give the address of its page."""
        site = Site.load()
        try:
            inspect.signature(self.body).bind(**parameters)
            checked = self.serialize_parameters(self.validate_parameters(parameters))
        except (TypeError, ParameterTypeError) as error:
            raise Refused(f"Flow {self.name} cannot take these parameters: {error}") from None
        with server.connected(0), get_client(sync_client=True) as client:
            try:
                deployment = client.read_deployment_by_name(name := f"{self.name}/{site.project}")
            except ObjectNotFound:
                raise Refused(
                    f"Prefect has no deployment {name}. On a machine that stays up, run: arno serve"
                ) from None
            if deployment.status != "READY":
                logging.getLogger("arno").warning("Nothing is serving %s now, so the run will wait.", name)
            started = client.create_flow_run_from_deployment(deployment.id, parameters=checked)
            return f"{server.ui_url()}/runs/flow-run/{started.id}"

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if functions.importing:
            raise functions.FlowCalled
        if FlowRunContext.get():
            return super().__call__(*args, **kwargs)
        try:
            with server.connected(Site.load().policy.outage_minutes * 60):
                return super().__call__(*args, **kwargs)
        except ParameterTypeError as error:
            raise Refused(str(error)) from None
        except ArnoError as error:
            raise error.with_traceback(None) from None  # the frames are Prefect's and Arno's, and say nothing


def _without_traceback(record: logging.LogRecord) -> bool:
    if record.exc_info and isinstance(record.exc_info[1], ArnoError):
        record.exc_info = None
    return True


def _worth_saying(record: logging.LogRecord) -> bool:
    """Arno says how each of its steps ended."""
    return not (record.msg == "Finished in state Completed()" and active.current.get())


for _name in ("prefect.flow_runs", "prefect.task_runs"):
    logging.getLogger(_name).addFilter(_without_traceback)
logging.getLogger("prefect.task_runs").addFilter(_worth_saying)
