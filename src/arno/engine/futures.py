"""Steps as Prefect tasks: calling, submitting and mapping."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any

from prefect import Task, allow_failure, unmapped
from prefect.cache_policies import NO_CACHE
from prefect.futures import PrefectConcurrentFuture, PrefectFuture, PrefectFutureList

from arno.encoding import encode, fingerprint, identity
from arno.engine import active, notices
from arno.engine.active import ActiveRun
from arno.engine.life import Life
from arno.engine.placing import SharedPlacement
from arno.engine.steps import Step
from arno.errors import Cancelled, Refused, StepFailed, some
from arno.ref import Ref
from arno.values import counted


class StepFuture(PrefectConcurrentFuture[Ref]):
    seen = False  # a failure that the flow never looks at must still fail the run

    def result(self, timeout: float | None = None, raise_on_failure: bool = True) -> Any:
        self.seen = True
        return super().result(timeout, raise_on_failure)

    @property
    def state(self) -> Any:
        self.seen = True
        return super().state


class StepFutures(PrefectFutureList[Ref]):
    __next__: Any = None  # Prefect's list declares itself an iterator, and is not one

    def result(self, timeout: float | None = None, raise_on_failure: bool = True) -> list[Any]:
        """Wait for every item, even if some fail, and then list the failures."""
        results = [future.result(timeout, raise_on_failure=False) for future in self]
        failures = {index: result for index, result in enumerate(results) if isinstance(result, BaseException)}
        if not failures or not raise_on_failure:
            return results
        first = next(iter(failures.values()))
        if isinstance(first, Cancelled):
            raise first
        lines = [f"  item {index}: {str(error).partition(chr(10))[0]}" for index, error in failures.items()]
        lines[20:] = [f"  and {len(lines) - 20} more"] if len(lines) > 20 else []
        kind = Refused if all(isinstance(error, Refused) for error in failures.values()) else StepFailed
        error = kind("\n".join([f"{len(failures)} of {len(results)} items failed; the others are kept.", *lines]))
        error.step = getattr(first, "step", None)
        error.add_note("\n".join(["The first failure:", str(first), *getattr(first, "__notes__", [])]))
        raise error


def resolve(value: Any, future: Callable[[Any], Any] = lambda future: future.result()) -> Any:
    """A value with each future in it replaced, by default with its result."""
    if isinstance(value, StepFutures | PrefectFuture):
        return future(value)
    if type(value) in (list, tuple, PrefectFutureList):
        return (tuple if isinstance(value, tuple) else list)(resolve(item, future) for item in value)
    return {key: resolve(item, future) for key, item in value.items()} if type(value) is dict else value


def settle(run: ActiveRun, quietly: bool) -> None:
    """Wait for every step that was submitted."""
    for future in run.futures:
        future.wait()
    if not quietly:
        StepFutures(future for future in run.futures if not future.seen).result()


class _Work:
    """Hides a call's arguments from Prefect, which is shown only what the call depends on."""

    def __init__(self, life: Life) -> None:
        self.life = life


def _perform(work: _Work, after: Any) -> Ref:
    return work.life.live()


@lru_cache(maxsize=256)
def _task(name: str) -> Task[..., Ref]:
    return Task(_perform, name=name, task_run_name=name, cache_policy=NO_CACHE, persist_result=False, retries=0)


def _inputs(value: Any) -> list[Any]:
    if isinstance(value, Ref | PrefectFuture):
        return [allow_failure(value) if isinstance(value, PrefectFuture) else value]
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else ()
    return [found for item in items for found in _inputs(item)]


def _life(step: Step, arguments: dict[str, Any], wait_for: Any, shared: SharedPlacement | None = None) -> Life:
    # Containers are copied now: the flow may change them while a submitted step waits for its turn.
    arguments = resolve(arguments, lambda future: future)
    return Life(active.require(f"Step {step.name}"), step, lambda: resolve([wait_for, arguments])[1], shared)


def call(step: Step, arguments: dict[str, Any], wait_for: Any) -> Ref:
    life = _life(step, arguments, wait_for)
    if life.run.options.plan is not None:
        return life.plan()
    return _task(step.name)(_Work(life), _inputs([arguments, wait_for]))


def submit(step: Step, arguments: dict[str, Any], wait_for: Any, life: Life | None = None) -> StepFuture:
    life = life or _life(step, arguments, wait_for)
    if life.run.options.plan is not None:
        return _Planned(life.plan())
    started: Any = _task(step.name).submit(_Work(life), _inputs([arguments, wait_for]))
    started.__class__ = StepFuture
    life.run.futures.append(started)
    return started


def map_(step: Step, args: tuple[Any, ...], kwargs: Mapping[str, Any], wait_for: Any) -> StepFutures:
    given = {name: _unwrapped(value) for name, value in [*enumerate(args), *kwargs.items()]}
    lengths = {len(items) for mapped, items in given.values() if mapped}
    if len(lengths) != 1:
        fault = f"lists of different lengths ({sorted(lengths)})" if lengths else "no list to map over"
        raise Refused(f"{step.name}.map was given {fault}. Wrap a list in prefect.unmapped to pass it whole.")
    calls = []
    for index in range(lengths.pop()):
        values = {name: items[index] if mapped else items for name, (mapped, items) in given.items()}
        calls.append(step.bind([values[n] for n in range(len(args))], {name: values[name] for name in kwargs}))
    if step.options.reuse:
        _warn_of_equal_items(step, calls)
    shared = SharedPlacement()
    lives = [_life(step, arguments, wait_for, shared) for arguments in calls]
    # An item that waits for another step cannot say what it needs yet, and is placed alone if it needs more.
    shared.requests = [life.request for life, each in zip(lives, calls, strict=True) if not _awaits([each, wait_for])]
    return StepFutures(submit(step, each, wait_for, life) for each, life in zip(calls, lives, strict=True))


def _warn_of_equal_items(step: Step, calls: list[dict[str, Any]]) -> None:
    items = defaultdict(list)
    for number, arguments in enumerate(calls):
        with suppress(Refused):  # that item is refused when its turn comes
            data = encode(resolve(arguments, lambda future: {"future": id(future)}), "An item")
            items[fingerprint("item", identity(data))].append(number)
    if equal := [numbers for numbers in items.values() if len(numbers) > 1]:
        more = f", as have those of {counted(len(equal) - 1, 'other group')}" if equal[1:] else ""
        notices.warn(
            f"Items {some(map(str, equal[0]))} of {step.name}.map have equal arguments{more}. Equal items run once "
            "and share one result, so they are not replicates. To get a result for each, give each a seed of its own "
            "as an argument, or use @step(reuse=False)."
        )


def _awaits(value: Any) -> bool:
    return any(not isinstance(found, Ref) for found in _inputs(value))


def _unwrapped(value: Any) -> tuple[bool, Any]:
    """Whether an argument is mapped over, as Prefect decides it, and its items or its value."""
    if isinstance(value, unmapped):
        return False, value.unwrap()
    mapped = isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping)
    return mapped, list(value) if mapped else value


class _Planned(StepFuture):
    def __init__(self, ref: Ref) -> None:
        self.ref = ref

    def result(self, timeout: float | None = None, raise_on_failure: bool = True) -> Ref:
        return self.ref

    def wait(self, timeout: float | None = None) -> None:
        pass

    def __del__(self) -> None:
        pass
