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
_TAGS = ("$ref", "$float", "$dict")


def canonical(data: Json) -> bytes:
    return json.dumps(data, sort_keys=True, separators=(",", ":"), allow_nan=False).encode()


def fingerprint(kind: str, data: Json) -> str:
    return hashlib.sha256(f"arno:{kind}\0".encode() + canonical(data)).hexdigest()


def encode(value: Any, what: str) -> Json:
    """JSON for a value made of JSON and Refs. `what` names it in a refusal."""
    try:
        data = _encode(value, what)
    except RecursionError:
        raise Refused(f"{what} contains itself, or is nested too deeply.") from None
    if (size := len(canonical(data))) > MAX_VALUE_BYTES:
        raise Refused(
            f"{what} is {show_size(size)} of JSON, and the limit is {show_size(MAX_VALUE_BYTES)}. "
            "Write large data to ctx.out and pass the Ref."
        )
    return data


def _encode(value: Any, what: str) -> Json:
    if type(value).__module__ == "numpy" and getattr(value, "ndim", None) == 0:
        value = value.item()
    if value is None or isinstance(value, bool | int | str):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else {"$float": repr(value)}
    if isinstance(value, Ref):
        return {"$ref": {"address": value.address, "digest": value.digest, "subpath": value.subpath}}
    if isinstance(value, list | tuple):
        return [_encode(item, what) for item in value]
    if isinstance(value, Mapping):
        if odd := [key for key in value if not isinstance(key, str)]:
            raise Refused(f"{what} has a dict key of type {type(odd[0]).__name__}; JSON keys are strings.")
        # Sorted, so that a step cannot depend on an order that its key ignores.
        items = {key: _encode(value[key], what) for key in sorted(value)}
        return {"$dict": [list(item) for item in items.items()]} if any(tag in items for tag in _TAGS) else items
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
    return _encode(decode(data, lambda ref: Ref("", ref.digest, ref.subpath)), "a value")


def refs_in(data: Json) -> Iterator[Ref]:
    found: list[Ref] = []
    decode(data, found.append)
    return iter(dict.fromkeys(found))
