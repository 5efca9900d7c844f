"""The decorator `@flow`. In a worker this module imports no Prefect, so a step's module may define flows too."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn, ParamSpec, TypeVar, overload

from arno.code import functions
from arno.errors import Refused
from arno.worker import job

if TYPE_CHECKING:
    from prefect import Flow

P = ParamSpec("P")
R = TypeVar("R")


class InertFlow:
    """What `@flow` returns in a worker. It lets the flow's module be imported, and refuses to be called."""

    def __init__(self, body: Callable[..., Any]) -> None:
        functools.update_wrapper(self, body)

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        if functions.importing:
            raise functions.FlowCalled
        raise Refused("A flow cannot be started from within a step.")

    def with_options(self, **options: Any) -> "InertFlow":
        """Return this flow unchanged, so that a module that calls Prefect's `with_options` imports in a worker."""
        return self

    def __getattr__(self, name: str) -> Any:
        if name.startswith("on_"):  # Prefect's hooks, used as decorators
            return lambda hook: hook
        if name in ("serve", "deploy", "to_deployment"):
            return self
        raise AttributeError(name)


@overload
def flow(body: Callable[P, R], /) -> "Flow[P, R]": ...
@overload
def flow(**options: Any) -> Callable[[Callable[P, R]], "Flow[P, R]"]: ...
def flow(body: Any = None, /, **options: Any) -> Any:
    """Make a function a Prefect flow whose runs Arno records. The options are those of `prefect.flow`.

    The function's return value, made of JSON and Refs, is the run's result. A flow that another flow calls is part of
    the caller's run. `.detach(**parameters)` hands a run to the flow's deployment, and returns the address of the run's
    page.

    ```python
    @flow
    def survey(file: str) -> int:
        return count(source(file)).value  # `count` is a step
    ```
    """
    if body is None:
        return lambda body: flow(body, **options)
    if job.in_worker:
        return InertFlow(body)
    from arno.engine.prefect.prefect_flow import ArnoFlow

    return ArnoFlow.wrapping(body, options)
