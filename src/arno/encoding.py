"""The one encoding of arguments and values, and the tagged hashes made from it."""

import hashlib
import json
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import fields, is_dataclass
from pathlib import Path, PurePath
from typing import Any

from pydantic import BaseModel

from arno.errors import ArnoError, BadResult, Refused
from arno.ref import Ref
from arno.values import show_size

Json = Any
MAX_VALUE_BYTES = 4_000_000
MAX_DEPTH = 200  # a stored document adds a few levels, and pydantic writes at most 255
_TAGS = ("$ref", "$float", "$dict")
_CANONICAL = json.JSONEncoder(sort_keys=True, separators=(",", ":"), allow_nan=False)


def canonical(data: Json) -> bytes:
    """Return data as compact JSON with sorted keys, so that equal data always gives the same bytes."""
    return _CANONICAL.encode(data).encode()


def fingerprint(kind: str, data: Json) -> str:
    """Return the SHA-256 of some data. `kind` is hashed too, so that hashes for different purposes never collide."""
    return hashlib.sha256(f"arno:{kind}\0".encode() + canonical(data)).hexdigest()


def encode(value: Any, what: str) -> Json:
    """Return a value that is made of JSON values and Refs as plain JSON data.

    Refuse a value that holds any other type, or is too large or too deeply nested. `what` names the value in the
    refusal.
    """
    return _within_limit(_Encoder(what).encode(value), what)


def encode_result(value: Any, what: str, out: Path | None = None) -> Json:
    """Return what a flow or a step returned as plain JSON data, or raise `BadResult`, naming the value as `what`.

    The work is already done, so this also accepts paths, dataclasses, pydantic models and the failures of calls. If
    `out`, the step's folder of outputs, is given, a path must lie within that folder.
    """
    try:
        return _within_limit(_ResultEncoder(what, out).encode(value), what)
    except Refused as error:
        raise BadResult(str(error)) from None


def _within_limit(data: Json, what: str) -> Json:
    """Return encoded data unchanged, or refuse it if its JSON is larger than `MAX_VALUE_BYTES`."""
    if isinstance(data, str | list | dict) and (size := len(canonical(data))) > MAX_VALUE_BYTES:
        raise Refused(
            f"{what} is {show_size(size)} of JSON, and the limit is {show_size(MAX_VALUE_BYTES)}. "
            "Write large data to ctx.out and pass the Ref."
        )
    return data


def too_deep(what: str, most: int = MAX_DEPTH) -> Refused:
    """Return the refusal of a value that is nested more than `most` levels deep."""
    return Refused(f"{what} contains itself, or is nested too deeply: the limit is {most} levels.")


def _scalar(value: Any) -> Any:
    """Turn a NumPy scalar into the plain Python value, and return any other value unchanged."""
    return value.item() if type(value).__module__ == "numpy" and getattr(value, "ndim", None) == 0 else value


class _Encoder:
    """Turns a value into JSON. The keys in `_TAGS` mark the values that JSON cannot hold directly."""

    # The advice for an array, a table or another large value.
    for_data = "Return it from a step and pass that step's Ref, or save it to a file and pass source(path)."

    def __init__(self, what: str) -> None:
        self.what = what

    def encode(self, value: Any, depth: int = 0, place: tuple[Any, ...] = ()) -> Json:
        """Return the JSON form of a value. `place` holds the keys that lead to the value, to be shown in a refusal."""
        value = _scalar(value)
        if value is None or isinstance(value, bool | int | str):
            return value
        if isinstance(value, float):
            return value if math.isfinite(value) else {"$float": repr(value)}
        if isinstance(value, Ref):
            return {"$ref": {"address": value.address, "digest": value.digest, "subpath": value.subpath}}
        if depth >= MAX_DEPTH:
            raise too_deep(self.what)
        if isinstance(value, list | tuple):
            return [self.encode(item, depth + 1, (*place, n)) for n, item in enumerate(value)]
        if not isinstance(value, Mapping):
            return self.encode(self.convert(value, place), depth, place)
        value = {_scalar(key): item for key, item in value.items()}
        is_numbered = bool(value) and all(type(key) is int for key in value)
        wrong_keys = [] if is_numbered else [key for key in value if not isinstance(key, str)]
        if wrong_keys:
            raise self.refusal(
                f"a dict key of type {type(wrong_keys[0]).__name__}", place, "Keys must be all texts, or all integers."
            )
        as_pairs = is_numbered or any(tag in value for tag in _TAGS)
        inner_depth = depth + (3 if as_pairs else 1)
        # The items are sorted, so that a step cannot depend on an order that the call's key ignores.
        items = {key: self.encode(value[key], inner_depth, (*place, key)) for key in sorted(value)}
        return {"$dict": [list(item) for item in items.items()]} if as_pairs else items

    def convert(self, value: Any, place: tuple[Any, ...]) -> Any:
        """Refuse a value that is not JSON, with advice for its type. A subclass converts some such values instead."""
        if isinstance(value, PurePath):
            raise self.refusal("a Path", place, "Arno cannot follow its contents. Pass source(path).")
        if any(hasattr(type(value), name) for name in ("__array__", "__arrow_c_stream__", "__dataframe__")):
            fix = self.for_data
        elif isinstance(value, BaseException):
            fix = "Pass on only the calls that gave a result, as in [r for r in results if isinstance(r, Ref)]."
        elif is_dataclass(value):
            fix = "Give its fields, with dataclasses.asdict."
        elif isinstance(value, set | frozenset | range | Iterator):
            fix = "Give a list, in an order that does not vary."
        else:
            fix = f"Give it as text, numbers, lists and dicts. If it is large: {self.for_data}"
        raise self.refusal(f"a {type(value).__name__}", place, f"Only JSON values and Refs travel between steps. {fix}")

    def refusal(self, found: str, place: tuple[Any, ...], fix: str) -> Refused:
        """Return, without raising, the error that names what was `found` at `place` in the value and gives a `fix`."""
        at = " at " + "".join(f"[{key!r:.40}]" for key in place) if place else ""
        return Refused(f"{self.what} holds {found}{at}. {fix}")


class _ResultEncoder(_Encoder):
    """Also accepts the paths, dataclasses, pydantic models and failures of calls that a result may hold."""

    for_data = "Save it in a step's ctx.out. For a few numbers, use .tolist()."

    def __init__(self, what: str, out: Path | None) -> None:
        super().__init__(what)
        self.out = out

    def convert(self, value: Any, place: tuple[Any, ...]) -> Any:
        """Turn a path, a call's failure, a dataclass or a pydantic model into plain data.

        With an output folder, a path is made relative to the folder, and a path outside the folder raises Refused.
        """
        if isinstance(value, PurePath):
            if not self.out:
                return str(value)
            path = Path(value).resolve()
            out = self.out.resolve()
            if path.is_relative_to(out):
                return path.relative_to(out).as_posix()
            raise self.refusal(f"the Path {value}", place, "Only files in ctx.out are kept, so write it there.")
        if isinstance(value, ArnoError) and value.label:  # The flow took the failure of a call as a value.
            return {"failed": value.label, "error": str(value).partition("\n")[0]}
        if is_dataclass(value) and not isinstance(value, type):
            return {field.name: getattr(value, field.name) for field in fields(value)}
        return dict(value) if isinstance(value, BaseModel) else super().convert(value, place)


def decode(data: Json, ref: Callable[[Ref], Any] = lambda ref: ref, number: Callable[[str], Any] = float) -> Any:
    """Turn encoded data back into a value.

    Each Ref is replaced by what `ref` returns for it. `number` reads the text of each float that is not finite.
    """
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
    """Return encoded data without the addresses of its Refs, so that its hash does not depend on location."""
    return _Encoder("a value").encode(decode(data, lambda ref: Ref("", ref.digest, ref.subpath)), -MAX_DEPTH)


def refs_in(data: Json) -> Iterator[Ref]:
    """Return each Ref that some encoded data holds, once, in the order of first appearance."""
    found: list[Ref] = []
    decode(data, found.append)
    return iter(dict.fromkeys(found))
