"""Giving a parameter that is annotated as a table, an array or a state dict the data that its Ref stands for."""

from collections.abc import Callable, Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from arno.errors import Refused, some
from arno.ref import Ref
from arno.worker.data_values.annotated_types import Shape
from arno.worker.data_values.data_kinds import DataKind


def require_packages(step: str, shapes: Mapping[str, Shape]) -> None:
    """Refuse a step whose environment lacks a package that storing its annotated result needs."""
    for kind in shapes.get("return", Shape()).kinds:
        if lacking := [package for package in kind.packages if not find_spec(package)]:
            raise Refused(f"Step {step} returns {kind.name}. To store it, add {some(lacking)} to its packages.")


class Loader:
    """Loads the data of one parameter."""

    def __init__(self, parameter: str, path_of: Callable[[Ref], Path]) -> None:
        self.parameter = parameter
        self.path_of = path_of

    def load(self, shape: Shape, given: Any) -> Any:
        """Return an argument with each Ref loaded where `shape` asks for data. Anything else stays as it is."""
        if not shape.kinds:
            return given
        if shape.kind:
            return self._data(shape.kind, given)
        if shape.form == "union":
            return self._first_that_fits(shape, given)
        if isinstance(given, Ref):
            given = self._members_of(given)
        if shape.form == "dict" and isinstance(given, dict):
            return {key: self.load(shape.members[0], item) for key, item in given.items()}
        if shape.form == "dict" or not isinstance(given, list):
            return given
        members = shape.members * len(given) if len(shape.members) == 1 else shape.members
        if len(members) != len(given):
            raise Refused(f"{self.parameter} is annotated as {len(members)} items, and was given {len(given)}.")
        items = [self.load(member, item) for member, item in zip(members, given, strict=True)]
        return tuple(items) if shape.form == "tuple" else items

    def _first_that_fits(self, union: Shape, given: Any) -> Any:
        """Load an argument as the first case of a union that it can be. Text stays text, since a case may be `str`."""
        refusals = []
        for case in union.members:
            try:
                if case.kinds and not isinstance(given, str):
                    return self.load(case, given)
            except Refused as refusal:
                refusals.append(refusal)
        if len(refusals) == len(union.members):
            raise refusals[0]
        return given

    def _members_of(self, result: Ref) -> Any:
        """Return the dict or the list that a step returned, with a Ref in place of each name of one of its files."""
        value = None if result.subpath else result.value
        if not isinstance(value, dict | list):
            raise Refused(f"{self.parameter} is annotated as several pieces of data, and {result!r} has no such value.")
        paths = {file.path for file in result.files()}

        def with_refs(item: Any) -> Any:
            if isinstance(item, dict):
                return {key: with_refs(member) for key, member in item.items()}
            if isinstance(item, list):
                return list(map(with_refs, item))
            return result / item if isinstance(item, str) and item in paths else item

        return with_refs(value)

    def _data(self, kind: DataKind, given: Any) -> Any:
        """Load the one file of a Ref that holds data of this kind."""
        if isinstance(given, str):
            raise Refused(
                f"{self.parameter} is annotated as {kind.name}, and was given a text. "
                f"Pass a Ref, as in result / 'name{kind.suffix}' or source(path)."
            )
        if not isinstance(given, Ref):
            return given
        paths = [file.path for file in given.files()]
        fitting = [path for path in paths if path.lower().endswith(kind.suffix)]
        if len(fitting) > 1 and not given.subpath and given.value in fitting:  # The step returned this one alone.
            fitting = [given.value]
        if len(fitting) != 1:
            advice = f"Name one, as in result / {fitting[0]!r}. " if fitting else ""
            raise Refused(
                f"{self.parameter} is annotated as {kind.name}, and its Ref has {len(fitting) or 'no'} {kind.suffix} "
                f"files. {advice}It has: {some(fitting or paths) or 'no files'}"
            )
        try:
            return kind.load(self.path_of(given.whole() / fitting[0]))
        except ModuleNotFoundError as error:
            raise Refused(f"Loading {self.parameter} needs {error.name}. Add that to the step's packages.") from None
