"""This module defines what a comparison can notice, and the verdict that follows from it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal

Verdict = Literal["identical", "equivalent", "different", "unchecked"]


@dataclass(frozen=True)
class Divergence:
    """This is a difference that counts. Its text names files and quotes values, so it is as sensitive as they are."""

    text: str


@dataclass(frozen=True)
class SetAside:
    """This is a difference that does not count. `what` is a fixed phrase, such as "timings", that quotes no data."""

    what: str
    file: str


@dataclass(frozen=True)
class IgnoredFile:
    """This names a file that the user asked not to compare."""

    file: str


Observation = Divergence | SetAside | IgnoredFile


@dataclass(frozen=True)
class Assessment:
    verdict: Verdict
    divergence: str | None = None
    # This maps the phrase for each kind of difference that was set aside to the files that had it.
    set_aside: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    left_out: tuple[str, ...] = ()


def finding_from(observations: Iterable[Observation]) -> Assessment:
    """Judge two outputs whose digests differ. No observation is read after the first divergence."""
    set_aside: dict[str, dict[str, None]] = {}
    left_out: list[str] = []
    for observation in observations:
        match observation:
            case Divergence(text):
                return Assessment("different", text, left_out=tuple(left_out))
            case SetAside(what, file):
                set_aside.setdefault(what, {})[file] = None
            case IgnoredFile(file):
                left_out.append(file)
    files_by_phrase = {what: tuple(files) for what, files in set_aside.items()}
    return Assessment("equivalent", set_aside=files_by_phrase, left_out=tuple(left_out))
