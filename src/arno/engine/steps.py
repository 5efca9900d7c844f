"""`@step`. Workers import this too, so Prefect is imported only when a step is called."""

import functools
import inspect
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, fields, replace
from types import FunctionType
from typing import TYPE_CHECKING, Any, overload

from arno.errors import Refused, choices
from arno.needs import Needs
from arno.ref import Ref
from arno.worker import job
from arno.worker.body import takes_context

if TYPE_CHECKING:
    from arno.engine.futures import StepFuture, StepFutures

Files = Iterable[str | os.PathLike[str]] | str | os.PathLike[str]


@dataclass(frozen=True)
class Options:
    name: str
    needs: Needs | Callable[..., Needs] | None = None
    files: Files = ()
    env: str = "default"
    version: str | int | None = None
    reuse: bool = True
    retries: int = 0
    on: str | None = None
    id: str | None = None


class Step:
    """A function that runs on a target and gives a Ref."""

    def __init__(self, body: Callable[..., Any], options: Options) -> None:
        if not isinstance(inspect.unwrap(body), FunctionType) or inspect.iscoroutinefunction(body):
            raise Refused("@step takes a plain function, defined with def.")
        if not (options.needs is None or isinstance(options.needs, Needs) or callable(options.needs)):
            raise Refused(f"needs of step {options.name} must be a Needs, or a function that gives one.")
        if options.id is not None and (options.version is None or not isinstance(options.id, str) or not options.id):
            raise Refused(f"The id of step {options.name} must be a text, as in 'lab.train', and go with a version.")
        functools.update_wrapper(self, body, updated=())
        files = [options.files] if isinstance(options.files, str | os.PathLike) else options.files
        self.files = tuple(os.fspath(file) for file in files)
        self.body, self.options, self.name = body, replace(options, files=self.files), options.name
        self.version = None if options.version is None else str(options.version)
        signature = inspect.signature(body)
        self.signature = signature.replace(parameters=list(signature.parameters.values())[takes_context(signature) :])

    def __repr__(self) -> str:
        return f"<step {self.name}{self.signature}>"

    def with_options(self, **changes: Any) -> "Step":
        """The same step with other arguments of `@step`, or with `on=TARGET`."""
        known = [field.name for field in fields(Options)]
        if unknown := changes.keys() - known:
            raise Refused(f"A step has no option {(name := unknown.pop())}. {choices(name, known)}")
        return Step(self.body, replace(self.options, **changes))

    def __call__(self, /, *args: Any, wait_for: Any = None, **kwargs: Any) -> Ref:
        return self._driver().call(self, self.bind(args, kwargs), wait_for)

    def submit(self, /, *args: Any, wait_for: Any = None, **kwargs: Any) -> "StepFuture":
        """Start the step and go on. The future may be passed to other steps, and `.result()` gives the Ref."""
        return self._driver().submit(self, self.bind(args, kwargs), wait_for)

    def map(self, /, *args: Any, wait_for: Any = None, **kwargs: Any) -> "StepFutures":
        """Submit one call for each item of the iterable arguments. Wrap an iterable in `unmapped` to pass it whole."""
        return self._driver().map_(self, args, kwargs, wait_for)

    def bind(self, args: Iterable[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        try:
            bound = self.signature.bind(*args, **kwargs)
        except TypeError as error:
            raise Refused(f"Step {self.name}{self.signature} cannot take these arguments: {error}") from None
        bound.apply_defaults()
        return dict(bound.arguments)

    def needs_for(self, arguments: dict[str, Any]) -> Needs:
        """A function of the arguments may name just those that it wants."""
        needs = self.options.needs
        if needs is None or isinstance(needs, Needs):
            return needs or Needs()
        wanted = inspect.signature(needs).parameters.values()
        named = [p.name for p in wanted if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
        if len(named) == len(wanted) and set(named) <= arguments.keys():
            answer = needs(**{name: arguments[name] for name in named})
        elif any(p.kind == p.VAR_KEYWORD for p in wanted) and set(named) <= arguments.keys():
            answer = needs(**arguments)
        else:
            bound = inspect.BoundArguments(self.signature, arguments)
            answer = needs(*bound.args, **bound.kwargs)
        if not isinstance(answer, Needs):
            raise Refused(f"The needs function of step {self.name} gave a {type(answer).__name__}, not a Needs.")
        return answer

    def _driver(self) -> Any:
        if job.in_worker:
            raise Refused(
                f"Step {self.name} was called within a step. Call it from the flow, or share a plain function."
            )
        from arno.engine import futures

        return futures


@overload
def step(body: Callable[..., Any], /) -> Step: ...
@overload
def step(
    *,
    needs: Needs | Callable[..., Needs] | None = None,
    files: Files = (),
    env: str = "default",
    version: str | int | None = None,
    reuse: bool = True,
    retries: int = 0,
    name: str | None = None,
    id: str | None = None,
) -> Callable[[Callable[..., Any]], Step]: ...
def step(body: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Make a function a step. docs/steps.md describes the options."""

    def decorate(body: Callable[..., Any]) -> Step:
        plain = Step(body, Options(name=getattr(body, "__name__", "step")))
        return plain.with_options(**{key: value for key, value in options.items() if value is not None})

    return decorate if body is None else decorate(body)
