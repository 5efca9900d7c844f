"""What tells one call of a step from another, as in `solve[re=2000]`, and selecting calls by it."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

from arno.encoding import Json
from arno.errors import Refused, choices

MOST_ARGUMENTS = 4
_LONGEST_VALUE = 32
_LABEL = re.compile(r"(.*?)\s*\[(.*)\]", re.S)


def spliced(arguments: Mapping[str, Json]) -> dict[str, Json]:
    """What a step takes as `**kwargs` stands among its other arguments."""
    more: Json = arguments.get("kwargs")
    if not _is_record(more) or not arguments.keys().isdisjoint(more):
        return dict(arguments)
    return {name: value for name, value in arguments.items() if name != "kwargs"} | more


def leaves(data: Mapping[str, Json], prefix: str = "") -> Iterator[tuple[str, Json]]:
    """The members of nested dicts, under names such as `config.rate`."""
    for name, value in data.items():
        if _is_record(value) and value:
            yield from leaves(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value


def _is_record(value: Json) -> bool:
    return isinstance(value, dict) and not (len(value) == 1 and next(iter(value)).startswith("$"))


def short(value: Json) -> str | None:
    """An encoded argument in a few characters, if it has such a form."""
    if isinstance(value, float):
        return str(int(value)) if value.is_integer() and abs(value) < 1e12 else f"{value:.6g}"
    if isinstance(value, dict):
        return value.get("$float") or (short(value["$ref"]["subpath"] or []) if "$ref" in value else None)
    if isinstance(value, str):
        text = value if len(value) <= _LONGEST_VALUE else value.rstrip("/").rpartition("/")[2][:_LONGEST_VALUE]
        return "".join(letter if letter.isprintable() and letter not in ",=[]" else "_" for letter in text).strip()
    return None if isinstance(value, list) else str(value)[:_LONGEST_VALUE]


def described(arguments: Mapping[str, Json]) -> dict[str, str]:
    texts = ((short(name), short(value)) for name, value in sorted(leaves(spliced(arguments))))
    return {str(name): text for name, text in texts if text is not None}


class Labels:
    """Of the calls of one step in one run. A later call may show that one more argument varies."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._calls: dict[int, dict[str, str]] = {}
        self._first: dict[str, str] | None = None
        self._varying: set[str] = set()
        self._alike: defaultdict[str, list[int]] = defaultdict(list)

    def add(self, calls: Mapping[int, Mapping[str, Json] | None]) -> dict[int, str]:
        """Take calls by their numbers, with None for arguments that may not be shown. Gives the labels that are new."""
        before = len(self._varying), len(self._calls) > 1
        for number, arguments in calls.items():
            self._calls[number] = own = described(arguments or {})
            if arguments is not None:
                self._first = own if self._first is None else self._first
                self._varying.update(name for name, _ in own.items() ^ self._first.items())
        affected = list(calls)
        if before != (len(self._varying), len(self._calls) > 1):
            affected = list(self._calls)
            self._alike.clear()
        texts = {number: self._text(number) for number in affected}
        for number, text in list(texts.items()):
            self._alike[text].append(number)
            texts[self._alike[text][0]] = text
        return {number: self._label(number, text) for number, text in texts.items()}

    def _text(self, number: int) -> str:
        pairs = [f"{name}={text}" for name, text in self._calls[number].items() if name in self._varying]
        return ",".join(pairs[:MOST_ARGUMENTS])

    def _label(self, number: int, text: str) -> str:
        if len(self._calls) == 1:
            return self.name
        is_unique = text and len(self._alike[text]) == 1
        return f"{self.name}[{text if is_unique else f'{text},#{number}'.lstrip(',')}]"


def _parts(label: str) -> tuple[str, dict[str, object]]:
    """`1e-4` and `0.0001` are one value."""
    if not (match := _LABEL.fullmatch(label.strip())):
        return label.strip(), {}
    pairs = (part.partition("=") for part in match[2].split(","))
    return match[1], {name.strip(): _comparable(text.strip()) for name, _, text in pairs}


def _comparable(text: str) -> object:
    with suppress(ValueError):
        return short(float(text)) if len(text) < 13 or not text.isdigit() else text
    return text.lower() if text.lower() in ("true", "false", "none") else text


def fits(wanted: str, name: str, label: str, arguments: Mapping[str, Json] | None = None) -> bool:
    """Whether a word is a call's step, its label, or a part of that. With `arguments`, it may name any of them."""
    if wanted in (name, label):
        return True
    (step, asked), (own, given) = _parts(wanted), _parts(label)
    if step not in (name, own):
        return False
    given |= {key: _comparable(text) for key, text in described(arguments or {}).items()}
    return asked.items() <= given.items()


def select(wanted: str, calls: Sequence[tuple[str, str]], where: str) -> list[int]:
    """The places of the calls that a word selects, among some names and labels. `where` begins the refusal."""
    found = [n for n, call in enumerate(calls) if wanted in call]
    if found := found or [n for n, call in enumerate(calls) if fits(wanted, *call)]:
        return found
    step = _parts(wanted)[0]
    if own := {label for name, label in calls if name == step}:
        raise Refused(f"{where} has no call {wanted}. {choices('', own)}")
    raise Refused(f"{where} has no step named {step}. {choices(step, {name for name, _ in calls})}")
