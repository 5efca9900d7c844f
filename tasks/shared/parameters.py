"""Gathering a flow's parameters into one value."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import asdict, dataclass, fields
from typing import Any, Self

from arno import Refused
from arno.errors import choices


def setting_names(flags: Iterable[str] | None) -> set[str]:
    """Return the names of the settings that the words of `--reset` stand for, such as `keep_days` for `keep-days`."""
    return {word.removeprefix("--").replace("-", "_") for word in flags or ()}


def settings_to_reset(flags: Iterable[str] | None, known: Collection[str], given: Mapping[str, Any]) -> set[str]:
    """Return the settings that `--reset` names. Refuse one that is not `known`, or that has a value in `given`."""
    names = setting_names(flags)
    if unknown := sorted(names.difference(known)):
        word = unknown[0].replace("_", "-")
        words = [name.replace("_", "-") for name in known]
        raise Refused(f"--reset takes the names of settings, and {word} is none. {choices(word, words)}")
    if both := sorted(name for name in names if given.get(name) not in (None, [])):
        raise Refused(f"The setting {both[0].replace('_', '-')} is both given and named by --reset. Choose one.")
    return names


@dataclass(frozen=True)
class Parameters:
    """A flow's parameters as one value. The fields of a subclass are named as the parameters of its flow."""

    @classmethod
    def among(cls, values: Mapping[str, Any]) -> Self:
        """Return an instance made from the entries of `values` that are named like its fields."""
        return cls(**{field.name: values[field.name] for field in fields(cls) if field.name in values})

    @classmethod
    def changes_among(cls, values: Mapping[str, Any], reset: Iterable[str] | None) -> dict[str, Any]:
        """Return the settings that a run changes: each that is not None, and the default of each that `reset` names."""
        defaults = asdict(cls())
        changes = {name: values[name] for name in defaults if values.get(name) is not None}
        return changes | {name: defaults[name] for name in settings_to_reset(reset, defaults, values)}
