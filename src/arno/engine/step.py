"""The decorator `@step`. Workers import this module too, so it knows a run only through the protocol `Caller`."""

import functools
import inspect
import math
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, fields, replace
from types import FunctionType
from typing import Any, Protocol, overload

from arno.engine.futures import StepFuture, StepFutures, Whole
from arno.engine.keys import floats
from arno.errors import Refused, choices
from arno.needs import Needs
from arno.ref import Ref
from arno.text import titled
from arno.worker import job
from arno.worker.data_values import annotated_types
from arno.worker.step_process import takes_context

Files = Iterable[str | os.PathLike[str]] | str | os.PathLike[str]


@dataclass(frozen=True)
class Options:
    """The options of one step, as `@step` and `Step.with_options` set them."""

    name: str
    needs: Needs | Callable[..., Needs] | None = None
    files: Files = ()
    packages: Files | None = None
    env: str = "default"
    version: str | int | None = None
    reuse: bool = True
    retries: int = 0
    on: str | None = None
    id: str | None = None
    timeout_minutes: float | None = None
    calls_per_job: int | None = None
    label: str | None = None
    preload: Sequence[str] | None = None
    # `arno exec` sets this, to the places where its command must not find the user's files. The step's declared
    # files then count only if they are read.
    command: Sequence[str] | None = None
    avoids: Mapping[str, str] | None = None  # The targets that must not take the step, each with the reason.


class Step:
    """A function that `@step` has decorated.

    Calling a step within a flow runs the function on a target, waits for it to end, and returns a Ref.
    """

    def __init__(self, body: Callable[..., Any], options: Options) -> None:
        if not isinstance(inspect.unwrap(body), FunctionType) or inspect.iscoroutinefunction(body):
            raise Refused("@step takes a plain function, defined with def.")
        if not (options.needs is None or isinstance(options.needs, Needs) or callable(options.needs)):
            raise Refused(f"needs of step {options.name} must be a Needs, or a function that gives one.")
        if options.id is not None and (options.version is None or not isinstance(options.id, str) or not options.id):
            raise Refused(f"The id of step {options.name} must be a text, as in 'lab.train', and go with a version.")
        minutes = options.timeout_minutes
        calls = options.calls_per_job
        if minutes is not None and (type(minutes) not in (int, float) or not 0 < minutes < math.inf):
            raise Refused(f"timeout_minutes of step {options.name} is {minutes!r}. Give a number above 0.")
        if calls is not None and (type(calls) is not int or calls < 1):
            raise Refused(f"calls_per_job of step {options.name} is {calls!r}. Give a whole number, 1 or more.")
        if not isinstance(options.label, str | None):
            raise Refused(f"The label of step {options.name} is {options.label!r}. Give a text.")
        if not isinstance(options.preload, list | tuple | None):
            raise Refused(f"preload of step {options.name} is {options.preload!r}. Give a list, as in ['numpy'].")
        functools.update_wrapper(self, body, updated=())
        files = [options.files] if isinstance(options.files, str | os.PathLike) else options.files
        self.files = tuple(os.fspath(file) for file in files)
        self.packages = None if options.packages is None else _packages_of(options.name, options.packages)
        self.body = body
        self.options = replace(options, files=self.files, packages=self.packages)
        self.name = options.name
        self.title = titled(options.name, options.label)
        self.version = None if options.version is None else str(options.version)
        signature = inspect.signature(body)
        parameters = list(signature.parameters.values())
        if takes_context(signature):  # The worker passes the context, so the flow does not.
            parameters = parameters[1:]
        self.signature = signature.replace(parameters=parameters)
        self.floats = floats.parameters(self.signature)

    def __repr__(self) -> str:
        return f"<step {self.name}{self.signature}>"

    def with_options(self, **changes: Any) -> "Step":
        """Return the same step with other options of `@step`.

        `on="TARGET"` sends it to that target. `label="base model"` is shown beside its name, to tell its calls apart.
        `avoids={"TARGET": "the reason"}` keeps it off some targets.
        """
        known = [field.name for field in fields(Options)]
        if unknown := changes.keys() - known:
            name = unknown.pop()
            raise Refused(f"A step has no option {name}. {choices(name, known)}")
        return Step(self.body, replace(self.options, **changes))

    def __call__(self, /, *args: Any, wait_for: Any = None, **kwargs: Any) -> Ref:
        return self.submit(*args, wait_for=wait_for, **kwargs).result()

    def submit(self, /, *args: Any, wait_for: Any = None, **kwargs: Any) -> StepFuture:
        """Start the step, and return a future at once.

        The future may be passed to other steps, and `.result()` returns the Ref. Once the call has ended, the future's
        `reused` tells whether the result was a recorded one. A failure that the flow never looks at fails the run.
        """
        return self._submit([self.bind(args, kwargs)], wait_for, is_map=False)[0]

    def map(self, /, *args: Any, wait_for: Any = None, **kwargs: Any) -> StepFutures:
        """Submit one call for each item of the iterable arguments. Wrap an iterable in `unmapped` to pass it whole."""
        return self._submit(self._items(args, kwargs), wait_for, is_map=True)

    def _submit(self, calls: list[dict[str, Any]], wait_for: Any, is_map: bool) -> StepFutures:
        """Hand calls to the run, after refusing an annotation that names what Arno cannot store or load."""
        receiver = self._caller()
        annotated_types.require_storable_result(self.name, self._shapes)
        for name, shape in self._shapes.items():
            if shape.unstorable and calls:
                annotated_types.require_loadable(self.name, name, shape, calls[0].get(name))
        return receiver.submit(self, calls, wait_for, is_map=is_map)

    @functools.cached_property
    def _shapes(self) -> dict[str, annotated_types.Shape]:
        """What the annotations say. They are read at the first call, when the module's later names exist too."""
        return annotated_types.shapes_of(self.body)

    def bind(self, args: Iterable[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """Return a call's arguments by name, with defaults filled in, and with integers as floats where declared."""
        try:
            bound = self.signature.bind(*args, **kwargs)
        except TypeError as error:
            raise Refused(f"Step {self.name}{self.signature} cannot take these arguments: {error}") from None
        bound.apply_defaults()
        return {
            name: floats.widened(value) if name in self.floats else value for name, value in bound.arguments.items()
        }

    def needs_for(self, arguments: dict[str, Any]) -> Needs:
        """Return what a call needs. If `needs` is a function, it may take just those arguments that it wants."""
        needs = self.options.needs
        if needs is None or isinstance(needs, Needs):
            return needs or Needs()
        wanted = inspect.signature(needs).parameters.values()
        named = [each.name for each in wanted if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)]
        if len(named) == len(wanted) and set(named) <= arguments.keys():
            answer = needs(**{name: arguments[name] for name in named})
        elif any(each.kind == each.VAR_KEYWORD for each in wanted) and set(named) <= arguments.keys():
            answer = needs(**arguments)
        else:
            bound = inspect.BoundArguments(self.signature, arguments)
            answer = needs(*bound.args, **bound.kwargs)
        if not isinstance(answer, Needs):
            raise Refused(f"The needs function of step {self.name} gave a {type(answer).__name__}, not a Needs.")
        return answer

    def _caller(self) -> "Caller":
        """Return the scheduler or planner that takes this step's calls. Refuse within a step, or outside a flow."""
        if job.in_worker:
            raise Refused(
                f"Step {self.name} was called within a step. Call it from the flow, or share a plain function."
            )
        found = caller.get()
        if not found:
            raise Refused(
                f"Step {self.name} was called outside a flow. Call it within a function decorated with arno.flow."
            )
        return found

    def _items(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> list[dict[str, Any]]:
        """Return the arguments of each call of a map."""
        given = {name: _unwrapped(value) for name, value in [*enumerate(args), *kwargs.items()]}
        lengths = {len(items) for mapped, items in given.values() if mapped}
        if len(lengths) != 1:
            fault = f"lists of different lengths ({sorted(lengths)})" if lengths else "no list to map over"
            raise Refused(f"{self.name}.map was given {fault}. Wrap a list in prefect.unmapped to pass it whole.")
        calls = []
        for index in range(lengths.pop()):
            values = {name: items[index] if mapped else items for name, (mapped, items) in given.items()}
            positional = [values[position] for position in range(len(args))]
            keywords = {name: values[name] for name in kwargs}
            calls.append(self.bind(positional, keywords))
        return calls


def _packages_of(step: str, given: Files) -> tuple[str, ...]:
    """Return the entries of a step's `packages` as texts. Refuse anything else, and an address with a login in it."""
    entries = [given] if isinstance(given, str | os.PathLike) else given
    if not isinstance(entries, list | tuple) or not all(isinstance(each, str | os.PathLike) for each in entries):
        raise Refused(f"packages of step {step} must be a list, as in ['pandas==2.2.3'], or the name of a file.")
    texts = tuple(map(os.fspath, entries))
    if any(re.search(r"https?://[^/\s$]+@", text) for text in texts):
        raise Refused(f"packages of step {step} has an address with a login, and would be recorded. Use ~/.netrc.")
    return texts


def _unwrapped(value: Any) -> tuple[bool, Any]:
    """Return True and the items of an argument that is mapped over, or else False and its value, as Prefect decides."""
    if isinstance(value, Whole):
        return False, value.unwrap()  # type: ignore[attr-defined]
    if isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping):
        return True, list(value)
    return False, value


class Caller(Protocol):
    """The object that receives a flow's calls. It is a run's scheduler, or a plan."""

    def submit(self, step: Step, calls: list[dict[str, Any]], wait_for: Any, is_map: bool) -> StepFutures: ...


caller: ContextVar[Caller | None] = ContextVar("caller", default=None)


@overload
def step(body: Callable[..., Any], /) -> Step: ...
@overload
def step(
    *,
    needs: Needs | Callable[..., Needs] | None = None,
    files: Files = (),
    packages: Files | None = None,
    env: str = "default",
    version: str | int | None = None,
    reuse: bool = True,
    retries: int = 0,
    name: str | None = None,
    id: str | None = None,
    timeout_minutes: float | None = None,
    calls_per_job: int | None = None,
    preload: Sequence[str] | None = None,
) -> Callable[[Callable[..., Any]], Step]: ...
def step(body: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Make a function a step: it runs in a process of its own, on some target, and its result is recorded.

    ```python
    @step(needs=Needs(cpus=2), retries=1)
    def count(ctx: Context, text: Ref) -> int:
        return len(ctx.path(text).read_text().split())
    ```

    - `needs`: a `Needs`, or a function of the step's arguments that returns one.
    - `files`: scripts, configuration or binaries to send with the step and to keep with the run, for reruns. They are
      files, folders or patterns, named from the step's own folder. The step can also read the other files near it.
    - `packages`: the step runs in an environment that Arno builds, with these packages and no others. Each is a
      requirement such as `"pandas==2.2.3"`, or names a `requirements.txt`, `pyproject.toml`, `uv.lock`, `pylock.toml`
      or `environment.yml`, from the step's own folder.
    - `env`: the name of an environment in the site file.
    - `version`, `id`: a new version makes the step run again, and a change to its code or libraries no longer does. In
      a project, all steps with the same `id` and `version` share their results.
    - `reuse`: with False, the step runs at every call.
    - `retries`: how often to repeat the step after an error in its own code, or after its timeout. The pauses double,
      from 1 s to 5 minutes.
    - `name`: the name that is shown for the step, and that `--on` and `--needs` use.
    - `timeout_minutes`: stop an attempt that runs longer than this, on any target. Time in a queue does not count.
    - `calls_per_job`: how many calls of a map share one job, in place of Arno's own choice.
    - `preload`: the libraries to import once for all the step's calls on this machine, in place of the libraries that
      Arno finds in the step's code.
    """

    def decorate(body: Callable[..., Any]) -> Step:
        plain = Step(body, Options(name=getattr(body, "__name__", "step")))
        return plain.with_options(**{key: value for key, value in options.items() if value is not None})

    return decorate if body is None else decorate(body)
