"""Where a step's parameter is annotated `float`, 100 and 100.0 are one argument."""

import itertools
import re
from collections.abc import Collection, Iterator
from inspect import Signature
from numbers import Integral
from typing import Any

from arno.encoding import Json

_MOST_COMBINED = 6
# By its text, which is all that a postponed annotation is.
_CONTAINERS = r"(?i)\b(typing\.|collections\.abc\.)?(optional|union|list|tuple|sequence|iterable|none|nonetype)\b"


def parameters(signature: Signature) -> frozenset[str]:
    """Those that hold floats and no other numbers: alone, optionally, or in lists and dicts."""
    return frozenset(name for name, each in signature.parameters.items() if _holds_floats(each.annotation))


def _holds_floats(annotation: Any) -> bool:
    if hasattr(annotation, "__metadata__"):
        return _holds_floats(annotation.__origin__)
    text = annotation.__name__ if type(annotation) is type else str(annotation)
    text = re.sub(r"^(typing\.)?Annotated\[([^,]*),.*", r"\2", text)
    text = re.sub(r"(?i)\b(typing\.|collections\.abc\.)?(dict|mapping)\[str,", "", text)
    return set(re.findall(r"\w+", re.sub(_CONTAINERS, "", text))) == {"float"}


def widened(value: Any, depth: int = 4) -> Any:
    if isinstance(value, Integral) and not isinstance(value, bool):
        return float(value) if abs(int(value)) <= 2**53 else value
    if depth and type(value) in (list, tuple):
        return [widened(item, depth - 1) for item in value]
    if depth and type(value) is dict:
        return {key: widened(item, depth - 1) for key, item in value.items()}
    return value


def earlier_spellings(arguments: dict[str, Json], names: Collection[str]) -> Iterator[dict[str, Json]]:
    """The same arguments with whole numbers as integers, under which Arno's first release may have stored a result."""
    narrow = {name: _narrowed(arguments[name]) for name in sorted(names)}
    differing = [name for name in narrow if repr(narrow[name]) != repr(arguments[name])]
    sizes = range(1, len(differing) + 1) if len(differing) <= _MOST_COMBINED else [len(differing)]
    for chosen in (chosen for size in sizes for chosen in itertools.combinations(differing, size)):
        yield arguments | {name: narrow[name] for name in chosen}


def _narrowed(data: Json) -> Json:
    if isinstance(data, list):
        return [_narrowed(item) for item in data]
    if isinstance(data, dict):
        return {key: _narrowed(item) for key, item in data.items()}
    return int(data) if isinstance(data, float) and data.is_integer() else data
