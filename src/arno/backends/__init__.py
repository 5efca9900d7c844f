"""The backends. A backend submits, polls and cancels jobs, and reports its target's load. It never retries a step.

Each kind of target has a folder here, with its settings, its backend and its worker's side.
"""

from pkgutil import resolve_name
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from arno.backends.protocol import Backend
    from arno.site.site_file import Target


def connect(name: str, target: "Target") -> "Backend":
    """Import the backend of a target's kind, and return one for that target."""
    return resolve_name(target.traits.backend)(name, target)
