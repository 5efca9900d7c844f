"""The environment variables of a run: those that its steps may name, and those that they have named."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from arno.code import variables
from arno.encoding import Json


class Variables:
    def __init__(self) -> None:
        self.named: dict[str, str] = {}  # For the run's record, each with the first value that it had.
        self._environment: dict[str, str] = {}
        self._sendable: dict[str, str] = {}

    def available(self) -> Mapping[str, str]:
        """Return the variables of this process that can count. A flow may set one between two steps."""
        now = dict(os.environ)
        if now != self._environment:
            self._environment = now
            self._sendable = variables.sendable(now)
        return self._sendable

    def use(self, names: Iterable[str], available: Mapping[str, str]) -> dict[str, str]:
        """Return the value of each named variable that is set, and remember these values for the run's record."""
        values = {name: available[name] for name in sorted(names) if name in available}
        if values.keys() - self.named.keys():
            self.named = values | self.named
        return values


def texts_in(data: Json) -> Iterator[str]:
    """Yield the strings among a call's arguments, any of which may name a variable."""
    if isinstance(data, str):
        yield data
    elif isinstance(data, list):
        for item in data:
            yield from texts_in(item)
    elif isinstance(data, dict) and "$ref" not in data:
        for item in data.values():
            yield from texts_in(item)


@contextmanager
def as_recorded(recorded: Mapping[str, str] | None, code: Path, parameters: Json) -> Iterator[None]:
    """Within the block, give the environment variables that a recorded flow names their `recorded` values.

    A variable that the code or the parameters name, and that was not recorded, is unset. `code` is the folder that the
    flow's snapshot has been unpacked into. If `recorded` is None, nothing is changed.
    """
    if recorded is None:  # The run's record is older than the recording of variables.
        yield
        return
    present = variables.sendable(os.environ)
    named = variables.named_in_texts(texts_in(parameters), present) | variables.OF_EVERY_PROGRAM
    for file in filter(Path.is_file, code.rglob("*")):
        named |= variables.named_in_file(file, file.read_bytes(), present)
    before = {name: os.environ.get(name) for name in named | recorded.keys()}
    _set({name: recorded.get(name) for name in before})
    try:
        yield
    finally:
        _set(before)


def _set(values: Mapping[str, str | None]) -> None:
    """Set these variables in this process's environment, and unset each whose value is None."""
    for name, value in values.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
