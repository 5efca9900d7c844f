"""The Prefect flow that `@flow` gives."""

import functools
import inspect
import json
import logging
import math
import os
import secrets
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any

from prefect import Flow, settings
from prefect.context import FlowRunContext
from prefect.exceptions import ParameterTypeError, Pause, TerminationSignal
from prefect.logging.handlers import APILogHandler
from prefect.utilities.callables import get_call_parameters, parameters_to_args_kwargs
from pydantic import ValidationError

from arno.code import functions
from arno.encoding import too_deep
from arno.engine.prefect import forms, internals, requests, server
from arno.engine.prefect.prefect_page import PrefectPage
from arno.engine.runs import detaching, interrupts, overrides, recording
from arno.engine.runs.active_run import current
from arno.engine.runs.launch_options import Asker, Launch, launch
from arno.engine.runs.page import WITHHELD
from arno.errors import ArnoError, Refused, is_disk_full
from arno.namespace.portals import REQUEST_KEY
from arno.site.site_file import Site
from arno.system import host
from arno.values import explain, show_size

MAX_PARAMETER_DEPTH = 100  # Prefect walks them with several frames for each level
STOPS = (KeyboardInterrupt, TerminationSignal)
current_page: ContextVar[PrefectPage] = ContextVar("page")
_held_stops: ContextVar[list[BaseException]] = ContextVar("stops")


class ArnoFlow(Flow[Any, Any]):
    """A Prefect flow that carries out its body as a recorded run of Arno's."""

    body: Callable[..., Any]
    options: dict[str, Any]

    @classmethod
    def wrapping(cls, body: Callable[..., Any], options: dict[str, Any]) -> "ArnoFlow":
        """Make the flow that runs `body` with Prefect's `options`. Refuse a coroutine function or a generator."""
        if inspect.iscoroutinefunction(body) or inspect.isgeneratorfunction(body):
            raise Refused("@flow takes a plain function. Use .submit and .map to run steps at the same time.")
        most_calls = internals.most_workers(options.get("task_runner"), unlimited=sys.maxsize)

        checks = options.get("validate_parameters", True)  # Prefect's own check would word the refusal itself.

        def conduct(page: PrefectPage, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            page.most_calls = most_calls if most_calls < sys.maxsize else None
            return recording.conduct(body, args, kwargs, page)

        # Results may be restricted, and so may a name that is made from the parameters.
        own: dict[str, Any] = {"persist_result": False, "validate_parameters": False, "flow_run_name": None}
        function = _on_a_page(body, conduct, checks)
        if "PREFECT__FLOW_RUN_ID" in os.environ:  # this process was started for a deployment's run
            _take_overrides(function)
        flow = cls(function, **options | own)
        flow.body, flow.options = body, options
        return flow

    def with_options(self, **options: Any) -> "ArnoFlow":
        """Return a new flow with the same body and hooks, changed by each given option that is not None."""
        super().with_options(**options)  # which refuses what it does not know
        hooks = {
            name: list(getattr(self, f"{name}_hooks"))
            for name in ("on_completion", "on_failure", "on_cancellation", "on_crashed", "on_running")
        }
        given = {name: value for name, value in options.items() if value is not None}
        return self.wrapping(self.body, self.options | hooks | given)

    def _require_small(self, parameters: dict[str, Any]) -> None:
        """Refuse parameters that are too large or too deep, before Prefect walks, sends and quotes them whole."""
        most = settings.get_current_settings().server.api.max_parameter_size or math.inf
        size = 0
        for name, given in parameters.items():
            unseen = [(given, 0)]
            while unseen and size <= most:
                value, depth = unseen.pop()
                if isinstance(value, dict | list | tuple | set):
                    if depth >= MAX_PARAMETER_DEPTH:
                        raise too_deep(f"The parameter {name}", MAX_PARAMETER_DEPTH)
                    size += 2 + len(value)
                    if size <= most:
                        inner = [*value, *value.values()] if isinstance(value, dict) else value
                        unseen += ((each, depth + 1) for each in inner)
                else:
                    size += len(value) if isinstance(value, str | bytes) else 1
        if size > most or len(json.dumps(self.as_json(parameters), separators=(",", ":"))) > most:
            raise Refused(
                f"The parameters of flow {self.name} are over {show_size(most)}, which is Prefect's limit. "
                "Save the data to a file, pass its path, and read it with source()."
            )

    def serialize_parameters(self, parameters: dict[str, Any]) -> dict[str, Any]:
        """Return the parameters with every value withheld, for Prefect to store as a run begins.

        Nobody knows yet whether the run will touch restricted data.
        """
        return dict.fromkeys(parameters, WITHHELD)

    def run_name(self, parameters: dict[str, Any]) -> tuple[str | None, bool]:
        """Return the name that the option `flow_run_name` gives a run, and whether all runs would get the same."""
        naming = self.options.get("flow_run_name")
        if callable(naming):
            return str(naming()), False
        name = naming and naming.format(**parameters)
        return name, name == naming

    def as_json(self, parameters: dict[str, Any]) -> dict[str, Any]:
        """Return the parameters as JSON values, with nothing withheld."""
        with suppress(TypeError, ValueError):  # Prefect's own way imports FastAPI, which takes a third of a second.
            return json.loads(json.dumps(parameters, allow_nan=False))
        return super().serialize_parameters(parameters)

    def detach(self, **parameters: Any) -> str:
        """Hand a run to this flow's deployment for the project, and give the address of its page."""
        _, url = self.hand_over(parameters, Asker())
        return url

    def hand_over(self, parameters: dict[str, Any], asker: Asker) -> tuple[str, str]:
        """Ask this flow's deployment for a run. Return the id that the run will have, and the address of its page."""
        site = Site.load()
        parameters = dict(parameters)
        self._require_small(parameters)
        changes: dict[str, Any] = {}
        for override in forms.OVERRIDES:
            if given := parameters.pop(override, None):
                changes[override] = given
        try:
            inspect.signature(self.body).bind(**parameters)
            checked = self.as_json(_checked(self, parameters))
        except TypeError as error:
            raise Refused(f"Flow {self.name} cannot take these parameters: {error}") from None
        name = f"{self.name}/{site.project}"
        request_id = secrets.token_hex(6)
        vouch = functools.partial(detaching.vouch, site, asker, request_id, name)
        outage_seconds = site.policy.outage_minutes * 60
        url, is_served = requests.start(name, checked | changes, REQUEST_KEY + request_id, vouch, outage_seconds)
        if not is_served:
            logging.getLogger("arno").warning("Nothing is serving %s now, so the run will wait.", name)
        return request_id, url

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if functions.importing:
            raise functions.FlowCalled
        with suppress(TypeError):  # Prefect says what is wrong with the call
            given = {name: value for name, value in kwargs.items() if name not in ("return_state", "wait_for")}
            self._require_small(inspect.signature(self.body).bind(*args, **given).arguments)
        if FlowRunContext.get():
            with _passing_on_stops():
                return super().__call__(*args, **kwargs)
        options = launch.get()
        site = (options.site if options else None) or Site.load()
        try:
            with (
                interrupts.counting(),
                server.connected(site.policy.outage_minutes * 60, site=site),
                _passing_on_stops(),
            ):
                return super().__call__(*args, **kwargs)
        except ParameterTypeError as error:
            raise Refused(str(error)) from None
        except ArnoError as error:
            raise error.with_traceback(None) from None  # the frames are Prefect's and Arno's, and say nothing
        except OSError as error:
            raise _plainly(error) from None
        except TerminationSignal as stop:
            if not options:  # a program that is told to end does so, now that its run is cancelled
                APILogHandler().flush()
                signal.raise_signal(stop.signal)
            raise


@contextmanager
def _passing_on_stops() -> Iterator[None]:
    """Hold Ctrl-C or TERM back from Prefect, which would call it a crash, and raise it once the run has ended."""
    stops: list[BaseException] = []
    token = _held_stops.set(stops)
    try:
        yield
    finally:
        _held_stops.reset(token)
        if stops:
            raise stops[0] from None


def unrecorded(body: Callable[..., Any]) -> Flow[Any, Any]:
    """Return a Prefect flow that is not itself a run of Arno's, but starts one. Its page is in `current_page`."""
    carry_out = _on_a_page(body, lambda page, args, kwargs: body(*args, **kwargs), checks=True)
    return Flow(carry_out, persist_result=False, validate_parameters=False)


def _on_a_page(body: Callable[..., Any], work: Callable[..., Any], checks: bool) -> Callable[..., Any]:
    """Return the function that Prefect runs, which calls `work` with a page for the flow run.

    Prefect's `serve` pickles the function with the globals that it names, so it names only `_carry_out`. With `checks`,
    the parameters are validated first.
    """

    @functools.wraps(body)
    def carry_out(*args: Any, **kwargs: Any) -> Any:
        return _carry_out(body, work, checks, args, kwargs)

    return carry_out


def _carry_out(
    body: Callable[..., Any], work: Callable[..., Any], checks: bool, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    """Make the flow run's page, settle the parameters, call `work`, and return its result.

    After any error but a timeout, return a state in place of raising. Prefect raises the error from that state. With
    `checks`, the parameters are validated. Those that were withheld from Prefect always are.
    """
    run = current.get()
    is_subflow = run is not None
    page = PrefectPage(run.page if run and isinstance(run.page, PrefectPage) else None)
    token = current_page.set(page)
    try:
        if page.served and not page.shows_parameters:
            withheld = detaching.withheld_parameters(Site.load(), page)
            page.parameters = page.parameters | withheld
            args = ()
            kwargs = page.parameters.copy()
        on, needs = (filter(str.strip, kwargs.pop(name, None) or ()) for name in forms.OVERRIDES)
        if page.served and not is_subflow and not launch.get():
            launch.set(overrides.apply(Launch(), Site.load(), on, needs))
        if checks or (page.served and not page.shows_parameters):
            given = get_call_parameters(body, args, kwargs, apply_defaults=False)
            args, kwargs = parameters_to_args_kwargs(body, _checked(page.context.flow, given))
        flow = page.context.flow
        if isinstance(flow, ArnoFlow):
            parameters = get_call_parameters(body, args, kwargs)
            shown = page.parameters if page.served else flow.as_json(parameters)
            page.describe(shown, *flow.run_name(parameters))
        result = work(page, args, kwargs)
    except (TimeoutError, Pause) as error:  # Prefect has a state of its own for each.
        page.close(error, is_subflow)
        raise
    except (Exception, *STOPS) as error:
        if isinstance(error, STOPS):
            _held_stops.get([]).append(error)
        with interrupts.ignoring_term():
            return page.close(_plainly(error), is_subflow)
    finally:
        current_page.reset(token)
    page.close(None, is_subflow)
    return result


def _take_overrides(function: Any) -> None:
    """Add the form's override fields to a function's signature, since Prefect passes only the parameters in that."""
    signature = inspect.signature(function)
    kind = inspect.Parameter.KEYWORD_ONLY
    added = [inspect.Parameter(name, kind, default=None, annotation=Any) for name in forms.OVERRIDES]
    parameters = sorted([*signature.parameters.values(), *added], key=lambda parameter: parameter.kind)
    function.__signature__ = signature.replace(parameters=parameters)
    function.__annotations__ = function.__annotations__ | dict.fromkeys(forms.OVERRIDES, Any)


def _checked(flow: Flow[Any, Any], parameters: dict[str, Any]) -> dict[str, Any]:
    """Return the parameters as Prefect validates them, without the overrides, or refuse them in Arno's words."""
    try:
        checked = flow.validate_parameters(parameters)
        return {name: value for name, value in checked.items() if name not in forms.OVERRIDES}
    except ParameterTypeError as error:
        faults = explain(error.__context__) if isinstance(error.__context__, ValidationError) else error
        raise Refused(f"Flow {flow.name} cannot take its parameter {faults}.") from None


def _plainly(error: BaseException) -> BaseException:
    """Return an error that explains a full disk, if that is the cause, and otherwise the same error."""
    return ArnoError(host.no_space(error)) if isinstance(error, OSError) and is_disk_full(error) else error


# Prefect's validation would log a refusal again, with every parameter, on the terminal.
logging.getLogger("prefect.flows").addFilter(lambda record: record.funcName != "validate_parameters")
