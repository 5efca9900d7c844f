"""The base of Arno's frozen values, and the small types that they share."""

import re
from collections.abc import Callable, Iterable
from typing import Annotated, Any, Literal, cast, get_args

from pydantic import BaseModel, BeforeValidator, ByteSize, ConfigDict, Field, TypeAdapter, ValidationError

from arno.errors import Refused, choices

Level = Literal["public", "internal", "restricted"]
LEVELS: tuple[Level, ...] = get_args(Level)
Arch = Literal["arm64", "amd64"]
NAME_RULE = "up to 100 letters, digits, '.', '_' and '-', with no spaces or accents, starting with a letter or digit"


class Value(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


class Settings(Value):
    """A value that people type, in which an unknown key is a mistake."""

    model_config = ConfigDict(extra="forbid")


def highest(levels: Iterable[Level]) -> Level:
    """Return the most sensitive of the levels."""
    return max(levels, key=LEVELS.index)


def within(level: Level, clearance: Level) -> bool:
    """Tell whether `level` is no more sensitive than `clearance`."""
    return LEVELS.index(level) <= LEVELS.index(clearance)


def as_level(text: str) -> Level:
    """Return the text as a sensitivity level, or raise `Refused` if no level has that name."""
    if text not in LEVELS:
        raise Refused(f"{text!r} is not a sensitivity. {choices(str(text), LEVELS)}")
    return cast(Level, text)


def _bytes(size: Any) -> Any:
    """Turn a size such as `4GB` or `4G` into bytes. A bare number that probably lacks its unit is an error."""
    if isinstance(size, int | float) and 0 < size < 10**5:
        raise ValueError(f"{size} would be bytes; give a unit, as in '{size}GB'")
    if not isinstance(size, str):
        return size
    if size.strip().replace(".", "", 1).isdigit():
        raise ValueError(f"{size} needs a unit, as in {size}GB")
    with_whole_unit = re.sub(r"(?i)(?<=\d)\s*([kmgt])$", r"\1B", size.strip())
    return int(TypeAdapter(ByteSize).validate_python(with_whole_unit))


Size = Annotated[int, BeforeValidator(_bytes), Field(ge=0)]


def show_size(size: float) -> str:
    """Format a number of bytes in decimal units, as in `1.5 GB`."""
    for unit, scale in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if size >= scale:
            return f"{round(size / scale, 1):g} {unit}"
    return f"{size:g} B"


def counted(number: int, noun: str) -> str:
    """Return a number with its noun, as in `1 file` or `2 batches`."""
    if number == 1:
        return f"{number} {noun}"
    ending = "es" if noun.endswith("ch") else "s"
    return f"{number} {noun}{ending}"


def is_name(text: str) -> bool:
    """Tell whether some text is safe as the name of one folder on every protocol of the namespace."""
    return isinstance(text, str) and bool(re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,99}", text))


def as_name(text: str, what: str) -> str:
    """Return the text if it is a valid name, and otherwise refuse it as the name of a `what`."""
    if not is_name(text):
        raise Refused(f"{text!r} cannot name a {what}: use {NAME_RULE}.")
    return text


def explain(error: ValidationError, valid: Iterable[str] | Callable[[tuple[Any, ...]], str] = ()) -> str:
    """Name each wrong key and its fault, without echoing values, which may be secrets.

    `valid` is either the known keys, or a function that takes the path of an unknown key and returns advice.
    """
    faults = []
    for fault in error.errors():
        key = ".".join(map(str, fault["loc"]))
        if fault["type"] == "extra_forbidden":
            advice = valid(fault["loc"]) if callable(valid) else choices(str(fault["loc"][-1]), valid)
            faults.append(f"{key} is not a known key. {advice}")
        else:
            message = fault["msg"].removeprefix("Value error, ")
            faults.append(f"{key}: {message}" if key else message)
    return "; ".join(faults)
