"""The parameters that a flow declares."""

import inspect
import typing
from collections.abc import Callable
from contextlib import suppress
from typing import Any


def _hints(body: Callable[..., Any]) -> dict[str, Any]:
    """Return a function's type hints, with `Annotated` kept, or {} if any hint uses an undefined name."""
    with suppress(NameError):
        return typing.get_type_hints(body, include_extras=True)
    return {}


def declared(body: Callable[..., Any]) -> dict[str, tuple[Any, Any]]:
    """Return the type and the default of each parameter. A parameter with no annotation has the type of its default."""
    hints = _hints(body)
    found: dict[str, tuple[Any, Any]] = {}
    for name, parameter in inspect.signature(body).parameters.items():
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            guess = str if parameter.default in (parameter.empty, None) else type(parameter.default)
            found[name] = hints.get(name, guess), parameter.default
    return found
