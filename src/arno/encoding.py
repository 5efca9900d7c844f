"""The one encoding of arguments and values, and the tagged hashes made from it."""

import hashlib
import json
import math
from collections.abc import Callable, Iterator, Mapping
from pathlib import PurePath
from typing import Any

from arno.errors import Refused
from arno.ref import Ref
from arno.values import show_size

Json = Any
MAX_VALUE_BYTES = 4_000_000
MAX_DEPTH = 200  # a stored document adds a few levels, and pydantic writes at most 255
_TAGS = ("$ref", "$float", "$dict")
_CANONICAL = json.JSONEncoder(sort_keys=True, separators=(",", ":"), allow_nan=False)


def canonical(data: Json) -> bytes:
    return _CANONICAL.encode(data).encode()


def fingerprint(kind: str, data: Json) -> str:
    return hashlib.sha256(f"arno:{kind}\0".encode() + canonical(data)).hexdigest()


def encode(value: Any, what: str) -> Json:
    """JSON for a value made of JSON and Refs. `what` names it in a refusal."""
    data = _encode(value, what)
    if isinstance(data, str | list | dict) and (size := len(canonical(data))) > MAX_VALUE_BYTES:
        raise Refused(
            f"{what} is {show_size(size)} of JSON, and the limit is {show_size(MAX_VALUE_BYTES)}. "
            "Write large data to ctx.out and pass the Ref."
        )
    return data


def too_deep(what: str, most: int = MAX_DEPTH) -> Refused:
    return Refused(f"{what} contains itself, or is nested too deeply: the limit is {most} levels.")


def _encode(value: Any, what: str, depth: int = 0) -> Json:
    if type(value).__module__ == "numpy" and getattr(value, "ndim", None) == 0:
        value = value.item()
    if value is None or isinstance(value, bool | int | str):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else {"$float": repr(value)}
    if isinstance(value, Ref):
        return {"$ref": {"address": value.address, "digest": value.digest, "subpath": value.subpath}}
    if depth >= MAX_DEPTH:
        raise too_deep(what)
    if isinstance(value, list | tuple):
        return [_encode(item, what, depth + 1) for item in value]
    if isinstance(value, Mapping):
        if odd := [key for key in value if not isinstance(key, str)]:
            raise Refused(f"{what} has a dict key of type {type(odd[0]).__name__}; JSON keys are strings.")
        # Sorted, so that a step cannot depend on an order that its key ignores.
        escaped = any(tag in value for tag in _TAGS)
        items = {key: _encode(value[key], what, depth + (3 if escaped else 1)) for key in sorted(value)}
        return {"$dict": [list(item) for item in items.items()]} if escaped else items
    if isinstance(value, PurePath):
        raise Refused(
            f"{what} holds a Path, whose contents Arno cannot follow. "
            "Pass source(path) for an input, and return a name relative to ctx.out for an output."
        )
    raise Refused(f"{what} holds a {type(value).__name__}. Only JSON values and Refs travel between steps.")


def decode(data: Json, ref: Callable[[Ref], Any] = lambda ref: ref, number: Callable[[str], Any] = float) -> Any:
    if isinstance(data, list):
        return [decode(item, ref, number) for item in data]
    if not isinstance(data, dict):
        return data
    if "$ref" in data:
        return ref(Ref(**data["$ref"]))
    if "$float" in data:
        return number(data["$float"])
    return {key: decode(item, ref, number) for key, item in data.get("$dict", data.items())}


def identity(data: Json) -> Json:
    """Encoded data with the addresses taken out of its Refs, so that its hash does not depend on location."""
    return _encode(decode(data, lambda ref: Ref("", ref.digest, ref.subpath)), "a value", -MAX_DEPTH)


def refs_in(data: Json) -> Iterator[Ref]:
    found: list[Ref] = []
    decode(data, found.append)
    return iter(dict.fromkeys(found))
