"""The backends. A backend submits, polls and cancels jobs, and reports its target's load. It never retries a step.

Each kind of target has a folder here, with its settings, its backend and its worker's side.
"""

from pkgutil import resolve_name
from typing import TYPE_CHECKING

from arno.errors import Refused

if TYPE_CHECKING:
    from arno.backends.protocol import Backend
    from arno.site.site_file import Target


def connect(name: str, target: "Target") -> "Backend":
    """Import the backend of a target's kind, and return one for that target. Refuse a class that lacks a method."""
    from arno.backends.protocol import Backend

    backend_class = resolve_name(target.traits.backend)
    methods = [method for method in vars(Backend) if not method.startswith("_")]
    if lacking := [method for method in methods if not hasattr(backend_class, method)]:
        raise Refused(
            f"The backend of {name}, {target.traits.backend}, lacks these methods: {', '.join(lacking)}. "
            "See docs/guides/extending-backends.md."
        )
    return backend_class(name, target)
