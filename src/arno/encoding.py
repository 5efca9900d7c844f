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
    return _CANONICAL.encode(data).encode()


def fingerprint(kind: str, data: Json) -> str:
    return hashlib.sha256(f"arno:{kind}\0".encode() + canonical(data)).hexdigest()


def encode(value: Any, what: str) -> Json:
    """JSON for a value made of JSON and Refs. `what` names it in a refusal."""
    return _within_limit(_Encoder(what).encode(value), what)


def encode_result(value: Any, what: str, out: Path | None = None) -> Json:
    """For what a flow or a step returns, once its work is done: whatever has one clear meaning is accepted.

    `out` is a step's folder of outputs.
    """
    try:
        return _within_limit(_ResultEncoder(what, out).encode(value), what)
    except Refused as error:
        raise BadResult(str(error)) from None


def _within_limit(data: Json, what: str) -> Json:
    if isinstance(data, str | list | dict) and (size := len(canonical(data))) > MAX_VALUE_BYTES:
        raise Refused(
            f"{what} is {show_size(size)} of JSON, and the limit is {show_size(MAX_VALUE_BYTES)}. "
            "Write large data to ctx.out and pass the Ref."
        )
    return data


def too_deep(what: str, most: int = MAX_DEPTH) -> Refused:
    return Refused(f"{what} contains itself, or is nested too deeply: the limit is {most} levels.")


def _scalar(value: Any) -> Any:
    return value.item() if type(value).__module__ == "numpy" and getattr(value, "ndim", None) == 0 else value


class _Encoder:
    for_data = "Save it to a file, and pass source(path)."

    def __init__(self, what: str) -> None:
        self.what = what

    def encode(self, value: Any, depth: int = 0, place: tuple[Any, ...] = ()) -> Json:
        """`place` has the keys that lead to the value."""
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
        if not is_numbered and (odd := [key for key in value if not isinstance(key, str)]):
            raise self.refusal(
                f"a dict key of type {type(odd[0]).__name__}", place, "Keys must be all texts, or all integers."
            )
        # Sorted, so that a step cannot depend on an order that its key ignores.
        as_pairs = is_numbered or any(tag in value for tag in _TAGS)
        items = {key: self.encode(value[key], depth + (3 if as_pairs else 1), (*place, key)) for key in sorted(value)}
        return {"$dict": [list(item) for item in items.items()]} if as_pairs else items

    def convert(self, value: Any, place: tuple[Any, ...]) -> Any:
        """A value that is not JSON."""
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
        at = " at " + "".join(f"[{key!r:.40}]" for key in place) if place else ""
        return Refused(f"{self.what} holds {found}{at}. {fix}")


class _ResultEncoder(_Encoder):
    for_data = "Save it in a step's ctx.out. For a few numbers, use .tolist()."

    def __init__(self, what: str, out: Path | None) -> None:
        super().__init__(what)
        self.out = out

    def convert(self, value: Any, place: tuple[Any, ...]) -> Any:
        if isinstance(value, PurePath):
            if not self.out:
                return str(value)
            if (path := Path(value).resolve()).is_relative_to(out := self.out.resolve()):
                return path.relative_to(out).as_posix()
            raise self.refusal(f"the Path {value}", place, "Only files in ctx.out are kept, so write it there.")
        if isinstance(value, ArnoError) and value.label:  # a failure that the flow took as a value
            return {"failed": value.label, "error": str(value).partition("\n")[0]}
        if is_dataclass(value) and not isinstance(value, type):
            return {field.name: getattr(value, field.name) for field in fields(value)}
        return dict(value) if isinstance(value, BaseModel) else super().convert(value, place)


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
    return _Encoder("a value").encode(decode(data, lambda ref: Ref("", ref.digest, ref.subpath)), -MAX_DEPTH)


def refs_in(data: Json) -> Iterator[Ref]:
    found: list[Ref] = []
    decode(data, found.append)
    return iter(dict.fromkeys(found))
