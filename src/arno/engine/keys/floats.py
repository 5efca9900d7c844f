"""Where a step's parameter is annotated `float`, 100 and 100.0 are one argument."""

import re
from inspect import Signature
from numbers import Integral
from typing import Any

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
