"""The texts of a restricted run that must not leave its zone by way of a step: its parameters, and computed labels."""

import inspect
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from types import CodeType
from typing import Any

from arno.engine.step import Step

_SHORTEST_TEXT = 3  # A shorter text would be met by chance in other arguments.


def _texts_in(value: Any) -> Iterator[str]:
    """Yield each string and path in a value, looking into lists, tuples, sets and the values of mappings."""
    if isinstance(value, str | os.PathLike):
        yield os.fsdecode(value)
    elif isinstance(value, Mapping):
        yield from _texts_in(list(value.values()))
    elif isinstance(value, list | tuple | set | frozenset):
        for item in value:
            yield from _texts_in(item)


class ParameterTexts:
    """The texts that were given to a flow as parameters, for recognising them among the arguments of its steps."""

    def __init__(self, values: Iterable[Any] = ()) -> None:
        self._texts = sorted({text for text in _texts_in(list(values)) if len(text.strip()) >= _SHORTEST_TEXT})

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        """The pattern that matches any of the texts as whole words. A run that never asks does not compile it."""
        return re.compile(rf"(?<![^\W_])(?:{'|'.join(map(re.escape, self._texts))})(?![^\W_])", re.IGNORECASE)

    def occur_in(self, arguments: Any) -> bool:
        """Tell whether any text among some arguments has one of the parameters in it as whole words."""
        if not self._texts:
            return False
        return any(map(self._pattern.search, _texts_in(arguments)))


def without_computed_label(step: Step) -> Step:
    """Return a step without its label, unless the label is a string literal in a function on the call stack.

    A label that the flow has computed may hold restricted text.
    """
    label = step.options.label
    frame = inspect.currentframe()
    while label and frame:
        if label in _literals_of(frame.f_code):
            return step
        frame = frame.f_back
    return step.with_options(label=None) if label else step


def _literals_of(code: CodeType) -> Iterator[str]:
    """Yield the strings that are constants of a code object, but not those of functions nested in the code."""
    return _texts_in(code.co_consts)
