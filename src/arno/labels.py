"""Labels, such as `solve[re=2000]`, which tell the calls of one step apart and let a user select calls."""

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
    """Return a call's arguments with the members of `kwargs` moved up among the others, unless names would clash."""
    keywords: Json = arguments.get("kwargs")
    if not _is_record(keywords) or not arguments.keys().isdisjoint(keywords):
        return dict(arguments)
    return {name: value for name, value in arguments.items() if name != "kwargs"} | keywords


def leaves(data: Mapping[str, Json], prefix: str = "") -> Iterator[tuple[str, Json]]:
    """Yield the innermost members of nested dicts, under dotted names such as `config.rate`."""
    for name, value in data.items():
        if _is_record(value) and value:
            yield from leaves(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value


def _is_record(value: Json) -> bool:
    """Tell whether an encoded value is an ordinary dict, as opposed to a tagged value such as a Ref."""
    return isinstance(value, dict) and not (len(value) == 1 and next(iter(value)).startswith("$"))


def short(value: Json) -> str | None:
    """Return an encoded argument as a few characters for a label, or None if the argument has no short form."""
    if isinstance(value, float):
        return str(int(value)) if value.is_integer() and abs(value) < 1e12 else f"{value:.6g}"
    if isinstance(value, dict):
        if non_finite := value.get("$float"):
            return non_finite
        subpath = value["$ref"]["subpath"] if "$ref" in value else None
        return short(subpath) if subpath else None
    if isinstance(value, str):
        text = value if len(value) <= _LONGEST_VALUE else value.rstrip("/").rpartition("/")[2][:_LONGEST_VALUE]
        return "".join(letter if letter.isprintable() and letter not in ",=[]" else "_" for letter in text).strip()
    return None if isinstance(value, list) else str(value)[:_LONGEST_VALUE]


def described(arguments: Mapping[str, Json]) -> dict[str, str]:
    """Return the short form of each argument that has one, by the argument's dotted name."""
    texts = ((short(name), short(value)) for name, value in sorted(leaves(spliced(arguments))))
    return {str(name): text for name, text in texts if text is not None}


class Labels:
    """Labels the calls of one step in one run, by the arguments that vary between the calls.

    A later call may show that one more argument varies, which changes the labels of earlier calls too.
    """

    def __init__(self, name: str) -> None:
        self.name = name
        self._calls: dict[int, dict[str, str]] = {}
        self._first: dict[str, str] | None = None
        self._varying: set[str] = set()
        self._alike: defaultdict[str, list[int]] = defaultdict(list)

    def add(self, calls: Mapping[int, Mapping[str, Json] | None]) -> dict[int, str]:
        """Add calls by their numbers, and return the labels that are new or may have changed.

        A call whose arguments may not be shown has None in their place.
        """
        before = len(self._varying), len(self._calls) > 1
        for number, arguments in calls.items():
            short_forms = described(arguments or {})
            self._calls[number] = short_forms
            if arguments is not None:
                if self._first is None:
                    self._first = short_forms
                self._varying.update(name for name, _ in short_forms.items() ^ self._first.items())
        affected = list(calls)
        if before != (len(self._varying), len(self._calls) > 1):
            affected = list(self._calls)
            self._alike.clear()
        texts = {number: self._text(number) for number in affected}
        for number, text in list(texts.items()):
            self._alike[text].append(number)
            texts[self._alike[text][0]] = text  # The first call with this text may now need its number too.
        return {number: self._label(number, text) for number, text in texts.items()}

    def _text(self, number: int) -> str:
        """Return the varying arguments of a call, as in `re=2000,mesh=fine`."""
        pairs = [f"{name}={text}" for name, text in self._calls[number].items() if name in self._varying]
        return ",".join(pairs[:MOST_ARGUMENTS])

    def _label(self, number: int, text: str) -> str:
        """Return the whole label of a call. The call's number is added where its arguments do not tell it apart."""
        if len(self._calls) == 1:
            return self.name
        if text and len(self._alike[text]) == 1:
            return f"{self.name}[{text}]"
        numbered = f"{text},#{number}".lstrip(",")
        return f"{self.name}[{numbered}]"


def _parts(label: str) -> tuple[str, dict[str, object]]:
    """Split a label into the step's name and the arguments, with each value in its comparable form."""
    if not (match := _LABEL.fullmatch(label.strip())):
        return label.strip(), {}
    pairs = (part.partition("=") for part in match[2].split(","))
    return match[1], {name.strip(): _comparable(text.strip()) for name, _, text in pairs}


def _comparable(text: str) -> object:
    """Return one spelling for all the ways to type a value, so that `1e-4` equals `0.0001` and `True` equals `true`."""
    with suppress(ValueError):
        return short(float(text)) if len(text) < 13 or not text.isdigit() else text
    return text.lower() if text.lower() in ("true", "false", "none") else text


def fits(wanted: str, name: str, label: str, arguments: Mapping[str, Json] | None = None) -> bool:
    """Tell whether `wanted` selects a call: by its step's name, by its label, or by some arguments of that label.

    If the call's `arguments` are given, `wanted` may also name arguments that the label leaves out.
    """
    if wanted in (name, label):
        return True
    wanted_step, asked = _parts(wanted)
    labelled_step, given = _parts(label)
    if wanted_step not in (name, labelled_step):
        return False
    given |= {key: _comparable(text) for key, text in described(arguments or {}).items()}
    return asked.items() <= given.items()


def select(wanted: str, calls: Sequence[tuple[str, str]], where: str) -> list[int]:
    """Return the indices of the calls that `wanted` selects. Each call is given as its step's name and its label.

    Exact matches are preferred. If nothing matches, raise `Refused` with a message that begins with `where`.
    """
    if exact := [index for index, call in enumerate(calls) if wanted in call]:
        return exact
    if fitting := [index for index, call in enumerate(calls) if fits(wanted, *call)]:
        return fitting
    step = _parts(wanted)[0]
    if labels_of_step := {label for name, label in calls if name == step}:
        raise Refused(f"{where} has no call {wanted}. {choices('', labels_of_step)}")
    raise Refused(f"{where} has no step named {step}. {choices(step, {name for name, _ in calls})}")
