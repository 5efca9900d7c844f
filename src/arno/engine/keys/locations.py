"""Fields of an argument that say where something is, and not what it is. A step gets them, and its key does not."""

from collections.abc import Iterable
from typing import Any

from arno.encoding import Json, identity

_MARK = "$location"


def marked(fields: dict[str, Any], locations: Iterable[str]) -> dict[str, Any]:
    """Return a dict of which the fields named in `locations` count in no key, wherever it lies in an argument."""
    return fields | {_MARK: sorted(locations)}


def identity_of_argument(data: Json) -> Json:
    """Return what a key holds of an encoded argument: all but its marked fields and the addresses of its Refs."""
    return _without_locations(identity(data))


def _without_locations(data: Json) -> Json:
    """Return a copy of encoded data without the fields that are marked as locations, and without the marks."""
    if isinstance(data, list):
        return [_without_locations(item) for item in data]
    if not isinstance(data, dict):
        return data
    listed = data.get(_MARK)
    left_out = [_MARK, *listed] if isinstance(listed, list) else []
    return {name: _without_locations(value) for name, value in data.items() if name not in left_out}
