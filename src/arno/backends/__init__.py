"""A backend submits, polls, cancels and reports load. It never retries a step."""

from pkgutil import resolve_name

from arno.backends.protocol import Backend
from arno.site.site_file import Target


def connect(name: str, target: Target) -> Backend:
    return resolve_name(target.traits.backend)(name, target)
