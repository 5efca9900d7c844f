"""The resolver, which finds a Ref's files. A Ref is only a name, and each host resolves it in its own way."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

# A resolver is an `arno.namespace.artifacts.Artifacts`. A run or a command sets `active`.
active: ContextVar[Any] = ContextVar("resolver", default=None)
# This gives the resolver when none is active. The package sets it to give the site's resolver. A worker replaces it,
# since every thread of a step must see the step's own resolver.
fallback: Callable[[], Any]
# The package sets this to the function that is given a Ref before it is opened, and raises if it was withdrawn.
require_readable: Callable[[Any], None]


def current() -> Any:
    """Return the resolver that a run or a command has made active, or else the one that `fallback` gives."""
    return active.get() or fallback()  # noqa: F821
