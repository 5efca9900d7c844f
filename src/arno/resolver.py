"""What a Ref asks for its files. A Ref is only a name, and each host resolves it in its own way."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

# These hold an `arno.namespace.artifacts.Artifacts`. A run or a command sets `active`.
active: ContextVar[Any] = ContextVar("resolver", default=None)
# The package sets this to the site's. A worker replaces it, since every thread of a step must see the step's own.
fallback: Callable[[], Any]
# The package sets this to the function that is given a Ref before it is opened, and raises if it was withdrawn.
require_readable: Callable[[Any], None]


def current() -> Any:
    return active.get() or fallback()  # noqa: F821
