"""The Prefect flow that `@flow` gives."""

import functools
import inspect
import json
import logging
import math
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from prefect import Flow, get_client, settings
from prefect.context import FlowRunContext
from prefect.exceptions import ObjectNotFound, ParameterTypeError, TerminationSignal

from arno import host
from arno.code import functions
from arno.encoding import too_deep
from arno.engine import interrupts, recording
from arno.engine.prefect import server
from arno.engine.prefect.page import PrefectPage, restate_if_cancelled
from arno.engine.run import launch
from arno.errors import ArnoError, Refused, is_disk_full
from arno.site import Site
from arno.values import show_size

MAX_PARAMETER_DEPTH = 100  # Prefect walks them with several frames for each level
STOPS = (KeyboardInterrupt, TerminationSignal)


class ArnoFlow(Flow[Any, Any]):
    body: Callable[..., Any]
    options: dict[str, Any]

    @classmethod
    def wrapping(cls, body: Callable[..., Any], options: dict[str, Any]) -> "ArnoFlow":
        if inspect.iscoroutinefunction(body) or inspect.isgeneratorfunction(body):
            raise Refused("@flow takes a plain function. Use .submit and .map to run steps at the same time.")
        most_calls = getattr(options.get("task_runner"), "_max_workers", sys.maxsize)

        @functools.wraps(body)
        def recorded(*args: Any, **kwargs: Any) -> Any:
            return recording.conduct(body, args, kwargs, PrefectPage(most_calls if most_calls < sys.maxsize else None))

        unstored: dict[str, Any] = options | {"persist_result": False}  # results may be restricted
        flow = cls(recorded, **unstored)
        flow.body, flow.options = body, options
        flow.on_failure(restate_if_cancelled)
        flow.on_crashed(restate_if_cancelled)
        return flow

    def with_options(self, **options: Any) -> "ArnoFlow":
        super().with_options(**options)  # which refuses what it does not know
        hooks = {
            name: [hook for hook in getattr(self, f"{name}_hooks") if hook is not restate_if_cancelled]
            for name in ("on_completion", "on_failure", "on_cancellation", "on_crashed", "on_running")
        }
        given = {name: value for name, value in options.items() if value is not None}
        return self.wrapping(self.body, self.options | hooks | given)

    def _require_small(self, parameters: dict[str, Any]) -> None:
        """Before Prefect walks them, sends them, and quotes them whole in its refusal."""
        most, size = settings.get_current_settings().server.api.max_parameter_size or math.inf, 0
        for name, given in parameters.items():
            unseen = [(given, 0)]
            while unseen and size <= most:
                value, depth = unseen.pop()
                if isinstance(value, dict | list | tuple | set):
                    if depth >= MAX_PARAMETER_DEPTH:
                        raise too_deep(f"The parameter {name}", MAX_PARAMETER_DEPTH)
                    size += 2 + len(value)
                    inner = [*value, *value.values()] if isinstance(value, dict) and size <= most else value
                    unseen += ((each, depth + 1) for each in (inner if size <= most else ()))
                else:
                    size += len(value) if isinstance(value, str | bytes) else 1
        if size > most or len(json.dumps(self.serialize_parameters(parameters), separators=(",", ":"))) > most:
            raise Refused(
                f"The parameters of flow {self.name} are over {show_size(most)}, which is Prefect's limit. "
                "Save the data to a file, pass its path, and read it with source()."
            )

    def serialize_parameters(self, parameters: dict[str, Any]) -> dict[str, Any]:
        with suppress(TypeError, ValueError):  # Prefect's own way imports FastAPI, which is a third of a second
            return json.loads(json.dumps(parameters, allow_nan=False))
        return super().serialize_parameters(parameters)

    def detach(self, **parameters: Any) -> str:
        """Hand a run to this flow's deployment for the project, and give the address of its page."""
        site = Site.load()
        self._require_small(parameters)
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
        with suppress(TypeError):  # Prefect says what is wrong with the call
            given = {name: value for name, value in kwargs.items() if name not in ("return_state", "wait_for")}
            self._require_small(inspect.signature(self.body).bind(*args, **given).arguments)
        if FlowRunContext.get():
            return super().__call__(*args, **kwargs)
        site = (options.site if (options := launch.get()) else None) or Site.load()
        try:
            with interrupts.counting(), server.connected(site.policy.outage_minutes * 60):
                return super().__call__(*args, **kwargs)
        except ParameterTypeError as error:
            raise Refused(str(error)) from None
        except ArnoError as error:
            raise error.with_traceback(None) from None  # the frames are Prefect's and Arno's, and say nothing
        except OSError as error:
            if not is_disk_full(error):
                raise
            raise ArnoError(host.no_space(error)) from None


def unrecorded(body: Callable[..., Any]) -> Flow[Any, Any]:
    """A Prefect flow that is no run of Arno's, but starts one."""
    return Flow(body, persist_result=False)


def _without_traceback(record: logging.LogRecord) -> bool:
    if record.exc_info and (isinstance(error := record.exc_info[1], ArnoError) or (error and is_disk_full(error))):
        record.exc_info = None
    return True


logging.getLogger("prefect.flow_runs").addFilter(_without_traceback)
